"""Straying from a policy's own actions, as a query's `explore` asks."""

import numpy as np

from policyserve.encoding.actions import Choices
from policyserve.policy.file import Signature
from policyserve.policy.query import Query
from policyserve.schema.spaces import Array


def explore(policy: Signature, query: Query, actions: Array, rng: np.random.Generator) -> Array:
    codec = policy.actions
    if not isinstance(codec, Choices):
        # Encoded actions span 2.
        return codec.decode(codec.encode(actions) + rng.normal(0, 2 * query.explore, (query.count, codec.leaf.size)))
    exploring = np.flatnonzero(rng.random(query.count) < query.explore)
    if len(exploring):
        draws = rng.random((len(exploring), codec.count))
        if (masks := query.feeds.get("action_mask")) is not None:
            draws += masks[exploring]
        actions = actions.copy()
        actions[exploring] = codec.table[draws.argmax(axis=1)]
    return actions
