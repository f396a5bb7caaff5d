"""Tasks that behave as native simulators do: they hold the interpreter's lock, and start processes. An --env-module."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

REWARD, LIMIT, BREAKS_AT = 1.0, 5, None


def hold_interpreter(seconds):
    ctypes.PyDLL(None).sleep(seconds)


def start_helpers(folder):
    """A child, a child in its own session, and an orphan in its own session. Each leaves its process id in `folder`."""
    script = f'echo $$ > "{folder}/$$"; exec sleep 600'
    before = len(list(folder.iterdir()))
    subprocess.Popen(["sh", "-c", script])
    subprocess.Popen(["sh", "-c", script], start_new_session=True)
    subprocess.run(["sh", "-c", 'sh -c "$0" &', script], start_new_session=True)
    while len(list(folder.iterdir())) < before + 3:
        time.sleep(0.01)


class Native(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)
    # Shared by a job's instances, so that each thing happens once for each job.
    steps, has_held = 0, False

    def __init__(self, holds_in=None, seconds=0):
        self.holds_in, self.seconds = holds_in, seconds
        self.maybe_hold("construction")

    def maybe_hold(self, place):
        if place == self.holds_in and not Native.has_held:
            Native.has_held = True
            hold_interpreter(self.seconds)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.maybe_hold("step")
        Native.steps += 1
        if Native.steps == BREAKS_AT:
            raise RuntimeError("the pump broke")
        return np.zeros(1, np.float32), REWARD, False, False, {}


gymnasium.register("Native-v0", Native, max_episode_steps=LIMIT)
if "HELPERS_FOLDER" in os.environ:
    start_helpers(Path(os.environ["HELPERS_FOLDER"]))
