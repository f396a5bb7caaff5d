"""The contract of `act` and `quantiles`. Requests are validated by these classes, and /docs shows them."""

from typing import Any

from policyserve.schema.responses import View
from policyserve.schema.spaces import Share, Value


class Risk(Value):
    alpha: Share
    """Choose the action with the best mean over this worst share of its outcomes."""


class ActRequest(Value):
    observation: Any = None
    """In the environment's own units and shapes, or a Discrete's label. Send this or `observations`."""
    observations: list[Any] | None = None
    action_mask: list[Any] | None = None
    """QR-DQN: true or 1 for each allowed action."""
    action_masks: list[Any] | None = None
    memory: str | None = None
    """For a version that `requires_memory`: null at an episode's first step, and then that of the last reply."""
    memories: list[str | None] | None = None
    explore: Share | None = None
    """QR-DQN: the chance of a random action. DDPG: noise, as a share of the action range."""
    risk: Risk | None = None


class QuantilesRequest(ActRequest):
    alpha: Share | None = None
    """The tail for `value_at_risk` and `cvar`: 0.1 by default, and at least 1/N."""
    candidate_actions: list[Any] | None = None
    """DDPG: actions to judge at every observation, instead of the policy's own."""


class ActReply(View):
    model: str
    version: int
    action: Any = None
    action_label: str | None = None
    """Only where the model's actions are a Discrete with labels."""
    actions: list[Any] | None = None
    action_labels: list[str] | None = None
    memory: str | None = None
    """Only from a version that `requires_memory`. Send it with the episode's next observation."""
    memories: list[str] | None = None


class Distribution(View):
    action: Any
    action_label: str | None = None
    supported: bool
    """False where the data hardly holds this action here. The figures are then null."""
    quantiles: list[float] | None
    """Sorted locations of the discounted return, at `taus`."""
    mean: float | None
    std: float | None
    value_at_risk: float | None
    """The lower `alpha`-quantile: higher is better."""
    cvar: float | None


class Result(View):
    action: Any
    action_label: str | None = None
    familiar: bool | None
    """False where the observation lies far from all that the version learned from. Null if it has no record of that."""
    distributions: list[Distribution]


class QuantilesReply(View):
    model: str
    version: int
    gamma: float
    alpha: float
    taus: list[float]
    settled: bool
    action: Any = None
    action_label: str | None = None
    familiar: bool | None = None
    distributions: list[Distribution] | None = None
    results: list[Result] | None = None
    memory: str | None = None
    memories: list[str] | None = None


STATISTICS = tuple(Distribution.model_fields)[3:]
"""A distribution's figures, in the order in which they are written."""
