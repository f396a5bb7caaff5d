"""Errors as replies: RFC 9457 problems, or the inference protocol's own form under /v2."""

import logging
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

import orjson
from pydantic import BaseModel

from policyserve.errors import STATUS_CODES, PolicyServeError, brief
from policyserve.schema.job_spec import NAME_PATTERN

_log = logging.getLogger(__name__)

_MOST_CAUSES, _LONGEST_DETAIL = 5, 2000
_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 413: [(b"connection", b"close")], 503: [(b"retry-after", b"1")]}
PATTERNS_IN_WORDS = {
    NAME_PATTERN: "up to 100 letters, digits, dots, dashes and underscores, the first a letter or a digit",
    r"^[^\x00-\x1f\x7f]{1,200}$": "1 to 200 characters, with no line break, tab or other control character",
}


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: Sequence[tuple[bytes, bytes]]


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


def explain(causes: Sequence[Any]) -> str:
    """Pydantic's findings, each with its field, what was expected and what came."""
    lines = []
    for cause in causes[:_MOST_CAUSES]:
        location = [f"[{part}]" if isinstance(part, int) else f".{part:.60}" for part in cause["loc"]]
        where = "".join(location[1:] or location).lstrip(".")
        match cause["type"]:
            case "extra_forbidden":
                lines.append(f"{where}: unknown key; /docs lists the keys")
            case "missing":
                lines.append(f"{where}: required, but missing")
            case "string_pattern_mismatch":
                rule = PATTERNS_IN_WORDS.get(cause["ctx"]["pattern"], "the form that /docs gives")
                lines.append(f"{where}: expected {rule}, got {brief(cause['input'])}")
            case "value_error":
                lines.append(f"{where}: {cause['msg'].removeprefix('Value error, ')}")
            case _:
                lines.append(f"{where}: {cause['msg']:.300}, got {brief(cause.get('input'))}")
    return "; ".join(lines)


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {"application/problem+json": {"schema": Problem.model_json_schema()}}
    return {status: {"description": HTTPStatus(status).phrase, "content": content} for status in statuses}
