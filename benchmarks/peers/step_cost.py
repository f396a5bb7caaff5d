"""Trains a peer on demand: for each number of seconds read, prints the microseconds that a step took over that time.

Argument: the agent, as JSON. It prints one line once it is warm, and uses no processor while it waits.
"""

import json
import sys
import time

from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.peers.agents import build

_UPDATES_TO_COMPILE = 48


class Stopwatch(BaseCallback):
    def __init__(self):
        super().__init__()
        self._first_step, self._started, self._seconds = 0, time.perf_counter(), 0.0

    def _on_step(self):
        return True

    def _on_rollout_start(self):
        """Here the steps and their updates are both done, however many of them make one call."""
        step, elapsed = self.model.num_timesteps, time.perf_counter() - self._started
        if elapsed < self._seconds or step < self.model.learning_starts + _UPDATES_TO_COMPILE:
            return
        print(elapsed / (step - self._first_step) * 1e6, flush=True)
        self._seconds = float(sys.stdin.readline() or sys.exit())
        self._first_step, self._started = step, time.perf_counter()


if __name__ == "__main__":
    build(**json.loads(sys.argv[1])).learn(10**9, Stopwatch(), log_interval=None)
