"""Decisions: their speed beside a peer, `act` beside them, their cost in a long log, and SIGKILLs under load."""

import contextlib
import os
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.common import pinned, run_parts, temporary_service
from benchmarks.load import NUMBER, Request, measure
from benchmarks.peers.network import INPUTS
from benchmarks.serving import SERVER_CORE, WRK_CORE, Server, start_ours, start_peer
from policyserve.registry import ledgers, tables, totals
from policyserve.registry.database import Database
from policyserve.runtime.settings import sqlite_url
from tests.support.crashes import decide_through_kills
from tests.support.postgres import Postgres
from tests.support.service import QUICK

QUERY = {"observation": [0.05] * INPUTS}
DECISION = QUERY | {"explore": 0.1}
MODEL = "/v1/models/policy"
ROUNDS, CONNECTIONS, SIZES = 5, 32, (100_000, 10_000_000)
# In a shorter run, the 99th percentile is the time that the connections took to open.
TAIL_SECONDS = 4


def _ours(service, route, body, **headers):
    return Request(f"{service.url}{MODEL}/{route}", {**service.http.headers, **headers}, body)


def _median_ratio(numerators, denominators):
    """Round by round, because a shared machine's speed changes from one minute to the next."""
    return round(statistics.median(top / bottom for top, bottom in zip(numerators, denominators, strict=True)), 2)


def decision_speed():
    """Each server has one core, where ours also closes its decisions, and wrk has another."""
    rates = defaultdict(list)
    with contextlib.ExitStack() as stack:
        service, folder = start_ours(stack), stack.enter_context(tempfile.TemporaryDirectory())
        peer = start_peer(stack, Server("serve_decisions", arguments=(folder,), ready_path="/docs"))
        plain = _ours(service, "decisions", DECISION)
        keyed = _ours(service, "decisions", DECISION | {"episode": NUMBER}, **{"idempotency-key": NUMBER})
        for _ in range(ROUNDS):
            for journal in ("delete", "wal"):
                rates[journal].append(measure(Request(f"{peer}/{journal}", {}, DECISION), CONNECTIONS, 1, WRK_CORE))
            rates["ours"].append(measure(plain, CONNECTIONS, 1, WRK_CORE))
            rates["ours, with an episode and a key"].append(measure(keyed, CONNECTIONS, 1, WRK_CORE))
            service.close_decisions("policy")
            service.set_reward_window("policy", 0.1)
            rates["ours, closing as many meanwhile"].append(measure(plain, CONNECTIONS, 3, WRK_CORE))
            service.close_decisions("policy")
    each = {name: [run.requests_per_s for run in runs] for name, runs in rates.items()}
    for name, runs in rates.items():
        yield {
            "contender": name if name.startswith("ours") else f"FastAPI with sb3-contrib, journal_mode={name}",
            "per_second": round(statistics.median(each[name])),
            "p99_ms": round(statistics.median(run.p99_us for run in runs) / 1e3, 1),
            **{f"against_{journal}": _median_ratio(each[name], each[journal]) for journal in ("delete", "wal")},
            "load_average": round(os.getloadavg()[0], 1),
        }


def act_beside_decisions():
    """`act` alone, beside 32 connections of decisions, and beside 32 more of `act`, all on one worker."""
    tails, beside_rates = defaultdict(list), defaultdict(list)
    with contextlib.ExitStack() as stack:
        service, pool = start_ours(stack), stack.enter_context(ThreadPoolExecutor(1))
        act = _ours(service, "act", QUERY)
        neighbours = {"nothing": None, "decisions": _ours(service, "decisions", DECISION), "act": act}
        for _ in range(ROUNDS):
            for connections in (1, CONNECTIONS):
                for name, request in neighbours.items():
                    other = request and pool.submit(measure, request, CONNECTIONS, TAIL_SECONDS, WRK_CORE)
                    tails[connections, name].append(measure(act, connections, TAIL_SECONDS, WRK_CORE).p99_us)
                    beside_rates[connections, name].append(other.result().requests_per_s if other else 0)
    for (connections, name), runs in tails.items():
        yield {
            "act_connections": connections,
            "beside": name,
            "act_p99_us": round(statistics.median(runs)),
            **{f"against_{base}": _median_ratio(runs, tails[connections, base]) for base in ("nothing", "act")},
            "theirs_per_second": round(statistics.median(beside_rates[connections, name])),
            "load_average": round(os.getloadavg()[0], 1),
        }


_FILLING = {
    "sqlite": {
        "setup": ("PRAGMA cache_size=-2000000",),
        "id": "printf('%010x', n) || lower(hex(randomblob(6)))",
        "key": "randomblob(16)",
        "time": "strftime('%Y-%m-%dT%H:%M:%fZ', 'now', days || ' days')",
    },
    "postgresql": {
        "setup": ("SELECT setval('episodes_serial_seq', {count})",),
        "id": "lpad(to_hex(n), 10, '0') || left(md5(n::text), 12)",
        "key": "decode(md5(n::text), 'hex')",
        "time": """to_char(now() + days * interval '1 day', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')""",
    },
}


