"""Reading and parsing request bodies within their limits."""

import codecs
from collections.abc import Callable, Coroutine
from typing import Any

import orjson
from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from policyserve.errors import InvalidInput, TooLarge

# Parsed, an empty list takes 30 times the room of its text.
_MOST_CONTAINERS = 1_000_000
_MOST_CONTROL_BYTES, _DEEPEST_CONTROL = 2**20, 40


def too_large(limit: int) -> TooLarge:
    return TooLarge(
        f"the body is larger than the limit of {limit:,} bytes (POLICYSERVE_MAX_BODY_BYTES): send it in parts"
    )


async def read_body(receive: Receive, limit: int) -> bytes:
    chunks, size = [], 0
    while (message := await receive())["type"] == "http.request":
        chunks.append(message["body"])
        size += len(message["body"])
        if size > limit:
            raise too_large(limit)
        if not message["more_body"]:
            return b"".join(chunks)
    raise ClientDisconnect


def parse_json(body: bytes) -> Any:
    if len(body) > 2 * _MOST_CONTAINERS and body.count(b"[") + body.count(b"{") > _MOST_CONTAINERS:
        raise TooLarge(f"the body holds more than {_MOST_CONTAINERS:,} lists and objects: send it in parts")
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise InvalidInput(
            f"body: expected UTF-8 JSON with finite numbers (no NaN or Infinity), "
            f"but at position {error.pos}: {error.msg}"
        ) from None


def _require_shallow(document: Any) -> None:
    level = [document]
    for _ in range(_DEEPEST_CONTROL):
        inner = [item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)]
        if not (level := [child for children in inner for child in children]):
            return
    raise InvalidInput(f"body: expected at most {_DEEPEST_CONTROL} levels of nesting")


class _ParsedRequest(Request):
    document: Any = None

    async def json(self) -> Any:
        return self.document


class JsonRoute(APIRoute):
    """Reads a control call's body as JSON whatever its Content-Type, by the same strict parser as a query's.

    FastAPI insists on the header to keep web pages out. Access control does that here.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def parse_then_handle(original: Request) -> Response:
            headers = [pair for pair in original.scope["headers"] if pair[0] != b"content-type"]
            original.scope["headers"] = [*headers, (b"content-type", b"application/json")]
            request = _ParsedRequest(original.scope, original.receive)
            if body := await request.body():
                if len(body) > _MOST_CONTROL_BYTES:
                    raise TooLarge(f"the body is larger than this route's limit of {_MOST_CONTROL_BYTES:,} bytes")
                request.document = parse_json(body)
                _require_shallow(request.document)
            return await handler(request)

        return handler if self.body_field is None else parse_then_handle
