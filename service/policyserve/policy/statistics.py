"""Statistics of a distribution given as N sorted, equally likely locations on the last axis."""

import functools
import math

import numpy as np

from policyserve.schema.spaces import Array


@functools.lru_cache(maxsize=64)
def midpoints(count: int) -> Array:
    """The probabilities at which the locations stand: (2i - 1) / 2N."""
    return (np.arange(count) + 0.5) / count


def quantile_at(quantiles: Array, alpha: float) -> Array:
    """The lowest location with at least `alpha` of the probability at or below it."""
    return quantiles[..., max(math.ceil(alpha * quantiles.shape[-1] - 1e-9), 1) - 1]


@functools.lru_cache(maxsize=256)
def _tail_weights(count: int, alpha: float) -> Array:
    shares: Array = np.clip(alpha * count - np.arange(count), 0, 1) / (alpha * count)
    return shares.astype(np.float32)


def cvar(quantiles: Array, mean: Array, alpha: float) -> Array:
    """The mean of the worst `alpha` of outcomes.

    The learned mean sees disasters too rare for the locations, and no tail can be better than the whole.
    """
    # einsum adds in one order whatever the batch size. A BLAS product does not.
    tail: Array = np.minimum(np.einsum("...i,i", quantiles, _tail_weights(quantiles.shape[-1], alpha)), mean)
    return tail


def spread(quantiles: Array) -> Array:
    """The standard deviation."""
    count, deviations = quantiles.shape[-1], quantiles.astype(np.float64)
    deviations -= np.einsum("...i->...", deviations)[..., None] / count
    deviation: Array = np.sqrt(np.einsum("...i,...i", deviations, deviations) / count).astype(np.float32)
    return deviation


def stretched(quantiles: Array, factor: float) -> Array:
    """About the median, which a rare disaster does not move."""
    median = quantiles[..., quantiles.shape[-1] // 2, None]
    wider: Array = median + factor * (quantiles - median)
    return wider


def pinball_loss(errors: Array) -> float:
    """The mean quantile loss of outcomes less locations. The true quantiles have the least."""
    losses = errors * (midpoints(errors.shape[-1]) - (errors < 0))
    return float(losses.sum() / max(losses.size, 1))