def _multiply(url, count):
    """Copy the registry's one closed decision and its episode, with ids and keys of their own, over 100 days."""
    with contextlib.closing(Database(url)) as database, database.write() as connection:
        sql = _FILLING[connection.dialect.name]
        statements = [statement.format(count=count) for statement in sql["setup"]]
        statements.append(f"""
            CREATE TEMP TABLE ids AS
            WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
            SELECT n, {sql["id"]} AS id, {sql["key"]} AS key, n * 100.0 / {count} - 100 AS days FROM numbers
        """)
        for table, changed in (
            (tables.decisions, {"number": "n", "id": "ids.id", "stored_as": "ids.id", "key_digest": "ids.key"}),
            (tables.episodes, {"serial": "n", "id": "ids.id", "ended_at": sql["time"], "version": "1 + n % 2"}),
        ):
            names, one = table.columns.keys(), f"one_{table.name}"
            values = ", ".join(changed.get(name, f"{one}.{name}") for name in names)
            statements.append(f"CREATE TEMP TABLE {one} AS SELECT * FROM {table.name}")
            statements.append(
                f"INSERT INTO {table.name} ({', '.join(names)}) SELECT {values} FROM ids CROSS JOIN {one}"
            )
        for statement in statements:
            connection.connection.driver_connection.execute(statement)
        ledgers.change(connection, "policy", **dict.fromkeys(("last_number", "sealed", "swept", "made"), count))
        for block in range(totals.block_of(count) + 1):
            totals.recount(connection, "policy", block)
    os.sync()


def _milliseconds(call):
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1e3


def _fill(url, size):
    with temporary_service(database_url=url) as service:
        service.train(env="CartPole-v1", model="policy", steps=100, hyperparameters=QUICK)
        service.call("PUT", f"{MODEL}/aliases/production", {"version": 1})
        service.http.post(f"{MODEL}/decisions", json=QUERY, headers={"idempotency-key": "first"})
        service.close_decisions("policy")
    _multiply(url, size)
    return url


def _compare_sizes(urls):
    costs, canary, services, sizes = defaultdict(list), f"{MODEL}/aliases/production/canary", {}, list(urls)
    with contextlib.ExitStack() as stack:
        for size, url in urls.items():
            service = temporary_service("--no-trainer", prefix=pinned(SERVER_CORE), database_url=url)
            services[size] = stack.enter_context(service)
            services[size].call("PUT", canary, {"version": 2})
            assert services[size].get(f"{MODEL}/experience")["episodes"] >= size
        for _ in range(ROUNDS):
            for size, service in services.items():
                keyed = _ours(service, "decisions", DECISION | {"episode": NUMBER}, **{"idempotency-key": NUMBER})
                costs["a decision with a key, 1 connection", size].append(measure(keyed, 1, 1, WRK_CORE).p50_us / 1e3)
                for title, request in (
                    ("a decision", _ours(service, "decisions", DECISION)),
                    ("the same with a key", keyed),
                ):
                    rate = measure(request, CONNECTIONS, 1, WRK_CORE).requests_per_s
                    costs[f"{title}, 32 connections", size].append(1e3 / rate)
                service.close_decisions("policy")
                for path in (canary, MODEL, f"{MODEL}/experience", "/metrics"):
                    times = [_milliseconds(lambda: service.http.get(path).raise_for_status()) for _ in range(9)]  # noqa: B023
                    costs[f"GET {path}", size].append(statistics.median(times))
    for title in dict.fromkeys(title for title, _ in costs):
        each = {f"ms_at_{size:_}": round(statistics.median(costs[title, size]), 2) for size in sizes}
        yield {"work": title} | each | {"ratio": _median_ratio(costs[title, sizes[-1]], costs[title, sizes[0]])}


def long_log():
    """The larger registry takes about 8 GB."""
    with tempfile.TemporaryDirectory() as folder:
        yield from _compare_sizes({size: _fill(sqlite_url(Path(folder, f"{size}.db")), size) for size in SIZES})


def long_log_on_postgresql():
    with Postgres() as postgres:
        yield from _compare_sizes({size: _fill(postgres.new_database(), size) for size in SIZES})


def decision_kills():
    """Two replicas, 16 callers that retry, and a canary and an alias that keep moving. It fails on any loss."""
    with Postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        for name, url in (("PostgreSQL", postgres.new_database()), ("SQLite", sqlite_url(Path(folder, "shared.db")))):
            with contextlib.ExitStack() as stack:
                replicas = [stack.enter_context(temporary_service("--no-trainer", database_url=url)) for _ in range(2)]
                database = stack.enter_context(contextlib.closing(Database(url)))
                counts = decide_through_kills(database, replicas, 50, callers=16, window_seconds=30, longest_pause=2)
            yield {"registry": name} | counts


if __name__ == "__main__":
    run_parts(
        __doc__,
        decision_speed=decision_speed,
        act_beside_decisions=act_beside_decisions,
        long_log=long_log,
        long_log_on_postgresql=long_log_on_postgresql,
        decision_kills=decision_kills,
    )
