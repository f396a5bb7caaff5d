"""Learning from logs: how good the policies are, how fast logs go in, and the time to a return beside d3rlpy."""

import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import orjson

from benchmarks import controllers
from benchmarks.common import client_of, run_parts, temporary_service, train_all
from benchmarks.load import Request, measure
from benchmarks.peers.harness import our_service, peer_process
from benchmarks.time_to_policy import points
from policyserve.client.transport import to_json
from tests.support.service import INVENTORY, QUICK, eventually, run_command
from tests.support.truth import acting, scores

LOGGED_STEPS, UPDATES, SEEDS = 50_000, 20_000, range(5)
EXPERTS = {"CartPole-v1": {"target_return": 499}, "Pendulum-v1": {"steps": 15_000}, "Inventory-v0": {"steps": 30_000}}
EPISODES = {"CartPole-v1": 30, "Pendulum-v1": 50, "Inventory-v0": 1500}
CORES = sorted(os.sched_getaffinity(0))


def mean_score(env, choose, gamma=1.0):
    return float(scores(env, choose, EPISODES[env], gamma).mean())


def expert_of(service, env):
    client, job = client_of(service), train_all(service, [{"env": env, "seed": 0} | EXPERTS[env]])[0]
    return client.model(job["model"]), acting(client.download(job["model"]))


def learn(service, name, like, log):
    """The model is declared by its spaces alone, so the service knows no environment for it."""
    client = client_of(service)
    client.declare(name, like.observation_space, like.action_space)
    client.post_experience(name, log)
    specs = [{"model": name, "source": "experience", "steps": UPDATES, "seed": seed} for seed in SEEDS]
    versions = [client.versions(name, job["id"])[-1] for job in train_all(service, specs)]
    return [(version, acting(client.download(f"{name}@{version.version}"))) for version in versions]


def quality(kind):
    """A share is of the gap from the mediocre controller to the expert, or of the expert's gain over random play."""
    with temporary_service("--env-module", INVENTORY, "--max-jobs", len(CORES)) as service:
        for env in EXPERTS:
            rng, (model, expert) = np.random.default_rng(0), expert_of(service, env)
            mediocre = controllers.mediocre(env, rng)
            controller, floor = (
                (mediocre, mediocre) if kind == "mediocre" else (expert, controllers.at_random(env, rng))
            )
            learned = learn(service, f"{model.name}-{kind}", model, controllers.log(env, controller, LOGGED_STEPS))
            low, high, logged = mean_score(env, floor), mean_score(env, expert), mean_score(env, controller, 0.99)
            estimates = [version.estimate for version, _ in learned]
            yield {
                "task": env,
                "from": round(low),
                "to": round(high),
                "shares": " ".join(f"{(mean_score(env, choose) - low) / (high - low):.2f}" for _, choose in learned),
                "verdicts": " ".join(estimate.verdict for estimate in estimates),
                "true_gain": " ".join(f"{mean_score(env, choose, 0.99) - logged:.0f}" for _, choose in learned),
                "intervals": " ".join("{:.0f}..{:.0f}".format(*e.interval) if e.interval else "-" for e in estimates),
            }


def intake():
    """A million CartPole steps through the command line, with and without queries beside them."""
    log = controllers.log("CartPole-v1", controllers.mediocre("CartPole-v1", np.random.default_rng(0)), LOGGED_STEPS)
    copies, query = 1_000_000 // LOGGED_STEPS, {"observation": [0.0, 0.1, 0.0, -0.2]}
    steps = copies * sum(len(episode["rewards"]) for episode in log)
    with temporary_service() as service, tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        file, client = Path(folder, "log.jsonl"), client_of(service)
        file.write_bytes(b"\n".join(to_json(e | {"id": f"{n}-{e['id']}"}) for n in range(copies) for e in log))
        like = client.model(service.train(env="CartPole-v1", steps=100)["model"])
        request = Request(f"{service.url}/v1/models/{like.name}/act", {}, query)

        def upload(name):
            client.declare(name, like.observation_space, like.action_space)
            started = time.perf_counter()
            run_command("experience", "upload", name, file, url=service.url)
            return round(steps / (time.perf_counter() - started))

        yield {"work": "upload", "steps_per_s": upload("alone")}
        for number in range(3):
            idle, sending = measure(request, 1, 2, CORES[-1]), pool.submit(upload, f"beside{number}")
            eventually(lambda number=number: _stored(service, f"beside{number}"))
            busy = measure(request, 1, 2, CORES[-1])
            assert not sending.done(), "the upload ended before the measurement did"
            row = {"p99_idle_us": idle.p99_us, "p99_us": busy.p99_us}
            yield {"work": "upload beside queries", "steps_per_s": sending.result(), **row}
        started = time.perf_counter()
        service.train(model="alone", source="experience", steps=UPDATES)
        yield {"work": f"{UPDATES:,} updates on {steps:,} steps", "seconds": round(time.perf_counter() - started, 1)}


def _stored(service, name):
    reply = service.http.get(f"/v1/models/{name}/experience/episodes?limit=1")
    return reply.is_success and reply.json()["items"]


def d3rlpy():
    """Training seconds until ten episodes close half the gap. Both sides are evaluated every 250 updates."""
    with our_service(CORES[0]) as service, tempfile.TemporaryDirectory() as folder:
        for env, target in (("CartPole-v1", 300), ("Pendulum-v1", -300)):
            log = controllers.log(env, controllers.mediocre(env, np.random.default_rng(0)), LOGGED_STEPS)
            Path(folder, env).write_bytes(orjson.dumps(log, option=orjson.OPT_SERIALIZE_NUMPY))
            model = service.train(env=env, steps=1, hyperparameters=QUICK)["model"]
            client_of(service).post_experience(model, log)
            spec = {"model": model, "source": "experience", "steps": UPDATES, "target_return": target}
            spec |= {"evaluation": {"every": 250, "episodes": 10}, "hyperparameters": {"settle": False}}
            ours, theirs = [], []
            for seed in SEEDS[:3]:
                (job,) = train_all(service, [spec | {"seed": seed}])
                curve = [p for p in points(service, f"/v1/jobs/{job['id']}") if p["evaluation_return"] is not None]
                ours.append(next((p["train_seconds"] for p in curve if p["evaluation_return"] >= target), np.inf))
                arguments = (Path(folder, env), env, target, seed)
                place = {"core": CORES[0], "environment": "d3rlpy", "stdout": subprocess.PIPE}
                with peer_process("offline_to_target", *arguments, **place) as peer:
                    theirs.append(json.loads(peer.stdout.read().splitlines()[-1]))
            yield {
                "task": env,
                "target": target,
                "seconds": " ".join(f"{seconds:.2f}" for seconds in ours),
                "d3rlpy": " ".join(f"{'' if run['reached'] else '>'}{run['seconds']:.1f}" for run in theirs),
                "ratio": round(median(run["seconds"] for run in theirs) / median(ours), 1),
            }


if __name__ == "__main__":
    run_parts(
        __doc__, mediocre=partial(quality, "mediocre"), expert=partial(quality, "expert"), intake=intake, d3rlpy=d3rlpy
    )
