"""Turning decisions into ordinary experience once their window has ended."""

import itertools
import threading
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from policyserve.api.live import intake
from policyserve.api.side_work import SideWork
from policyserve.encoding.actions import action_codec
from policyserve.encoding.episodes import Episode
from policyserve.encoding.observations import ObservationCodec
from policyserve.errors import NotFound
from policyserve.registry import closing, models
from policyserve.registry.closing import Ended
from policyserve.registry.database import Database
from policyserve.schema.responses import Model
from policyserve.schema.times import timestamp

# Storing a sweep keeps decisions waiting, so it is kept short.
_MOST_DECISIONS, _MOST_VALUES = 2500, 4_000_000
_START_AHEAD_SECONDS = 10


class Closer:
    """The work is done in a process of its own. At a lower priority it would hold the registry's lock for longer."""

    def __init__(self, database: Database, registry_url: str, stopping: threading.Event) -> None:
        self._database, self._registry_url, self._stopping = database, registry_url, stopping
        self._process, self._has_started = SideWork(processes=1, niceness=0), False

    def close_due(self) -> None:
        behind = True
        while behind and not self._stopping.is_set():
            waits, behind, failure = closing.waits(self._database), False, None
            if not self._has_started and any(wait < _START_AHEAD_SECONDS for wait in waits.values()):
                self._process.call(_start)
                self._has_started = True
            for name in [name for name, wait in waits.items() if not wait]:
                try:
                    behind |= self._process.call(close_some, self._registry_url, name)
                except Exception as error:
                    # One model's fault must not hold up the others.
                    failure = error
            if failure is not None and not behind:
                raise failure

    def close(self) -> None:
        self._process.close()


def _start() -> None:
    """Calling it makes the process import this module."""


def close_some(registry_url: str, name: str) -> bool:
    """Gives whether more may be due."""
    database = intake.database_at(registry_url)
    try:
        model = models.get(database, name)
    except NotFound:
        return False
    most = min(_MOST_DECISIONS, _MOST_VALUES // ObservationCodec(model.observation_space).width + 1)
    ledger = closing.seal(database, name, most)
    if ledger is None or ledger.created_at != model.created_at:
        return False
    sweep = closing.read(database, ledger, most)
    kept = [ended for ended in sweep.ended if ended.steps]
    played = [_played(ended, episode) for ended, episode in zip(kept, _episodes(model, kept), strict=True)]
    closing.finish(database, sweep, intake.as_rows(database, name, played))
    return sweep.last < ledger.sealed or ledger.sealed >= ledger.swept + most


def _played(ended: Ended, episode: Episode) -> intake.Played:
    last = ended.decisions[-1]
    version, ended_at = last.episode_version, timestamp(datetime.fromtimestamp(last.made_at, UTC))
    strayed = any(decision.explored or decision.version != version for decision in ended.decisions[: ended.steps])
    return intake.Played(ended.id, episode, version, strayed, ended_at)


def _episodes(model: Model, all_ended: Sequence[Ended]) -> list[Episode]:
    if not all_ended:
        return []
    codec, leaf = ObservationCodec(model.observation_space), action_codec(model.action_space).leaf
    # As in a table, an episode that has terminated repeats its last observation, whose value counts for nothing.
    seen = [ended.decisions + ended.decisions[-1:] * ended.terminated for ended in all_ended]
    flat = list(itertools.chain.from_iterable(seen))
    layout = np.dtype([(each.name, each.dtype, each.shape) for each in codec.leaves])
    records = np.frombuffer(b"".join([decision.observation for decision in flat]), layout)
    rows = codec.to_rows({each.name: records[each.name] for each in codec.leaves})
    actions = np.frombuffer(b"".join([decision.action for decision in flat]), leaf.dtype).reshape(-1, *leaf.shape)
    episodes, stop = [], 0
    for ended, decisions in zip(all_ended, seen, strict=True):
        start, stop = stop, stop + len(decisions)
        masks, chances = None, [decision.probability for decision in decisions[:-1]]
        if size := max(len(decision.mask or b"") for decision in decisions):
            flags = b"".join(decision.mask or b"\x01" * size for decision in decisions)
            masks = np.frombuffer(flags, np.bool_).reshape(-1, size)
        rewards, probabilities = np.array(ended.rewards[: ended.steps]), None if None in chances else np.array(chances)
        episodes.append(
            Episode(rows[start:stop], actions[start : stop - 1], rewards, ended.terminated, masks, 0, probabilities)
        )
    return episodes
