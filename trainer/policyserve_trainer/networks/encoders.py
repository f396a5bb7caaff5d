"""From raw observations to the features that networks take."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from policyserve.encoding.observations import Leaf, ObservationCodec
from policyserve.schema.spaces import Array
from policyserve_trainer.kernel import kernel
from policyserve_trainer.networks.graph import Graph
from policyserve_trainer.state import State, Stateful

CLIP = 10.0


class Encoder(Protocol):
    features: int
    learns: bool
    """Whether it has weights, so that an observation's features change with every update."""

    def observe(self, rows: Array) -> None:
        """Hear of observations as they are stored."""

    def __call__(self, rows: Array) -> Array:
        """(batch, features)"""

    def target(self, rows: Array) -> Array:
        """The features for target networks, which take no gradient."""

    def served(self, rows: Array) -> Array:
        """The features that the policy file computes."""

    def descend(self, gradient: Callable[[], Array]) -> None:
        """Learn from the critic's gradient at the last call's features. It is computed only if it is asked for."""

    def export(self, graph: Graph) -> str:
        """Give the name of the features of the graph's inputs."""

    def weights(self) -> State:
        """What a version needs of its state."""

    def load(self, weights: State) -> None: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


class FixedEncoder(Stateful, ABC):
    """One without weights."""

    learns = False

    @abstractmethod
    def __call__(self, rows: Array) -> Array: ...

    def target(self, rows: Array) -> Array:
        return self(rows)

    served = target

    def descend(self, gradient: Callable[[], Array]) -> None:
        return None

    def weights(self) -> State:
        return self.state()

    def load(self, weights: State) -> None:
        self.restore(weights)


class Normaliser(FixedEncoder):
    """Standardises numeric columns by their running moments, and expands categorical ones to one-hot.

    Values enter float32 as offsets from the first observation, which keeps the digits of a large float64.
    Each column is also divided by the mantissa of its first offset. The same task in other units then has the same
    digits, times a power of two, and so trains alike instead of drifting apart through rounding.
    """

    persistent = ("origin", "unit", "moments", "affine", "count")

    def __init__(self, codec: ObservationCodec, enabled: bool, left_out: Sequence[Leaf] = ()) -> None:
        self.enabled, self._clip = enabled, CLIP if enabled else math.inf
        self.leaves = [leaf for leaf in codec.leaves if leaf not in left_out]
        taken = [column for leaf in self.leaves for column in range(codec.width)[codec.columns[leaf.name]]]
        self._columns = np.array(taken, np.int64) if left_out else None
        self.numeric = sum(leaf.size for leaf in self.leaves if not leaf.categorical)
        categorical = [leaf for leaf in self.leaves if leaf.categorical]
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
        """What a call subtracts, and what it multiplies by."""
        self.count = 0

    def _own(self, rows: Array) -> Array:
        # One type and layout for every task, so that a job finds its kernels compiled.
        return np.ascontiguousarray(rows if self._columns is None else rows[:, self._columns], np.float64)

    def numbers(self, rows: Array) -> Array:
        return self._own(rows)[:, : self.numeric]

    @property
    def factor(self) -> Array:
        """What standardising multiplies each of the `numbers` by."""
        return np.asarray(self.affine[1] / np.where(self.unit == 0, 1, self.unit)[: self.numeric])

    def observe(self, rows: Array) -> None:
        if not self.enabled:
            return
        if self.count == 0:
            self.origin[: self.numeric] = self.numbers(rows)[0]
        _accumulate(self._own(rows), self.origin, self.unit, self.count, self.moments, self.affine)
        self.count += len(rows)

    def __call__(self, rows: Array) -> Array:
        features = np.empty((len(rows), self.features), np.float32)
        _encode(self._own(rows), self.origin, self.unit, self.affine, self._clip, self._starts, features)
        return features

    def export(self, graph: Graph, values: dict[str, str] | None = None) -> str:
        """`values` stand in for the graph's inputs, each as (batch, size)."""
        unit = np.where(self.unit == 0, 1, self.unit)[: self.numeric]
        mean, factor, parts, start = self.origin[: self.numeric] + self.affine[0] * unit, self.factor, [], 0
        for leaf in self.leaves:
            value = values[leaf.name] if values else leaf.name
            if not values and len(leaf.shape) != 1:
                value = graph.reshape(value, leaf.size)
            if leaf.categorical:
                ranges = [np.arange(low, high + 1) for low, high in zip(leaf.low, leaf.high, strict=True)]
                parts.append(graph.one_hot(value, ranges))
                continue
            # Whatever float32 cannot hold exactly stays in float64 until it has been centred.
            working, columns = np.promote_types(leaf.dtype, np.float32), slice(start, start := start + leaf.size)
            value = graph.cast(value, leaf.dtype, working)
            if self.enabled:
                value = graph.op("Sub", value, mean[columns].astype(working))
                value = graph.op("Mul", value, factor[columns].astype(working))
                value = graph.op("Clip", value, np.array(-CLIP, working), np.array(CLIP, working))
            parts.append(graph.cast(value, working, np.float32))
        return parts[0] if len(parts) == 1 else graph.op("Concat", *parts, axis=1)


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
