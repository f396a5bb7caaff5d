"""What is recorded about how good a version is."""

from policyserve.spaces import Value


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
    """Undiscounted returns on the fixed seeds."""

    mean_return: float
    std_return: float
    min_return: float
    max_return: float
    episodes: int
    calibration: Calibration


class Estimate(Value):
    """Discounted returns from the first states of logged episodes that training did not see."""

    predicted_return: float
    logged_return: float
    episodes: int
