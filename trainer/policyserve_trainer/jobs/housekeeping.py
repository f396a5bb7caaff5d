"""Removing the snapshots of jobs that succeeded long ago."""

import contextlib
import logging
from datetime import timedelta

from policyserve.errors import Unavailable
from policyserve.registry import jobs
from policyserve.registry.database import Database
from policyserve.runtime.processes import warn_once_a_minute
from policyserve.runtime.settings import Settings
from policyserve.runtime.snapshots import SnapshotStore

_log = logging.getLogger(__name__)
_LONGEST_PAUSE, _SHORTEST_PAUSE = timedelta(minutes=10), timedelta(seconds=1)


def pause_seconds(settings: Settings) -> float:
    return max(min(timedelta(days=settings.keep_snapshot_days) / 10, _LONGEST_PAUSE), _SHORTEST_PAUSE).total_seconds()


def remove_old_snapshots(settings: Settings) -> None:
    """What cannot be removed now is still listed the next time."""
    store, age = SnapshotStore(settings.snapshots_url), timedelta(days=settings.keep_snapshot_days)
    try:
        with contextlib.closing(Database(settings.registry_url)) as database:
            while folders := jobs.expire_snapshots(database, age):
                for job, folder in folders.items():
                    store.remove(folder)
                    jobs.forget_snapshot(database, job)
    except Unavailable as error:
        warn_once_a_minute(_log, f"old snapshots cannot be removed now: {error}")
