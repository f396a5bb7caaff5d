"""Trains RLtools' default SAC until it meets a target, and prints the outcome as JSON. Compiling is not timed.

Arguments: the environment, the seed, the steps, the target, and the cap in training seconds.
"""

import json
import os
import sys
import time

import gymnasium
import numpy as np
from rltools import SAC

from benchmarks.peers.scoring import SEEDS, mean_return


def train(env, seed, steps, target, cap):
    def make():
        return gymnasium.wrappers.RescaleAction(gymnasium.make(env, disable_env_checker=True), -1.0, 1.0)

    def make_seeded():
        (made := make()).reset(seed=seed)
        return made

    name = "".join(filter(str.isalnum, env))
    state = SAC(make_seeded, enable_evaluation=False, interface_name=name, STEP_LIMIT=steps).State(seed)
    envs, seconds, step, reached = [make() for _ in SEEDS], 0.0, 0, False
    while not reached and step < steps and seconds < cap:
        started, count = time.perf_counter(), min(max(250, step // 10), steps - step)
        for _ in range(count):
            state.step()
        seconds, step = seconds + time.perf_counter() - started, step + count
        reached = mean_return(lambda seen: [state.action(row) for row in seen.astype(np.float32)], envs) >= target
    return {"seconds": seconds, "steps": step, "reached": reached}


if __name__ == "__main__":
    # RLtools and its compiler print to the standard output, which has to hold nothing but the result.
    with os.fdopen(os.dup(1), "w") as result:
        os.dup2(2, 1)
        json.dump(train(sys.argv[1], *map(json.loads, sys.argv[2:])), result)
