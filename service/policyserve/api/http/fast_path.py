"""Queries and decisions, answered straight from the connection and in one write.

They meet the same access control, handler, errors and metrics as in FastAPI, which gets whatever is unusual.
"""

import functools
import re
from asyncio import AbstractEventLoop
from collections.abc import Callable
from http import HTTPStatus
from time import perf_counter
from urllib.parse import unquote

from policyserve.api.http.access import AccessControl
from policyserve.api.http.busy_poll import BusyPoll
from policyserve.api.problems import Reply, reply_to
from policyserve.api.queries.batching import Batcher
from policyserve.api.queries.handler import INLINE_BYTES, QueryPath, match_query, rows_per_turn
from policyserve.api.queries.policy_cache import Served
from policyserve.api.service import Service
from policyserve.errors import PolicyServeError
from policyserve.policy.file import Prediction
from policyserve.schema.spaces import Array

type Target = tuple[str, QueryPath, dict[bytes, bytes]]
"""A request's path, what that asks for, and its headers."""

_DECISIONS = "decisions"
_DECISIONS_PATH = re.compile(r"/v1/models/([^/]+)/decisions")
_MOST_BYTES_AT_ONCE, _MOST_BYTES_OF_A_PICTURE = 2**14, 2**17
_UNUSUAL_HEADERS = frozenset((b"origin", b"expect", b"content-encoding", b"transfer-encoding"))


@functools.lru_cache(maxsize=4096)
def _locate(url: bytes) -> tuple[str, QueryPath] | None:
    path = unquote(url.partition(b"?")[0].decode("latin-1"))
    if url.isascii() and b"?" not in url and (found := _DECISIONS_PATH.fullmatch(path)):
        return path, QueryPath(_DECISIONS, found[1])
    query = match_query(path) if url.isascii() else None
    return query and (path, query)


class FastPath:
    """All connections share one, so that their queries can share a model call."""

    def __init__(self, service: Service) -> None:
        self._policies, self._metrics = service.policies, service.metrics
        self._access, self._queries = AccessControl(service.settings), service.queries
        self._decider, self._most_bytes = service.decider, min(service.settings.max_body_bytes, INLINE_BYTES)
        self._batcher, self._busy_poll = Batcher(), BusyPoll()

    def admit(self, url: bytes, headers: dict[bytes, bytes]) -> Target | None:
        """For a POST whose body is still to come. None leaves it to FastAPI."""
        if (found := _locate(url)) is None or b"host" not in headers:
            return None
        path, query = found
        try:
            self._access.admit("POST", path, headers, query.route != _DECISIONS)
        except PolicyServeError:
            return None
        ordinary = _UNUSUAL_HEADERS.isdisjoint(headers) and int(headers.get(b"content-length", 0)) <= self._most_bytes
        return (path, query, headers) if ordinary else None

    def answer(
        self, loop: AbstractEventLoop, target: Target, body: bytes, started: float, write: Callable[[bytes], None]
    ) -> bool:
        """Whether `write` will get the reply at the end of this turn of the loop, or at `flush`.

        It does for a brief and sound query of a policy that is loaded. `answer_later` takes any other.
        """
        path, (route, reference), headers = target
        if route == _DECISIONS:
            return False
        try:
            if (served := self._policies.peek(reference)) is None or not self._is_brief(route, served, len(body)):
                return False
            answer = self._queries.read(route, served, body, headers)
        except Exception:
            return False
        query = answer.query
        if answer.predicts and (served.is_heavy or query.candidates is not None):
            return False
        if not query.single and query.count > rows_per_turn(served, query):
            return False

        def conclude(outputs: Array | Prediction | Exception) -> None:
            try:
                if isinstance(outputs, Exception):
                    raise outputs
                answer.add(query, outputs)
                reply = answer.finish()
            except Exception as error:
                reply = reply_to(path, error)
            write(on_the_wire(reply))
            served.last_used = now = perf_counter()
            self._metrics.record(route, served.labels, reply.status, now - started)
            self._busy_poll.replied(loop, now)

        self._batcher.add(loop, served.policy, query, answer.predicts, conclude)
        return True

    def _is_brief(self, route: str, served: Served, size: int) -> bool:
        """A lone picture skips its thread, which would take as long again. Several would add up to a long wait."""
        if not served.is_heavy:
            return size <= _MOST_BYTES_AT_ONCE
        is_alone = self._batcher.is_empty and not self._queries.turns_in_thread
        return is_alone and served.acts_briefly and route != "quantiles" and size <= _MOST_BYTES_OF_A_PICTURE

    async def answer_later(self, target: Target, body: bytes, started: float, write: Callable[[bytes], None]) -> None:
        path, (route, reference), headers = target
        served = None
        try:
            if route == _DECISIONS:
                reply, served = await self._decider.decide(reference, body, headers.get(b"idempotency-key"))
            else:
                served = await self._policies.use(reference)
                reply = await self._queries.answer(route, served, body, headers)
        except Exception as error:
            reply = reply_to(path, error)
        write(on_the_wire(reply))
        self._metrics.record(route, served.labels if served else ("", ""), reply.status, perf_counter() - started)

    def flush(self) -> None:
        self._batcher.run()


def on_the_wire(reply: Reply) -> bytes:
    status, body, headers = reply
    return b"%b%d\r\n\r\n%b" % (_head(status, tuple(headers)), len(body), body)


@functools.lru_cache(maxsize=64)
def _head(status: int, headers: tuple[tuple[bytes, bytes], ...]) -> bytes:
    status_line = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n".encode()
    return status_line + b"".join(b"%b: %b\r\n" % header for header in headers) + b"content-length: "
