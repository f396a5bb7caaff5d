"""What is recorded about how good a version is."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from policyserve.schema.spaces import Array, Value

Standing = Literal["contender", "winner"]
"""A contender becomes its job's best version if its score is the highest. The winner, which ends a job, always does."""


class Mean(NamedTuple):
    value: float
    standard_error: float | None
    """None for a single sample, which cannot show its own spread."""

    @classmethod
    def of(cls, samples: Sequence[float] | Array) -> Self:
        # Offsets from one sample are exactly zero where all are equal, which those from the mean need not be.
        count, offsets = len(samples), np.subtract(samples, samples[0])
        return cls(float(np.mean(samples)), float(np.std(offsets, ddof=1)) / math.sqrt(count) if count > 1 else None)


class Calibration(Value):
    """Discounted returns over the states that the policy visited."""

    states: int
    predicted_mean: float
    realised_mean: float
    bias: float
    """Predicted minus realised."""
    coverage_50: float | None
    """The share of realised returns within the central 50% interval. Null for a scalar critic."""
    coverage_80: float | None
    bootstrapped: bool
    """Whether episodes were cut so early that the policy's own prediction had to complete their returns."""


class Evaluation(Value):
    """Undiscounted returns: on fresh seeds for the version that a job ends with, and otherwise on the fixed ones."""

    mean_return: float
    standard_error: float | None
    """Of `mean_return`. Null after one episode."""
    std_return: float
    min_return: float
    max_return: float
    episodes: int
    calibration: Calibration

    @property
    def cautious_return(self) -> float:
        """The lower end of the mean's 95% interval. Jobs are ranked by it, so that a few lucky episodes do not win."""
        return self.mean_return - 2 * (self.standard_error or 0)


class Estimate(Value):
    """A version's discounted return against that of whatever made the log, from episodes that did not choose it."""

    predicted_return: float | None
    """`logged_return` plus `difference`."""
    predicted_return_standard_error: float | None = None
    logged_return: float
    logged_return_standard_error: float | None = None
    episodes: int
    """How many judged it."""
    difference: float | None = None
    interval: list[float] | None = None
    """It holds the true difference with 95% confidence. Null where the log cannot tell, as the difference then is."""
    verdict: Literal["better", "worse", "unknown"] | None = None
    """Null for a version from release 0.1.0, whose `predicted_return` is only the policy's opinion of itself."""
    method: str | None = None
    reason: str | None = None
