"""Latency and throughput of queries, beside other model servers. Each server has one core, and wrk has another."""

import contextlib
import os
import random
import statistics
import sys
from collections import defaultdict
from typing import NamedTuple

import httpx

from benchmarks.load import Measurement, Request, measure
from benchmarks.peers.harness import OURS, keep, options_parser, our_service, peer_process, selected, stop_job
from benchmarks.peers.network import ACTIONS, HIDDEN_SIZES, INPUTS, QUANTILES
from tests.support.service import eventually, free_port

FASTAPI, PLAIN_FASTAPI, MLSERVER = "FastAPI with sb3-contrib, tuned", "FastAPI with sb3-contrib, plain", "MLServer"
TRAINING = "while a job trains"
CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, WRK_CORE = CORES[0], CORES[-1]


class Server(NamedTuple):
    module: str
    path: str = "/{route}"
    arguments: tuple = ()
    environment: str = "main"
    ready_path: str = "/"


SERVERS = {
    "mosec unbatched": Server("serve_mosec", "/inference", (1,)),
    "mosec batched": Server("serve_mosec", "/inference", (32,)),
    MLSERVER: Server(
        "serve_mlserver", "/v2/models/policy/infer", environment="mlserver", ready_path="/v2/models/policy/ready"
    ),
    FASTAPI: Server("serve_fastapi", ready_path="/docs"),
    PLAIN_FASTAPI: Server("serve_fastapi", "/plain/{route}", ready_path="/docs"),
    "uvicorn, empty handler": Server("serve_empty"),
}


class Work(NamedTuple):
    route: str
    observations: int
    connections: int
    figure: str
    """The one that is compared."""
    peers: tuple[str, ...]


TAIL = "p99 at 1 connection"
WORKS = {
    "p50 at 1 connection": Work("act", 1, 1, "p50_us", tuple(SERVERS)),
    "32 connections": Work("act", 1, 32, "requests_per_s", tuple(SERVERS)),
    "1024 actions": Work("act", 1024, 1, "p50_us", (FASTAPI, PLAIN_FASTAPI)),
    "1024 quantiles": Work("quantiles", 1024, 1, "p50_us", (FASTAPI, PLAIN_FASTAPI)),
    TAIL: Work("act", 1, 1, "p99_us", (TRAINING,)),
}
GOALS = {
    ("p50 at 1 connection", "mosec unbatched"): (1.5, 2),
    ("p50 at 1 connection", FASTAPI): (4, 5),
    ("32 connections", "mosec batched"): (0.8, 1.3),
    ("32 connections", FASTAPI): (4, 12),
    ("1024 actions", FASTAPI): (2, 4),
    ("1024 quantiles", FASTAPI): (1.5, 3),
    (TAIL, TRAINING): (2, 1.3),
}
"""The must and the goal for a ratio. The last are upper limits."""


def body_for(name, work):
    rng = random.Random(0)
    rows = [[round(rng.uniform(-0.2, 0.2), 6) for _ in range(INPUTS)] for _ in range(work.observations)]
    if name == MLSERVER:
        return {"inputs": [{"name": "observation", "shape": [1, INPUTS], "datatype": "FP32", "data": rows[0]}]}
    return {"observation": rows[0]} if work.observations == 1 else {"observations": rows}


def check_reply(name, work, request):
    reply = httpx.post(request.url, json=request.body, headers=request.headers, trust_env=False, timeout=30)
    content = reply.raise_for_status().json()
    if name == MLSERVER:
        actions = content["outputs"][0]["data"]
    elif work.route == "act":
        actions = [content["action"]] if work.observations == 1 else content["actions"]
    else:
        actions = [result["action"] for result in content["results"]]
        for result in content["results"]:
            assert [found["action"] for found in result["distributions"]] == list(range(ACTIONS)), result
            for found in result["distributions"]:
                assert found.keys() >= {"mean", "std", "value_at_risk", "cvar"}, found
                assert len(found["quantiles"]) == QUANTILES and found["quantiles"] == sorted(found["quantiles"]), found
    assert len(actions) == work.observations and set(actions) <= set(range(ACTIONS)), (name, reply.text[:200])


