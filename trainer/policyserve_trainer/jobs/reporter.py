"""A job's line to its supervisor, which stores what it is sent. Training therefore never waits for the database."""

import dataclasses
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from pydantic import BaseModel, ConfigDict

from policyserve.policy.file import Checkpoint
from policyserve.registry.leases import Ending, storable
from policyserve.schema.responses import Metric
from policyserve_trainer.training.events import Progress


class Report(BaseModel):
    """One message, in JSON."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    progress: dict[str, Any] | None = None
    point: dict[str, Any] | None = None
    version: Checkpoint | None = None
    snapshot: dict[str, Any] | None = None
    """Points at a snapshot that has been written."""
    ending: Ending | None = None


class Reporter:
    def __init__(self, supervisor: Connection, renewal_seconds: float) -> None:
        self._supervisor, self._renewal_seconds = supervisor, renewal_seconds
        self._progress: Callable[[], Progress] | None = None
        self._lock = threading.RLock()

    def follow(self, progress: Callable[[], Progress]) -> None:
        """From now on `progress` is called from another thread, as often as the lease is renewed."""
        self._progress = progress
        threading.Thread(target=self._run, name="reporter", daemon=True).start()

    def add_point(self, point: Metric) -> None:
        self._send(Report(point=point.model_dump()))

    def add_version(self, version: Checkpoint) -> None:
        self._send(Report(version=version))

    def add_snapshot(self, pointer: dict[str, Any]) -> None:
        self._send_progress()
        self._send(Report(snapshot=pointer))

    def finish(self, ending: Ending) -> None:
        ending = dataclasses.replace(ending, error=storable(ending.error), traceback=storable(ending.traceback))
        self._send_progress()
        self._send(Report(ending=ending))

    def _run(self) -> None:
        while True:
            self._send_progress()
            time.sleep(self._renewal_seconds)

    def _send_progress(self) -> None:
        # Read under the lock, so that older progress never follows newer.
        with self._lock:
            if self._progress:
                self._send(Report(progress=dataclasses.asdict(self._progress())))

    def _send(self, report: Report) -> None:
        with self._lock:
            self._supervisor.send_bytes(report.model_dump_json().encode())
