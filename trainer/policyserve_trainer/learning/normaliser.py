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

    Values enter float32 as offsets from the first observation, which keeps the digits of a large float64.
    Each column is also divided by the mantissa of its first offset. The same task in other units then has the same
    digits, times a power of two, and so trains alike instead of drifting apart through rounding.
    """

    persistent = ("origin", "unit", "moments", "affine", "count")

    def __init__(self, codec: ObservationCodec, enabled: bool) -> None:
        self.enabled = enabled
        self.numeric = sum(leaf.size for leaf in codec.leaves if not leaf.categorical)
        categorical = [leaf for leaf in codec.leaves if leaf.categorical]
        lows = np.array([low for leaf in categorical for low in leaf.low], np.int64)
        categories = np.array([high for leaf in categorical for high in leaf.high], np.int64) - lows + 1
        self._starts = np.cumsum([self.numeric, *categories])
        """Where each one-hot block begins, and where the last one ends."""
        self.features = int(self._starts[-1])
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

    def in_own_units(self) -> tuple[Array, Array]:
        """What to subtract from the numeric columns of a row, and what to multiply them by."""
        (mean, factor), unit = self.affine, np.where(self.unit == 0, 1, self.unit)[: self.numeric]
        return self.origin[: self.numeric] + mean * unit, factor / unit

    def observe(self, rows: Array) -> None:
        """Learn from these float64 rows."""
        if not self.enabled:
            return
        if self.count == 0:
            self.origin[: self.numeric] = rows[0, : self.numeric]
        _accumulate(rows, self.origin, self.unit, self.count, self.moments, self.affine)
        self.count += len(rows)

    def encode(self, rows: Array, out: Array) -> None:
        """Write the features of these rows into the first columns of `out`."""
        # One type for every task, so that a job finds its kernel compiled.
        rows = rows.astype(np.float64, copy=False)
        _encode(rows, self.origin, self.unit, self.affine, self.clip, self._starts, out)


@kernel
def _offset(value: float, origin: float, unit: float) -> np.float32:
    return np.float32((value - origin) / (unit if unit else 1.0))


@kernel
def _accumulate(rows: Array, origin: Array, unit: Array, count: int, moments: Array, affine: Array) -> None:
    for row in rows:
        count += 1
        for column in range(moments.shape[1]):
            if unit[column] == 0:
                unit[column] = math.frexp(abs(row[column] - origin[column]))[0]
            offset = _offset(row[column], origin[column], unit[column])
            deviation = offset - moments[0, column]
            moments[0, column] += deviation / count
            moments[1, column] += deviation * (offset - moments[0, column])
    for column in range(moments.shape[1]):
        std = np.sqrt(moments[1, column] / count)
        affine[0, column] = moments[0, column]
        # A column that has never varied carries nothing, and any fixed scale for it would be a unit.
        affine[1, column] = 1 / std if std > 1e-30 else 0


@kernel
def _encode(rows: Array, origin: Array, unit: Array, affine: Array, clip: float, starts: Array, out: Array) -> None:
    numeric, limit = affine.shape[1], np.float32(clip)
    for b in range(len(rows)):
        row, features = rows[b], out[b]
        for column in range(numeric):
            value = (_offset(row[column], origin[column], unit[column]) - affine[0, column]) * affine[1, column]
            value = limit if value > limit else value
            features[column] = -limit if value < -limit else value
        features[numeric : starts[-1]] = 0
        for column in range(len(starts) - 1):
            hot = starts[column] + row[numeric + column] - origin[numeric + column]
            if not starts[column] <= hot < starts[column + 1]:
                raise IndexError("a stored observation is outside its space")
            features[int(hot)] = 1
