"""Validating and storing a post of episodes. It runs in a side process."""

import contextlib
import functools
import hashlib
import unicodedata
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from policyserve.api.bodies import parse_json
from policyserve.encoding.actions import ActionCodec, Choices, action_codec
from policyserve.encoding.episodes import Episode
from policyserve.encoding.masks import MaskCodec
from policyserve.encoding.observations import Leaf, ObservationCodec
from policyserve.errors import InvalidInput, NotFound
from policyserve.policy.calibration import drift_of
from policyserve.policy.file import Policy
from policyserve.registry import experience, models, versions
from policyserve.registry.database import Database
from policyserve.schema.refusals import EPISODE_ID_PATTERN, validated
from policyserve.schema.responses import Stored
from policyserve.schema.spaces import Count, Value
from policyserve.schema.times import Time, timestamp

_REWARD = Leaf.of_type("reward", (), "float64")


# An accent can be saved in two ways, and either must name the same episode.
EpisodeId = Annotated[
    str, Field(pattern=EPISODE_ID_PATTERN), AfterValidator(lambda text: unicodedata.normalize("NFC", text))
]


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
    version: Count | None = None
    """The version that acted."""
    explored: bool = False
    """Leaves the episode out of the comparison with predictions."""
    ended_at: Time | None = None


class ExperiencePost(Value):
    episodes: list[LoggedEpisode] = Field(min_length=1)


_database = functools.cache(Database)


def store(registry_url: str, name: str, body: bytes) -> Stored:
    database = _database(registry_url)
    model = models.get(database, name)
    posted = validated(ExperiencePost, parse_json(body)).episodes
    observations, actions = ObservationCodec(model.observation_space), action_codec(model.action_space)
    masks = MaskCodec(actions, model.mask_layout) if isinstance(actions, Choices) else None
    episodes = [_decode(logged, f"episodes[{at}]", observations, actions, masks) for at, logged in enumerate(posted)]
    returns = _compare(database, name, posted, episodes)
    now, rows = timestamp(), []
    for index, (logged, episode) in enumerate(zip(posted, episodes, strict=True)):
        arrays = episode.pack()
        sha256 = hashlib.sha256(arrays + repr((logged.version, logged.explored, logged.ended_at)).encode()).hexdigest()
        predicted, realised = returns.get(index) or (None, None)
        rows.append(
            experience.NewEpisode(
                id=logged.id,
                sha256=sha256,
                steps=episode.steps,
                total_reward=episode.score,
                terminated=logged.terminated,
                version=logged.version,
                explored=logged.explored,
                ended_at=logged.ended_at or now,
                predicted_return=predicted,
                realised_return=realised,
                arrays=arrays,
            )
        )
    return experience.add(database, model, rows)


def _decode(
    logged: LoggedEpisode,
    where: str,
    observations: ObservationCodec,
    actions: ActionCodec,
    mask_codec: MaskCodec | None,
) -> Episode:
    steps = len(logged.rewards)
    for name, extra in (("observations", 1), ("actions", 0), ("action_masks", 1)):
        if (values := getattr(logged, name)) is not None and len(values) != steps + extra:
            raise InvalidInput(f"{where}.{name}: expected {steps + extra} for {steps} rewards, got {len(values)}")
    rows = observations.to_rows(observations.decode(logged.observations, lambda at: f"{where}.observations[{at}]"))
    taken = actions.leaf.decode(logged.actions, lambda at: f"{where}.actions[{at}]")
    rewards = _REWARD.decode(logged.rewards, lambda at: f"{where}.rewards[{at}]")
    if logged.action_masks is None:
        return Episode(rows, taken, rewards, logged.terminated)
    if mask_codec is None:
        raise InvalidInput(f"{where}.action_masks: masks apply to discrete actions only")
    masks = mask_codec.decode(logged.action_masks, lambda at: f"{where}.action_masks[{at}]")
    allowed = masks[np.arange(len(taken)), actions.encode(taken)[:, 0]]
    if not allowed.all():
        at = int(np.argmin(allowed))
        raise InvalidInput(f"{where}.actions[{at}]: expected an action that action_masks[{at}] allows, got {taken[at]}")
    return Episode(rows, taken, rewards, logged.terminated, masks)


def _compare(
    database: Database, name: str, posted: list[LoggedEpisode], episodes: list[Episode]
) -> dict[int, tuple[float, float] | None]:
    """By index, the return that the acting version predicted, and the return that followed."""
    by_version: dict[int, list[int]] = {}
    for index, logged in enumerate(posted):
        if logged.version is not None:
            by_version.setdefault(logged.version, []).append(index)
    with database.read() as connection:
        last_version = models.require(connection, name)["last_version"]
    returns: dict[int, tuple[float, float] | None] = {}
    for version, indices in by_version.items():
        if version > last_version:
            raise InvalidInput(f"episodes[{indices[0]}].version: {name} has never had a version {version}")
        indices = [index for index in indices if not posted[index].explored]
        # A version that has been deleted since it acted can no longer say what it expected.
        with contextlib.suppress(NotFound):
            policy = Policy(versions.read_file(database, name, str(version), "policy")[1])
            returns |= zip(indices, drift_of(policy, [episodes[index] for index in indices]), strict=True)
    return returns
