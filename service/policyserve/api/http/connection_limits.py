"""Bounds on what clients can hold: connections, the memory of half-sent requests, and time."""

import asyncio
import contextlib
import enum
import logging
import resource
from dataclasses import dataclass
from typing import Protocol

from policyserve.runtime.processes import warn_once_a_minute
from policyserve.runtime.settings import Settings

_log = logging.getLogger(__name__)

KEEP_ALIVE_SECONDS = 75
PROGRESS_BYTES = 2**16
"""A request or a reply that moves by less than this is standing still, so a trickle gains no time."""
_OTHER_FILES = 128
"""For the registry, side processes, the dashboard's files, and connections that are being accepted."""


class Wait(enum.Enum):
    CLIENT = enum.auto()
    NEXT_REQUEST = enum.auto()
    STREAM = enum.auto()
    SERVICE = enum.auto()


class Limited(Protocol):
    def waits_for(self) -> Wait: ...

    def progress(self) -> tuple[int, ...]:
        """Changes whenever the client gets on."""

    def drop(self, status: int, detail: str) -> None:
        """Close at once and `remove` it. A request that has had no reply gets this one."""


@dataclass(slots=True)
class _Stall:
    progress: tuple[int, ...]
    seconds: float = 0


def _room_for_connections(wanted: int) -> int:
    """Raises the soft limit on open files, which is often 1,024, as far as is needed and allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted + _OTHER_FILES
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (needed if hard == resource.RLIM_INFINITY else min(needed, hard), hard)
        )
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(wanted, max(files - _OTHER_FILES, files // 2))


class ConnectionLimits:
    """Time is kept by one sweep over the connections, so a request costs no timer."""

    def __init__(self, settings: Settings) -> None:
        self._most_connections = _room_for_connections(settings.max_connections)
        self._most_bytes = max(settings.max_unread_bytes, 2 * settings.max_body_bytes)
        self._patience = {Wait.CLIENT: settings.client_timeout_seconds, Wait.NEXT_REQUEST: KEEP_ALIVE_SECONDS}
        self._sweep_seconds = min(1, settings.client_timeout_seconds / 4)
        self._sweeping = False
        # Both are in the order in which the connections last got on.
        self._stalls: dict[Limited, _Stall] = {}
        self._unread: dict[Limited, int] = {}
        self._unread_bytes = 0

    def add(self, connection: Limited) -> None:
        if not self._sweeping:
            self._sweeping = True
            self._sweep()
        stalest = (self._stalest() or connection) if len(self._stalls) >= self._most_connections else None
        self._stalls[connection] = _Stall(connection.progress())
        if stalest:
            cause = f"{self._most_connections:,} connections are open (POLICYSERVE_MAX_CONNECTIONS, or ulimit -Hn)"
            self._shed(stalest, cause)

    def remove(self, connection: Limited) -> None:
        self._stalls.pop(connection, None)
        self.release(connection)

    def hold(self, connection: Limited, size: int) -> None:
        """Count more bytes of a request that has not come whole."""
        unread = self._unread
        unread[connection] = unread.pop(connection, 0) + size
        self._unread_bytes += size
        while self._unread_bytes > self._most_bytes:
            # Large ones go first, so that a small query is not lost between its headers and its body.
            stalest = next((holder for holder, held in unread.items() if held > PROGRESS_BYTES), next(iter(unread)))
            self._shed(stalest, f"half-sent requests hold {self._most_bytes:,} bytes (POLICYSERVE_MAX_UNREAD_BYTES)")

    def release(self, connection: Limited) -> None:
        self._unread_bytes -= self._unread.pop(connection, 0)

    def _shed(self, connection: Limited, cause: str) -> None:
        warn_once_a_minute(_log, f"{cause}, so the connections that have been quiet longest are being closed")
        connection.drop(503, f"{cause}; try again")

    def _stalest(self) -> Limited | None:
        """None if every request is being worked on. Those that got on since the last sweep come round again."""
        for _ in range(2 * len(self._stalls)):
            connection, stall = next(iter(self._stalls.items()))
            if connection.waits_for() is not Wait.SERVICE and connection.progress() == stall.progress:
                return connection
            self._renew(connection)
        return None

    def _renew(self, connection: Limited) -> None:
        del self._stalls[connection]
        self._stalls[connection] = _Stall(connection.progress())

    def _sweep(self) -> None:
        asyncio.get_running_loop().call_later(self._sweep_seconds, self._sweep)
        for connection, stall in list(self._stalls.items()):
            wait = connection.waits_for()
            if wait not in self._patience or connection.progress() != stall.progress:
                self._renew(connection)
                continue
            # Sweeps are counted, and not the clock: a pause of this process is no fault of the client's.
            stall.seconds += self._sweep_seconds
            if stall.seconds > self._patience[wait]:
                cause = f"stood still for {self._patience[wait]:g} s (POLICYSERVE_CLIENT_TIMEOUT_SECONDS)"
                if wait is Wait.CLIENT:
                    warn_once_a_minute(_log, f"connections that {cause} are being closed")
                connection.drop(408, f"the request {cause}")
