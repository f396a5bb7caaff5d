"""One job, from its claim to its outcome. Every launcher runs this, in a process of its own."""

import contextlib
import logging
import math
import traceback
import zlib
from collections.abc import Iterator
from functools import partial

from policyserve.episodes import Episode
from policyserve.errors import Conflict, PolicyServeError
from policyserve.registry import experience, leases, models, versions
from policyserve.registry.database import Database
from policyserve.registry.leases import Claim, Ending, LeaseLost
from policyserve.registry.references import split_reference
from policyserve.settings import Settings
from policyserve.snapshots import SnapshotStore
from policyserve_trainer.control import Control, Interrupted
from policyserve_trainer.environments.task import import_environment_modules
from policyserve_trainer.jobs.reporter import Reporter
from policyserve_trainer.learning.learner import ARCHITECTURE
from policyserve_trainer.learning.state import State
from policyserve_trainer.training import archive
from policyserve_trainer.training.build import Assembled, Limits, Log, Start, assemble
from policyserve_trainer.training.events import Checkpoint, Outcome, Point, Progress, Snapshot

_log = logging.getLogger(__name__)


class TaskChanged(Conflict):
    """A snapshot was taken on another task than the job's request now builds."""


def run_job(claim: Claim, settings: Settings, control: Control) -> None:
    """`settings.max_job_memory` is this job's share."""
    with contextlib.closing(Database(settings.registry_url)) as database, contextlib.suppress(LeaseLost, Interrupted):
        _Job(claim, settings, control, database).run()


