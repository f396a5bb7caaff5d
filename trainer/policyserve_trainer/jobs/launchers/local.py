"""Each job as a fork of the trainer, which has torch loaded and its kernels compiled."""

from collections.abc import Callable

import torch

from policyserve.registry.leases import Claim
from policyserve.runtime.processes import ProcessTree, describe_exit
from policyserve.runtime.settings import Settings
from policyserve_trainer.jobs.supervisor import start_job
from policyserve_trainer.resources import usable_cores, usable_memory
from policyserve_trainer.training.warmup import warm_up


class LocalLauncher:
    def __init__(self, settings: Settings) -> None:
        self.slots = settings.max_jobs or max(usable_cores() - 1, 1)
        memory = settings.max_job_memory or usable_memory() // (self.slots + 1)
        self._settings = settings.model_copy(update={"max_job_memory": memory})
        self._gpu_users: dict[int, ProcessTree] = {}
        warm_up()

    def launch(self, claim: Claim) -> _Child:
        return _Child(lambda: self._start_if_free(claim))

    def _start_if_free(self, claim: Claim) -> ProcessTree | None:
        """A GPU runs one job at a time, and the next one stays queued meanwhile."""
        gpu = torch.device(claim.spec.hyperparameters.model_dump()["device"] or "cpu")
        if gpu.type == "cpu":
            return start_job(claim, self._settings)
        if (user := self._gpu_users.get(gpu.index or 0)) and user.root.is_alive():
            return None
        tree = self._gpu_users[gpu.index or 0] = start_job(claim, self._settings)
        return tree


class _Child:
    def __init__(self, start: Callable[[], ProcessTree | None]) -> None:
        self._start, self._tree = start, start()

    def death(self) -> str | None:
        self._tree = self._tree or self._start()
        code = self._tree.root.exitcode if self._tree else None
        return None if code is None else f"the job's supervisor {describe_exit(code)}"

    def interrupt(self) -> None:
        if self._tree:
            self._tree.root.terminate()
        self._start = lambda: None

    def kill(self) -> None:
        if self._tree:
            self._tree.kill()
