"""Microseconds per environment step, with one update a step and the same networks, on one core with one thread."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from typing import NamedTuple

from benchmarks.peers.harness import OURS, keep, options_parser, our_service, peer_process, selected, stop_job

CORE = min(os.sched_getaffinity(0))
SBX_16 = "SBX, 16 updates a call"
WARMUP_STEPS, EPSILON, NOISE = 256, 0.02, 0.15


class Case(NamedTuple):
    width: int
    batch_size: int
    quantiles: int | None
    """None for DDPG with a scalar critic."""
    goals: dict[str, tuple[float, float]]
    """The must and the goal for the ratio against a peer."""

    @property
    def env(self):
        return "CartPole-v1" if self.quantiles else "Pendulum-v1"

    @property
    def peers(self):
        return ("sb3-contrib",) if self.quantiles else ("SB3", "SBX", SBX_16)


CASES = {
    "DDPG 64x64 batch 64": Case(64, 64, None, {"SBX": (2, 3)}),
    "DDPG 256x256 batch 256": Case(256, 256, None, {"SBX": (1.2, 1.6)}),
    "QR-DQN 256x256 batch 64 N 10": Case(256, 64, 10, {"sb3-contrib": (3.5, 5)}),
    "QR-DQN 64x64 batch 32 N 200": Case(64, 32, 200, {"sb3-contrib": (25, 50)}),
}


def our_hyperparameters(case):
    # A random action needs no forward pass, so exploration is kept as rare as the peers'.
    exploration = {"epsilon": EPSILON, "epsilon_steps": 1, "longest_hold": 1}
    network = {"quantiles": case.quantiles} if case.quantiles else {"critic": "scalar", "noise": NOISE}
    sizes = {"hidden_sizes": [case.width] * 2, "batch_size": case.batch_size, "warmup_steps": WARMUP_STEPS}
    return exploration | network | sizes | {"train_every": 1, "threads": 1, "settle": False}


def peer_agent(name, case):
    library, updates = ("SBX", 16) if name == SBX_16 else (name, 1)
    network = {"net_arch": [case.width] * 2}
    exploration = {"noise": NOISE}
    if case.quantiles:
        network["n_quantiles"] = case.quantiles
        exploration = {"exploration_initial_eps": EPSILON, "exploration_final_eps": EPSILON}
    return exploration | {
        "library": library,
        "env": case.env,
        "seed": 0,
        "batch_size": case.batch_size,
        "learning_starts": WARMUP_STEPS,
        "train_freq": updates,
        "gradient_steps": updates,
        "policy_kwargs": network,
    }


def time_ours(service, env, hyperparameters, seconds):
    """Between two looks at a job that is past its warm-up. More looks would take the core from it."""
    steps = 1_000_000
    evaluation = {"every": steps, "episodes": 1}
    job = service.submit(env=env, steps=steps, hyperparameters=hyperparameters, evaluation=evaluation)
    before = service.wait(job, until=lambda found: found["updates"])
    time.sleep(seconds)
    after = service.wait(job, until=lambda found: found["step"] > before["step"])
    stop_job(service, job)
    taken = after["step"] - before["step"]
    assert after["updates"] - before["updates"] == taken, (before, after)
    return (after["train_seconds"] - before["train_seconds"]) / taken * 1e6


def time_peer(process, seconds):
    print(seconds, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def start_peer(stack, agent):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = stack.enter_context(peer_process("step_cost", json.dumps(agent), core=CORE, **pipes))
    assert process.stdout.readline(), f"{agent['library']} has ended"
    return partial(time_peer, process)


def compare(service, title, names, rounds, seconds):
    """A ratio says how many times faster policyserve is than the row."""
    case = CASES[title]
    with contextlib.ExitStack() as stack:
        ours = partial(time_ours, service, case.env, our_hyperparameters(case))
        timers = [ours if name == OURS else start_peer(stack, peer_agent(name, case)) for name in names]
        by_round = [[timer(seconds) for timer in timers] for _ in range(rounds)]
    costs = dict(zip(names, zip(*by_round, strict=True), strict=True))
    for name, found in costs.items():
        median = statistics.median(found)
        must, goal = case.goals.get(name, (None, None))
        yield {
            "work": title,
            "contender": name,
            "us_per_step": round(median),
            "spread": round((max(found) - min(found)) / median, 2),
            "ratio": None if name == OURS else round(median / statistics.median(costs[OURS]), 2),
            "must": must,
            "goal": goal,
        }


def main():
    options = options_parser(__doc__).parse_args()
    contenders = selected({title: case.peers for title, case in CASES.items()}, options.only)
    rounds, seconds = (1, 0.2) if options.quick else (5, 2)
    rows = []
    with our_service(CORE) as service:
        for title, names in contenders.items():
            print(title, file=sys.stderr)
            rows += compare(service, title, names, rounds, seconds)
    keep("same_work", rows, options)


if __name__ == "__main__":
    main()
