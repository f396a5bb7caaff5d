"""A job that can be waited for, stopped and resumed."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

import orjson
from pydantic import PrivateAttr

from policyserve.client.transport import Transport, Unreachable, segment
from policyserve.errors import NotFound, PolicyServeError, Unavailable
from policyserve.schema.responses import ENDED, Job, Metric, Version

# A service that restarts resumes its jobs, so waiting outlasts a short absence.
_PATIENCE_SECONDS = 30


class JobFailed(PolicyServeError):
    """The job ended in the state `failed`."""


class JobHandle(Job):
    """The job as it was last seen. Each method brings its fields up to date."""

    _transport: Transport = PrivateAttr()

    @classmethod
    def attach(cls, transport: Transport, fields: dict[str, Any]) -> Self:
        handle = cls.model_validate(fields)
        handle._transport = transport
        return handle

    def _take(self, fields: dict[str, Any]) -> Self:
        self.__dict__.update(Job.model_validate(fields))
        return self

    @property
    def activity(self) -> str:
        return f"{self.state} ({self.phase})" if self.phase else self.state

    def refresh(self) -> Self:
        return self._take(self._transport.call("GET", f"/v1/jobs/{self.id}"))

    def stop(self) -> Self:
        """Ask the job to stop. `wait` returns once it has."""
        return self._take(self._transport.call("POST", f"/v1/jobs/{self.id}/stop"))

    def resume(self, steps: int | None = None, max_environment_steps: int | None = None) -> Self:
        totals = {"steps": steps, "max_environment_steps": max_environment_steps}
        return self._take(self._transport.call("POST", f"/v1/jobs/{self.id}/resume", totals))

    def delete(self) -> None:
        self._transport.call("DELETE", f"/v1/jobs/{self.id}")

    def metrics(self) -> list[Metric]:
        return [Metric.model_validate(item) for item in self._transport.items(f"/v1/jobs/{self.id}/metrics")]

    def last_version(self) -> Version | None:
        """The newest that this job has registered. For a job that learned from a log, it carries the verdict."""
        path = f"/v1/models/{segment(self.model)}/versions"
        with contextlib.suppress(NotFound):
            for item in self._transport.call("GET", path, job=self.id, order="newest", limit=1)["items"]:
                return Version.model_validate(item)
        return None

    def wait(self, timeout: float | None = None, progress: bool | None = None) -> Self:
        """Until the job has ended. Raises JobFailed or TimeoutError. By default the bar shows on a terminal."""
        started = last_heard = time.monotonic()
        with self._bar(sys.stderr.isatty() if progress is None else progress) as redraw:
            for heard in self._follow():
                redraw()
                last_heard = time.monotonic() if heard else last_heard
                if time.monotonic() - last_heard > _PATIENCE_SECONDS:
                    raise Unreachable(f"{self._transport.url} went away while job {self.id} was {self.state}")
                if heard and self.state in ENDED:
                    break
                if timeout is not None and time.monotonic() - started > timeout:
                    raise TimeoutError(f"job {self.id} is still {self.state} after {timeout:g} s")
        if self.state == "failed":
            raise JobFailed(f"job {self.id} failed: {self.resume_refusal or self.error}")
        return self

    def _follow(self) -> Iterator[bool]:
        """Yields at least every second or so: whether the server was heard from."""
        while True:
            with contextlib.suppress(Unavailable):
                self.refresh()
                yield True
                with self._transport.lines(f"/v1/jobs/{self.id}/events", {"last-event-id": str(self.steps)}) as lines:
                    event = None
                    for line in lines:
                        field, _, value = line.partition(": ")
                        event = value if field == "event" else event
                        if field == "data" and event == "job":
                            self._take(orjson.loads(value))
                        yield True
            yield False
            time.sleep(0.5)

    @contextlib.contextmanager
    def _bar(self, shown: bool) -> Iterator[Callable[[], None]]:
        if not shown:
            yield lambda: None
            return
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
        )
        with Progress(*columns, console=Console(stderr=True)) as bar:
            task = bar.add_task("")

            def redraw() -> None:
                best = "" if self.best_return is None else f", best return {self.best_return:.4g}"
                if self.best_return_standard_error is not None:
                    best += f" ± {self.best_return_standard_error:.3g}"
                text = f"job {self.id} {self.activity}{best}"
                bar.update(task, description=text, completed=self.step, total=self.steps)

            yield redraw
