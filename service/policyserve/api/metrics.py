"""Request counts and latencies for Prometheus, summed over every worker.

Counting is a few list operations, because prometheus-client's own counters would cost a tenth of a query.
Each worker publishes its totals in a file, and its replacement goes on from there, so no counter ever falls.
"""

import contextlib
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import orjson
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from policyserve.schema.job_spec import JobState
from policyserve.schema.spaces import Array

_BOUNDS = (0.000025, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_LABELS = ("route", "model", "version")
_NO_VERSION = ("", "")
# Past this many versions, one that nobody has queried for this long loses its series.
_MOST_VERSIONS, _IDLE_SECONDS = 200, 3600

type _Key = tuple[str, tuple[str, str], int]
type _Versions = set[tuple[str, int]]


class Disk(NamedTuple):
    """The one that holds the home."""

    free_bytes: int
    is_full: bool


class _Series(NamedTuple):
    key: _Key
    values: list[float]
    changed_at: float


def _read(file: Path) -> list[_Series]:
    rows = orjson.loads(file.read_bytes())
    return [_Series((route, tuple(labels), status), *rest) for (route, labels, status), *rest in rows]


class RequestMetrics:
    def __init__(self, file: Path, existing: Callable[[_Versions], _Versions]) -> None:
        """The other workers' files lie beside `file`. `existing` picks the versions that have not been deleted."""
        self._file, self._existing = file, existing
        self._published = {series.key: series for series in (_read(file) if file.exists() else ())}
        # A count for each bucket, one for the rest, and the sum of the seconds.
        self._series: dict[_Key, list[float]] = defaultdict(lambda: [0] * (len(_BOUNDS) + 2))
        self._series.update({key: series.values.copy() for key, series in self._published.items()})

    def record(self, route: str, labels: tuple[str, str], status: int, seconds: float) -> None:
        series = self._series[route, labels, status]
        series[bisect_left(_BOUNDS, seconds)] += 1
        series[-1] += seconds

    def _totals(self) -> dict[_Key, _Series]:
        published, now = self._published, time.time()
        return {
            key: old if (old := published.get(key)) and old.values == values else _Series(key, values.copy(), now)
            for key, values in self._series.copy().items()
        }

    def publish(self) -> None:
        if (totals := self._totals()) != self._published:
            with contextlib.suppress(OSError):
                partial = self._file.with_suffix(".partial")
                partial.write_bytes(orjson.dumps([tuple(series) for series in totals.values()]))
                partial.replace(self._file)
                self._published = totals

    def _of_all_workers(self) -> list[_Series]:
        others = [file for file in self._file.parent.glob("*.json") if file != self._file]
        return [*self._totals().values(), *(series for file in others for series in _read(file))]

    def prune(self) -> list[_Series]:
        """Forget deleted and long idle versions, and give what is left. All workers judge by the same files."""
        everything = self._of_all_workers()
        last_used = {series.key[1]: series.changed_at for series in sorted(everything, key=lambda s: s.changed_at)}
        last_used.pop(_NO_VERSION, None)
        existing = self._existing({(model, int(number)) for model, number in last_used}) if last_used else set()
        newest = sorted(((model, str(number)) for model, number in existing), key=last_used.__getitem__, reverse=True)
        recent = {labels for labels in newest if last_used[labels] > time.time() - _IDLE_SECONDS}
        dropped = last_used.keys() - recent - set(newest[:_MOST_VERSIONS])
        for series in everything:
            if series.key[1] in dropped:
                self._series.pop(series.key, None)
        return [series for series in everything if series.key[1] not in dropped]

    def exposition(self, jobs: dict[str, int] | None, disk: Disk, live: Sequence[Metric] = ()) -> bytes:
        """`jobs` is None while the registry is away."""
        return generate_latest(_Families(self._of_all_workers() if jobs is None else self.prune(), jobs, disk, live))


class _Families(Collector):
    def __init__(self, series: list[_Series], jobs: dict[str, int] | None, disk: Disk, live: Sequence[Metric]) -> None:
        self._series, self._jobs, self._disk, self._live = series, jobs, disk, live

    def collect(self) -> Iterator[Metric]:
        counts: dict[tuple[str, ...], float] = defaultdict(float)
        latencies: dict[tuple[str, ...], Array] = defaultdict(lambda: np.zeros(len(_BOUNDS) + 2))
        for (route, version, status), values, _ in self._series:
            counts[route, *version, str(status)] += sum(values[:-1])
            latencies[route, *version] += values
        requests = CounterMetricFamily("policyserve_requests", "Requests answered.", labels=(*_LABELS, "status"))
        for labels, count in sorted(counts.items()):
            requests.add_metric(labels, count)
        seconds = HistogramMetricFamily("policyserve_request_seconds", "Time to answer a request.", labels=_LABELS)
        for labels, series in sorted(latencies.items()):
            seconds.add_metric(
                labels, list(zip([*map(str, _BOUNDS), "+Inf"], series[:-1].cumsum(), strict=True)), series[-1]
            )
        yield from (requests, seconds)
        yield GaugeMetricFamily("policyserve_registry_up", "Whether the registry answered.", self._jobs is not None)
        yield GaugeMetricFamily("policyserve_disk_free_bytes", "Room on the home's disk.", self._disk.free_bytes)
        yield GaugeMetricFamily("policyserve_disk_full", "Whether the home's disk is full.", self._disk.is_full)
        if self._jobs is not None:
            jobs = GaugeMetricFamily("policyserve_jobs", "Jobs in the registry.", labels=("state",))
            for state in get_args(JobState):
                jobs.add_metric((state,), self._jobs.get(state, 0))
            yield jobs
        yield from self._live
