"""Beyond the cases that are compared with peers: other queries, many models, long jobs and a large registry."""

import itertools
import os
import time
from statistics import median

import numpy as np

from benchmarks.common import pinned, run_parts, temporary_service, train_all
from benchmarks.load import Request, measure
from policyserve.registry import models, tables
from policyserve.registry.database import Database
from policyserve.runtime.settings import sqlite_url
from tests.support.service import INVENTORY, QUICK, TEST_ENVIRONMENTS, eventually

CORES = sorted(os.sched_getaffinity(0))
UNTRAINED = {"steps": 100, "hyperparameters": {"settle_updates": 1, "settle_steps": 100}}
CARTPOLE = {"observation": [0.0, 0.1, 0.0, -0.2]}


def pinned_service():
    modules = ("--env-module", TEST_ENVIRONMENTS, "--env-module", INVENTORY)
    return temporary_service(*modules, prefix=pinned(CORES[0]))


def megabytes(process):
    return round(process.memory_info().rss / 1e6)


def rows_of(width, count):
    return np.random.default_rng(0).uniform(-1, 1, (count, width)).round(6).tolist()


def queries():
    stock = {"observation": {"weeks_left": 9, "on_hand": 30, "forecast": 28.5}, "action_mask": [1] * 8 + [0]}
    cases = {
        "one observation": ("cartpole-v1/act", CARTPOLE),
        "explore": ("cartpole-v1/act", CARTPOLE | {"explore": 0.1}),
        "risk": ("cartpole-v1/act", CARTPOLE | {"risk": {"alpha": 0.25}}),
        "Dict with a mask": ("inventory-v0/act", stock),
        "1,000 Dicts with masks": ("inventory-v0/act", {f"{key}s": [value] * 1000 for key, value in stock.items()}),
        "quantiles": ("cartpole-v1/quantiles", CARTPOLE),
        "DDPG quantiles": ("pendulum-v1/quantiles", {"observation": [1.0, 0.0, 0.5]}),
        "376 inputs, 17 outputs": ("wide-v0/act", {"observation": rows_of(376, 1)[0]}),
        **{f"376 inputs x {n:,}": ("wide-v0/act", {"observations": rows_of(376, n)}) for n in (100, 1000)},
        **{
            f"{route} x {count:,}": (f"cartpole-v1/{route}", {"observations": rows_of(4, count)})
            for route, count in itertools.product(("act", "quantiles"), (10, 100, 1000, 10_000))
        },
    }
    with pinned_service() as service:
        for env in ("CartPole-v1", "Pendulum-v1", "Inventory-v0", "Wide-v0"):
            service.train(env=env, **UNTRAINED)
        for name, (path, body) in cases.items():
            service.post(f"/v1/models/{path}", body)
            request = Request(f"{service.url}/v1/models/{path}", {}, body)
            yield {"query": name, "p50_us": measure(request, 1, 2, CORES[-1]).p50_us}


def memory():
    """Networks of 256 by 256, as in the comparison with peers."""
    wide = UNTRAINED | {"hyperparameters": UNTRAINED["hyperparameters"] | {"hidden_sizes": [256, 256]}}
    with pinned_service() as service:
        names = [job["model"] for job in train_all(service, [{"env": "CartPole-v1", "steps": 1} | wide] * 100)]
        paths, (worker,) = [f"/v1/models/{name}" for name in names], service.api_workers()
        for path in paths:
            service.post(f"{path}/act", {"observations": rows_of(4, 10_000)})
            service.post(f"{path}/quantiles", {"observations": rows_of(4, 1000)})
        yield {"after": "large queries on 100 policies", "megabytes": megabytes(worker)}
        for count in (1, 100):
            request = Request(service.url + paths[0] + "/act", {}, CARTPOLE, [f"{path}/act" for path in paths[:count]])
            yield {"after": f"{count} in turn", "p50_us": measure(request, 1, 2, CORES[-1]).p50_us}
        served, request = 0, request._replace(paths=())
        while served < 1_000_000:
            served += 10 * measure(request, 32, 10, CORES[-1]).requests_per_s
        yield {"after": f"{served:,.0f} more queries", "megabytes": megabytes(worker)}


def jobs():
    with temporary_service() as service:
        starts, stops = [], []
        for seed in range(5):
            started = time.perf_counter()
            job = service.submit(env="CartPole-v1", seed=seed, steps=10**6)
            eventually(lambda job=job: service.get(f"/v1/jobs/{job}")["step"], pause=0.01)
            starts.append(time.perf_counter() - started)
            service.wait(job, lambda job: job["step"] > 5000)
            started = time.perf_counter()
            service.post(f"/v1/jobs/{job}/stop")
            service.wait(job)
            stops.append(time.perf_counter() - started)
        yield {"work": "POST until the first step shows", "seconds": round(max(starts), 2)}
        yield {"work": "stop until stopped", "seconds": round(max(stops), 2)}

        # Rare updates fill the buffer of a million in less time. Each update is of the usual size.
        job = service.submit(env="CartPole-v1", steps=10**7, hyperparameters={"train_every": 32})
        for step in (100_000, 1_100_000, 2_000_000):
            before = eventually(lambda s=step: (j := service.get(f"/v1/jobs/{job}"))["step"] > s and j, 600, pause=1)
            after = service.wait(job, lambda job, step=step: job["step"] > step + 100_000)
            cost = (after["train_seconds"] - before["train_seconds"]) / (after["step"] - before["step"])
            size = megabytes(service.job_processes()[0])
            yield {"work": f"at {step:,} steps", "us_per_step": round(cost * 1e6, 1), "megabytes": size}


def _enlarge(service, job_count):
    """Copies of one real job and its version, ten versions to a job. Lists read no version's files."""
    with Database(sqlite_url(service.home / "registry.db")).write() as connection:
        job = connection.execute(tables.jobs.select().order_by(tables.jobs.c.id.desc())).mappings().first()
        version = connection.execute(tables.versions.select()).mappings().first()
        last = models.require(connection, "m")["last_version"]
        connection.execute(tables.jobs.insert(), [{**job, "id": n + 1} for n in range(job["id"], job_count)])
        copies = [{**version, "version": n + 1, "job": n // 10 + 1} for n in range(last, 10 * job_count)]
        connection.execute(tables.versions.insert(), copies)
        models.touch(connection, "m", last_version=10 * job_count)


def registry():
    paths = ["/v1/jobs", "/v1/jobs?state=failed", "/v1/jobs?model=m&cursor=200", "/v1/models", "/v1/models/m/versions"]
    paths += ["/v1/models/m/versions?order=newest", "/v1/models/m/versions?job=900", "/metrics"]
    with temporary_service() as service:
        service.train(env="CartPole-v1", model="m", steps=100, hyperparameters=QUICK)
        for job_count in (1000, 10_000):
            _enlarge(service, job_count)
            for path in paths:
                seconds = median(service.http.get(path).raise_for_status().elapsed.total_seconds() for _ in range(20))
                yield {"jobs": job_count, "versions": 10 * job_count, "call": path, "ms": round(seconds * 1e3, 1)}
        started = time.perf_counter()
        service.train(env="CartPole-v1", model="m", steps=100, hyperparameters=QUICK)
        yield {"call": "a whole job of 100 steps", "ms": round((time.perf_counter() - started) * 1e3)}


if __name__ == "__main__":
    run_parts(__doc__, queries=queries, memory=memory, jobs=jobs, registry=registry)
