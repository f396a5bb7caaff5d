"""The difference in mean return between a canary and its baseline, with an interval that may be read at any time.

It is the asymptotic confidence sequence of Waudby-Smith et al. (arXiv 2103.06476, theorem 2.2), for two samples. The
95% is the chance that all the intervals of a canary's life hold the true difference, so stopping at the first one that
excludes 0 is sound.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from policyserve.schema.spaces import Array

ERROR_RATE = 0.05
FEWEST_EPISODES = 30
"""Of each version, before there is an interval."""

# The paper's 1 / rho squared. The interval is tightest at about ten times this many episodes of the rarer version,
# and is under a fifth wider, in standard errors, from a tenth of that to a hundred times it.
_PRIOR_EPISODES = 50
# Means of equal returns differ by rounding, which must not pass for evidence.
_ROUNDING = 1e-9


class Moments(NamedTuple):
    """All that is kept of one version's returns."""

    episodes: int = 0
    mean: float = 0.0
    squared_deviations: float = 0.0

    def merged(self, other: Moments) -> Moments:
        """Chan's update, which stays accurate where the mean is far larger than the spread."""
        episodes, gap = self.episodes + other.episodes, other.mean - self.mean
        weight = other.episodes / (episodes + (episodes == 0))
        squares = self.squared_deviations + other.squared_deviations + gap * gap * self.episodes * weight
        return Moments(episodes, self.mean + gap * weight, squares)

    def including(self, returns: Sequence[float] | Array) -> Moments:
        values = np.asarray(returns, np.float64)
        if not len(values):
            return self
        return self.merged(Moments(len(values), float(values.mean()), float(values.var()) * len(values)))


class Comparison(NamedTuple):
    difference: float | None
    """The canary's mean return less the baseline's, or None until each has an episode."""
    interval: tuple[float, float] | None
    """None while there are too few episodes, or all their returns are equal."""
    verdict: Literal["better", "worse", "unknown"]


def margin(canary: Moments, baseline: Moments) -> Array:
    """Half the interval's width, or infinity where there is none. The moments may hold arrays."""
    both = canary.merged(baseline)
    with np.errstate(divide="ignore", invalid="ignore"):
        pooled = np.divide(both.squared_deviations, both.episodes - 1)
        # The version with the small share has often not yet met a rare click or a huge order, and then both its mean
        # and its own variance are too low. So neither is taken to vary less than the two do together.
        variance = sum(
            np.maximum(np.divide(arm.squared_deviations, arm.episodes - 1), pooled) / arm.episodes
            for arm in (canary, baseline)
        )
        information = np.divide(canary.episodes * baseline.episodes, both.episodes * _PRIOR_EPISODES)
        width = np.sqrt(variance * (1 + 1 / information) * np.log((1 + information) / ERROR_RATE**2))
    enough = np.minimum(canary.episodes, baseline.episodes) >= FEWEST_EPISODES
    return np.where(enough & (pooled > (_ROUNDING * both.mean) ** 2), width, np.inf)


def compare(canary: Moments, baseline: Moments) -> Comparison:
    if not (canary.episodes and baseline.episodes):
        return Comparison(None, None, "unknown")
    difference, width = canary.mean - baseline.mean, float(margin(canary, baseline))
    if not np.isfinite(width):
        return Comparison(difference, None, "unknown")
    low, high = difference - width, difference + width
    return Comparison(difference, (low, high), "better" if low > 0 else "worse" if high < 0 else "unknown")
