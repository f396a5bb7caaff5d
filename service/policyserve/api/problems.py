"""Errors as replies: RFC 9457 problems, or the inference protocol's own form under /v2."""

import logging
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

import orjson
from fastapi import Response
from pydantic import BaseModel

from policyserve.errors import STATUS_CODES, PolicyServeError

_log = logging.getLogger(__name__)

_LONGEST_DETAIL = 2000
_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 413: [(b"connection", b"close")], 503: [(b"retry-after", b"1")]}


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: Sequence[tuple[bytes, bytes]]

    def as_response(self) -> Response:
        return Response(self.body, self.status, {name.decode(): value.decode() for name, value in self.headers})


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


def problem(path: str, status: int, detail: str) -> Reply:
    detail = detail[:_LONGEST_DETAIL].encode(errors="replace").decode()
    if path.startswith("/v2"):
        body, kind = orjson.dumps({"error": detail}), b"application/json"
    else:
        body = orjson.dumps(
            {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
        )
        kind = b"application/problem+json"
    return Reply(status, body, [(b"content-type", kind), *_HEADERS.get(status, ())])


def reply_to(path: str, error: Exception) -> Reply:
    if isinstance(error, PolicyServeError):
        return problem(path, STATUS_CODES[type(error)], str(error))
    _log.error("a request for %r failed", path, exc_info=error)
    return problem(path, 500, "the service has a fault; its log has the cause")


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {"application/problem+json": {"schema": Problem.model_json_schema()}}
    return {status: {"description": HTTPStatus(status).phrase, "content": content} for status in statuses}
