"""A job's server-sent events. The registry is read, and each event encoded, once for all who watch that job."""

import asyncio
import contextlib
import re
import threading
import time
from bisect import bisect_right
from collections.abc import AsyncIterator
from typing import NamedTuple, Self

from fastapi.sse import format_sse_event

from policyserve.api.queries.policy_cache import PolicyCache
from policyserve.errors import InvalidInput, NotFound, Unavailable, brief
from policyserve.registry import jobs
from policyserve.registry.database import Database
from policyserve.schema.responses import ENDED, Job, Metric, Page

_POLL_SECONDS, _KEEP_ALIVE_SECONDS = 0.2, 1
_METRICS_AT_ONCE = 1000


class EventId(NamedTuple):
    """How far a watcher has got. The last event's id says `ended`, so that a reconnection can be told to stop."""

    step: int | None = None
    ended: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := re.fullmatch(r"([0-9]{1,18})?(-?ended)?", text)):
            raise InvalidInput(f"Last-Event-ID: expected the id of an event, such as a step, got {brief(text)}")
        return cls(int(found[1]) if found[1] else None, bool(found[2]))


class _Feed:
    """What is known of one job."""

    def __init__(self) -> None:
        self.watchers, self.is_over = 0, False
        self.news = asyncio.Event()
        self.steps: list[int] = []
        self.metric_events: list[bytes] = []
        self.job_event = b""

    @property
    def last_step(self) -> int | None:
        return self.steps[-1] if self.steps else None

    def take(self, job: Job, metrics: Page[Metric]) -> bool:
        """Gives whether there is anything new."""
        for metric in metrics.items:
            self.steps.append(metric.step)
            event = format_sse_event(data_str=metric.model_dump_json(), event="metric", id=str(metric.step))
            self.metric_events.append(event)
        before = self.job_event
        if metrics.next is None:
            self.is_over = job.state in ENDED
            end = f"{self.last_step}-ended" if self.steps else "ended"
            self.job_event = format_sse_event(
                data_str=job.model_dump_json(), event="job", id=end if self.is_over else None
            )
        return bool(metrics.items) or self.job_event != before

    def wake_watchers(self) -> None:
        self.news.set()
        self.news = asyncio.Event()


class JobEvents:
    def __init__(self, database: Database, policies: PolicyCache, closing: threading.Event) -> None:
        self._database, self._policies, self._closing = database, policies, closing
        self._feeds: dict[int, tuple[_Feed, asyncio.Task[None]]] = {}

    async def stream(self, job: int, after_step: int | None) -> AsyncIterator[bytes]:
        if job not in self._feeds:
            feed = _Feed()
            self._feeds[job] = feed, asyncio.create_task(self._follow(job, feed))
        feed, sent = self._feeds[job][0], b""
        feed.watchers += 1
        try:
            if not feed.job_event:
                await feed.news.wait()
            while True:
                # Taken first, because the feed may move on while a slow watcher is being written to.
                news, start = feed.news, 0 if after_step is None else bisect_right(feed.steps, after_step)
                events, is_over = feed.metric_events[start : start + _METRICS_AT_ONCE], feed.is_over
                if events:
                    after_step = feed.steps[start + len(events) - 1]
                if len(events) == _METRICS_AT_ONCE:
                    yield b"".join(events)
                    continue
                if feed.job_event != sent:
                    events.append(sent := feed.job_event)
                yield b"".join(events) or b": waiting\n\n"
                if is_over:
                    return
                await news.wait()
        finally:
            feed.watchers -= 1

    async def _follow(self, job: int, feed: _Feed) -> None:
        woken_at = time.monotonic()
        try:
            while feed.watchers and not self._closing.is_set():
                has_news = False
                with contextlib.suppress(Unavailable):
                    has_news = feed.take(*await asyncio.to_thread(self._read, job, feed.last_step))
                if feed.is_over:
                    break
                if has_news or time.monotonic() - woken_at > _KEEP_ALIVE_SECONDS:
                    woken_at = time.monotonic()
                    feed.wake_watchers()
                await asyncio.sleep(_POLL_SECONDS)
        except NotFound:
            pass
        finally:
            del self._feeds[job]
            feed.is_over = True
            feed.wake_watchers()

    def _read(self, job: int, after_step: int | None) -> tuple[Job, Page[Metric]]:
        found = jobs.metrics(self._database, job, after_step, _METRICS_AT_ONCE)
        if found[0].state in ENDED:
            # Whoever hears of the end may query at once, and expects the job's last version.
            self._policies.refresh()
        return found
