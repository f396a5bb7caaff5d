"""Kills, a locked database, promotions and a restart of PostgreSQL, each under query load. It fails on any loss."""

import contextlib
import random
import sqlite3
import threading
import time
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

from benchmarks.bad_requests import bad_requests
from benchmarks.common import client_of, run_parts, temporary_service
from tests.support.postgres import Postgres
from tests.support.service import QUICK

QUERY = {"observation": [0.5, -0.5, 1.0]}
JOB = {"env": "Pendulum-v1", "hyperparameters": QUICK}
ALIAS = "/v1/models/m/aliases/production"


class Answer(NamedTuple):
    sent: float
    received: float
    reply: dict | None


def prepare(service):
    """Gives the true reply of each of two versions that act differently."""
    for seed in (1, 2):
        service.train(model="m", seed=seed, steps=100, **JOB)
    service.call("PUT", ALIAS, {"version": 2})
    return {version: service.post(f"/v1/models/m@{version}/act", QUERY) for version in (2, 4)}


@contextlib.contextmanager
def querying(service):
    answers, done = [], threading.Event()

    def ask():
        with httpx.Client(base_url=service.url, trust_env=False, timeout=60) as http:
            while not done.wait(0.001):
                sent, reply = time.monotonic(), None
                with contextlib.suppress(httpx.HTTPError):
                    reply = http.post("/v1/models/m/act", json=QUERY).raise_for_status().json()
                answers.append(Answer(sent, time.monotonic(), reply))

    (thread := threading.Thread(target=ask)).start()
    try:
        yield answers
    finally:
        done.set()
        thread.join()


def tally(answers, truth, api_deaths=()):
    """A query may fail only if it was on its way when the API was killed, or went to that connection just after."""
    failed = [answer for answer in answers if answer.reply is None]
    assert all(any(answer.sent - 0.5 < at < answer.received for at in api_deaths) for answer in failed), failed
    assert all(answer.reply == truth[answer.reply["version"]] for answer in answers if answer.reply)
    slowest = max(answer.received - answer.sent for answer in answers)
    return {"queries": len(answers), "failed": len(failed), "slowest_ms": round(slowest * 1e3)}


def kills():
    rng, deaths, jobs, seen, promotions = random.Random(0), {"job": [], "trainer": [], "api": []}, [], {}, 0
    with temporary_service("--max-jobs", 2, snapshot_seconds=0.3, max_restarts=100) as service:
        truth, find = prepare(service), {"job": service.job_processes, "trainer": service.trainers}
        find["api"] = service.api_workers
        with querying(service) as answers:
            while sum(map(len, deaths.values())) < 100:
                if len(service.get("/v1/jobs", state="queued")["items"]) < 2:
                    jobs.append(service.submit(model="battered", seed=len(jobs), steps=8000, **JOB))
                promotions += 1
                service.call("PUT", ALIAS, {"version": 2 + promotions % 2 * 2})
                seen |= {version["version"]: version for version in service.versions("battered")}
                time.sleep(rng.uniform(0, 2))
                (kind,) = rng.choices(list(deaths), (4, 1, 1))
                with contextlib.suppress(IndexError, psutil.Error):
                    victim, now = rng.choice(find[kind]()), time.monotonic()
                    victim.kill()
                    deaths[kind].append(now)
                    time.sleep(0.05)
                assert service.get(ALIAS)["version"] == 2 + promotions % 2 * 2
        assert all(service.wait(job)["state"] == "succeeded" for job in jobs)
        versions = {version["version"]: version for version in service.versions("battered")}
        assert versions.items() >= seen.items()
        assert len(service.get(ALIAS)["history"]) == min(promotions + 1, 100)
        assert all(
            client_of(service).download(f"battered@{number}").act(QUERY["observation"]).size for number in versions
        )
        with contextlib.closing(sqlite3.connect(service.home / "registry.db")) as registry:
            assert registry.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert (
                registry.execute("SELECT id FROM jobs WHERE state != 'succeeded' OR owner IS NOT NULL").fetchall() == []
            )
        counts = {f"{kind}_kills": len(times) for kind, times in deaths.items()}
        yield counts | {"jobs": len(jobs), "versions": len(versions)} | tally(answers, truth, deaths["api"])


def _outage(service, outage, seconds):
    truth, job = prepare(service), service.submit(steps=10**8, **JOB)
    service.post("/v1/models/m/act", QUERY)
    before = service.wait(job, lambda job: job["step"])
    with querying(service) as answers:
        with outage:
            until = time.monotonic() + seconds
            while time.monotonic() < until:
                service.post(f"/v1/jobs/{job}/stop", status=503)
                time.sleep(0.2)
        time.sleep(2)
    after = service.get(f"/v1/jobs/{job}")
    assert (after["state"], after["restarts"]) == ("running", 0)
    return tally(answers, truth) | {"steps_trained_meanwhile": after["step"] - before["step"]}


@contextlib.contextmanager
def _locked(file):
    with contextlib.closing(sqlite3.connect(file)) as registry:
        registry.execute("BEGIN EXCLUSIVE")
        yield


@contextlib.contextmanager
def _stopped(postgres):
    postgres.stop()
    yield
    postgres.start()


def outages():
    with temporary_service() as service:
        yield {"outage": "SQLite locked for 30 s"} | _outage(service, _locked(Path(service.home, "registry.db")), 30)
    with Postgres() as postgres, temporary_service(database_url=postgres.new_database()) as service:
        yield {"outage": "PostgreSQL down for 20 s"} | _outage(service, _stopped(postgres), 20)


def promotions():
    """Through one replica, while the other is queried."""
    with Postgres() as postgres, contextlib.ExitStack() as stack:
        url, delays = postgres.new_database(), []
        first, second = (stack.enter_context(temporary_service(database_url=url)) for _ in range(2))
        truth = prepare(first)
        with querying(second) as answers:
            for version in [4, 2] * 100:
                first.call("PUT", ALIAS, {"version": version})
                acknowledged = time.monotonic()
                while second.post("/v1/models/m/act", QUERY)["version"] != version:
                    time.sleep(0.005)
                delays.append(time.monotonic() - acknowledged)
        yield {"promotions": len(delays), "longest_delay_ms": round(max(delays) * 1e3)} | tally(answers, truth)


if __name__ == "__main__":
    run_parts(__doc__, kills=kills, outages=outages, promotions=promotions, bad_requests=bad_requests)
