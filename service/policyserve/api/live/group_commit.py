"""Decisions and outcomes that wait together share one transaction, and are answered once it is on disk."""

import asyncio
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from policyserve.errors import Unavailable
from policyserve.registry import decisions, ledgers, models, outcomes
from policyserve.registry.database import Database
from policyserve.registry.decisions import Made, NewDecision, Redo
from policyserve.schema.decisions import MOST_OUTCOMES, Outcome, Recorded

PATIENCE_SECONDS = 2.0
# The callers that a commit has answered mostly come straight back. The next commit waits for them, for up to this share
# of the time that the last one took. Otherwise they would split into two groups, each waiting out the other's commit.
_GATHERING_SHARE, _LONGEST_GATHERING_SECONDS = 0.5, 0.01
_ANSWERING_TURNS = 16


class _Waiting(NamedTuple):
    model: str
    content: NewDecision | list[Outcome]
    future: asyncio.Future[Any]


def no_answer() -> Unavailable:
    return Unavailable(f"the registry has not answered within {PATIENCE_SECONDS:g} s; try again")


class GroupCommit:
    """All but `_write` runs on the event loop."""

    def __init__(self, database: Database) -> None:
        self._database, self._thread = database, ThreadPoolExecutor(1)
        self._waiting: list[_Waiting] = []
        self._abandoned: threading.Event | None = None
        """Present while a transaction runs, and set once its callers have been told that it failed."""
        self._gathering: asyncio.TimerHandle | None = None
        self._expected = 0

    def decide(self, model: str, decision: NewDecision) -> asyncio.Future[Made | Redo]:
        return self._submit(model, decision)

    def record(self, model: str, post: list[Outcome]) -> asyncio.Future[Recorded]:
        return self._submit(model, post)

    def _submit(self, model: str, content: NewDecision | list[Outcome]) -> asyncio.Future[Any]:
        if self._abandoned is not None and self._abandoned.is_set():
            raise no_answer()
        loop = asyncio.get_running_loop()
        self._waiting.append(waiting := _Waiting(model, content, loop.create_future()))
        if self._abandoned is None and len(self._waiting) == max(self._expected, 1):
            loop.call_soon(self._start, loop)
        return waiting.future

    def _start(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._abandoned is not None:
            return
        if self._gathering is not None:
            self._gathering.cancel()
        self._gathering, self._expected = None, 0
        if not (group := self._take_group()):
            return
        abandoned = self._abandoned = threading.Event()
        started, deadline = time.perf_counter(), loop.call_later(PATIENCE_SECONDS, self._give_up, group, abandoned)

        def conclude(writing: asyncio.Future[list[Any]]) -> None:
            deadline.cancel()
            results = [error] * len(group) if (error := writing.exception()) else writing.result()
            self._abandoned, self._expected = None, len(self._waiting) + len(group)
            pause = min(_GATHERING_SHARE * (time.perf_counter() - started), _LONGEST_GATHERING_SECONDS)
            self._answer_in_turns(loop, group, results, math.ceil(len(group) / _ANSWERING_TURNS), pause)

        loop.run_in_executor(self._thread, self._write, group, abandoned).add_done_callback(conclude)

    def _answer_in_turns(
        self, loop: asyncio.AbstractEventLoop, group: list[_Waiting], results: list[Any], stride: int, pause: float
    ) -> None:
        """Answered all at once, the callers would come back all at once, and every `act` would wait for both bursts."""
        _answer(group[:stride], results[:stride])
        if group[stride:]:
            loop.call_soon(self._answer_in_turns, loop, group[stride:], results[stride:], stride, pause)
        elif self._abandoned is None and self._gathering is None:
            self._gathering = loop.call_later(pause, self._start, loop)

    def _take_group(self) -> list[_Waiting]:
        rows = count = 0
        while count < len(self._waiting) and rows < MOST_OUTCOMES:
            content = self._waiting[count].content
            rows, count = rows + (len(content) if isinstance(content, list) else 1), count + 1
        group, self._waiting = self._waiting[:count], self._waiting[count:]
        return group

    def _give_up(self, group: list[_Waiting], abandoned: threading.Event) -> None:
        abandoned.set()
        everyone, self._waiting = group + self._waiting, []
        _answer(everyone, [no_answer() for _ in everyone])

    def _write(self, group: list[_Waiting], abandoned: threading.Event) -> list[Any]:
        by_model: dict[str, tuple[dict[int, Any], dict[int, Any]]] = {}
        for index, (model, content, _) in enumerate(group):
            by_model.setdefault(model, ({}, {}))[isinstance(content, NewDecision)][index] = content
        results: dict[int, Any] = {}
        with self._database.write(exclusive=False) as connection:
            # In one order, or two processes could each hold a lock that the other waits for.
            for model, (posts, new) in sorted(by_model.items()):
                ledger = ledgers.find_and_lock(connection, model)
                if ledger is None or ledger.deleted:
                    results |= {index: models.missing(model) for index in posts | new}
                    continue
                results.update(zip(posts, outcomes.store(connection, ledger, list(posts.values())), strict=True))
                results.update(zip(new, decisions.store(connection, ledger, list(new.values())), strict=True))
            # A decision that nobody acts on would become experience that never happened.
            if abandoned.is_set():
                raise no_answer()
        return [results[index] for index in range(len(group))]


def _answer(group: list[_Waiting], results: list[Any]) -> None:
    for (_, _, future), result in zip(group, results, strict=True):
        if not future.done():
            (future.set_exception if isinstance(result, Exception) else future.set_result)(result)
