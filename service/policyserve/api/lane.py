"""The query path: `act`, `quantiles` and the inference protocol's `infer`."""

import asyncio
import functools
import re
from collections.abc import AsyncIterator
from typing import NamedTuple

import numpy as np

from policyserve.api import inference, rendering
from policyserve.api.batching import Batcher
from policyserve.api.bodies import parse_json
from policyserve.api.policies import Served
from policyserve.api.problems import Reply
from policyserve.api.service import Service
from policyserve.policy.answers import choose, describe, feeds_for
from policyserve.policy.file import PolicyMetadata, Prediction, Signature
from policyserve.policy.query import Query, QueryLimits, parse_query
from policyserve.spaces import Array

_JSON = ((b"content-type", b"application/json"),)
_V1 = re.compile(r"/v1/models/([^/]+)/(act|quantiles)")
_V2 = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")
# Parsing holds the interpreter's lock, so a larger body is parsed in another process.
_INLINE_BYTES = 2**20
# A turn of a large query takes about a quarter of a millisecond: rows times file size, or numbers to write.
_TURN_BYTES, _TURN_NUMBERS = 100_000_000, 8192


class QueryPath(NamedTuple):
    route: str
    reference: str


@functools.lru_cache(maxsize=4096)
def match_query(path: str) -> QueryPath | None:
    if found := _V1.fullmatch(path):
        return QueryPath(found[2], found[1])
    if found := _V2.fullmatch(path):
        return QueryPath("infer", "@".join(filter(None, found.groups())))
    return None


def _parse_large(body: bytes, metadata: PolicyMetadata, quantiles: bool, limits: QueryLimits) -> Query:
    return parse_query(parse_json(body), Signature(metadata), quantiles, limits)


class Lane:
    def __init__(self, service: Service) -> None:
        settings = service.settings
        self._limits = QueryLimits(settings.max_observations, settings.max_reply_numbers)
        self._most_bytes, self._side_work = settings.max_body_bytes, service.side_work
        self._batcher, self._rng = Batcher(), np.random.default_rng()

    async def answer(self, route: str, served: Served, body: bytes, headers: dict[bytes, bytes]) -> Reply:
        if route == "infer":
            return await self._infer(served, body, headers)
        policy, quantiles = served.policy, route == "quantiles"
        if len(body) <= _INLINE_BYTES:
            query = parse_query(parse_json(body), policy, quantiles, self._limits)
        else:
            query = await self._side_work.run(_parse_large, body, policy.metadata, quantiles, self._limits)
        if quantiles:
            return await self._quantiles(served, query)
        predict = query.risk_alpha is not None
        if query.single:
            outputs = await self._batcher.run(policy, query.feeds, 1, predict)
            action = rendering.listed(choose(policy, query, outputs, self._rng))
            return Reply(200, b'{%b,"action":%b}' % (served.identity, action), _JSON)
        turns = self._turns(served, query, predict)
        actions = [rendering.listed(choose(policy, part, outputs, self._rng)) async for part, outputs in turns]
        return Reply(200, b'{%b,"actions":[%b]}' % (served.identity, b",".join(actions)), _JSON)

    async def _quantiles(self, served: Served, query: Query) -> Reply:
        results: list[bytes] = []
        async for part, outputs in self._turns(served, query, predict=True):
            assert isinstance(outputs, Prediction)
            results.append(b"},{".join(rendering.distributions(describe(served.policy, part, outputs, self._rng))))
        metadata = served.policy.metadata
        preamble = rendering.preamble(metadata.gamma, query.alpha, metadata.quantiles, metadata.settled)
        template = b"{%b,%b,%b}" if query.single else b'{%b,%b,"results":[{%b}]}'
        return Reply(200, template % (served.identity, preamble, b"},{".join(results)), _JSON)

    async def _infer(self, served: Served, body: bytes, headers: dict[bytes, bytes]) -> Reply:
        arguments = (body, headers, served.policy.metadata, self._limits, self._most_bytes)
        if inference.text_size(body, headers) <= _INLINE_BYTES:
            request = inference.parse(*arguments, served.policy)
        else:
            request = await self._side_work.run(inference.parse, *arguments)
        reply = inference.ReplyBuilder(served, request)
        async for part, outputs in self._turns(served, request.query, request.needs_critic):
            reply.add(choose(served.policy, part, outputs, self._rng), outputs)
        return reply.finish()

    async def _turns(
        self, served: Served, query: Query, predict: bool
    ) -> AsyncIterator[tuple[Query, Array | Prediction]]:
        """The policy's outputs for a query, a part at a time, so that small requests are served in between."""
        policy = served.policy
        stride = max(min(_TURN_BYTES // len(policy.file), _TURN_NUMBERS // query.numbers_each), 1)
        if query.count <= stride and query.candidates is None:
            yield query, await self._batcher.run(policy, query.feeds, query.count, predict)
            return
        for start in range(0, query.count, stride):
            if start:
                await asyncio.sleep(0)
            part = query.part(start, start + stride)
            feeds = feeds_for(part)
            yield part, policy.predict(feeds) if predict else policy.act(feeds)
