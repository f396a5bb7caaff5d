"""How the replay buffer holds a row of observations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from policyserve.encoding.observations import Leaf, ObservationCodec
from policyserve.schema.spaces import Array


class RowFormat:
    """All values in one type."""

    def __init__(self, width: int, dtype: Any) -> None:
        self.width, self.dtype = width, np.dtype(dtype)

    def pack(self, rows: Array) -> Array:
        return rows

    def unpack(self, packed: Array) -> Array:
        return packed

    def values(self, packed: Array, name: str, columns: slice) -> Array:
        """One leaf's, without a copy."""
        return packed[:, columns]


class _EachInItsOwnType(RowFormat):
    """The bytes of one leaf after another. A single float64 would otherwise make a picture eight times as large."""

    def __init__(self, codec: ObservationCodec) -> None:
        self._codec, self._record = codec, np.dtype([(leaf.name, leaf.dtype, (leaf.size,)) for leaf in codec.leaves])
        super().__init__(self._record.itemsize, np.uint8)

    def pack(self, rows: Array) -> Array:
        packed = np.empty((*rows.shape[:-1], self.width), self.dtype)
        for name, columns in self._codec.columns.items():
            self.values(packed, name, columns)[...] = rows[..., columns]
        return packed

    def unpack(self, packed: Array) -> Array:
        leaves = [self.values(packed, name, columns) for name, columns in self._codec.columns.items()]
        return np.concatenate(leaves, axis=-1, dtype=self._codec.row_dtype, casting="unsafe")

    def values(self, packed: Array, name: str, columns: slice) -> Array:
        return packed.view(self._record)[..., 0][name]


def row_format(codec: ObservationCodec, pictures: Sequence[Leaf]) -> RowFormat:
    if any(picture.dtype.itemsize < codec.row_dtype.itemsize for picture in pictures):
        return _EachInItsOwnType(codec)
    return RowFormat(codec.width, codec.row_dtype)
