"""How another thread or process asks the training loop to stop, and sees that it is alive."""

import ctypes
import math
import mmap
import os
import time
from collections.abc import Callable
from typing import Self

type CheckIn = Callable[[], None]
"""Called between steps of long work. It shows that the job is alive, and may raise to abandon the work."""
_TURN_SECONDS = 0.0003


class Interrupted(BaseException):
    """Work ran past its deadline. It is no Exception, so that nothing on the way mistakes it for a fault."""


class Control(ctypes.Structure):
    GRACE_SECONDS = 1.0
    """How long an episode or an evaluation may go on after a stop."""

    _fields_ = (
        ("deadline", ctypes.c_double),
        ("last_check_in", ctypes.c_double),
        ("stopping", ctypes.c_bool),
        ("wants_version", ctypes.c_bool),
    )
    deadline: float
    last_check_in: float
    stopping: bool
    wants_version: bool
    _next_offer = 0.0

    def __init__(self) -> None:
        super().__init__(deadline=math.inf, last_check_in=time.monotonic())

    @classmethod
    def shared(cls) -> Self:
        """One in memory that forks share, which needs no help from a process whose interpreter is held up."""
        memory = mmap.mmap(-1, ctypes.sizeof(cls))
        memory.write(bytes(cls()))
        return cls.from_buffer(memory)

    def stop(self, wants_version: bool) -> None:
        if wants_version:
            self.wants_version = True
        if not self.stopping:
            self.allow(self.GRACE_SECONDS)
            self.stopping = True

    def allow(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds

    def alive(self) -> None:
        self.last_check_in = time.monotonic()

    def check_in(self) -> None:
        self.last_check_in = now = time.monotonic()
        if now > self._next_offer:
            # A query that waits for this core would otherwise wait out the job's whole time slice.
            os.sched_yield()
            self._next_offer = time.monotonic() + _TURN_SECONDS
        if now > self.deadline:
            raise Interrupted
