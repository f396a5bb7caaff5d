"""How another thread asks the training loop to stop, and sees that it is alive."""

import math
import os
import time

_TURN_SECONDS = 0.0003


class Interrupted(BaseException):
    """Work ran past its deadline. It is no Exception, so that nothing on the way mistakes it for a fault."""


class Control:
    GRACE_SECONDS = 1.0
    """How long an episode or an evaluation may go on after a stop."""

    def __init__(self) -> None:
        self.stopping = False
        self.wants_version = False
        self.deadline, self._next_offer = math.inf, 0.0
        self.last_pulse = time.monotonic()

    def stop(self, wants_version: bool) -> None:
        self.wants_version |= wants_version
        if not self.stopping:
            self.allow(self.GRACE_SECONDS)
            self.stopping = True

    def allow(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds

    def alive(self) -> None:
        self.last_pulse = time.monotonic()

    def pulse(self) -> None:
        self.last_pulse = now = time.monotonic()
        if now > self._next_offer:
            # A query that waits for this core would otherwise wait out the job's whole time slice.
            os.sched_yield()
            self._next_offer = time.monotonic() + _TURN_SECONDS
        if now > self.deadline:
            raise Interrupted
