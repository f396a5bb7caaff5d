"""Each job as a fork of the trainer, which has torch loaded and its kernels compiled."""

from policyserve.registry.leases import Claim
from policyserve.runtime.processes import ProcessTree, describe_exit
from policyserve.runtime.settings import Settings
from policyserve_trainer.jobs.supervisor import start_job
from policyserve_trainer.resources import usable_cores, usable_memory
from policyserve_trainer.training.warmup import warm_up

_FIRST_GPU = ("cuda", "cuda:0")


class LocalLauncher:
    def __init__(self, settings: Settings) -> None:
        self.slots = settings.max_jobs or max(usable_cores() - 1, 1)
        memory = settings.max_job_memory or usable_memory() // (self.slots + 1)
        self._settings = settings.model_copy(update={"max_job_memory": memory})
        self._last_users: dict[str, ProcessTree] = {}
        warm_up()

    def busy_devices(self) -> set[str]:
        """A GPU runs one job at a time."""
        return {device for device, user in self._last_users.items() if user.root.is_alive()}

    def launch(self, claim: Claim) -> _Child:
        tree, device = start_job(claim, self._settings), claim.spec.hyperparameters.model_dump()["device"]
        if device not in (None, "cpu"):
            self._last_users |= dict.fromkeys(_FIRST_GPU if device in _FIRST_GPU else [device], tree)
        return _Child(tree)


class _Child:
    def __init__(self, tree: ProcessTree) -> None:
        self._tree = tree

    def death(self) -> str | None:
        code = self._tree.root.exitcode
        return None if code is None else f"the job's supervisor {describe_exit(code)}"

    def interrupt(self) -> None:
        self._tree.root.terminate()

    def kill(self) -> None:
        self._tree.kill()
