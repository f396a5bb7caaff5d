"""The default preset on the ten tasks and in other units, and the paper preset. One job runs on each core."""

import math
import os
import time
from statistics import median

import numpy as np

from benchmarks.common import client_of, run_parts, temporary_service, train_all
from benchmarks.peers.harness import stop_job
from benchmarks.tasks import TASKS
from policyserve.policy.calibration import calibrate
from policyserve.policy.file import Policy
from policyserve_trainer.agents.clock import Clock
from policyserve_trainer.environments.rollouts import Player, overrun_for
from tests.support.service import ALL_TEST_ENVIRONMENTS
from tests.support.training import build
from tests.support.truth import acting, scores

SEEDS = range(5)
CHECKED_STEPS, CHECKED_EPISODES, FIRST_CHECKED_SEED = 50_000, 1000, 700_000_000
UNITS = {
    "as they are": {},
    "rewards x 0.001": {"reward_scale": 0.001},
    "rewards x 1,000": {"reward_scale": 1000},
    "observations x 10,000 + 10,000": {"observation_scale": 10_000, "observation_shift": 10_000},
}


def busy_service():
    return temporary_service("--max-jobs", os.cpu_count(), *ALL_TEST_ENVIRONMENTS)


def request(env, seed, **fields):
    return {"env": env, "seed": seed, "steps": TASKS[env].steps, "target_return": TASKS[env].target} | fields


def summary(jobs):
    """Solved means that the job met its target and confirmed it on fresh seeds."""
    return {
        "solved": f"{sum(job['target_reached'] for job in jobs)}/{len(jobs)}",
        "steps": median(job["step"] if job["target_reached"] else math.inf for job in jobs),
        "train_seconds": round(median(job["train_seconds"] for job in jobs), 1),
    }


def evaluation_share(job):
    return job["evaluation_seconds"] / sum(job[f"{part}_seconds"] for part in ("train", "evaluation", "settling"))


def _checked(service, env, model):
    """The served file on new episodes, since the version's own test has too few to show a bias of a tenth."""
    policy = Policy(service.http.get(f"/v1/models/{model}/versions/best/policy.onnx").content)
    simulator = build(env).simulator
    player, episodes = Player(simulator, Clock(policy.observations.width, "cuts"), lambda: None), []
    while simulator.calls < CHECKED_STEPS and len(episodes) < CHECKED_EPISODES:
        seed = FIRST_CHECKED_SEED + len(episodes)
        episodes.append(player.play(policy, seed, CHECKED_STEPS, overrun_for(policy.metadata.gamma))[0])
    visited = np.concatenate([episode.observations[: episode.steps] for episode in episodes])
    return calibrate(policy, episodes), 1 - policy.familiar(visited).mean()


def calibration(service, env, models):
    reports, unfamiliar = zip(*(_checked(service, env, model) for model in models), strict=True)
    return {
        "bias": round(median(abs(report.bias / (report.realised_mean or math.nan)) for report in reports), 3),
        "coverage_80": round(median(report.coverage_80 for report in reports), 2),
        "unfamiliar": round(float(median(unfamiliar)), 4),
        "off_by": " ".join(f"{report.bias:+.2g}/{report.realised_mean:.3g}" for report in reports),
    }


def tasks():
    with busy_service() as service:
        client, jobs = client_of(service), train_all(service, [request(env, seed) for env in TASKS for seed in SEEDS])
        for env in TASKS:
            own = [job for job in jobs if job["env"] == env]
            episodes = 1000 if env in ("FrozenLake-v1", "Taxi-v4") else 50
            played = [scores(env, acting(client.download(job["model"])), episodes).mean() for job in own]
            yield {
                "task": env,
                **summary(own),
                "evaluation_share": round(median(map(evaluation_share, own)), 2),
                "settling_seconds": round(median(job["settling_seconds"] for job in own), 1),
                **calibration(service, env, [job["model"] for job in own]),
                "in_a_plain_loop": " ".join(f"{score:.3g}" for score in played),
            }


def stops():
    """Each job is stopped after an eighth of its budget."""
    with busy_service() as service:
        for env in TASKS:
            seconds, versions = zip(*(_stop(service, env, seed) for seed in SEEDS), strict=True)
            settled = all(version.settled for version in versions)
            row = {"task": env, "seconds": round(median(seconds), 1), "settled": settled}
            yield row | calibration(service, env, [version.model for version in versions])


def _stop(service, env, seed):
    model = f"{env.lower()}-{seed}"
    job = service.submit(env=env, model=model, seed=seed, steps=TASKS[env].steps)
    service.wait(job, lambda found: found["step"] >= TASKS[env].steps // 8)
    asked = time.monotonic()
    stop_job(service, job)
    return time.monotonic() - asked, client_of(service).version(model)


def units():
    with busy_service() as service:
        for env in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1"):
            for name, kwargs in UNITS.items():
                target = TASKS[env].target * kwargs.get("reward_scale", 1)
                fields = {"env_kwargs": kwargs, "target_return": target, "hyperparameters": {"settle": False}}
                specs = [request(env, seed, **fields) | {"env": f"Rescaled{env}"} for seed in SEEDS]
                yield {"task": env, "units": name, **summary(train_all(service, specs))}


def paper():
    with busy_service() as service:
        for env, steps in (("CartPole-v1", 1_000_000), ("Pendulum-v1", 200_000)):
            specs = [request(env, seed, preset="paper", steps=steps) for seed in SEEDS[:2]]
            for job in train_all(service, specs):
                yield {name: job[name] for name in ("env", "target_reached", "step", "train_seconds", "best_return")}


if __name__ == "__main__":
    run_parts(__doc__, tasks=tasks, stops=stops, units=units, paper=paper)
