"""Trains a peer until it meets a target, runs out of steps or hits the cap, and prints the outcome as JSON.

Arguments: the agent as JSON, the steps, the target, and the cap in training seconds.
"""

import json
import sys
import time

import gymnasium
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.peers.agents import build

# The first ten seeds of policyserve's evaluation, so that both sides face the same starts.
_SEEDS = range(1_000_000_000, 1_000_000_010)
# policyserve leaves at least 1,000, so a peer gets four times the chances or more.
_STEPS_BETWEEN_EVALUATIONS = 250


def mean_return(agent, envs):
    """The episodes run side by side, because a call of `predict` costs far more than a step."""
    playing = {env: env.reset(seed=seed)[0] for env, seed in zip(envs, _SEEDS, strict=True)}
    total = 0.0
    while playing:
        actions, _ = agent.predict(np.stack(list(playing.values())), deterministic=True)
        for env, action in zip(list(playing), actions, strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del playing[env]
    return total / len(envs)


class UntilTarget(BaseCallback):
    def __init__(self, env, target, cap):
        super().__init__()
        self._envs = [gymnasium.make(env) for _ in _SEEDS]
        self._target, self._cap = target, cap
        self.seconds, self.reached, self.evaluated_at = 0.0, False, 0

    def _on_training_start(self):
        self._resumed = time.perf_counter()

    def _on_step(self):
        return not self.reached and self.seconds < self._cap

    def _on_rollout_start(self):
        if self.model.num_timesteps >= max(self.evaluated_at, self.model.learning_starts) + _STEPS_BETWEEN_EVALUATIONS:
            self._evaluate()

    def _on_training_end(self):
        if self._on_step():
            self._evaluate()

    def _evaluate(self):
        self.seconds += time.perf_counter() - self._resumed
        self.reached = mean_return(self.model, self._envs) >= self._target
        self.evaluated_at, self._resumed = self.model.num_timesteps, time.perf_counter()


if __name__ == "__main__":
    arguments, steps, target, cap = map(json.loads, sys.argv[1:])
    watch = UntilTarget(arguments["env"], target, cap)
    build(**arguments).learn(steps, watch, log_interval=None)
    print(json.dumps({"seconds": watch.seconds, "steps": watch.evaluated_at, "reached": watch.reached}))
