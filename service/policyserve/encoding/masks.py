"""Action masks in the forms that libraries use. Inside the product, a mask has one flag for each action."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from policyserve.encoding.actions import ActionCodec, Choices
from policyserve.encoding.observations import Leaf, ObservationCodec, Place
from policyserve.errors import InvalidInput
from policyserve.schema.spaces import Array, MaskLayout

MASK_KEY = "action_mask"
_SEQUENCE = (list, tuple, np.ndarray)


class MaskCodec:
    """`layout` is the model's own. It decides only where the length of a flat mask fits both layouts."""

    def __init__(self, actions: Choices, layout: MaskLayout | None = None) -> None:
        self._counts, self._by_dimension = actions.counts, layout == "dimensions"
        self._combined = Leaf.of_type(MASK_KEY, (actions.count,), "bool")
        self.leaf = Leaf.of_type(MASK_KEY, (sum(actions.counts),), "bool") if self._by_dimension else self._combined
        """A flat mask in the model's own layout."""
        starts = np.cumsum(actions.counts) - actions.counts
        self._flags_of_action: Array = actions.table.reshape(actions.count, -1) - actions.leaf.low + starts

    def layout_of(self, length: int) -> MaskLayout:
        fits = len(self._counts) > 1 and length == sum(self._counts)
        return "dimensions" if fits and (self._by_dimension or length != self._combined.size) else "combinations"

    def flags_needed(self, length: int) -> Array:
        """(actions, flags): where in a flat mask of this length the flags lie that each action needs."""
        return self._flags_of_action if self.layout_of(length) == "dimensions" else np.arange(length)[:, None]

    def from_flat(self, masks: Array) -> Array:
        return np.asarray(masks[:, self.flags_needed(masks.shape[1])].all(axis=2))

    def to_flat(self, masks: Array) -> Array:
        """The inverse of `from_flat`, so that a mask which the service shows can be sent back to it."""
        if not self._by_dimension:
            return masks
        needs = np.zeros((self._combined.size, self.leaf.size), np.bool_)
        np.put_along_axis(needs, self._flags_of_action, True, axis=1)
        flat: Array = masks @ needs
        return flat

    def combine(self, mask: Any) -> Any:
        """Expand one mask that goes by dimension, flat or as a list for each. Whatever else comes is given back."""
        if not isinstance(mask, _SEQUENCE) or not len(mask):
            return mask
        if isinstance(mask[0], _SEQUENCE):
            fits = [len(part) if isinstance(part, _SEQUENCE) else None for part in mask] == self._counts
            flat = list(itertools.chain.from_iterable(mask)) if fits else None
        else:
            flat = list(mask) if self.layout_of(len(mask)) == "dimensions" else None
        if flat is None or not all(flag in (0, 1) for flag in flat):
            return mask
        return np.array(flat, np.bool_)[self._flags_of_action].all(axis=1).tolist()

    def decode(self, masks: Sequence[Any], place: Place) -> Array:
        """Validate a batch of JSON masks."""
        return self._combined.decode([self.combine(mask) for mask in masks], place)


class ObservedMask:
    """The mask in `observation["action_mask"]`, where RLlib and PettingZoo keep it."""

    def __init__(self, observations: ObservationCodec, actions: Choices, leaves: list[Leaf]) -> None:
        self.leaves = leaves
        size = sum(leaf.size for leaf in leaves)
        if size not in (actions.count, sum(actions.counts)):
            raise InvalidInput(
                f"observation.{MASK_KEY} has {size} values, but there are {actions.count} actions: "
                "give it a flag for each action, or another name if it is no mask"
            )
        codec = MaskCodec(actions, "dimensions")
        self.layout, self.flags_needed = codec.layout_of(size), codec.flags_needed(size)
        self._columns = np.r_[tuple(observations.columns[leaf.name] for leaf in leaves)][self.flags_needed]

    def read(self, rows: Array) -> Array:
        return np.asarray((rows[..., self._columns] > 0).all(axis=-1))

    def narrow(self, masks: Array | None, rows: Array) -> Array:
        return self.read(rows) if masks is None else masks & self.read(rows)


def find_observed_mask(observations: ObservationCodec, actions: ActionCodec) -> ObservedMask | None:
    leaves = [leaf for leaf in observations.leaves if leaf.path[:1] == (MASK_KEY,)]
    return ObservedMask(observations, actions, leaves) if leaves and isinstance(actions, Choices) else None


def require_some_action(masks: Array, place: Place) -> Array:
    allowing = masks.any(axis=1)
    if not allowing.all():
        raise InvalidInput(f"{place(int(np.argmin(allowing)))}: expected at least one allowed action, got none")
    return masks