def start_ours(stack):
    service = stack.enter_context(our_service(SERVER_CORE))
    # Jobs inherit the trainer's cores, and users do not pin them.
    for trainer in service.trainers():
        trainer.cpu_affinity(CORES)
    network = {"hidden_sizes": HIDDEN_SIZES, "quantiles": QUANTILES, "settle_updates": 1, "settle_steps": 100}
    service.train(env="CartPole-v1", model="policy", steps=100, hyperparameters=network)
    return service


def start_peer(stack, server):
    """Gives its address, once it listens."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    process = stack.enter_context(
        peer_process(server.module, port, *server.arguments, core=SERVER_CORE, environment=server.environment)
    )

    def ready():
        assert process.poll() is None, f"{server.module} has ended"
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(url + server.ready_path, trust_env=False).is_success

    eventually(ready, seconds=120, pause=0.3)
    return url


@contextlib.contextmanager
def training(service):
    job = service.submit(env="Pendulum-v1", model="background", steps=1_000_000)
    before = service.wait(job, until=lambda found: found["updates"])
    assert [process.cpu_affinity() for process in service.job_processes()] == [CORES]
    yield
    after = service.get(f"/v1/jobs/{job}")
    assert after["state"] == "running" and after["updates"] > before["updates"], after
    stop_job(service, job)


def checked_requests(stack, service, contenders):
    """Starts the peers that are needed."""
    urls, requests = {}, {}
    for title, names in contenders.items():
        work = WORKS[title]
        for name in names:
            if server := SERVERS.get(name):
                urls[name] = urls.get(name) or start_peer(stack, server)
                url, headers = urls[name] + server.path.format(route=work.route), {}
            else:
                url = f"{service.url}/v1/models/policy/{work.route}"
                headers = {"authorization": service.http.headers["authorization"]}
            requests[title, name] = Request(url, headers, body_for(name, work))
            check_reply(name, work, requests[title, name])
    return requests


def tabulate(measurements):
    """A ratio above 1 says that policyserve, with no job running, is that many times better than the row."""
    medians = {key: Measurement(*map(statistics.median, zip(*runs, strict=True))) for key, runs in measurements.items()}
    for (title, name), median in medians.items():
        figure = WORKS[title].figure
        # Round by round, because a shared machine's speed changes from one minute to the next.
        pairs = zip(measurements[title, name], measurements[title, OURS], strict=True)
        ratio = statistics.median(getattr(theirs, figure) / getattr(ours, figure) for theirs, ours in pairs)
        rounds = [getattr(run, figure) for run in measurements[title, name]]
        must, goal = GOALS.get((title, FASTAPI if name == PLAIN_FASTAPI else name), (None, None))
        yield {
            "work": title,
            "contender": name,
            **{field: round(value) for field, value in median._asdict().items()},
            "spread": round((max(rounds) - min(rounds)) / getattr(median, figure), 2),
            "ratio": None if name == OURS else round(1 / ratio if figure == "requests_per_s" else ratio, 2),
            "must": must,
            "goal": goal,
        }


def main():
    options = options_parser(__doc__).parse_args()
    if len(CORES) < 2:
        raise SystemExit("this needs two cores")
    contenders = selected({title: work.peers for title, work in WORKS.items()}, options.only)
    rounds, seconds = (1, 1) if options.quick else (9, 1)
    measurements = defaultdict(list)
    with contextlib.ExitStack() as stack:
        service = start_ours(stack)
        requests = checked_requests(stack, service, contenders)
        if not options.quick:
            for (title, _), request in requests.items():
                measure(request, WORKS[title].connections, 1, WRK_CORE)
        for number in range(rounds):
            print(f"round {number + 1} of {rounds}", file=sys.stderr)
            for (title, name), request in requests.items():
                with training(service) if name == TRAINING else contextlib.nullcontext():
                    measurements[title, name].append(measure(request, WORKS[title].connections, seconds, WRK_CORE))
    keep("serving", list(tabulate(measurements)), options)


if __name__ == "__main__":
    main()
