"""What a method finds when it compares a policy with a log, and the verdict that follows."""

import contextlib
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np

from policyserve.policy.file import Policy
from policyserve.schema.reports import Estimate, Mean
from policyserve.schema.spaces import Array

STANDARD_ERRORS = 1.96
"""Either side of a 95% interval."""


class Gains(NamedTuple):
    """How much more discounted return a policy gets than the log did."""

    samples: Array
    """(models, episodes)"""
    difference: float
    """The best guess, which need not be the samples' mean."""
    least_error: float = 0.0
    """The standard error is at least this, whatever the samples show."""

    @property
    def standard_error(self) -> float:
        """From the episodes' luck, and from the disagreement of models that were fitted to resampled episodes."""
        models, episodes = self.samples.shape
        between_models = self.samples.mean(axis=1).var(ddof=1) if models > 1 else 0
        sampled = math.sqrt(self.samples.mean(axis=0).var(ddof=1) / episodes + between_models)
        return max(sampled, self.least_error)


class CannotTell(Exception):
    """Its text says why, and what to log so that it could."""


class Method(Protocol):
    name: str
    episodes: int
    model_error: float
    """The share of a difference by which the method may be off, however long the log."""

    def gains(self, policy: Policy) -> Gains:
        """Raises CannotTell."""


def undecided(logged: Mean, reason: str, method: Method | None = None) -> Estimate:
    return Estimate(
        predicted_return=None,
        logged_return=logged.value,
        logged_return_standard_error=logged.standard_error,
        episodes=method.episodes if method else 0,
        verdict="unknown",
        method=method.name if method else None,
        reason=reason,
    )


def _interval(method: Method, gains: Gains) -> tuple[float, float]:
    centre = float(np.mean(gains.samples))
    margin = STANDARD_ERRORS * gains.standard_error + method.model_error * abs(centre)
    return centre - margin, centre + margin


def judge(methods: Sequence[Method], policy: Policy, logged: Mean) -> Estimate:
    """The first method gives the estimate. Any other that applies widens the interval to its own if it disagrees."""
    method, *checks = methods
    try:
        gains = method.gains(policy)
    except CannotTell as cause:
        return undecided(logged, str(cause), method)
    (low, high), error = _interval(method, gains), gains.standard_error
    for check in checks:
        with contextlib.suppress(CannotTell):
            other = check.gains(policy)
            other_low, other_high = _interval(check, other)
            if other.difference * gains.difference < 0 or not other_low <= gains.difference <= other_high:
                low, high = min(low, other_low), max(high, other_high)
    verdict: Literal["better", "worse", "unknown"] = "better" if low > 0 else "worse" if high < 0 else "unknown"
    basis = f"On {method.episodes:,} episodes that it did not learn from, this version"
    reasons = {
        "better": f"{basis} gets between {low:.3g} and {high:.3g} more return than the log did.",
        "worse": f"{basis} gets between {-high:.3g} and {-low:.3g} less return than the log did.",
        "unknown": f"{basis} may get up to {high:.3g} more return than the log did, or up to {-low:.3g} less. "
        "Four times as many episodes would halve that range.",
    }
    difference = min(max(gains.difference, low), high)
    return undecided(logged, reasons[verdict], method).model_copy(
        update={
            "predicted_return": logged.value + difference,
            "predicted_return_standard_error": math.hypot(error, logged.standard_error or 0),
            "difference": difference,
            "interval": [low, high],
            "verdict": verdict,
        }
    )
