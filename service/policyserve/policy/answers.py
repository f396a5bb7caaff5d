"""From a validated query and the policy's outputs to actions and return distributions."""

from typing import NamedTuple

import numpy as np

from policyserve.encoding.actions import Choices
from policyserve.encoding.observations import Feeds
from policyserve.policy.exploration import explore
from policyserve.policy.file import Prediction, Signature
from policyserve.policy.query import Query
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


def feeds_for(query: Query) -> Feeds:
    """The policy's inputs: a row for each observation and candidate action."""
    if query.candidates is None:
        return query.feeds
    feeds = {name: array.repeat(len(query.candidates), axis=0) for name, array in query.feeds.items()}
    return feeds | {"candidate_action": np.concatenate([query.candidates] * query.count)}


def choose(policy: Signature, query: Query, outputs: Array | Prediction, rng: np.random.Generator) -> Array:
    """The policy's own actions, unless the query asks for `risk` or `explore`."""
    actions = outputs
    if isinstance(actions, Prediction):
        actions = (
            _by_risk(policy, query, actions)
            if query.risk_alpha
            else actions.action[:: len(actions.action) // query.count]
        )
    return explore(policy, query, actions, rng) if query.explore else actions


def _by_risk(policy: Signature, query: Query, prediction: Prediction) -> Array:
    assert isinstance(policy.actions, Choices) and query.risk_alpha is not None
    tails = cvar(prediction.quantiles, prediction.mean, query.risk_alpha)
    if (masks := query.feeds.get("action_mask")) is not None:
        tails[~masks] = -np.inf
    if prediction.supported is not None:
        # The policy's own action is always a fair choice, so something is always left.
        trusted = prediction.supported.copy()
        trusted[np.arange(query.count), policy.actions.encode(prediction.action)[:, 0]] = True
        tails[~trusted] = -np.inf
    chosen: Array = policy.actions.table[tails.argmax(axis=1)]
    return chosen


def describe(policy: Signature, query: Query, prediction: Prediction, rng: np.random.Generator) -> Distributions:
    mean = prediction.mean.reshape(query.count, -1)
    quantiles = prediction.quantiles.reshape(*mean.shape, -1)
    judged = policy.actions.table if isinstance(policy.actions, Choices) else query.candidates
    return Distributions(
        choose(policy, query, prediction, rng),
        prediction.action[:, None] if judged is None else judged[None].repeat(query.count, axis=0),
        query.feeds.get("action_mask"),
        quantiles,
        mean,
        spread(quantiles),
        quantile_at(quantiles, query.alpha),
        cvar(quantiles, mean, query.alpha),
    )
