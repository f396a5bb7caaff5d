"""An episode as arrays, whether an evaluation ran it or a user logged it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy

from policyserve.schema.spaces import Array, Value


@dataclass(frozen=True, eq=False)
class Episode:
    """T steps. One that is not `terminated` was cut short, so its value goes on from its last observation."""

    observations: Array
    """(T + 1, width) rows."""
    actions: Array
    """(T, *shape), in the environment's units."""
    rewards: Array
    """(T,)"""
    terminated: bool
    masks: Array | None = None
    """(T + 1, actions)"""
    overrun: int = 0
    """How many of the steps were run past the time limit, only to complete the returns of the earlier ones."""
    probabilities: Array | None = None
    """(T,): the chance with which each action was taken, or its density."""

    @property
    def steps(self) -> int:
        return len(self.rewards) - self.overrun

    @cached_property
    def score(self) -> float:
        return float(self.rewards[: self.steps].sum())

    def returns(self, gamma: float, tail: float) -> Array:
        """The discounted return from each step, where `tail` is the value of the last observation if it has one."""
        following = 0.0 if self.terminated else tail
        backwards = []
        for reward in self.rewards[::-1].tolist():
            following = reward + gamma * following
            backwards.append(following)
        return np.array(backwards[::-1])

    def part(self, start: int, stop: int) -> Episode:
        """These of its steps. It is cut, unless they include the last."""
        stop = min(stop, len(self.rewards))
        return Episode(
            self.observations[start : stop + 1],
            self.actions[start:stop],
            self.rewards[start:stop],
            self.terminated and stop == len(self.rewards),
            None if self.masks is None else self.masks[start : stop + 1],
            max(stop - max(self.steps, start), 0),
            None if self.probabilities is None else self.probabilities[start:stop],
        )

    def pack(self) -> bytes:
        arrays = {
            "observations": self.observations,
            "actions": self.actions,
            "rewards": self.rewards,
            "ending": np.array([self.terminated, self.overrun], np.int64),
        }
        arrays |= {name: array for name in ("masks", "probabilities") if (array := getattr(self, name)) is not None}
        # safetensors writes an array's memory as it lies, whatever its strides.
        return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    @classmethod
    def unpack(cls, packed: bytes) -> Episode:
        arrays = safetensors.numpy.load(packed)
        terminated, overrun = arrays["ending"].tolist()
        observations, actions, rewards = arrays["observations"], arrays["actions"], arrays["rewards"]
        masks, probabilities = arrays.get("masks"), arrays.get("probabilities")
        return cls(observations, actions, rewards, bool(terminated), masks, overrun, probabilities)


class Deadline(Value):
    """What an observed clock shows when time is up. No reward follows it, however the episode was reported to end."""

    column: int
    value: float

    def ends(self, episode: Episode) -> bool:
        return bool(np.isclose(episode.observations[-1, self.column], self.value, rtol=1e-7, atol=1e-9))
