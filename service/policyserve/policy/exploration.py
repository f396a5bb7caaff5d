"""Straying from a policy's own actions, as a query's `explore` asks."""

import math
from random import Random
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from policyserve.encoding.actions import Choices, Ranges
from policyserve.policy.file import Signature
from policyserve.policy.query import Query
from policyserve.schema.spaces import Array

_NORMAL = NormalDist()
_EDGE = 1e-16


def explore(policy: Signature, query: Query, actions: Array, rng: np.random.Generator) -> Array:
    codec = policy.actions
    if not isinstance(codec, Choices):
        # Encoded actions span 2.
        return codec.decode(codec.encode(actions) + rng.normal(0, 2 * query.explore, (query.count, codec.leaf.size)))
    exploring = np.flatnonzero(rng.random(query.count) < query.explore)
    if len(exploring):
        draws = rng.random((len(exploring), codec.count))
        if (masks := query.feeds.get("action_mask")) is not None:
            draws += masks[exploring]
        actions = actions.copy()
        actions[exploring] = codec.table[draws.argmax(axis=1)]
    return actions


class Drawn(NamedTuple):
    """The action of one decision."""

    action: Array
    """(1, *shape)"""
    probability: float | None
    """Its chance, or its density. A continuous action without noise has no density."""
    explored: bool


def draw_uniformly(policy: Signature, query: Query, rng: Random) -> Drawn:
    codec = policy.actions
    if isinstance(codec, Choices):
        allowed = _allowed(codec, query)
        return Drawn(allowed[rng.randrange(len(allowed))][None], 1 / len(allowed), explored=True)
    spans = _spans(codec)
    values = [rng.uniform(low, high) for low, high in spans]
    return _continuous(codec, values, [1 / (high - low) for low, high in spans if high > low], None)


def draw_near(policy: Signature, query: Query, own: Array, share: float, rng: Random) -> Drawn:
    """As `explore` does for one observation, where `own` is the policy's action.

    Noise is truncated to the bounds instead of clipped. Clipping piles chance up on a bound, which then has no density.
    """
    codec = policy.actions
    if not isinstance(codec, Choices):
        return _add_noise(codec, own, share, rng) if share else Drawn(own, 1.0 if codec.whole else None, explored=False)
    allowed = _allowed(codec, query)
    if rng.random() < share and not np.array_equal(other := allowed[rng.randrange(len(allowed))][None], own):
        return Drawn(other, share / len(allowed), explored=True)
    return Drawn(own, 1 - share + share / len(allowed), explored=False)


def _allowed(codec: Choices, query: Query) -> Array:
    masks = query.feeds.get("action_mask")
    return codec.table if masks is None else codec.table[masks[0]]


def _spans(codec: Ranges) -> list[tuple[float, float]]:
    """A whole number stands for all that rounds to it, at the bounds too."""
    margin = 0.5 * codec.whole
    return list(zip((codec.low - margin).tolist(), (codec.high + margin).tolist(), strict=True))


def _add_noise(codec: Ranges, own: Array, share: float, rng: Random) -> Drawn:
    values, factors = own.ravel().astype(float).tolist(), []
    for index, ((low, high), radius) in enumerate(zip(_spans(codec), codec.radius.tolist(), strict=True)):
        centre, spread = values[index], 2 * radius * share
        if not spread:
            continue
        noise = NormalDist(min(max(centre, low), high), spread)
        below, above = noise.cdf(low), noise.cdf(high)
        deviation = _NORMAL.inv_cdf(min(max(rng.uniform(below, above), _EDGE), 1 - _EDGE))
        values[index] = value = noise.mean + spread * deviation
        if codec.whole:
            factors.append((noise.cdf(round(value) + 0.5) - noise.cdf(round(value) - 0.5)) / (above - below))
        else:
            factors.append(_NORMAL.pdf(deviation) / spread / (above - below))
    return _continuous(codec, values, factors, own)


def _continuous(codec: Ranges, values: list[float], factors: list[float], own: Array | None) -> Drawn:
    """`factors` holds the density of each dimension that can vary, or the chance of a whole number."""
    within = np.clip(np.rint(values) if codec.whole else values, codec.low, codec.high)
    action, density = within.astype(codec.leaf.dtype).reshape(1, *codec.leaf.shape), math.prod(factors)
    # Over hundreds of dimensions, a density can pass what a float holds.
    return Drawn(action, density if 0 < density < math.inf else None, own is None or not np.array_equal(action, own))
