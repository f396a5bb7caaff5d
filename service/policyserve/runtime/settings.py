"""Every setting, read from POLICYSERVE_* variables. Command-line options override them."""

import ipaddress
import itertools
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

import platformdirs
from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from policyserve.errors import InvalidInput

_PREFIX = "POLICYSERVE_"
_Positive = Annotated[int, Field(gt=0)]
_Seconds = Annotated[float, Field(gt=0)]
_CommaSeparated = Annotated[list[str], NoDecode]


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("policyserve"))
    database_url: SecretStr | None = None
    snapshot_url: SecretStr | None = None
    log_format: Literal["text", "json"] = "text"

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    workers: _Positive = 1
    no_trainer: bool = False
    demo: bool = False
    token: SecretStr | None = None
    query_token: SecretStr | None = None
    record_token: SecretStr | None = None
    cors_origins: _CommaSeparated = []
    fast_path: bool = True
    client_timeout_seconds: _Seconds = 30

    env_module: _CommaSeparated = []
    max_jobs: _Positive | None = None
    ray: str | None = None
    lease_seconds: _Seconds = 15
    stall_seconds: _Seconds = 300
    snapshot_seconds: _Seconds = 30
    keep_snapshot_days: float = Field(default=30, ge=0, le=36_500)
    max_restarts: int = Field(default=3, ge=0)

    max_body_bytes: _Positive = 16 * 2**20
    max_unread_bytes: _Positive = 128 * 2**20
    max_connections: _Positive = 10_000
    max_observations: _Positive = 10_000
    max_reply_numbers: _Positive = 5_000_000
    max_observation_values: _Positive = 4096
    max_queued_jobs: _Positive = 1000
    max_job_memory: _Positive | None = None
    policy_cache_bytes: _Positive = 256 * 2**20

    @field_validator("cors_origins", "env_module", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: Any) -> Any:
        # Kubernetes sets POLICYSERVE_PORT=tcp://ADDRESS:PORT in every pod, for a Service named policyserve.
        is_link = isinstance(port, str) and port.startswith(("tcp://", "udp://", "sctp://"))
        return cls.model_fields["port"].default if is_link else port

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @field_validator("token", "query_token", "record_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        # A token read from a file often ends with a newline, which no header can carry.
        if token is not None and not token.get_secret_value().strip():
            raise ValueError("it is blank")
        return token and SecretStr(token.get_secret_value().strip())

    @model_validator(mode="after")
    def _distinct_tokens(self) -> Self:
        given = {name: token for name in ("token", "query_token", "record_token") if (token := getattr(self, name))}
        for (one, first), (other, second) in itertools.combinations(given.items(), 2):
            if first == second:
                raise ValueError(f"{_PREFIX}{one.upper()} and {_PREFIX}{other.upper()} must differ")
        return self

    @classmethod
    def load(cls, **options: Any) -> Self:
        """Options that were not given are None, False or empty."""
        given = {name: value for name, value in options.items() if value not in (None, []) and value is not False}
        try:
            return cls(**given)
        except ValidationError as error:
            # Pydantic's own message would quote the values, and some are secrets.
            causes = [
                "".join(f"{_PREFIX}{str(name).upper()}: " for name in cause["loc"][:1]) + cause["msg"]
                for cause in error.errors()
            ]
            raise InvalidInput("; ".join(causes)) from None

    def as_variables(self) -> dict[str, str]:
        """These settings for another process. Variables, unlike arguments, are hidden from other users."""
        variables = {}
        for name, value in self:
            plain = value.get_secret_value() if isinstance(value, SecretStr) else value
            variables[_PREFIX + name.upper()] = ",".join(plain) if isinstance(plain, list) else str(plain or "")
            if plain == 0:
                variables[_PREFIX + name.upper()] = "0"
        return variables

    def make_home(self) -> None:
        # The umask also covers what SQLite and fsspec create later, and child processes inherit it.
        os.umask(0o077)
        self.home.mkdir(parents=True, exist_ok=True)
        if sys.platform != "win32" and self.home.stat().st_uid == os.getuid():
            self.home.chmod(0o700)

    @property
    def local_registry_url(self) -> str:
        return sqlite_url(self.home / "registry.db")

    @property
    def registry_url(self) -> str:
        return self.database_url.get_secret_value() if self.database_url else self.local_registry_url

    @property
    def snapshots_url(self) -> str:
        return self.snapshot_url.get_secret_value() if self.snapshot_url else str(self.home / "snapshots")

    @property
    def has_tokens(self) -> bool:
        return any((self.token, self.query_token, self.record_token))


def sqlite_url(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"
