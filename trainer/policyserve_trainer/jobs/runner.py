"""One job, from its claim to its outcome. It runs in a process of its own, under a supervisor."""

import contextlib
import dataclasses
import logging
import math
import traceback
import zlib
from collections.abc import Iterator
from functools import partial

from policyserve.errors import Conflict, NotFound, PolicyServeError, StorageFailure
from policyserve.policy.file import Checkpoint
from policyserve.registry import leases
from policyserve.registry.database import Database
from policyserve.registry.leases import Claim, Ending, LeaseLost
from policyserve.runtime.settings import Settings
from policyserve.runtime.snapshots import SnapshotStore, files_of, name_for, piece_name
from policyserve.schema.responses import Metric
from policyserve_trainer.control import Control, Interrupted
from policyserve_trainer.environments.task import import_environment_modules
from policyserve_trainer.jobs.inputs import ResumeRefused, open_log, read_start, retry_while_away
from policyserve_trainer.jobs.reporter import Reporter
from policyserve_trainer.state import State
from policyserve_trainer.training import archive
from policyserve_trainer.training.build import Build, Limits, Start, build_job
from policyserve_trainer.training.events import Outcome, Snapshot
from policyserve_trainer.training.loop import train
from policyserve_trainer.training.run import Run
from policyserve_trainer.training.upgrades import as_it_ran

_log = logging.getLogger(__name__)


def run_job(claim: Claim, settings: Settings, control: Control, reporter: Reporter) -> None:
    with contextlib.closing(Database(settings.registry_url)) as database, contextlib.suppress(LeaseLost):
        _Job(claim, settings, control, database, reporter).run()


class _Job:
    def __init__(
        self, claim: Claim, settings: Settings, control: Control, database: Database, reporter: Reporter
    ) -> None:
        self._claim, self._settings, self._control = claim, settings, control
        self._database, self._reporter = database, reporter
        self._store = SnapshotStore(settings.snapshots_url)
        self._step: int | None = None
        self._storage_fault: str | None = None
        self._log_extent: State = {}
        self._snapshots = 0

    def run(self) -> None:
        _log.info("job %d started, for the model %s", self._claim.lease.job, self._claim.spec.model)
        try:
            snapshot = self._read_snapshot()
            with contextlib.closing(self._build(snapshot)) as built:
                self._start(built, snapshot)
                del snapshot
                ending = self._train(built.run)
        except Interrupted:
            ending = Ending("released")
        except ResumeRefused as error:
            ending = Ending("refused", str(error))
        except LeaseLost:
            raise
        except (Exception, SystemExit) as error:
            ours = isinstance(error, PolicyServeError | FloatingPointError)
            cause = f"{error!s:.2000}" if ours else f"{type(error).__name__}: {error!s:.2000}"
            where = "" if self._step is None else f"at step {self._step}: "
            ending = Ending("failed", where + cause, traceback.format_exc())
        self._reporter.finish(ending)

    def _build(self, snapshot: State | None) -> Build:
        claim, settings, control, database = self._claim, self._settings, self._control, self._database
        import_environment_modules(settings.env_module)
        control.alive()
        log = start = None
        if claim.spec.source == "experience":
            log, self._log_extent = open_log(database, control, claim.spec, snapshot)
        if claim.spec.init_from is not None:
            start = Start(None, None) if snapshot else read_start(database, control, claim.spec.init_from)
        memory = settings.max_job_memory or math.inf
        limits = Limits(settings.max_observation_values, memory, settings.snapshot_seconds, claim.environment_steps)
        return build_job(as_it_ran(claim.spec) if snapshot else claim.spec, limits, control, log, start)

    def _start(self, built: Build, snapshot: State | None) -> None:
        claim, factory = self._claim, built.run.factory
        if snapshot is not None:
            if not built.has_task(claim.task, snapshot):
                raise ResumeRefused(
                    f"the source or the registration of {claim.spec.env} has changed since this job ran, "
                    f'so it cannot be resumed: start a new job with "init_from": "{claim.spec.model}@latest"'
                )
            built.restore(snapshot)
        spaces = factory.observations.space, factory.actions.space
        start = partial(leases.start, self._database, claim.lease, built.spec, built.task, *spaces)
        retry_while_away(self._control, start)
        # The supervisor makes every write from here on.
        self._database.close()

    def _read_snapshot(self) -> State | None:
        pointer = self._claim.snapshot
        if pointer is None:
            return None
        pieces = (self._read(name, crc32) for name, crc32 in files_of(pointer).items())
        return archive.unpack_pieces(next(pieces), pieces)

    def _read(self, name: str, crc32: int) -> bytes:
        remedy = f'its versions are unharmed, so start a new job with "init_from": "{self._claim.spec.model}@latest"'
        try:
            with self._storing():
                content = self._store.read(self._claim.snapshot_folder, name)
        except NotFound as error:
            raise Conflict(f"the job's snapshot cannot be read: {error}; {remedy}") from None
        except StorageFailure as error:
            raise Conflict(f"the job's snapshot cannot be read ({error}): mend the store, and resume the job") from None
        if zlib.crc32(content) != crc32:
            raise Conflict(f"the job's snapshot is damaged; {remedy}")
        return content

    def _train(self, run: Run) -> Ending:
        reporter = self._reporter
        reporter.follow(run.progress)
        try:
            for event in train(run):
                match event:
                    case Metric():
                        reporter.add_point(event)
                    case Checkpoint():
                        reporter.add_version(event)
                    case Snapshot():
                        self._store_snapshot(event)
                    case Outcome():
                        outcome = event
        finally:
            self._step = run.step
        ending = Ending("released", test_return=outcome.test_return, tested_score=outcome.tested_score)
        if self._storage_fault:
            return dataclasses.replace(ending, state="failed", error=self._storage_fault)
        if outcome.finished:
            return dataclasses.replace(ending, state="succeeded", target_reached=outcome.target_reached)
        return ending

    @contextlib.contextmanager
    def _storing(self) -> Iterator[None]:
        """Moving a large snapshot takes as long as it takes, and is no sign of a hung environment."""
        self._control.last_check_in = math.inf
        try:
            yield
        finally:
            self._control.alive()

    def _store_snapshot(self, snapshot: Snapshot) -> None:
        lease, folder = self._claim.lease, self._claim.snapshot_folder
        self._snapshots += 1
        name, checksums = name_for(lease.attempt, self._snapshots, snapshot.step), []
        try:
            with self._storing():
                for number, content in enumerate(archive.pack_in_pieces(snapshot.state | self._log_extent)):
                    self._store.write(folder, piece_name(name, number), content)
                    checksums.append(zlib.crc32(content))
        except StorageFailure as error:
            self._storage_fault = (
                f"the snapshot at step {snapshot.step} was not written ({error}); "
                "what was stored before is unharmed, so make room or mend the store, and resume the job"
            )
            self._control.stop(wants_version=True)
        else:
            self._reporter.add_snapshot({"name": name, "crc32": checksums[0], "pieces": checksums[1:]})