class _Job:
    def __init__(self, claim: Claim, settings: Settings, control: Control, database: Database) -> None:
        self._claim, self._settings, self._control, self._database = claim, settings, control, database
        self._reporter = Reporter(database, claim.lease, control, settings)
        self._step: int | None = None
        self._storage_fault: str | None = None
        self._last_episode = self._snapshots = 0

    def run(self) -> None:
        self._reporter.start()
        _log.info("job %d started, for the model %s", self._claim.lease.job, self._claim.spec.model)
        try:
            ending = self._train(self._prepare())
        except Interrupted:
            ending = Ending("released")
        except TaskChanged as error:
            ending = Ending("refused", str(error))
        except LeaseLost:
            raise
        except (Exception, SystemExit) as error:
            ours = isinstance(error, PolicyServeError | FloatingPointError)
            cause = f"{error!s:.2000}" if ours else f"{type(error).__name__}: {error!s:.2000}"
            where = "" if self._step is None else f"at step {self._step}: "
            ending = Ending("failed", where + cause, traceback.format_exc())
        self._reporter.finish(ending)

    def _prepare(self) -> Assembled:
        claim, settings, insist = self._claim, self._settings, self._reporter.insist
        import_environment_modules(settings.env_module)
        state = self._read_snapshot()
        log = self._read_log(state) if claim.spec.source == "experience" else None
        start = None
        if claim.spec.init_from is not None:
            start = Start(None, None) if state else self._read_start(claim.spec.init_from)
        limits = Limits(settings.max_observation_values, settings.max_job_memory or math.inf, settings.snapshot_seconds)
        assembled = assemble(claim.spec, limits, self._control, log, start)
        if state is not None:
            if assembled.task != claim.task:
                raise TaskChanged(
                    f"the source of {claim.spec.env} has changed since this job ran, so it cannot be resumed: "
                    f'start a new job with "init_from": "{claim.spec.model}@latest"'
                )
            assembled.training.restore(state)
        spaces = assembled.blueprint.observations.space, assembled.blueprint.actions.space
        insist(partial(leases.start, self._database, claim.lease, assembled.spec, assembled.task, *spaces))
        return assembled

    def _read_snapshot(self) -> State | None:
        pointer = self._claim.snapshot
        if pointer is None:
            return None
        remedy = f'its versions are unharmed, so start a new job with "init_from": "{self._claim.spec.model}@latest"'
        try:
            with self._storing():
                content = SnapshotStore(self._settings.snapshots_url).read(self._claim.snapshot_folder, pointer["name"])
        except OSError as error:
            raise Conflict(f"the job's snapshot cannot be read ({type(error).__name__}); {remedy}") from error
        if zlib.crc32(content) != pointer["crc32"]:
            raise Conflict(f"the job's snapshot is damaged; {remedy}")
        return archive.unpack(content)

    def _read_log(self, state: State | None) -> Log:
        """A resumed job reads what it read before, however much has been logged since."""
        name, insist = str(self._claim.spec.model), self._reporter.insist
        model = insist(partial(models.get, self._database, name))
        newest = state["last_episode"] if state else math.inf
        episodes: list[Episode] = []
        while found := insist(partial(experience.read_after, self._database, name, self._last_episode)):
            wanted = [(serial, episode) for serial, episode in found if serial <= newest]
            if not wanted:
                break
            episodes += [episode for _, episode in wanted]
            self._last_episode = wanted[-1][0]
        if not episodes:
            raise Conflict(f"the experience of {name} was deleted before this job could read it")
        return Log(model.observation_space, model.action_space, episodes)

    def _read_start(self, reference: str) -> Start:
        name, selector = split_reference(reference)
        model = self._reporter.insist(partial(models.get, self._database, name))
        _, weights = self._reporter.insist(partial(versions.read_file, self._database, name, selector, "weights"))
        return Start(archive.unpack(weights), (model.observation_space, model.action_space))

    def _train(self, assembled: Assembled) -> Ending:
        reporter = self._reporter
        architecture = {name: getattr(assembled.blueprint.config, name) for name in ARCHITECTURE}
        try:
            for event in assembled.training.run():
                match event:
                    case Progress():
                        reporter.progress = event
                    case Point():
                        reporter.add_point(event)
                    case Checkpoint():
                        new = _new_version(event, architecture)
                        reporter.later(partial(leases.register, self._database, self._claim.lease, new))
                    case Snapshot():
                        self._store_snapshot(event)
                    case Outcome():
                        outcome = event
        finally:
            self._step, reporter.progress = assembled.training.step, assembled.training.progress()
            if assembled.arena:
                assembled.arena.close()
        if self._storage_fault:
            return Ending("failed", self._storage_fault, test_return=outcome.test_return)
        if outcome.finished:
            return Ending("succeeded", test_return=outcome.test_return, target_reached=outcome.target_reached)
        return Ending("released", test_return=outcome.test_return)

    @contextlib.contextmanager
    def _storing(self) -> Iterator[None]:
        """Moving a large snapshot takes as long as it takes, and is no sign of a hung environment."""
        self._control.last_pulse = math.inf
        try:
            yield
        finally:
            self._control.alive()

    def _store_snapshot(self, snapshot: Snapshot) -> None:
        lease, folder = self._claim.lease, self._claim.snapshot_folder
        store = SnapshotStore(self._settings.snapshots_url)
        self._snapshots += 1
        # Padded, so that the order of the names is the order in which they were written.
        name = f"{lease.attempt:06}-{self._snapshots:08}-step-{snapshot.step}.safetensors"
        try:
            with self._storing():
                content = archive.pack(snapshot.state | {"last_episode": self._last_episode})
                store.write(folder, name, content)
        except OSError as error:
            self._storage_fault = (
                f"the snapshot at step {snapshot.step} was not written ({error.strerror or type(error).__name__}); "
                "what was stored before is unharmed, so make room and resume the job"
            )
            self._control.stop(wants_version=True)
            return
        pointer = {"name": name, "crc32": zlib.crc32(content)}

        def commit() -> None:
            leases.point_at_snapshot(self._database, lease, pointer)
            with contextlib.suppress(OSError):
                store.prune(folder, lambda other: other < name)

        self._reporter.later(commit)


def _new_version(checkpoint: Checkpoint, architecture: State) -> versions.NewVersion:
    return versions.NewVersion(
        step=checkpoint.step,
        policy=checkpoint.file,
        metadata=checkpoint.metadata,
        weights=archive.pack(checkpoint.weights | architecture),
        episode=checkpoint.episode.pack() if checkpoint.episode else None,
        evaluation=checkpoint.evaluation,
        estimate=checkpoint.estimate,
    )
