"""The ASGI entrance. It checks a request's access and size before any route sees it, and counts the reply."""

from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from policyserve.api.bodies import read_body
from policyserve.api.http.access import AccessControl
from policyserve.api.problems import reply_to
from policyserve.api.queries.handler import match_query
from policyserve.api.service import Service
from policyserve.errors import PolicyServeError


class Middleware:
    def __init__(self, routes: ASGIApp, service: Service) -> None:
        self._routes, self._metrics, self._access = routes, service.metrics, AccessControl(service.settings)
        self._most_bytes = service.settings.max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._routes(scope, receive, send)
        started, method, path = perf_counter(), scope["method"], scope["path"]
        query = match_query(path) if method == "POST" else None

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def count(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = query.route if query else getattr(scope.get("route"), "name", "other")
                labels = scope.get("policyserve.labels", ("", ""))
                self._metrics.record(route, labels, message["status"], perf_counter() - started)
            await send(message)

        try:
            self._access.admit(method, path, dict(scope["headers"]), query is not None)
            unread: list[Message] = [{"type": "http.request", "body": await read_body(receive, self._most_bytes)}]
        except ClientDisconnect:
            return None
        except PolicyServeError as error:
            return await reply_to(path, error).as_response()(scope, receive, count)
        return await self._routes(scope, replay, count)
