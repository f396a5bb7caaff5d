"""Judging a discrete policy by the logged episodes in which all its choices happened to be taken."""

import numpy as np

from policyserve.policy.file import Policy
from policyserve.schema.spaces import Array
from policyserve_trainer.logs.evidence import CannotTell, Gains
from policyserve_trainer.logs.parts import Steps

_LEAST_EFFECTIVE_EPISODES = 20


def importance_weights(policy: Policy, steps: Steps, probabilities: Array) -> tuple[Array, Array, float]:
    """The policy's action at each step, each episode's weight, which is 1 on average, and their effective number."""
    chosen = policy.actions.encode(policy.act(policy.feeds(steps.observations, steps.masks)))
    departures = np.bincount(steps.episode, (chosen != steps.actions)[:, 0])
    surprise = np.where(departures == 0, np.bincount(steps.episode, -np.log(probabilities)), -np.inf)
    weights = np.exp(surprise - max(surprise.max(), 0))
    effective = float(weights.sum() ** 2 / max(np.square(weights).sum(), 1e-300))
    if effective < _LEAST_EFFECTIVE_EPISODES:
        raise CannotTell(
            f"The log holds this version's own choice too seldom: in effect {effective:.0f} times, among the "
            "episodes that it did not learn from. Log more episodes, and let some of them explore."
        )
    return chosen, weights / weights.mean(), effective


class Weighting:
    """It needs no model of the system, but applies only to short episodes, or to a policy that is close to the log."""

    name, model_error = "importance weighting", 0.0

    def __init__(self, steps: Steps, probabilities: Array, gamma: float) -> None:
        self._steps, self._probabilities, self.episodes = steps, probabilities, len(steps.lengths)
        self._returns = steps.discounted(steps.rewards, gamma)

    def gains(self, policy: Policy) -> Gains:
        _, weights, _ = importance_weights(policy, self._steps, self._probabilities)
        samples = (weights - 1) * (self._returns - self._returns.mean())
        return Gains(samples[None], float(samples.mean()))
