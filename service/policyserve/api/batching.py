"""Requests that are already waiting share one model call."""

import asyncio
from typing import Any

import numpy as np

from policyserve.codec import Feeds
from policyserve.policy.file import Policy, Prediction
from policyserve.spaces import Array

# After this many lone requests in a row, only one in this many looks for company.
_LONELY = 8


class _Batch:
    __slots__ = ("members", "outputs", "rows")

    def __init__(self) -> None:
        self.members: list[Feeds] = []
        self.rows = 0
        self.outputs: Any = None


class Batcher:
    """Each request lets the event loop turn once, and the first to come back runs all that joined. There is no timer.

    Members were validated alone, and ONNX Runtime's output for a row does not depend on the other rows.
    """

    def __init__(self) -> None:
        self._open: dict[tuple[Policy, bool, int], _Batch] = {}
        self._lone_requests = 0

    async def run(self, policy: Policy, feeds: Feeds, rows: int, predict: bool) -> Array | Prediction:
        self._lone_requests += 1
        if self._lone_requests > _LONELY and self._lone_requests % _LONELY and not self._open:
            return policy.predict(feeds) if predict else policy.act(feeds)
        key = (policy, predict, len(feeds))
        batch = self._open.get(key)
        if batch is None:
            batch = self._open[key] = _Batch()
        start = batch.rows
        batch.members.append(feeds)
        batch.rows += rows
        await asyncio.sleep(0)
        if batch.outputs is None:
            if self._open.get(key) is batch:
                del self._open[key]
            if len(batch.members) > 1:
                self._lone_requests = 0
                feeds = {name: np.concatenate([member[name] for member in batch.members]) for name in feeds}
            batch.outputs = policy.predict(feeds) if predict else policy.act(feeds)
        own = slice(start, start + rows)
        if predict:
            action, mean, quantiles, supported = batch.outputs
            return Prediction(action[own], mean[own], quantiles[own], None if supported is None else supported[own])
        actions: Array = batch.outputs[own]
        return actions
