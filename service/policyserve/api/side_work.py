"""Processes for work that would hold the interpreter's lock, and so every query, for milliseconds."""

import asyncio
import contextlib
import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from policyserve.errors import Unavailable
from policyserve.runtime.processes import die_with_parent


def _enter(parent: int, niceness: int) -> None:
    die_with_parent(parent)
    os.nice(niceness)


class SideWork:
    """Its processes start when they are first needed, and last no longer than the thread that needed them."""

    def __init__(self, processes: int = 2, niceness: int = 10) -> None:
        self._processes, self._niceness = processes, niceness
        self._pool: ProcessPoolExecutor | None = None

    async def run[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        with self._living_pool() as pool:
            return await asyncio.wrap_future(pool.submit(function, *arguments))

    def call[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """For a thread, which waits."""
        with self._living_pool() as pool:
            return pool.submit(function, *arguments).result()

    @contextlib.contextmanager
    def _living_pool(self) -> Iterator[ProcessPoolExecutor]:
        if self._pool is None:
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(self._processes, context, _enter, (os.getpid(), self._niceness))
        pool = self._pool
        try:
            yield pool
        except BrokenProcessPool:
            if self._pool is pool:
                self._pool = None
            raise Unavailable("the process that was handling this request died; it is safe to send it again") from None

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
