"""From a validated query and the policy's outputs to actions and return distributions."""

from typing import NamedTuple

import numpy as np

from policyserve.encoding.actions import Choices
from policyserve.policy.exploration import explore
from policyserve.policy.file import Policy, Prediction, Signature
from policyserve.policy.query import Query
from policyserve.policy.risk import safest
from policyserve.policy.statistics import cvar, quantile_at, spread
from policyserve.schema.spaces import Array


class Distributions(NamedTuple):
    """For each of `batch` observations, the return distributions of `judged` actions."""

    action: Array
    """(batch, *shape): the chosen action"""
    actions: Array
    """(batch, judged, *shape)"""
    allowed: Array | None
    """(batch, judged): the mask, if there was one"""
    quantiles: Array
    """(batch, judged, N)"""
    mean: Array
    """(batch, judged), as are the rest"""
    std: Array
    value_at_risk: Array
    cvar: Array
    supported: Array
    """Where this is false, the figures are guesses, and are not to be shown."""
    familiar: Array | None
    """(batch,), or None for a version that cannot tell"""


def choose(policy: Policy, query: Query, outputs: Array | Prediction, rng: np.random.Generator) -> Array:
    """The policy's own actions, unless the query asks for `risk` or `explore`."""
    actions = _intended(policy, query, outputs) if isinstance(outputs, Prediction) else outputs
    return explore(policy, query, actions, rng) if query.explore else actions


def _intended(policy: Policy, query: Query, prediction: Prediction) -> Array:
    return safest(policy, query, prediction) if query.risk_alpha else prediction.action


def next_memory(policy: Signature, query: Query, actions: Array) -> Array:
    """It holds the actions that were given, which `explore` or `risk` may have changed from the file's own."""
    stacked = policy.history.stack(policy.observations.to_rows(query.feeds), query.feeds["memory"])
    return policy.history.advance(stacked, policy.actions.encode(actions))


def remember(policy: Signature, query: Query, actions: Array) -> list[str] | None:
    """The memories for a reply, if the version has any."""
    return policy.history.to_texts(next_memory(policy, query, actions)) if policy.history.slots else None


def describe(policy: Policy, query: Query, prediction: Prediction, rng: np.random.Generator) -> Distributions:
    intended = _intended(policy, query, prediction)
    listed = policy.actions.table if isinstance(policy.actions, Choices) else query.candidates
    judged = intended[:, None] if listed is None else listed[None].repeat(query.count, axis=0)
    if policy.masks is None and (query.risk_alpha or listed is not None):
        prediction = policy.judge(query.feeds, judged)
    mean, quantiles, supported = prediction.mean, prediction.quantiles, prediction.supported
    return Distributions(
        explore(policy, query, intended, rng) if query.explore else intended,
        judged,
        query.feeds.get("action_mask"),
        quantiles,
        mean,
        spread(quantiles),
        quantile_at(quantiles, query.alpha),
        cvar(quantiles, mean, query.alpha),
        np.ones(mean.shape, np.bool_) if supported is None else supported,
        prediction.familiar,
    )
