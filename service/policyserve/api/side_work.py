"""Processes for work that would hold the interpreter's lock, and so every query, for milliseconds."""

import asyncio
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from policyserve.errors import Unavailable
from policyserve.runtime.processes import die_with_parent

_Result = TypeVar("_Result")
_PROCESSES, _NICENESS = 2, 10


def _enter(parent: int) -> None:
    die_with_parent(parent)
    os.nice(_NICENESS)


class SideWork:
    """Its processes start when they are first needed."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    async def run(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(_PROCESSES, multiprocessing.get_context("spawn"), _enter, (os.getpid(),))
        pool = self._pool
        try:
            return await asyncio.wrap_future(pool.submit(function, *arguments))
        except BrokenProcessPool:
            if self._pool is pool:
                self._pool = None
            raise Unavailable("the process that was handling this request died; it is safe to send it again") from None

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
