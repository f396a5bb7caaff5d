"""What a job reads from the registry before it trains: its log, and the weights that it starts from."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from policyserve.episodes import Episode
from policyserve.errors import Conflict, StorageFailure, Unavailable
from policyserve.registry import experience, models, versions
from policyserve.registry.database import Database
from policyserve.registry.references import split_reference
from policyserve_trainer.control import Control
from policyserve_trainer.training import archive
from policyserve_trainer.training.build import Log, Start

_Result = TypeVar("_Result")
_RETRY_SECONDS = 0.5


def retry_while_away(control: Control, call: Callable[[], _Result]) -> _Result:
    """Make a call to the registry for which training has to wait."""
    while True:
        control.pulse()
        try:
            return call()
        except StorageFailure:
            raise
        except Unavailable:
            time.sleep(_RETRY_SECONDS)


def read_log(database: Database, control: Control, name: str, newest: float = math.inf) -> tuple[Log, int]:
    """The model's episodes up to the serial number `newest`, and the serial number of the last of them."""
    model = retry_while_away(control, partial(models.get, database, name))
    episodes: list[Episode] = []
    last = 0
    while found := retry_while_away(control, partial(experience.read_after, database, name, last)):
        wanted = [(serial, episode) for serial, episode in found if serial <= newest]
        if not wanted:
            break
        episodes += [episode for _, episode in wanted]
        last = wanted[-1][0]
    if not episodes:
        raise Conflict(f"the experience of {name} was deleted before this job could read it")
    return Log(model.observation_space, model.action_space, episodes), last


def read_start(database: Database, control: Control, reference: str) -> Start:
    name, selector = split_reference(reference)
    model = retry_while_away(control, partial(models.get, database, name))
    _, weights = retry_while_away(control, partial(versions.read_file, database, name, selector, "weights"))
    return Start(archive.unpack(weights), (model.observation_space, model.action_space))
