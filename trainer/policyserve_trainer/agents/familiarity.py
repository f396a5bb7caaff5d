"""Telling whether an observation lies near any that a policy learned from."""

from typing import NamedTuple, Self

import numpy as np

from policyserve.encoding.observations import ObservationCodec
from policyserve.schema.spaces import FLOAT32_MAX, Array
from policyserve_trainer.agents.replay import Replay
from policyserve_trainer.networks.encoders import Encoder
from policyserve_trainer.networks.graph import Graph

_LANDMARKS, _SAMPLED_STEPS, _SAMPLED_PICTURES = 48, 2048, 512
# In standard deviations: the room around the range that was seen, and the least distance that counts as far.
_MARGIN, _LEAST_RADIUS = 0.5, 1.0
_OUTLYING_DEVIATIONS, _MOST_OUTLYING_SHARE = 8, 0.007


class Familiarity(NamedTuple):
    """An observation is familiar if each value is in the range that was seen, and together they are near a landmark."""

    seen: dict[str, list[Array]]
    """For each leaf but pictures: its lowest and its highest values, or else the categories of each of its columns."""
    scale: Array
    """(features,): it standardises them."""
    landmarks: Array
    """(count, features), standardised: every sampled observation lies within half of `radius` of one."""
    radius: float

    @classmethod
    def of(cls, replay: Replay, encoder: Encoder, codec: ObservationCodec) -> Self:
        count = _SAMPLED_PICTURES if encoder.learns else _SAMPLED_STEPS
        steps, seen = np.random.default_rng(0).integers(replay.size, size=count), {}
        for leaf in codec.leaves:
            values = replay.values(leaf.name, codec.columns[leaf.name])
            if leaf.categorical:
                seen[leaf.name] = [np.unique(column).astype(np.int64) for column in values.T]
            elif not (leaf.picture and encoder.learns):
                seen[leaf.name] = _usual_range(values, values[steps])
        features = encoder.served(replay.observed(steps))
        # A value that is nearly always the same, such as a rare category, would otherwise outweigh all the others.
        spread = np.maximum(features.std(axis=0), np.ptp(features, axis=0) / 10)
        if encoder.learns:
            # Learned features share one unit, and a new picture may wake those that have always been zero.
            spread[:] = np.sqrt(np.mean(spread * spread))
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-30)
        landmarks, cover = _farthest_points(features * scale)
        return cls(seen, scale, landmarks, max(2 * cover, _LEAST_RADIUS))

    def export(self, graph: Graph, codec: ObservationCodec, features: str) -> None:
        """Each test gives a column that is above zero where it fails."""
        point = graph.op("Mul", features, self.scale)
        squares = np.square(self.landmarks).sum(axis=1) - np.float32(self.radius**2)
        nearest = graph.op("ReduceMin", graph.op("Gemm", point, -2 * self.landmarks.T, squares), np.array([1]))
        failures = [graph.op("Add", nearest, graph.op("ReduceSumSquare", point, np.array([1])))]
        for leaf in (leaf for leaf in codec.leaves if leaf.name in self.seen):
            seen, value = self.seen[leaf.name], graph.reshape(leaf.name, leaf.size)
            if leaf.categorical:
                matches = graph.op("ReduceSum", graph.one_hot(value, seen), np.array([1]))
                failures.append(graph.op("Sub", np.array(leaf.size, np.float32), matches))
                continue
            working = np.promote_types(leaf.dtype, np.float32)
            low, high = (bound.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(working) for bound in seen)
            failures.append(
                graph.cast(graph.beyond(graph.cast(value, leaf.dtype, working), low, high), working, np.float32)
            )
        graph.op("LessOrEqual", graph.reshape(graph.op("Max", *failures)), np.array(0, np.float32))
        graph.output("familiar", np.bool_, ())


def _usual_range(values: Array, sample: Array) -> list[Array]:
    """The range that was seen, less its farthest outliers: one spinning crash must not vouch for every angle.

    A flag keeps both its values, however rare. Among many sparse columns outliers are common, and most of them stay.
    """
    low, high, mean = values.min(axis=0), values.max(axis=0), sample.mean(axis=0, dtype=np.float64)
    deviations = sample - mean
    std = np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / len(sample))
    trimmed = ((sample != low) & (sample != high)).any(axis=0) & (std > 0)
    np.abs(deviations, out=deviations)
    deviations *= np.divide(1, std, out=np.zeros_like(std), where=trimmed)
    most = max(np.quantile(deviations.max(axis=1), 1 - _MOST_OUTLYING_SHARE), _OUTLYING_DEVIATIONS)
    reach = np.where(trimmed, most * std, np.inf)
    low, high = np.maximum(low, mean - reach), np.minimum(high, mean + reach)
    margin = _MARGIN * std + 1e-6 * np.abs([low, high]).max(axis=0)
    return [low - margin, high + margin]


def _farthest_points(points: Array) -> tuple[Array, float]:
    """Each next point is the farthest from those before it. Also gives the farthest that is left."""
    squares, chosen, distances = np.square(points).sum(axis=1), [0], np.full(len(points), np.inf, np.float32)
    for _ in range(_LANDMARKS):
        np.minimum(distances, squares + squares[chosen[-1]] - 2 * (points @ points[chosen[-1]]), out=distances)
        chosen.append(int(distances.argmax()))
    return points[chosen[:-1]], float(np.sqrt(distances.max(initial=0)))
