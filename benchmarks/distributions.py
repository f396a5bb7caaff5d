"""Wasserstein distance from served quantiles to the true return distribution, beside sb3-contrib."""

import json
import os
import subprocess

import numpy as np

import tests.support.environments
import tests.support.noisy_environments  # noqa: F401
from benchmarks.common import client_of, run_parts, train_all
from benchmarks.learning import busy_service
from benchmarks.peers.harness import peer_process
from tests.support.truth import policy_error

LIMITS = {"TwoArms-v0": 0.10, "GaussianChain-v0": 0.15, "SlipperyGrid-v0": 0.15, "NoisyReach-v0": 0.15}
STEPS, SEEDS = 20_000, range(3)


def peer(env):
    """sb3-contrib has no distributions for continuous actions."""
    if env == "NoisyReach-v0":
        return {}
    with peer_process(
        "distribution_error", env, STEPS, core=min(os.sched_getaffinity(0)), stdout=subprocess.PIPE
    ) as run:
        return json.loads(run.stdout.read())


def distributions():
    with busy_service() as service:
        client = client_of(service)
        for env, limit in LIMITS.items():
            jobs = train_all(service, [{"env": env, "steps": STEPS, "seed": seed} for seed in SEEDS])
            policies = [client.policy(job["model"]) for job in jobs]
            errors = " ".join(f"{policy_error(env, policy, rollouts=2000):.3f}" for policy in policies)
            arms = {"arms": [int(policy.act(np.zeros(1))) for policy in policies]} if env == "TwoArms-v0" else {}
            yield {"task": env, "limit": limit, "errors": errors, **arms, **peer(env)}


if __name__ == "__main__":
    run_parts(__doc__, distributions=distributions)
