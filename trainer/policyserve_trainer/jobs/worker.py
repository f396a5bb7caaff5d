"""The trainer process: it claims jobs, supervises their processes, and recovers jobs whose owner is gone."""

import contextlib
import logging
import os
import secrets
import signal
import socket
import time
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

from policyserve.errors import InvalidInput, StorageFailure, Unavailable
from policyserve.registry import leases, trainers
from policyserve.registry.database import Database
from policyserve.registry.leases import Ending, Lease, LeaseLost
from policyserve.runtime.processes import fork, warn_once_a_minute
from policyserve.runtime.settings import Settings
from policyserve.runtime.snapshots import SnapshotStore
from policyserve_trainer.environments.catalogue import Catalogue
from policyserve_trainer.jobs import housekeeping
from policyserve_trainer.jobs.launchers import Launcher, Running
from policyserve_trainer.jobs.launchers.cluster import RayLauncher
from policyserve_trainer.jobs.launchers.local import LocalLauncher

_log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_SHUTDOWN_SECONDS = 20


class Worker:
    def __init__(self, settings: Settings, service: str | None) -> None:
        self._settings, self._service = settings, service
        self._id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self._database = Database(settings.registry_url)
        self._database.migrate()
        self._database.fill_reserve()
        SnapshotStore(settings.snapshots_url).require_valid_url()
        self._catalogue = Catalogue(settings.env_module, settings.stall_seconds)
        self._catalogue.refresh()
        self._launcher: Launcher = RayLauncher(settings, self._catalogue) if settings.ray else LocalLauncher(settings)
        self._running: dict[Lease, Running] = {}
        self._last_beats: dict[Lease, tuple[int, float]] = {}
        self._others_envs: set[str] = set()
        self._announced_at = -float("inf")
        self._housekeeping: BaseProcess | None = None
        self._housekeeping_due = 0.0
        self._leaving = False

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._leave)
        _log.info("trainer ready, for %d jobs at a time", self._launcher.slots)
        while not self._leaving:
            for chore in (self._announce, self._supervise, self._fill_slots, self._keep_house):
                try:
                    chore()
                except StorageFailure as error:
                    # The other chores go on, since jobs can still be ended on a full disk.
                    warn_once_a_minute(_log, str(error))
                except Unavailable as error:
                    warn_once_a_minute(_log, str(error))
                    # Owners could not renew either, so each gets a whole lease from when the registry is back.
                    self._last_beats.clear()
                    break
            time.sleep(_TICK_SECONDS)
        self._release_all()

    def _leave(self, *_: object) -> None:
        self._leaving = True

    def _announce(self) -> None:
        edited = False
        try:
            edited = self._catalogue.refresh()
        except InvalidInput as error:
            _log.error("%s", error)
        if not edited and time.monotonic() < self._announced_at + min(
            trainers.ANNOUNCE_SECONDS, self._settings.lease_seconds / 3
        ):
            return
        me = trainers.Trainer(self._id, _pid_namespace(), os.getpid(), self._service, self._catalogue.ids)
        others = [other for other in trainers.known(self._database) if other.id != me.id]
        # A dead trainer's jobs died with it, so in its own PID namespace nobody need wait for their leases to run out.
        dead = [other.id for other in others if other.host == me.host and not _is_another_process(other.pid)]
        for lease, (owner, heartbeat) in leases.held(self._database).items():
            if owner in dead:
                self._recover(lease, "the job's trainer died", heartbeat)
        trainers.announce(self._database, me, dead)
        leases.keep_waiting(self._database, self._id)
        self._others_envs = {env for other in others if other.id not in dead for env in other.environments}
        self._announced_at = time.monotonic()

    def _supervise(self) -> None:
        for lease, running in list(self._running.items()):
            if (death := running.death()) is not None:
                self._recover(lease, death)
                self._running.pop(lease).kill()
        held, now = leases.held(self._database), time.monotonic()
        for lease in self._running.keys() - held.keys():
            self._running.pop(lease).kill()
        beats = {lease: self._last_beats.get(lease, (-1, now)) for lease in held}
        self._last_beats = {
            lease: beats[lease] if beats[lease][0] == beat else (beat, now) for lease, (_, beat) in held.items()
        }
        for lease, (beat, since) in self._last_beats.items():
            if now - since > self._settings.lease_seconds:
                self._recover(lease, f"the job's process was silent for {self._settings.lease_seconds:g} s", beat)

    def _recover(self, lease: Lease, cause: str, heartbeat: int | None = None) -> None:
        with contextlib.suppress(LeaseLost):
            leases.recover(self._database, lease, cause, self._settings.max_restarts, heartbeat)
            _log.warning("job %d: %s", lease.job, cause)

    def _fill_slots(self) -> None:
        # A job that no trainer knows is claimed too, so that it fails with the reason instead of waiting for ever.
        skipped = self._others_envs.difference(self._catalogue.ids)
        while len(self._running) < self._launcher.slots and (
            claim := leases.claim(self._database, self._id, skipped, self._launcher.busy_devices())
        ):
            # A connection must not cross a fork.
            self._database.close()
            try:
                self._running[claim.lease] = self._launcher.launch(claim)
            except InvalidInput as error:
                leases.end(self._database, claim.lease, Ending("failed", str(error)))

    def _keep_house(self) -> None:
        """In a fork, because a snapshot store may be slow, and this process must have no threads to fork a job."""
        if not (self._housekeeping and self._housekeeping.is_alive()) and time.monotonic() >= self._housekeeping_due:
            self._database.close()
            self._housekeeping = fork(lambda: housekeeping.remove_old_snapshots(self._settings))
            self._housekeeping_due = time.monotonic() + housekeeping.pause_seconds(self._settings)

    def _release_all(self) -> None:
        """Jobs take a snapshot and return to the queue, for this trainer's next start or for another trainer."""
        for running in self._running.values():
            running.interrupt()
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        with contextlib.suppress(Unavailable):
            leases.ask_to_release(self._database, self._id)
            while self._running and time.monotonic() < deadline:
                self._supervise()
                time.sleep(_TICK_SECONDS / 2)
        for running in self._running.values():
            running.kill()


def _pid_namespace() -> str:
    """Containers may share a host name, and namespaces of different machines may share a number."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _is_another_process(pid: int) -> bool:
    try:
        return pid != os.getpid() and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
