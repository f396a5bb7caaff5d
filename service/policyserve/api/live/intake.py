"""Validating and storing a post of episodes. It runs in a side process."""

import base64
import bisect
import functools
import hashlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from policyserve.api.bodies import parse_json
from policyserve.api.live.packing import pack_all, pack_each
from policyserve.encoding.actions import ActionCodec, Choices, action_codec
from policyserve.encoding.episodes import Episode
from policyserve.encoding.masks import MaskCodec
from policyserve.encoding.observations import Leaf, ObservationCodec, Place
from policyserve.errors import Conflict, InvalidInput, NotFound, brief
from policyserve.policy.calibration import drift_of
from policyserve.policy.file import Policy
from policyserve.registry import experience, models, versions
from policyserve.registry.database import Database
from policyserve.schema.decisions import EpisodeId
from policyserve.schema.refusals import validated
from policyserve.schema.responses import Model, Stored
from policyserve.schema.spaces import Array, Count, Value
from policyserve.schema.times import Time, timestamp

_NUMBER = Leaf.of_type("number", (), "float64")


class LoggedEpisode(Value):
    id: EpisodeId
    """Sending the same id again stores nothing, so a retry is safe."""
    observations: list[Any]
    """One more than there are steps: the last is what followed the last action."""
    actions: list[Any]
    rewards: list[Any] = Field(min_length=1)
    terminated: bool
    """False if the episode was cut short, or is one piece of a task that never ends."""
    action_masks: list[Any] | None = None
    probabilities: list[Any] | None = None
    """For each step, the chance with which its action was taken, or the density of a continuous one."""
    version: Count | None = None
    """The version that acted."""
    explored: bool = False
    """Leaves the episode out of the comparison with predictions."""
    ended_at: Time | None = None


class ExperiencePost(Value):
    episodes: list[LoggedEpisode] = Field(min_length=1)


class ColumnsPost(Value):
    """Episodes laid end to end, which is several times quicker to store than an object for each.

    Observations, actions, rewards and probabilities are flat little-endian arrays in base64. A Box has its own `dtype`,
    a category is an int64, and rewards and probabilities are float64.
    """

    ids: list[EpisodeId] = Field(min_length=1)
    steps: list[Count]
    """For each episode, as `terminated` and `ended_at` are."""
    terminated: list[bool]
    ended_at: list[Time] | None = None
    observations: dict[str, str]
    """An array for each input of the policy file, such as `observation.level`. An episode has one more than steps."""
    actions: str
    rewards: str
    probabilities: str | None = None


class Played(NamedTuple):
    id: str
    episode: Episode
    version: int | None
    explored: bool
    ended_at: str | None


database_at = functools.cache(Database)
# A canary and its baseline are needed again every few moments.
_policy = functools.lru_cache(maxsize=2)(Policy)


def store(registry_url: str, name: str, body: bytes) -> Stored:
    database = database_at(registry_url)
    model = models.get(database, name)
    posted = validated(ExperiencePost, parse_json(body)).episodes
    played = [
        Played(logged.id, episode, logged.version, logged.explored, logged.ended_at)
        for logged, episode in zip(posted, _decode(posted, model), strict=True)
    ]
    with database.read() as connection:
        last_version = models.require(connection, name)["last_version"]
    for index, logged in enumerate(posted):
        if (logged.version or 0) > last_version:
            raise InvalidInput(f"episodes[{index}].version: {name} has never had a version {logged.version}")
    return experience.add(database, model, as_rows(database, name, played))


