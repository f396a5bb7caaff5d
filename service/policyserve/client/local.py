"""A downloaded policy, run in this process by the code that the server runs."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from policyserve.client.policies import QueryablePolicy
from policyserve.client.transport import to_json
from policyserve.policy.answers import choose, describe, remember
from policyserve.policy.file import Policy
from policyserve.policy.query import Query, QueryLimits, parse_query
from policyserve.policy.statistics import midpoints
from policyserve.schema.labels import Labels
from policyserve.schema.queries import STATISTICS
from policyserve.schema.spaces import Array


class LocalPolicy(QueryablePolicy):
    def __init__(self, file: bytes, version: int | None = None, labels: Labels | None = None) -> None:
        self._policy, self._rng, self.version = Policy(file), np.random.default_rng(), version
        self._signature = self._policy.labelled(labels or {})
        super().__init__(self._signature.metadata.observation_space, self._signature.metadata.action_space)

    def _parse(self, document: dict[str, Any], quantiles: bool) -> Query:
        return parse_query(orjson.loads(to_json(document)), self._signature, quantiles, QueryLimits())

    def _memory(self, query: Query, actions: Array) -> Any:
        memories = remember(self._policy, query, actions)
        return memories[0] if memories and query.single else memories

    def _act(self, document: dict[str, Any]) -> tuple[Any, Any]:
        policy, query = self._policy, self._parse(document, quantiles=False)
        outputs = policy.predict(query.feeds) if query.risk_alpha else policy.act(query.feeds)
        actions = choose(policy, query, outputs, self._rng)
        return actions[0] if query.single else actions, self._memory(query, actions)

    def _quantiles(self, document: dict[str, Any]) -> tuple[dict[str, Array], Array, bool, Any]:
        policy, query = self._policy, self._parse(document, quantiles=True)
        found = describe(policy, query, policy.predict(query.feeds), self._rng)
        arrays = {name: getattr(found, name) for name in ("action", "actions", *STATISTICS)}
        arrays["supported"] = found.supported if found.allowed is None else found.supported & found.allowed
        if found.familiar is not None:
            arrays["familiar"] = found.familiar
        taus = midpoints(policy.metadata.quantiles).copy()
        return arrays, taus, policy.metadata.settled, self._memory(query, found.action)


def load_policy(file: str | os.PathLike[str]) -> LocalPolicy:
    """Open a `policy.onnx`. It needs no server."""
    return LocalPolicy(Path(file).read_bytes())
