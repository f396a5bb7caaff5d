"""One HTTP connection. This is the only file that uses uvicorn's private parts."""

import contextlib
import functools
import socket
from asyncio import Event, Task, Transport
from collections.abc import Sized
from time import perf_counter
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from policyserve.api.http.connection_limits import PROGRESS_BYTES, ConnectionLimits, Wait
from policyserve.api.http.fast_path import FastPath, Target, on_the_wire
from policyserve.api.problems import problem

_MOST_HEADER_BYTES = 2**16


class _Flow(FlowControl):
    """Reads nothing while requests are queued. uvicorn would read on after each reply, and queue without end."""

    def __init__(self, transport: Transport, queued: Sized) -> None:
        super().__init__(transport)
        self._queued = queued

    def resume_reading(self) -> None:
        if not self._queued:
            super().resume_reading()


class _AwaitedReply:
    """Stands in for uvicorn's cycle while the fast path's reply is awaited, so that later requests queue behind it."""

    response_started = response_complete = disconnected = False
    keep_alive = True
    message_event = Event()
    task: Task[None]


class Connection(HttpToolsProtocol):
    def __init__(self, limits: ConnectionLimits, fast_path: FastPath | None, **uvicorn_options: Any) -> None:
        super().__init__(**uvicorn_options)
        self._limits, self._fast_path = limits, fast_path
        self._requests = self._unfinished_bytes = 0
        self._in_request = self._in_body = self._in_batch = False
        self._target: Target | None = None
        """Set while the body of a request that may take the fast path is being read."""

    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport, self.pipeline)
        self._limits.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._limits.remove(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:  # type: ignore[override]
        self._unset_keepalive_if_required()
        requests, unparsed = self._requests, data
        while unparsed:
            try:
                self.parser.feed_data(unparsed)
                break
            except httptools.HttpParserUpgrade as offer:
                unparsed = self._start_over_without_upgrade() + unparsed[offer.args[0] :]
            except httptools.HttpParserError:
                self.drop(400, "this is not an HTTP/1.1 request with one Host header")
                return
        if self._requests == requests:
            self._count_unfinished(len(data))

    def _start_over_without_upgrade(self) -> bytes:
        """The parser takes all that follows an offer to upgrade for another protocol, the request's body included."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        headers = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, headers)

    def _count_unfinished(self, size: int) -> None:
        if self._is_refused():
            return
        self._unfinished_bytes += size
        if self._in_body or self._unfinished_bytes <= _MOST_HEADER_BYTES:
            self._limits.hold(self, size)
        else:
            self.drop(431, f"the headers are larger than the limit of {_MOST_HEADER_BYTES:,} bytes")

    def _is_refused(self) -> bool:
        """Whether this request has had its reply, so that the rest of its body is thrown away."""
        return self._in_body and not self._target and self.cycle.response_started

    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def on_url(self, url: bytes) -> None:
        if self._in_batch and self._fast_path:
            # The next request of a pipeline has begun, and replies must keep their order.
            self._fast_path.flush()
        self._in_request = True
        self.url += url

    def on_headers_complete(self) -> None:
        parser, self._target = self.parser, None
        if parser.should_upgrade():
            if parser.get_method() == b"CONNECT":
                raise httptools.HttpParserError("this is no proxy")
            return
        if self._fast_path and parser.get_method() == b"POST" and not (self._is_answering() or self.flow.write_paused):
            self._started, self._body = perf_counter(), b""
            if parser.should_keep_alive() and parser.get_http_version() == "1.1":
                self._target = self._fast_path.admit(self.url, dict(self.headers))
        if not self._target:
            super().on_headers_complete()
        self._in_body = True

    def on_body(self, body: bytes) -> None:
        if self._target:
            self._body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._in_body:
            return
        self._requests += 1
        self._in_request = self._in_body = False
        if self._unfinished_bytes:
            self._unfinished_bytes = 0
            self._limits.release(self)
        if not (self._target and self._fast_path):
            super().on_message_complete()
            return
        body, self._body = self._body, b""
        self._in_batch = self._fast_path.answer(self.loop, self._target, body, self._started, self._reply)
        if not self._in_batch:
            self.cycle = awaited = _AwaitedReply()  # type: ignore[assignment]
            write = functools.partial(self._reply_later, awaited)
            awaited.task = self.loop.create_task(self._fast_path.answer_later(self._target, body, self._started, write))

    def _reply_later(self, awaited: _AwaitedReply, reply: bytes) -> None:
        awaited.response_started = awaited.response_complete = True
        self._reply(reply)
        if not awaited.keep_alive:
            self.transport.close()
        elif self.pipeline:
            self.on_response_complete()

    def _reply(self, reply: bytes) -> None:
        self._in_batch = False
        if not self.transport.is_closing():
            self.transport.write(reply)

    def shutdown(self) -> None:
        if self._fast_path:
            self._fast_path.flush()
        super().shutdown()

    def waits_for(self) -> Wait:
        if self.transport.get_write_buffer_size():
            return Wait.CLIENT
        if self._in_batch or self.pipeline:
            return Wait.SERVICE
        if self._in_request or not self._requests:
            return Wait.CLIENT
        if self._is_answering():
            return Wait.STREAM if self.cycle.response_started else Wait.SERVICE
        return Wait.NEXT_REQUEST

    def progress(self) -> tuple[int, ...]:
        received, unsent = self._unfinished_bytes, self.transport.get_write_buffer_size()
        answered = self._requests - len(self.pipeline)
        return answered, self._in_request, received // PROGRESS_BYTES, unsent // PROGRESS_BYTES

    def drop(self, status: int, detail: str) -> None:
        replying = self._is_refused() or (self._is_answering() and not self._in_body) or self._in_batch
        told = (self._in_request or status == 400) and not (replying or self.transport.get_write_buffer_size())
        self._limits.remove(self)
        # Past the transport, which never lets go of a connection that is closing with a reply that nobody reads.
        with contextlib.suppress(OSError, AttributeError, ValueError):
            raw = socket.socket(fileno=self.transport.get_extra_info("socket").fileno())
            try:
                if told:
                    reply = problem(getattr(self, "url", b"").decode("latin-1"), status, detail)
                    raw.send(on_the_wire(reply._replace(headers=[*reply.headers, (b"connection", b"close")])))
                raw.shutdown(socket.SHUT_RDWR)
            finally:
                raw.detach()
        self.transport.abort()
