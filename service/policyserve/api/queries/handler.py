"""The query path: `act`, `quantiles` and the inference protocol's `infer`."""

import asyncio
import functools
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from policyserve.api.bodies import parse_json
from policyserve.api.problems import Reply
from policyserve.api.queries import open_inference
from policyserve.api.queries.policy_cache import Served
from policyserve.api.queries.rendering import ActAnswer, QuantilesAnswer
from policyserve.api.side_work import SideWork
from policyserve.policy.file import PolicyMetadata, Signature
from policyserve.policy.query import RISK_CANDIDATES, Query, QueryLimits, parse_query
from policyserve.runtime.settings import Settings

type Answer = ActAnswer | QuantilesAnswer | open_inference.InferenceAnswer
"""A reply in the making: `add` takes the policy's outputs for each part of its `query`, and `finish` gives it."""

_V1 = re.compile(r"/v1/models/([^/]+)/(act|quantiles)")
_V2 = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")

# Parsing holds the interpreter's lock, so a larger body is parsed in another process.
INLINE_BYTES = 2**20
# A turn of a large query takes under a millisecond: rows times file size, or numbers to write.
_TURN_BYTES, _TURN_NUMBERS = 160_000_000, 16_384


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


def rows_per_turn(served: Served, query: Query) -> int:
    runs = 2 * RISK_CANDIDATES if query.risk_alpha and not served.policy.masks else 1
    return min(_TURN_BYTES // (runs * served.policy.size), _TURN_NUMBERS // query.numbers_each) or 1


def _parse(
    policy: Signature | PolicyMetadata, route: str, body: bytes, headers: dict[bytes, bytes], limits: QueryLimits
) -> Query | open_inference.Parsed:
    """A side process is given only the metadata."""
    signature = policy if isinstance(policy, Signature) else Signature(policy)
    if route == "infer":
        return open_inference.parse(body, headers, signature, limits)
    return parse_query(parse_json(body), signature, route == "quantiles", limits)


class QueryHandler:
    def __init__(self, settings: Settings, side_work: SideWork) -> None:
        self._limits = QueryLimits(settings.max_observations, settings.max_reply_numbers, settings.max_body_bytes)
        self._side_work, self._rng = side_work, np.random.default_rng()
        self._one_observation = replace(self._limits, observations=1)
        self._heavy_work = ThreadPoolExecutor(1, "heavy policies")
        self.turns_in_thread = 0

    def read(self, route: str, served: Served, body: bytes, headers: dict[bytes, bytes]) -> Answer:
        """For the event loop, so it refuses to decode more than one picture."""
        limits = self._one_observation if served.is_heavy else self._limits
        return self._begin(route, served, _parse(served.signature, route, body, headers, limits))

    def _begin(self, route: str, served: Served, parsed: Query | open_inference.Parsed) -> Answer:
        if isinstance(parsed, Query):
            return (ActAnswer if route == "act" else QuantilesAnswer)(served, parsed, self._rng)
        return open_inference.InferenceAnswer(served, parsed)

    async def answer(self, route: str, served: Served, body: bytes, headers: dict[bytes, bytes]) -> Reply:
        """A part at a time, so that small requests are served in between."""
        parsed = None
        if (open_inference.text_size(body, headers) if route == "infer" else len(body)) > INLINE_BYTES:
            parsed = await self._side_work.run(_parse, served.signature.metadata, route, body, headers, self._limits)

        def take_turns() -> Iterator[Reply | None]:
            answer = self._begin(route, served, parsed or _parse(served.signature, route, body, headers, self._limits))
            stride, policy = rows_per_turn(served, answer.query), served.policy
            for start in range(0, answer.query.count, stride):
                if start:
                    yield None
                part = answer.query.part(start, start + stride)
                answer.add(part, (policy.predict if answer.predicts else policy.act)(part.feeds))
            yield answer.finish()

        turns = take_turns()
        while (reply := await self._in_thread(turns) if served.is_heavy else next(turns)) is None:
            await asyncio.sleep(0)
        return reply

    async def _in_thread(self, turns: Iterator[Reply | None]) -> Reply | None:
        self.turns_in_thread += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._heavy_work, turns.__next__)
        finally:
            self.turns_in_thread -= 1
