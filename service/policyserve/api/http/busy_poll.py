"""Staying awake for a moment after a reply, for a caller whose next query follows at once."""

import asyncio
from time import perf_counter

_SECONDS = 0.0002
_REPLIES_BETWEEN_TRIES = 32


class BusyPoll:
    """A processor that has gone to sleep takes longer to wake and refill its caches than a query takes.

    After one wait in vain it seldom tries, so slower callers cost about 6 µs of processor time a query.
    """

    def __init__(self) -> None:
        self._until, self._awake, self._resting = 0.0, False, 0

    def replied(self, loop: asyncio.AbstractEventLoop, now: float) -> None:
        self._until = now + _SECONDS
        if self._resting:
            self._resting -= 1
        elif not self._awake:
            self._awake = True
            loop.call_soon(self._turn, loop)

    def _turn(self, loop: asyncio.AbstractEventLoop) -> None:
        # While a callback is due, the loop looks at its sockets without sleeping.
        if perf_counter() < self._until:
            loop.call_soon(self._turn, loop)
        else:
            self._awake, self._resting = False, _REPLIES_BETWEEN_TRIES
