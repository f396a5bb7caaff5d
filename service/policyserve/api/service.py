"""What one API process holds."""

import asyncio
import contextlib
import functools
import logging
import shutil
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from policyserve.api.live.closer import Closer
from policyserve.api.live.deciding import Decider
from policyserve.api.live.group_commit import GroupCommit
from policyserve.api.live.job_events import JobEvents
from policyserve.api.metrics import Disk, RequestMetrics
from policyserve.api.queries.handler import QueryHandler
from policyserve.api.queries.policy_cache import PolicyCache
from policyserve.api.side_work import SideWork
from policyserve.errors import Unavailable
from policyserve.registry import trainers, versions
from policyserve.registry.database import RESERVE_BYTES, Database
from policyserve.runtime.settings import Settings

_log = logging.getLogger(__name__)
_FOLLOW_SECONDS, _PUBLISH_SECONDS, _CLOSE_SECONDS, _PRUNE_SECONDS = 0.3, 1.0, 0.5, 5.0


class Service:
    def __init__(self, settings: Settings, run_folder: Path, worker: int) -> None:
        """`run_folder` belongs to one `serve`, and its name tells that service's trainer from any other."""
        self.settings = settings
        self.database = Database(settings.registry_url)
        self.policies = PolicyCache(self.database, settings.policy_cache_bytes)
        self.metrics = RequestMetrics(
            run_folder / f"worker-{worker}.json", functools.partial(versions.existing_of, self.database)
        )
        self.side_work = SideWork()
        self.queries = QueryHandler(settings, self.side_work)
        self.closing = threading.Event()
        self.job_events = JobEvents(self.database, self.policies, self.closing)
        self.importing = asyncio.Lock()
        """Checking a file may take gigabytes, so imports take turns."""
        self.commits = GroupCommit(self.database)
        self.decider = Decider(self.policies, self.commits)
        # One for each service is enough, and each costs a process.
        self._closer = Closer(self.database, settings.registry_url, self.closing) if worker == 0 else None
        self._name = run_folder.name
        self._ready = False

    def is_ready(self) -> bool:
        """Once true it stays true: loaded policies are served whatever becomes of the trainer or the database."""
        if not self._ready:
            announced = any(trainer.service == self._name for trainer in trainers.known(self.database))
            self._ready = announced or self.settings.no_trainer
        return self._ready

    def disk(self) -> Disk:
        free = shutil.disk_usage(self.settings.home).free
        return Disk(free, is_full=free - self.database.lent_from_reserve() < RESERVE_BYTES)

    def follow_own_change(self) -> None:
        """Serve a change before acknowledging it. It is committed, so an outage now must not turn it into an error."""
        with contextlib.suppress(Unavailable):
            self.policies.refresh()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        for chore in (
            (self.policies.refresh, _FOLLOW_SECONDS),
            (self.metrics.publish, _PUBLISH_SECONDS),
            (self.metrics.prune, _PRUNE_SECONDS),
            *([(self._closer.close_due, _CLOSE_SECONDS)] if self._closer else []),
        ):
            threading.Thread(target=self._repeat, args=chore, daemon=True).start()
        try:
            yield
        finally:
            self.closing.set()
            self.metrics.publish()
            self.side_work.close()
            if self._closer:
                self._closer.close()

    def _repeat(self, chore: Callable[[], None], pause: float) -> None:
        while not self.closing.wait(pause):
            try:
                chore()
            except Unavailable:
                continue
            except Exception:
                if not self.closing.is_set():
                    _log.exception("a background chore failed, and will be tried again")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


ServiceDependency = Annotated[Service, Depends(_service)]
