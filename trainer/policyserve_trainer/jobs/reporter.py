"""A job's line to the registry. It runs beside training, which therefore never waits for a busy database."""

import dataclasses
import logging
import os
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from policyserve.errors import Unavailable
from policyserve.registry import leases
from policyserve.registry.database import Database
from policyserve.registry.leases import Ending, Lease, LeaseLost
from policyserve.settings import Settings
from policyserve_trainer.control import Control
from policyserve_trainer.training.events import Point, Progress

_log = logging.getLogger(__name__)
_Result = TypeVar("_Result")

_RENEWALS_PER_LEASE = 50
_HUNG_AFTER_STOP_SECONDS = 5.0
_RETRY_SECONDS = 0.5


class Reporter:
    """Renews the lease, stores what training yields in order, passes on stops, and ends a job that hangs."""

    def __init__(self, database: Database, lease: Lease, control: Control, settings: Settings) -> None:
        self._database, self._lease, self._control, self._settings = database, lease, control, settings
        self._writes: deque[Callable[[], object]] = deque()
        self._points: deque[Point] = deque()
        self.progress: Progress | None = None
        self._ending: Ending | None = None
        self._wake = threading.Event()
        self._training_thread = threading.get_ident()
        self._thread = threading.Thread(target=self._run, name="reporter", daemon=True)

    def start(self) -> None:
        self.insist(self._renew)
        self._thread.start()

    def add_point(self, point: Point) -> None:
        self._points.append(point)

    def later(self, write: Callable[[], object]) -> None:
        self._writes.append(write)
        self._wake.set()

    def insist(self, call: Callable[[], _Result]) -> _Result:
        """Make a call for which training has to wait, for as long as the registry is away."""
        while True:
            self._control.pulse()
            try:
                return call()
            except Unavailable:
                time.sleep(_RETRY_SECONDS)

    def finish(self, ending: Ending) -> None:
        """Returns once everything is stored."""
        self._ending = ending
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._attempt():
                self._wake.wait(self._settings.lease_seconds / _RENEWALS_PER_LEASE)
                self._wake.clear()
        except LeaseLost:
            _log.warning("job %d has another owner now, so this process ends", self._lease.job)
            os._exit(0)
        except Exception:
            _log.exception("job %d cannot store its work", self._lease.job)
            os._exit(1)

    def _attempt(self) -> bool:
        """Gives whether the job's end has been stored."""
        finished = self._ending
        try:
            self._renew()
            while self._writes:
                self._writes[0]()
                self._writes.popleft()
            if ending := finished or self._hang():
                leases.end(self._database, self._lease, ending)
                state = "stopped" if ending.state == "released" else ending.state
                _log.info("job %d %s%s", self._lease.job, state, f": {ending.error}" if ending.error else "")
                if not finished:
                    os._exit(0)
                return True
        except Unavailable as error:
            _log.warning("job %d keeps its results until it can store them: %s", self._lease.job, error)
        return False

    def _renew(self) -> None:
        points = [dataclasses.asdict(point) for point in self._points.copy()]
        progress: dict[str, Any] = dataclasses.asdict(self.progress) if self.progress else {}
        wanted = leases.renew(self._database, self._lease, progress, points)
        for _ in points:
            self._points.popleft()
        if wanted != "continue":
            self._control.stop(wants_version=wanted == "stop")

    def _hang(self) -> Ending | None:
        control = self._control
        patience = _HUNG_AFTER_STOP_SECONDS if control.stopping else self._settings.stall_seconds
        if self._ending or time.monotonic() - control.last_pulse < patience:
            return None
        stack = "".join(traceback.format_stack(sys._current_frames()[self._training_thread]))
        hung = f"the environment made no progress for {patience:g} s"
        if control.stopping:
            return Ending("released", f"{hung}, so it was ended; the job's last snapshot is kept", stack)
        return Ending("failed", f"{hung} (POLICYSERVE_STALL_SECONDS); the traceback shows where it was", stack)
