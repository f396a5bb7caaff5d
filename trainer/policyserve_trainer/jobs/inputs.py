"""What a job reads from the registry before it trains: its log, and the weights that it starts from."""

import time
from collections.abc import Callable
from functools import partial

from policyserve.encoding.episodes import Episode
from policyserve.errors import Conflict, StorageFailure, Unavailable
from policyserve.registry import experience, models, totals, versions
from policyserve.registry.database import Database
from policyserve.registry.references import split_reference
from policyserve.schema.job_spec import JobSpec
from policyserve.schema.labels import Spaces
from policyserve_trainer.control import Control
from policyserve_trainer.state import State
from policyserve_trainer.training import archive
from policyserve_trainer.training.build import Log, Start

_RETRY_SECONDS = 0.5


class ResumeRefused(Conflict):
    """The job cannot go on from its snapshot, because what it learned from has changed. It is put back as it was."""


def retry_while_away[Result](control: Control, call: Callable[[], Result]) -> Result:
    """Make a call to the registry for which training has to wait."""
    while True:
        control.check_in()
        try:
            return call()
        except StorageFailure:
            raise
        except Unavailable:
            time.sleep(_RETRY_SECONDS)


def open_log(database: Database, control: Control, spec: JobSpec, snapshot: State | None) -> tuple[Log, State]:
    """A resumed job reads what it read before, however much has been logged since.

    Also gives what a snapshot has to keep of the log for that.
    """
    name, period = str(spec.model), spec.experience

    def measure() -> totals.Extent:
        with database.read() as connection:
            return totals.extent(connection, name, period, snapshot["last_episode"] if snapshot else None)

    extent = retry_while_away(control, measure)
    kept = {"last_episode": extent.last_serial, "logged_episodes": extent.episodes}
    # A snapshot in format 1 does not have the count.
    if snapshot and any(snapshot.get(key, value) != value for key, value in kept.items()):
        raise ResumeRefused(
            "episodes that this job learned from have been deleted, so it cannot be resumed: "
            f'start a new job with "init_from": "{name}@latest"'
        )
    if not extent.episodes:
        raise Conflict(f"the experience of {name} was deleted before this job could read it")

    def read() -> dict[str, Episode]:
        found: dict[str, Episode] = {}
        after, read_after = 0, partial(experience.read_between, database, name, period)
        while part := retry_while_away(control, partial(read_after, after, extent.last_serial)):
            found |= {episode_id: episode for _, episode_id, episode in part}
            after = part[-1][0]
        if len(found) < extent.episodes:
            raise Conflict(f"episodes of {name} were deleted while this job was reading them")
        return found

    model = retry_while_away(control, partial(models.get, database, name))
    observations, actions = Spaces(model.observation_space, model.action_space).unlabelled()
    return Log(observations, actions, extent.episodes, extent.steps, read, model.mask_layout), kept


def read_start(database: Database, control: Control, reference: str) -> Start:
    name, selector = split_reference(reference)
    model = retry_while_away(control, partial(models.get, database, name))
    _, weights = retry_while_away(control, partial(versions.read_file, database, name, selector, "weights"))
    return Start(archive.unpack(weights), Spaces(model.observation_space, model.action_space).unlabelled())
