"""The process that holds a job's lease and stores its work, while a child of it trains.

An environment may hold the child's interpreter lock for minutes. A thread there could not renew the lease meanwhile,
and if it were caught in a transaction it would keep the registry locked for everyone.
"""

import contextlib
import faulthandler
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import psutil

from policyserve.errors import StorageFailure, Unavailable
from policyserve.registry import leases
from policyserve.registry.database import Database
from policyserve.registry.leases import Claim, Ending, LeaseLost
from policyserve.runtime import processes
from policyserve.runtime.settings import Settings
from policyserve.runtime.snapshots import SnapshotStore
from policyserve_trainer.control import Control
from policyserve_trainer.jobs.reporter import Report, Reporter
from policyserve_trainer.jobs.runner import run_job

_log = logging.getLogger(__name__)

_RENEWALS_PER_LEASE = 50
_HUNG_AFTER_STOP_SECONDS = 5.0
_STACK_SECONDS, _LONGEST_STACK_BYTES = 0.5, 2**16


def start_job(claim: Claim, settings: Settings) -> processes.ProcessTree:
    """`settings.max_job_memory` is this job's share. SIGTERM asks the job to take a snapshot and go."""
    return processes.ProcessTree(lambda: _Supervisor(claim, settings).run())


class _Supervisor:
    def __init__(self, claim: Claim, settings: Settings) -> None:
        self._claim, self._lease, self._settings = claim, claim.lease, settings
        self._renewal_seconds = settings.lease_seconds / _RENEWALS_PER_LEASE
        self._control = Control.shared()
        signal.signal(signal.SIGTERM, lambda *_: self._control.stop(wants_version=False))

        reports, sender = multiprocessing.Pipe(duplex=False)
        self._stacks, stack_sender = os.pipe()
        os.set_blocking(self._stacks, False)
        self._job = processes.fork(lambda: self._train(sender, stack_sender))
        sender.close()

        self._database = Database(settings.registry_url)
        self._progress: dict[str, Any] = {}
        self._points: deque[dict[str, Any]] = deque()
        self._unstored: deque[Report] = deque()
        self._ending: Ending | None = None
        self._storage_failed = False
        self._pruner = ThreadPoolExecutor(1)
        self._pruning: Future[None] | None = None
        self._wake = threading.Event()
        self._receiver = threading.Thread(target=self._receive, args=(reports,), daemon=True)
        self._receiver.start()

    def _train(self, sender: Connection, stack_sender: int) -> None:
        """Runs in the child."""
        faulthandler.register(signal.SIGUSR1, stack_sender, all_threads=False, chain=True)
        # An environment that terminates a fork of its own does not mean to stop the job.
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        run_job(self._claim, self._settings, self._control, Reporter(sender, self._renewal_seconds))

    def _receive(self, reports: Connection) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                report = Report.model_validate_json(reports.recv_bytes())
                if report.progress is not None:
                    self._progress = report.progress
                elif report.point is not None:
                    self._points.append(report.point)
                elif report.ending is not None:
                    self._ending = self._ending or report.ending
                    self._wake.set()
                else:
                    self._unstored.append(report)
                    self._wake.set()
        self._wake.set()

    def run(self) -> None:
        try:
            # A paused job's lease is left to run out, so that the job goes on elsewhere.
            while self._is_paused() or not self._attempt():
                self._wake.wait(self._renewal_seconds)
                self._wake.clear()
                processes.reap_orphans(self._job)
        except LeaseLost:
            _log.warning("job %d has another owner now, so this process ends", self._lease.job)

    def _is_paused(self) -> bool:
        return self._job.is_alive() and psutil.Process(self._job.pid).status() == psutil.STATUS_STOPPED

    def _attempt(self) -> bool:
        """Gives whether the job's end has been stored."""
        self._end_if_hung()
        exit_code = self._job.exitcode
        if exit_code is not None:
            self._end_processes()
        ending = self._ending
        try:
            if not self._storage_failed:
                self._store()
            if self._pruning and not self._pruning.done():
                return False
            if ending:
                leases.end(self._database, self._lease, ending)
                state = "stopped" if ending.state == "released" else ending.state
                _log.info("job %d %s%s", self._lease.job, state, f": {ending.error}" if ending.error else "")
            elif exit_code is not None:
                cause = f"the job's process {processes.describe_exit(exit_code)}"
                leases.recover(self._database, self._lease, cause, self._settings.max_restarts)
                _log.warning("job %d: %s", self._lease.job, cause)
            return ending is not None or exit_code is not None
        except Unavailable as error:
            if isinstance(error, StorageFailure) and not self._storage_failed:
                self._end_processes()
                self._storage_failed = True
                self._ending = Ending("failed", f"{error}; what was stored is unharmed, and the job can be resumed")
            else:
                message = f"job {self._lease.job} keeps its results until it can store them: {error}"
                processes.warn_once_a_minute(_log, message)
            return False

    def _store(self) -> None:
        self._renew()
        while self._unstored:
            report = self._unstored[0]
            if report.version is not None:
                leases.register(self._database, self._lease, report.version)
            if report.snapshot is not None:
                leases.point_at_snapshot(self._database, self._lease, report.snapshot)
                # In a thread, because a store that is away takes longer to fail than a lease lasts.
                self._pruning = self._pruner.submit(self._prune, report.snapshot["name"])
                self._pruning.add_done_callback(lambda _: self._wake.set())
            self._unstored.popleft()

    def _renew(self) -> None:
        points = list(self._points.copy())
        wanted = leases.renew(self._database, self._lease, self._progress, points)
        for _ in points:
            self._points.popleft()
        if wanted != "continue":
            self._control.stop(wants_version=wanted == "stop")

    def _prune(self, newest: str) -> None:
        try:
            SnapshotStore(self._settings.snapshots_url).prune(self._claim.snapshot_folder, lambda name: name < newest)
        except StorageFailure as error:
            processes.warn_once_a_minute(_log, f"older snapshots of job {self._lease.job} are left behind: {error}")

    def _end_processes(self) -> None:
        """Afterwards, all that the job has sent has been received."""
        processes.kill_descendants(os.getpid())
        self._receiver.join(self._settings.lease_seconds / 3)

    def _end_if_hung(self) -> None:
        control = self._control
        stopping = control.stopping
        patience = _HUNG_AFTER_STOP_SECONDS if stopping else self._settings.stall_seconds
        if self._ending or not self._job.is_alive() or time.monotonic() - control.last_check_in < patience:
            return
        stack, hung = self._last_stack(), f"the environment made no progress for {patience:g} s"
        self._end_processes()
        if stopping:
            self._ending = Ending("released", f"{hung}, so it was ended; the job's last snapshot is kept", stack)
        else:
            self._ending = Ending(
                "failed", f"{hung} (POLICYSERVE_STALL_SECONDS); the traceback shows where it was", stack
            )

    def _last_stack(self) -> str | None:
        """The job writes its stack from a signal handler, which needs no interpreter lock, and then dies."""
        assert self._job.pid is not None
        os.kill(self._job.pid, signal.SIGUSR1)
        self._job.join(_STACK_SECONDS)
        with contextlib.suppress(BlockingIOError):
            return os.read(self._stacks, _LONGEST_STACK_BYTES).decode(errors="replace")
        return None
