"""Trains a peer until it meets a target, runs out of steps or hits the cap, and prints the outcome as JSON.

Arguments: the agent as JSON, the steps, the target, and the cap in training seconds.
"""

import json
import sys
import time

import gymnasium
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.peers.agents import build
from benchmarks.peers.scoring import SEEDS, mean_return

# policyserve leaves at least 1,000, so a peer gets four times the chances or more.
_STEPS_BETWEEN_EVALUATIONS = 250


class UntilTarget(BaseCallback):
    def __init__(self, env, target, cap):
        super().__init__()
        self._envs = [gymnasium.make(env) for _ in SEEDS]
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
        score = mean_return(lambda seen: self.model.predict(seen, deterministic=True)[0], self._envs)
        self.reached = score >= self._target
        self.evaluated_at, self._resumed = self.model.num_timesteps, time.perf_counter()


if __name__ == "__main__":
    arguments, steps, target, cap = map(json.loads, sys.argv[1:])
    watch = UntilTarget(arguments["env"], target, cap)
    build(**arguments).learn(steps, watch, log_interval=None)
    print(json.dumps({"seconds": watch.seconds, "steps": watch.evaluated_at, "reached": watch.reached}))
