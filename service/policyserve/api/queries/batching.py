"""Requests that are already waiting share one model call."""

import asyncio
from collections.abc import Callable

import numpy as np

from policyserve.policy.file import Policy, Prediction
from policyserve.policy.query import Query
from policyserve.schema.spaces import Array

type Conclusion = Callable[[Array | Prediction | Exception], None]


class Batcher:
    """What arrived during one turn of the event loop is run at its end. There is no timer.

    Members were validated alone, and ONNX Runtime's output for a row does not depend on the other rows.
    """

    def __init__(self) -> None:
        self._waiting: dict[tuple[Policy, bool, int], list[tuple[Query, Conclusion]]] = {}

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def add(
        self, loop: asyncio.AbstractEventLoop, policy: Policy, query: Query, predict: bool, then: Conclusion
    ) -> None:
        if not self._waiting:
            loop.call_soon(self.run)
        # The number of inputs tells a query with a mask from one without.
        self._waiting.setdefault((policy, predict, len(query.feeds)), []).append((query, then))

    def run(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for (policy, predict, _), members in waiting.items():
            feeds = members[0][0].feeds
            try:
                if len(members) > 1:
                    feeds = {name: np.concatenate([query.feeds[name] for query, _ in members]) for name in feeds}
                outputs = policy.predict(feeds) if predict else policy.act(feeds)
            except Exception as error:
                for _, then in members:
                    then(error)
                continue
            stop = 0
            for query, then in members:
                start, stop = stop, stop + query.count
                then(outputs.rows(start, stop) if isinstance(outputs, Prediction) else outputs[start:stop])
