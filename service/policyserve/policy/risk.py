"""Choosing the action with the best worst outcomes, as a query's `risk` asks."""

import functools

import numpy as np

from policyserve.encoding.actions import Choices, Ranges
from policyserve.policy.file import Policy, Prediction
from policyserve.policy.query import RISK_CANDIDATES, Query
from policyserve.policy.statistics import cvar
from policyserve.schema.spaces import Array

# How far each round of the search reaches, where the whole range of an action is 2.
_REACHES = (2.0, 0.25)


def safest(policy: Policy, query: Query, prediction: Prediction) -> Array:
    assert query.risk_alpha is not None
    if not isinstance(policy.actions, Choices):
        return _search(policy, policy.actions, query, prediction.action)
    tails = cvar(prediction.quantiles, prediction.mean, query.risk_alpha)
    if (masks := query.feeds.get("action_mask")) is not None:
        tails[~masks] = -np.inf
    best = _best(tails, prediction.supported, policy.actions.encode(prediction.action)[:, 0])
    return policy.actions.decode(best[:, None])


def _best(tails: Array, supported: Array | None, own: Array | int) -> Array:
    """The policy's own action is always a fair choice, so something is always left, and it wins a tie."""
    own_tails = tails[np.arange(len(tails)), own]
    if supported is not None:
        tails = np.where(supported, tails, -np.inf)
    return np.where(tails.max(axis=1) > own_tails, tails.argmax(axis=1), own)


def _search(policy: Policy, codec: Ranges, query: Query, own: Array) -> Array:
    """Judge candidates around the policy's own action, and then more closely around the best of them."""
    assert query.risk_alpha is not None
    chosen, own_mean, rows = own, None, np.arange(query.count)
    for reach in _REACHES:
        around = codec.encode(chosen)[:, None] + reach * _offsets(codec.leaf.size)
        candidates = codec.decode(around.reshape(-1, codec.leaf.size)).reshape(*around.shape[:2], *codec.leaf.shape)
        candidates[:, 0] = chosen
        judged = policy.judge(query.feeds, candidates)
        own_mean = judged.mean[:, :1] if own_mean is None else own_mean
        # The actor already climbs the mean, so a candidate that seems to beat it there has found the critic's error.
        tails = cvar(judged.quantiles, judged.mean, query.risk_alpha) - np.maximum(judged.mean - own_mean, 0)
        chosen = candidates[rows, _best(tails, judged.supported, 0)]
    return chosen


@functools.lru_cache(maxsize=64)
def _offsets(dimensions: int) -> Array:
    """Zero, and pairs of opposite steps that grow to 1. They are fixed, so that a query always gets the same answer."""
    pairs = RISK_CANDIDATES // 2
    directions = np.random.default_rng(0).normal(size=(pairs, dimensions))
    steps = directions / np.abs(directions).max(axis=1, keepdims=True) * np.linspace(0, 1, pairs + 1)[1:, None] ** 2
    return np.concatenate([np.zeros((1, dimensions)), steps, -steps])
