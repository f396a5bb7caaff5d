"""HTTP calls whose failures are exceptions that carry the server's words."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import httpx
import orjson

from policyserve.errors import STATUS_CODES, InvalidInput, PolicyServeError, Unavailable

DEFAULT_URL = "http://127.0.0.1:8000"
# The one that may do the most comes first.
_TOKEN_VARIABLES = ("POLICYSERVE_TOKEN", "POLICYSERVE_RECORD_TOKEN", "POLICYSERVE_QUERY_TOKEN")
_ERRORS = {status: error for error, status in STATUS_CODES.items()}
# What a proxy answers while the service behind it is away.
_ERRORS |= {502: Unavailable, 504: Unavailable}


class Unreachable(Unavailable):
    """No server answered."""


def _plain(value: Any) -> Any:
    """For the arrays that orjson leaves to us, such as those that are not contiguous."""
    return value.tolist()


def to_json(document: Any) -> bytes:
    try:
        return orjson.dumps(document, _plain, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        raise InvalidInput(f"this cannot be sent as JSON: {error}") from None


def segment(name: object) -> str:
    """A name as one segment of a path, whatever it holds."""
    return quote(str(name), safe="@").replace(".", "%2E")


class Transport:
    def __init__(self, url: str | None, token: str | None, timeout: float) -> None:
        url = url or os.environ.get("POLICYSERVE_URL") or DEFAULT_URL
        token = token or next(filter(None, map(os.environ.get, _TOKEN_VARIABLES)), None)
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        try:
            base = httpx.URL(self.url)
        except httpx.InvalidURL as error:
            raise InvalidInput(f"{self.url!r} is not a URL: {error}") from None
        headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {token.strip()}"} if token else {})
        # A proxy from the environment cannot reach this machine's loopback. Loading certificates takes 20 ms.
        local = base.host in ("127.0.0.1", "localhost", "::1")
        try:
            verify = False if local and base.scheme == "http" else httpx.create_ssl_context()
        except OSError as error:
            raise InvalidInput(f"SSL_CERT_FILE: expected a file of PEM certificates ({error})") from None
        self._http = httpx.Client(headers=headers, timeout=timeout, trust_env=not local, verify=verify)
        self._locate = functools.lru_cache(maxsize=256)(lambda path: httpx.URL(self.url + path))

    def send(self, method: str, path: str, content: bytes | None = None, **options: Any) -> httpx.Response:
        try:
            return _checked(self._http.request(method, self._locate(path), content=content, **options))
        except httpx.TransportError as error:
            raise self._unreachable(error) from error

    def call(self, method: str, path: str, document: Any = None, **parameters: Any) -> Any:
        given = {name: value for name, value in parameters.items() if value is not None}
        content = self.send(method, path, None if document is None else to_json(document), params=given or None).content
        try:
            return orjson.loads(content) if content else None
        except orjson.JSONDecodeError:
            raise PolicyServeError(f"what answers at {self.url} is not policyserve: its reply is not JSON") from None

    def items(self, path: str, **parameters: Any) -> Iterator[Any]:
        """Every item of a list, page by page."""
        cursor = None
        while True:
            page = self.call("GET", path, cursor=cursor, **parameters)
            yield from page["items"]
            if (cursor := page["next"]) is None:
                return

    @contextlib.contextmanager
    def lines(self, path: str, headers: dict[str, str]) -> Iterator[Iterator[str]]:
        try:
            with self._http.stream("GET", self._locate(path), headers=headers) as response:
                yield _checked(response).iter_lines()
        except httpx.TransportError as error:
            raise self._unreachable(error) from error

    def _unreachable(self, error: httpx.TransportError) -> Unreachable:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return Unreachable(f"{self.url} is not trusted ({error}): set SSL_CERT_FILE to its authority's certificate")
        return Unreachable(
            f"no answer from {self.url} ({type(error).__name__}): start `policyserve serve`, or give another URL"
        )

    def close(self) -> None:
        self._http.close()


def _checked(response: httpx.Response) -> httpx.Response:
    if response.status_code < 300:
        return response
    try:
        detail = orjson.loads(response.read())["detail"]
    except orjson.JSONDecodeError, KeyError, TypeError:
        detail = f"the server answered {response.status_code} {response.reason_phrase}"
    raise _ERRORS.get(response.status_code, PolicyServeError)(detail)
