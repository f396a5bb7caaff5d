"""Each job as a fork of the trainer, which has torch loaded and its kernels compiled."""

import contextlib
import multiprocessing
import os
import signal

import psutil

from policyserve.processes import die_with_parent
from policyserve.registry.leases import Claim
from policyserve.settings import Settings
from policyserve_trainer.control import Control
from policyserve_trainer.jobs.runner import run_job
from policyserve_trainer.training.presets import usable_cores
from policyserve_trainer.training.warmup import warm_up


class LocalLauncher:
    def __init__(self, settings: Settings) -> None:
        self.slots = settings.max_jobs or max(usable_cores() - 1, 1)
        memory = settings.max_job_memory or psutil.virtual_memory().total // (self.slots + 1)
        self._settings = settings.model_copy(update={"max_job_memory": memory})
        warm_up()

    def launch(self, claim: Claim) -> "_Child":
        return _Child(claim, self._settings)


class _Child:
    def __init__(self, claim: Claim, settings: Settings) -> None:
        self._process = multiprocessing.get_context("fork").Process(target=_main, args=(claim, settings, os.getpid()))
        self._process.start()

    def death(self) -> str | None:
        code = self._process.exitcode
        if code is None:
            return None
        return (
            f"the job's process was killed by {signal.Signals(-code).name}"
            if code < 0
            else f"the job's process exited ({code})"
        )

    def interrupt(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        """Also ends whatever the environment started."""
        assert self._process.pid is not None
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()


def _main(claim: Claim, settings: Settings, trainer: int) -> None:
    die_with_parent(trainer)
    os.setpgid(0, 0)
    control = Control()
    signal.signal(signal.SIGTERM, lambda *_: control.stop(wants_version=False))
    run_job(claim, settings, control)
    # A thread that the environment left running would otherwise keep the slot for ever.
    os._exit(0)
