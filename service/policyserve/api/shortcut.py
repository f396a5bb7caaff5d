"""Small queries for loaded policies, answered from uvicorn's parser without an ASGI task and in one write.

They meet the same guard, lane, errors and meter as at the gate. Whatever is unusual goes to the gate untouched.
"""

import functools
from time import perf_counter
from typing import Any
from urllib.parse import unquote

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from policyserve.api.batching import Batcher
from policyserve.api.guard import Guard
from policyserve.api.lane import Answer, Lane, QueryPath, match_query, rows_per_turn
from policyserve.api.lingering import Lingerer
from policyserve.api.policies import Served
from policyserve.api.problems import Reply, reply_to
from policyserve.api.service import Service
from policyserve.errors import PolicyServeError
from policyserve.policy.file import Prediction
from policyserve.spaces import Array

_MOST_BYTES = 2**14
_UNUSUAL_HEADERS = frozenset((b"origin", b"expect", b"upgrade", b"content-encoding", b"transfer-encoding"))


@functools.lru_cache(maxsize=4096)
def _locate(url: bytes) -> tuple[str, QueryPath] | None:
    path = unquote(url.partition(b"?")[0].decode("latin-1"))
    query = match_query(path) if url.isascii() else None
    return query and (path, query)


class _Shortcut(HttpToolsProtocol):
    service: Service
    guard: Guard
    lane: Lane
    batcher: Batcher
    lingerer: Lingerer

    _target: tuple[str, QueryPath] | None = None
    """Set while the body of a request that may take the shortcut is being read."""
    _awaited: tuple[tuple[str, QueryPath], Served, Answer] | None = None

    def on_url(self, url: bytes) -> None:
        if self._awaited:
            # The next request of a pipeline has begun, and replies must keep their order.
            self.batcher.run()
        self.url += url

    def on_headers_complete(self) -> None:
        self._started, self._body = perf_counter(), b""
        self._target = _locate(self.url) if self._is_ordinary_post() else None
        if self._target:
            self._header_values = headers = dict(self.headers)
            try:
                self.guard.admit("POST", self._target[0], headers, True)
                if _UNUSUAL_HEADERS.isdisjoint(headers) and int(headers.get(b"content-length", 0)) <= _MOST_BYTES:
                    return
            except PolicyServeError:
                pass
        self._target = None
        super().on_headers_complete()

    def _is_ordinary_post(self) -> bool:
        parser, idle = self.parser, self.cycle is None or self.cycle.response_complete
        lasting = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        return idle and lasting and parser.get_method() == b"POST" and not self.flow.write_paused

    def on_body(self, body: bytes) -> None:
        if self._target:
            self._body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._target:
            if self._join_batch(self._target):
                return
            super().on_headers_complete()
            super().on_body(self._body)
        super().on_message_complete()

    def _join_batch(self, target: tuple[str, QueryPath]) -> bool:
        route, reference = target[1]
        try:
            if (served := self.service.policies.peek(reference)) is None:
                return False
            answer = self.lane.read(route, served, self._body, self._header_values)
        except Exception:
            return False
        query = answer.query
        if query.candidates is not None or not (query.single or query.count <= rows_per_turn(served, query)):
            return False
        self._awaited = target, served, answer
        self.batcher.add(self.loop, served.policy, query, answer.predicts, self._conclude)
        return True

    def _conclude(self, outputs: Array | Prediction | Exception) -> None:
        assert self._awaited is not None
        ((path, query), served, answer), self._awaited = self._awaited, None
        try:
            if isinstance(outputs, Exception):
                raise outputs
            answer.add(answer.query, outputs)
            reply = answer.finish()
        except Exception as error:
            reply = reply_to(path, error)
        if not self.transport.is_closing():
            self.transport.write(_on_the_wire(reply))
        served.last_used = now = perf_counter()
        self.service.meter.record(query.route, served.labels, reply.status, now - self._started)
        self.lingerer.replied(self.loop, now)
        self.on_response_complete()

    def shutdown(self) -> None:
        self.batcher.run()
        super().shutdown()


def _on_the_wire(reply: Reply) -> bytes:
    status, body, headers = reply
    return b"%b%d\r\n\r\n%b" % (_head(status, tuple(headers)), len(body), body)


@functools.lru_cache(maxsize=64)
def _head(status: int, headers: tuple[tuple[bytes, bytes], ...]) -> bytes:
    return STATUS_LINE[status] + b"".join(b"%b: %b\r\n" % header for header in headers) + b"content-length: "


def protocol_for(service: Service) -> Any:
    """uvicorn makes one instance for each connection, and they share these parts."""
    parts = {"service": service, "guard": Guard(service.settings), "lane": Lane(service)}
    return type("Shortcut", (_Shortcut,), parts | {"batcher": Batcher(), "lingerer": Lingerer()})
