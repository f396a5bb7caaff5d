"""Actions in the environment's own units, and as the networks see them."""

import itertools
import math
from dataclasses import replace
from typing import Final

import numpy as np

from policyserve.encoding.observations import Leaf, ObservationCodec
from policyserve.errors import InvalidInput
from policyserve.schema.spaces import Array, Box, Discrete, MultiDiscrete, Space

MOST_CHOICES = 1024
_EFFECTIVELY_UNBOUNDED = 1e30


class Choices:
    """A Discrete or MultiDiscrete action space, numbered with the last dimension changing fastest."""

    algorithm: Final = "qrdqn"

    def __init__(self, space: Discrete | MultiDiscrete) -> None:
        self.space = space
        self.leaf = replace(ObservationCodec(space).leaves[0], name="action")
        self.counts: list[int] = (self.leaf.high - self.leaf.low + 1).tolist()
        self.count = math.prod(self.counts)
        if self.count > MOST_CHOICES:
            raise InvalidInput(f"the action space has more than {MOST_CHOICES:,} combinations, which is QR-DQN's limit")
        offsets = np.array(list(itertools.product(*map(range, self.counts))))
        self.table: Array = (offsets + self.leaf.low).reshape(self.count, *self.leaf.shape)

    def encode(self, actions: Array) -> Array:
        """The numbers of a batch of actions, as (batch, 1)."""
        offsets = actions.reshape(len(actions), -1).astype(np.int64) - self.leaf.low
        return np.reshape(np.ravel_multi_index(tuple(offsets.T), self.counts), (-1, 1))

    def decode(self, encoded: Array) -> Array:
        actions: Array = self.table[encoded[:, 0].astype(np.int64)]
        return actions


class Ranges:
    """A bounded Box of actions. Networks see each dimension scaled to [-1, 1]."""

    algorithm: Final = "ddpg"

    def __init__(self, space: Box) -> None:
        self.space = space
        self.low, self.high = space.bounds()
        unbounded = np.maximum(np.abs(self.low), np.abs(self.high)) > _EFFECTIVELY_UNBOUNDED
        if unbounded.any():
            at = int(np.argmax(unbounded))
            raise InvalidInput(
                f"action dimension {at} has the bounds [{self.low[at]:g}, {self.high[at]:g}]: "
                "DDPG needs finite bounds, so give the action space the range that your system accepts"
            )
        # A float32 bound of 0.1 is not the 0.1 that a request spells, so allow one rounding error either side.
        slack = 1e-6 * np.maximum(np.abs(self.low), np.abs(self.high)) * space.dtype.startswith("float")
        typed = Leaf.of_type("action", space.shape or (), space.dtype)
        self.leaf = replace(typed, low=self.low - slack, high=self.high + slack)
        self.centre: Array = (self.high + self.low) / 2
        self.radius: Array = (self.high - self.low) / 2
        self.inverse_radius: Array = np.divide(1, self.radius, np.zeros_like(self.radius), where=self.radius > 0)
        self.whole = self.leaf.dtype.kind != "f"

    def encode(self, actions: Array) -> Array:
        scaled: Array = (actions.reshape(len(actions), -1) - self.centre) * self.inverse_radius
        return scaled

    def decode(self, encoded: Array) -> Array:
        actions: Array = np.minimum(np.maximum(encoded * self.radius + self.centre, self.low), self.high)
        return (np.rint(actions) if self.whole else actions).astype(self.leaf.dtype).reshape(-1, *self.leaf.shape)


type ActionCodec = Choices | Ranges


def action_codec(space: Space) -> ActionCodec:
    if isinstance(space, Discrete | MultiDiscrete):
        return Choices(space)
    if isinstance(space, Box):
        return Ranges(space)
    raise InvalidInput(
        f"actions of type {space.type} are not supported: "
        "use a bounded Box (DDPG), or Discrete or MultiDiscrete (QR-DQN)"
    )