def as_rows(database: Database, name: str, played: Sequence[Played]) -> list[experience.NewEpisode]:
    returns, unfamiliar = _judge(database, name, played)
    now, packed, rows = timestamp(), pack_each([each.episode for each in played]), []
    for index, (id, episode, version, explored, ended_at) in enumerate(played):
        arrays = packed[index]
        predicted, realised = returns.get(index) or (None, None)
        rows.append(
            experience.NewEpisode(
                id=id,
                sha256=_sha256(arrays, version, explored, ended_at),
                steps=episode.steps,
                total_reward=episode.score,
                terminated=episode.terminated,
                version=version,
                explored=explored,
                ended_at=ended_at or now,
                predicted_return=predicted,
                realised_return=realised,
                arrays=arrays,
                unfamiliar_steps=unfamiliar.get(index),
            )
        )
    return rows


def store_columns(registry_url: str, name: str, body: bytes) -> Stored:
    database = database_at(registry_url)
    model = models.get(database, name)
    posted = validated(ColumnsPost, parse_json(body))
    arrays, steps = _decode_columns(posted, model), np.array(posted.steps)
    totals = np.add.reduceat(arrays["rewards"], np.cumsum(steps) - steps).tolist()
    packed, now = pack_all(arrays, steps, np.array(posted.terminated)), timestamp()
    times: Sequence[str | None] = posted.ended_at or [None] * len(steps)
    rows = [
        experience.NewEpisode(
            id, _sha256(content, None, False, at), count, total, terminated, None, False, at or now, None, None, content
        )
        for id, count, total, terminated, at, content in zip(
            posted.ids, posted.steps, totals, posted.terminated, times, packed, strict=True
        )
    ]
    return experience.add(database, model, rows)


def _sha256(arrays: bytes, version: int | None, explored: bool, ended_at: str | None) -> str:
    return hashlib.sha256(arrays + repr((version, explored, ended_at)).encode()).hexdigest()


def _decode_columns(posted: ColumnsPost, model: Model) -> dict[str, Array]:
    codec, actions = ObservationCodec(model.observation_space), action_codec(model.action_space)
    if posted.observations.keys() != codec.columns.keys():
        raise InvalidInput(f"observations: expected {list(codec.columns)}, got {brief(list(posted.observations))}")
    episodes, steps = len(posted.ids), sum(posted.steps)

    def require(name: str, length: int, expected: int) -> None:
        if length != expected:
            raise InvalidInput(f"{name}: expected {expected} for {episodes} ids and {steps} steps, got {length}")

    def column(name: str, text: str, leaf: Leaf, rows: int) -> Array:
        try:
            values = np.frombuffer(base64.b64decode(text, validate=True), leaf.dtype.newbyteorder("<"))
        except ValueError:
            raise InvalidInput(f"{name}: expected {leaf.dtype} numbers in base64, got {brief(text)}") from None
        require(name, len(values), rows * leaf.size)
        return leaf.check(values, _item_of(name))

    for name in ("steps", "terminated", "ended_at"):
        if (values := getattr(posted, name)) is not None:
            require(name, len(values), episodes)
    seen = {
        leaf.name: column(leaf.name, posted.observations[leaf.name], leaf, steps + episodes) for leaf in codec.leaves
    }
    arrays = {
        "observations": codec.to_rows(seen),
        "actions": column("actions", posted.actions, actions.leaf, steps),
        "rewards": column("rewards", posted.rewards, _NUMBER, steps),
    }
    if posted.probabilities is not None:
        chances = column("probabilities", posted.probabilities, _NUMBER, steps)
        arrays["probabilities"] = _as_probabilities(chances, _item_of("probabilities"), actions)
    return arrays


def _item_of(field: str) -> Place:
    return lambda at: f"{field}[{at}]"


