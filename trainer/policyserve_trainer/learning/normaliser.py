"""From observation rows to network inputs, so that the observation's units do not matter."""

import math

import numpy as np

from policyserve.codec import ObservationCodec
from policyserve.spaces import Array
from policyserve_trainer.learning.kernel import kernel
from policyserve_trainer.learning.state import Stateful

CLIP = 10.0


class Normaliser(Stateful):
    """Standardises numeric columns by their running moments, and expands categorical ones to one-hot.

    Rows are stored in float32 as offsets from the first observation, which keeps the digits of a large float64.
    Each column is also divided by the mantissa of its first offset. The same task in other units then stores the same
    digits, times a power of two, and so trains alike instead of drifting apart through rounding.
    """

    persistent = ("origin", "unit", "moments", "affine", "count")

    def __init__(self, codec: ObservationCodec, enabled: bool) -> None:
        self.enabled = enabled
        self.numeric = sum(leaf.size for leaf in codec.leaves if not leaf.categorical)
        categorical = [leaf for leaf in codec.leaves if leaf.categorical]
        lows = np.array([low for leaf in categorical for low in leaf.low], np.int64)
        self._categories = np.array([high for leaf in categorical for high in leaf.high], np.int64) - lows + 1
        self._starts = self.numeric + np.cumsum(self._categories) - self._categories
        self.features = self.numeric + int(self._categories.sum())
        self.origin = np.concatenate([np.zeros(self.numeric), lows])
        self.unit = np.concatenate([np.full(self.numeric, 0.0 if enabled else 1.0), np.ones(len(lows))])
        """0 until the column has varied."""
        self.moments = np.zeros((2, self.numeric))
        """The mean, and the sum of squared deviations."""
        self.affine = np.array([[0.0] * self.numeric, [1.0] * self.numeric], np.float32)
        """What `encode` subtracts, and what it multiplies by."""
        self.count = 0

    @property
    def clip(self) -> float:
        return CLIP if self.enabled else float("inf")

    def _divisors(self) -> Array:
        return np.where(self.unit == 0, 1, self.unit)

    def in_own_units(self) -> tuple[Array, Array]:
        """What to subtract from the numeric columns of a row, and what to multiply them by."""
        (mean, factor), unit = self.affine, self._divisors()[: self.numeric]
        return self.origin[: self.numeric] + mean * unit, factor / unit

    def centre(self, rows: Array) -> Array:
        centred: Array = ((rows - self.origin) / self._divisors()).astype(np.float32)
        return centred

    def observe(self, rows: Array) -> Array:
        """Learn from these rows, and give them in their stored form."""
        if self.count == 0 and self.enabled:
            self.origin[: self.numeric] = rows[0, : self.numeric]
        centred = np.empty(rows.shape, np.float32)
        column = _centre(rows, self.origin, self.unit, self._categories, centred)
        if column >= 0:
            kind = "is not finite" if column < self.numeric else "is outside its space"
            raise ValueError(f"value {column} of the observation {kind}: {rows[-1, column]}")
        if self.enabled:
            _accumulate(centred, self.count, self.moments, self.affine)
            self.count += len(rows)
        return centred

    def encode(self, stored: Array, indices: Array, out: Array) -> None:
        """Write the features of `stored[indices]` into the first columns of `out`."""
        _encode(stored, indices, self.affine, self.clip, self._starts, self.features, out)


@kernel
def _centre(rows: Array, origin: Array, unit: Array, categories: Array, out: Array) -> int:
    """Gives the first column with a value that cannot be encoded, or -1."""
    numeric = rows.shape[1] - len(categories)
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            offset = rows[row, column] - origin[column]
            if unit[column] == 0:
                unit[column] = math.frexp(abs(offset))[0]
            out[row, column] = offset / unit[column] if offset else 0
            value = out[row, column]
            if not (np.isfinite(value) if column < numeric else 0 <= value < categories[column - numeric]):
                return column
    return -1


@kernel
def _accumulate(centred: Array, count: int, moments: Array, affine: Array) -> None:
    for row in range(centred.shape[0]):
        count += 1
        for column in range(moments.shape[1]):
            deviation = centred[row, column] - moments[0, column]
            moments[0, column] += deviation / count
            moments[1, column] += deviation * (centred[row, column] - moments[0, column])
    for column in range(moments.shape[1]):
        std = np.sqrt(moments[1, column] / count)
        affine[0, column] = moments[0, column]
        # A column that has never varied carries nothing, and any fixed scale for it would be a unit.
        affine[1, column] = 1 / std if std > 1e-30 else 0


@kernel
def _encode(
    stored: Array, indices: Array, affine: Array, clip: float, starts: Array, features: int, out: Array
) -> None:
    numeric, limit = affine.shape[1], np.float32(clip)
    for b in range(len(indices)):
        row = stored[indices[b]]
        for column in range(numeric):
            value = (row[column] - affine[0, column]) * affine[1, column]
            value = limit if value > limit else value
            out[b, column] = -limit if value < -limit else value
        one_hot = out[b, numeric:features]
        for column in range(len(one_hot)):
            one_hot[column] = 0
        for column in range(len(starts)):
            out[b, starts[column] + int(row[numeric + column])] = 1
