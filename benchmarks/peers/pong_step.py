"""Prints the processor time of a step of sb3-contrib on Pong, in milliseconds. The argument is the steps to time."""

import sys
import time

from gymnasium.wrappers import FrameStackObservation
from sb3_contrib import QRDQN

from examples.atari import atari

WARMUP_STEPS = 100

if __name__ == "__main__":
    steps, env = int(sys.argv[1]), FrameStackObservation(atari("Pong"), 4)
    agent = QRDQN("CnnPolicy", env, buffer_size=10_000, learning_starts=32, exploration_initial_eps=0.01, seed=0)
    agent.learn(WARMUP_STEPS)
    started = time.process_time()
    agent.learn(steps, reset_num_timesteps=False)
    print(1000 * (time.process_time() - started) / steps)
