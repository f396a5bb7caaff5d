"""Request counts and latencies for Prometheus, summed over every worker.

Counting is a few list operations, because prometheus-client's own counters would cost a tenth of a query.
Each worker publishes its totals in a file, and a dead worker's file stays, so no counter ever falls.
"""

import contextlib
import itertools
import os
import secrets
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import orjson
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from policyserve.spaces import Array
from policyserve.specs import JobState

_BOUNDS = (0.000025, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_LABELS = ("route", "model", "version")


class Disk(NamedTuple):
    """The one that holds the home."""

    free_bytes: int
    is_full: bool


class Meter:
    def __init__(self, folder: Path) -> None:
        self._file = folder / f"{os.getpid()}-{secrets.token_hex(4)}.json"
        # A count for each bucket, one for the rest, and the sum of the seconds.
        self._series: dict[tuple[str, tuple[str, str], int], list[float]] = defaultdict(
            lambda: [0] * (len(_BOUNDS) + 2)
        )
        self._published = b"[]"

    def record(self, route: str, labels: tuple[str, str], status: int, seconds: float) -> None:
        series = self._series[route, labels, status]
        series[bisect_left(_BOUNDS, seconds)] += 1
        series[-1] += seconds

    def _totals(self) -> bytes:
        return orjson.dumps(list(self._series.copy().items()))

    def publish(self) -> None:
        if (totals := self._totals()) != self._published:
            with contextlib.suppress(OSError):
                partial = self._file.with_suffix(".partial")
                partial.write_bytes(totals)
                partial.replace(self._file)
                self._published = totals

    def exposition(self, jobs: dict[str, int] | None, disk: Disk) -> bytes:
        """`jobs` is None while the registry is away."""
        others = [file.read_bytes() for file in self._file.parent.glob("*.json") if file != self._file]
        return generate_latest(_Families([self._totals(), *others], jobs, disk))


class _Families(Collector):
    def __init__(self, workers: list[bytes], jobs: dict[str, int] | None, disk: Disk) -> None:
        self._workers, self._jobs, self._disk = workers, jobs, disk

    def collect(self) -> Iterator[Metric]:
        counts: dict[tuple[str, ...], float] = defaultdict(float)
        latencies: dict[tuple[str, ...], Array] = defaultdict(lambda: np.zeros(len(_BOUNDS) + 2))
        for (route, labels, status), series in itertools.chain.from_iterable(map(orjson.loads, self._workers)):
            counts[route, *labels, str(status)] += sum(series[:-1])
            latencies[route, *labels] += series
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
