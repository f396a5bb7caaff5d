"""The earlier observations of an episode, and the actions between them, for a policy that sees more than the newest."""

import base64
import binascii
from collections.abc import Sequence
from typing import Any

import numpy as np

from policyserve.encoding.actions import ActionCodec, Choices
from policyserve.encoding.episodes import Episode
from policyserve.encoding.observations import Leaf, ObservationCodec, Place, compact_dtype
from policyserve.errors import InvalidInput, brief
from policyserve.schema.spaces import Array


class History:
    """A *memory* has a slot for each earlier step, the newest first. A *stacked* row is an observation and its memory.

    A slot holds a raw row, the encoded action that was taken on it, and a 1. Before an episode's start it is all zeros.
    Nothing in it depends on a version's weights, so an episode can go on under another version.
    """

    def __init__(self, observations: ObservationCodec, actions: ActionCodec, length: int) -> None:
        self.observations, self.actions, self.slots, self.width = observations, actions, length - 1, observations.width
        discrete = isinstance(actions, Choices)
        self.slot_size = self.width + (1 if discrete else actions.leaf.size) + 1
        self.size = self.slots * self.slot_size
        action_dtype = np.min_scalar_type(actions.count) if isinstance(actions, Choices) else np.float32
        self.dtype = compact_dtype(observations.row_dtype, action_dtype)
        self.leaf = Leaf.of_type("memory", (max(self.size, 1),), self.dtype.name)

    def blank(self, count: int) -> Array:
        return np.zeros((count, self.size), self.dtype)

    def by_slot(self, stacked: Array) -> Array:
        """(batch, slots, slot_size)"""
        return stacked[:, self.width :].reshape(len(stacked), self.slots, self.slot_size)

    def stack(self, rows: Array, memory: Array) -> Array:
        return np.concatenate([rows, memory], axis=1) if self.slots else rows

    def advance(self, stacked: Array, encoded_actions: Array) -> Array:
        """The memory for the next step."""
        newest = [stacked[:, : self.width], encoded_actions, np.ones((len(stacked), 1))]
        memory = np.concatenate([*newest, stacked[:, self.width :]], axis=1, dtype=self.dtype, casting="unsafe")
        return memory[:, : self.size]

    def gather(self, now: Array, earlier_rows: Array, encoded_actions: Array, earlier: Array) -> Array:
        """Stacked rows. `earlier` is (batch, slots): the steps of those rows in `encoded_actions`, or -1 for none."""
        stacked = np.empty((len(now), self.width + self.size), np.promote_types(now.dtype, self.dtype))
        stacked[:, : self.width], slots = now, self.by_slot(stacked)
        slots[..., : self.width], slots[..., self.width : -1] = earlier_rows, encoded_actions[earlier]
        slots[..., -1] = 1
        slots[earlier < 0] = 0
        return stacked

    def along(self, episode: Episode, steps: Array | slice = slice(None)) -> Array:
        """The stacked rows at these of an episode's observations."""
        rows = episode.observations
        if not self.slots:
            return rows[steps]
        earlier = np.maximum(np.arange(len(rows))[steps, None] - np.arange(1, self.slots + 1), -1)
        return self.gather(rows[steps], rows[earlier], self.actions.encode(episode.actions), earlier)

    def to_texts(self, memory: Array) -> list[str]:
        return [base64.b64encode(row.tobytes()).decode() for row in memory.astype(self.dtype.newbyteorder("<"))]

    def from_texts(self, texts: Sequence[Any], place: Place) -> Array:
        """None starts an episode. A memory from a version with another `history` is cut or filled to fit."""
        memory = self.blank(len(texts))
        for index, text in enumerate(texts):
            if text is None:
                continue
            try:
                values = np.frombuffer(base64.b64decode(text, validate=True), self.dtype.newbyteorder("<"))
                markers = values.reshape(-1, self.slot_size)[:, -1].tolist()
                is_sound = set(markers) <= {0, 1} and bool(np.isfinite(values).all())
            except binascii.Error, ValueError:
                is_sound = False
            if not (text and is_sound):
                raise InvalidInput(
                    f"{place(index)}: expected null, or the memory from this model's last reply, got {brief(text)}"
                )
            memory[index, : len(values)] = values[: self.size]
        return memory