def _decode(posted: list[LoggedEpisode], model: Model) -> list[Episode]:
    """A field is decoded for all episodes at once, because a call costs more than a short episode's values do."""
    codec, actions = ObservationCodec(model.observation_space), action_codec(model.action_space)
    for index, logged in enumerate(posted):
        steps = len(logged.rewards)
        for name, extra in (("observations", 1), ("actions", 0), ("action_masks", 1), ("probabilities", 0)):
            if (values := getattr(logged, name)) is not None and len(values) != steps + extra:
                raise InvalidInput(
                    f"episodes[{index}].{name}: expected {steps + extra} for {steps} rewards, got {len(values)}"
                )

    def decoded(name: str, decode: Callable[[list[Any], Place], Array]) -> list[Any]:
        parts = [getattr(logged, name) or () for logged in posted]
        bounds = [0, *itertools.accumulate(map(len, parts))]

        def place(at: int) -> str:
            index = bisect.bisect_right(bounds, at) - 1
            return f"episodes[{index}].{name}[{at - bounds[index]}]"

        if not bounds[-1]:
            return [None] * len(posted)
        array = decode(list(itertools.chain.from_iterable(parts)), place)
        return [array[start:stop] if stop > start else None for start, stop in itertools.pairwise(bounds)]

    def decode_masks(masks: list[Any], place: Place) -> Array:
        if not isinstance(actions, Choices):
            raise InvalidInput(f"{place(0).removesuffix('[0]')}: masks apply to discrete actions only")
        return MaskCodec(actions, model.mask_layout).decode(masks, place)

    fields = zip(
        decoded("observations", lambda values, place: codec.to_rows(codec.decode(values, place))),
        decoded("actions", actions.leaf.decode),
        decoded("rewards", _NUMBER.decode),
        decoded("action_masks", decode_masks),
        decoded(
            "probabilities", lambda values, place: _as_probabilities(_NUMBER.decode(values, place), place, actions)
        ),
        strict=True,
    )
    episodes = []
    for index, (rows, taken, rewards, masks, probabilities) in enumerate(fields):
        if masks is not None and not (allowed := masks[np.arange(len(taken)), actions.encode(taken)[:, 0]]).all():
            at = int(np.argmin(allowed))
            raise InvalidInput(
                f"episodes[{index}].actions[{at}]: expected an action that action_masks[{at}] allows, got {taken[at]}"
            )
        episodes.append(Episode(rows, taken, rewards, posted[index].terminated, masks, probabilities=probabilities))
    return episodes


def _as_probabilities(probabilities: Array, place: Place, actions: ActionCodec) -> Array:
    discrete = isinstance(actions, Choices)
    valid = (probabilities > 0) & (probabilities <= (1 if discrete else np.inf))
    if not valid.all():
        at, expected = int(np.argmin(valid)), "a probability above 0 and at most 1" if discrete else "a density above 0"
        raise InvalidInput(f"{place(at)}: expected {expected}, got {probabilities[at]:.10g}")
    return probabilities


def _judge(
    database: Database, name: str, played: Sequence[Played]
) -> tuple[dict[int, tuple[float, float] | None], dict[int, int]]:
    """By index: the return that the acting version predicted with the one that followed, and its unfamiliar steps."""
    by_version: dict[int, dict[int, Episode]] = {}
    for index, each in enumerate(played):
        if each.version is not None:
            by_version.setdefault(each.version, {})[index] = each.episode
    returns: dict[int, tuple[float, float] | None] = {}
    unfamiliar: dict[int, int] = {}
    for version, episodes in by_version.items():
        try:
            policy = _policy(versions.read_file(database, name, str(version), "policy")[1])
        except NotFound, Conflict:
            # A version that has been deleted or damaged since it acted can no longer say what it expected.
            continue
        unexplored = {index: episode for index, episode in episodes.items() if not played[index].explored}
        returns |= zip(unexplored, drift_of(policy, list(unexplored.values())), strict=True)
        seen = np.concatenate([policy.history.along(episode, slice(-1)) for episode in episodes.values()])
        if (familiar := policy.familiar(seen)) is not None:
            starts = np.cumsum([0, *(episode.steps for episode in episodes.values())])[:-1]
            unfamiliar |= zip(episodes, np.add.reduceat(~familiar, starts, dtype=int).tolist(), strict=True)
    return returns, unfamiliar
