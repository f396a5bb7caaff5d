"""Each job as a fork of the trainer, which has torch loaded and its kernels compiled."""

from policyserve.registry.leases import Claim
from policyserve.runtime.processes import describe_exit
from policyserve.runtime.settings import Settings
from policyserve_trainer.jobs.supervisor import start_job
from policyserve_trainer.resources import usable_cores, usable_memory
from policyserve_trainer.training.warmup import warm_up


class LocalLauncher:
    def __init__(self, settings: Settings) -> None:
        self.slots = settings.max_jobs or max(usable_cores() - 1, 1)
        memory = settings.max_job_memory or usable_memory() // (self.slots + 1)
        self._settings = settings.model_copy(update={"max_job_memory": memory})
        warm_up()

    def launch(self, claim: Claim) -> "_Child":
        return _Child(claim, self._settings)


class _Child:
    def __init__(self, claim: Claim, settings: Settings) -> None:
        self._tree = start_job(claim, settings)

    def death(self) -> str | None:
        code = self._tree.root.exitcode
        return None if code is None else f"the job's supervisor {describe_exit(code)}"

    def interrupt(self) -> None:
        self._tree.root.terminate()

    def kill(self) -> None:
        self._tree.kill()
