"""The ASGI entrance. A request passes the guard and is counted here; a query then skips FastAPI's routing."""

from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from policyserve.api.bodies import read_rest
from policyserve.api.http.access import AccessControl
from policyserve.api.problems import reply_to
from policyserve.api.queries.handler import QueryHandler, match_query
from policyserve.api.service import Service


class Middleware:
    def __init__(self, routes: ASGIApp, service: Service) -> None:
        self._routes, self._policies, self._metrics = routes, service.policies, service.metrics
        self._access, self._queries = AccessControl(service.settings), QueryHandler(service)
        self._most_bytes = service.settings.max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._routes(scope, receive, send)
            return
        started, method, path, headers = perf_counter(), scope["method"], scope["path"], dict(scope["headers"])
        query = match_query(path) if method == "POST" else None
        labels = ("", "")
        try:
            self._access.admit(method, path, headers, query is not None)
            message = await receive()
            body = message.get("body", b"")
            if message.get("more_body", True) or len(body) > self._most_bytes:
                body = await read_rest(message, receive, self._most_bytes)
            if query is None:
                await self._route(scope, body, receive, send, started)
                return
            served = self._policies.peek(query.reference) or await self._policies.load_later(query.reference)
            served.last_used, labels = started, served.labels
            status, content, reply_headers = await self._queries.answer(query.route, served, body, headers)
        except ClientDisconnect:
            return
        except Exception as error:
            if "policyserve.replying" in scope:
                raise
            status, content, reply_headers = reply_to(path, error)
        length = (b"content-length", b"%d" % len(content))
        await send({"type": "http.response.start", "status": status, "headers": [*reply_headers, length]})
        await send({"type": "http.response.body", "body": content})
        self._metrics.record(query.route if query else "other", labels, status, perf_counter() - started)

    async def _route(self, scope: Scope, body: bytes, receive: Receive, send: Send, started: float) -> None:
        unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def count(message: Message) -> None:
            if message["type"] == "http.response.start":
                scope["policyserve.replying"] = True
                route = getattr(scope.get("route"), "name", "other")
                self._metrics.record(route, ("", ""), message["status"], perf_counter() - started)
            await send(message)

        await self._routes(scope, replay, count)
