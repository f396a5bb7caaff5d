"""Who may send what. It looks only at the request line and the headers, so it runs before any body is read."""

import functools
import re
from hmac import compare_digest
from urllib.parse import urlsplit

from pydantic import SecretStr

from policyserve.api.bodies import too_large
from policyserve.errors import Forbidden, Unauthorized
from policyserve.runtime.settings import Settings, is_loopback

_PUBLIC = re.compile(r"/|/(healthz|readyz|docs|openapi\.json|v2/health/(live|ready))|/(dashboard|assets)/[\w./-]+")
_DESCRIPTIONS = re.compile(r"/metrics|/v2(/.*)?|/v1/models(/[^/]+(/versions(/[^/]+(/episode)?)?|/aliases/[^/]+)?)?")
_RECORDING = re.compile(r"/v1/models/[^/]+/(decisions|outcomes)")


@functools.lru_cache(maxsize=64)
def _names_loopback(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit("//" + host.decode("latin-1")).hostname or "")
    except ValueError:
        return False


def _encoded(token: SecretStr | None) -> bytes | None:
    return token.get_secret_value().encode() if token else None


class AccessControl:
    def __init__(self, settings: Settings) -> None:
        self._token, self._query_token = _encoded(settings.token), _encoded(settings.query_token)
        self._record_token = _encoded(settings.record_token)
        self._has_tokens = settings.has_tokens
        self._origins = {origin.encode() for origin in settings.cors_origins}
        self._most_bytes = settings.max_body_bytes

    def admit(self, method: str, path: str, headers: dict[bytes, bytes], is_query: bool) -> None:
        if self._has_tokens:
            self._check_token(method, path, headers.get(b"authorization", b""), is_query)
        else:
            self._keep_web_pages_out(headers.get(b"host", b"localhost"), headers.get(b"origin"))
        if int(headers.get(b"content-length", 0)) > self._most_bytes:
            raise too_large(self._most_bytes)

    def _check_token(self, method: str, path: str, authorization: bytes, is_query: bool) -> None:
        scheme, _, token = authorization.partition(b" ")
        token = token.lstrip() if scheme.lower() == b"bearer" else b""
        if self._token is not None and compare_digest(token, self._token):
            return
        records = self._record_token is not None and compare_digest(token, self._record_token)
        if records and method == "POST" and _RECORDING.fullmatch(path):
            return
        queries = records or (self._query_token is not None and compare_digest(token, self._query_token))
        reads = method in ("GET", "HEAD")
        if (queries and is_query) or (
            reads and (_PUBLIC.fullmatch(path) or (queries and _DESCRIPTIONS.fullmatch(path)))
        ):
            return
        if queries:
            holder = "record token may only decide, post outcomes," if records else "query token may only"
            needed = "POLICYSERVE_RECORD_TOKEN or " * bool(_RECORDING.fullmatch(path)) + "POLICYSERVE_TOKEN"
            raise Forbidden(f"the {holder} query and read descriptions: this call needs {needed}")
        raise Unauthorized(
            f"the token is {'wrong' if token else 'missing'}: send the header Authorization: Bearer TOKEN"
        )

    def _keep_web_pages_out(self, host: bytes, origin: bytes | None) -> None:
        if not _names_loopback(host):
            raise Forbidden(
                "Host: without POLICYSERVE_TOKEN, the service answers only as localhost or a loopback address"
            )
        # The scheme is https where a proxy on this machine adds TLS.
        if (
            origin is not None
            and origin not in (b"http://" + host, b"https://" + host)
            and not self._origins & {origin, b"*"}
        ):
            raise Forbidden("Origin: this web page may not call the service; list it in POLICYSERVE_CORS_ORIGINS")
