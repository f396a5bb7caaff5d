"""Default jobs on MuJoCo's bodies, and jobs with `history` on tasks that hide part of their state."""

import contextlib
from functools import partial

import gymnasium
import numpy as np

import tests.support.altered_environments  # noqa: F401
from benchmarks.common import client_of, ended, run_parts, train_all
from benchmarks.learning import busy_service
from benchmarks.peers.harness import our_service
from benchmarks.same_work import CORE, start_peer, time_ours

BODIES, SEEDS = ("Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5", "Humanoid-v5"), range(3)
HIDDEN = {"CartPoleWithoutSpeeds-v0": 475, "PendulumWithoutSpeed-v0": -250, "LatePendulum-v0": -250}


def _train_bodies(service, seeds):
    """Settling would leave DDPG's actor as it is."""
    spec = {"steps": 100_000, "hyperparameters": {"settle": False}}
    return train_all(service, [spec | {"env": env, "seed": seed} for seed in seeds for env in BODIES])


def bodies():
    with busy_service() as service:
        for job in _train_bodies(service, SEEDS):
            yield {name: job[name] for name in ("env", "seed", "test_return", "train_seconds")}


def long_bodies():
    """Each job of 100,000 steps is resumed, so that both scores are from one run."""
    with busy_service() as service:
        for job in _train_bodies(service, [1]):
            service.post(f"/v1/jobs/{job['id']}/resume", {"steps": 300_000})
            longer = ended(service, job["id"])
            yield {"env": job["env"], "test_return": job["test_return"], "at_300,000": longer["test_return"]}


def body_step():
    """Microseconds for a default step on Walker2d, on one core, beside SBX's SAC with its own defaults."""
    peer = {"library": "SBX", "env": "Walker2d-v5", "seed": 0}
    with our_service(CORE) as service, contextlib.ExitStack() as stack:
        timers = [partial(time_ours, service, peer["env"], {"warmup_steps": 100}), start_peer(stack, peer)]
        ours, theirs = np.median([[timer(3) for timer in timers] for _ in range(5)], axis=0)
    yield {"us_per_step": round(ours), "SBX's SAC": round(theirs), "ratio": round(float(theirs / ours), 2)}


def played_over_http(env_id, policy, episodes=20):
    envs = [gymnasium.make(env_id) for _ in range(episodes)]
    seen = np.array([env.reset(seed=50_000 + index)[0] for index, env in enumerate(envs)])
    state, playing, total = None, set(range(episodes)), 0.0
    while playing:
        actions, state = policy.predict(seen, state)
        for index in sorted(playing):
            seen[index], reward, terminated, truncated, _ = envs[index].step(actions[index])
            total += reward
            playing -= {index} if terminated or truncated else set()
    return total / episodes


def hidden():
    with busy_service() as service:
        for env, must in HIDDEN.items():
            specs = [{"env": env, "seed": seed, "history": 4, "steps": 20_000} for seed in SEEDS]
            policies = [client_of(service).policy(job["model"]) for job in train_all(service, specs)]
            yield {"task": env, "must": must, "returns": " ".join(f"{played_over_http(env, p):.0f}" for p in policies)}


if __name__ == "__main__":
    run_parts(__doc__, bodies=bodies, long_bodies=long_bodies, body_step=body_step, hidden=hidden)
