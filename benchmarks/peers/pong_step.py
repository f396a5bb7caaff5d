"""Prints the processor time of sb3-contrib's step on Pong, in milliseconds. Arguments: the seconds, the device."""

import sys
import time

from gymnasium.wrappers import FrameStackObservation
from sb3_contrib import QRDQN

from examples.atari import atari

STEPS_AT_ONCE = 100

if __name__ == "__main__":
    seconds, device, env = float(sys.argv[1]), sys.argv[2], FrameStackObservation(atari("Pong"), 4)
    given = {"buffer_size": 10_000, "learning_starts": 32, "exploration_initial_eps": 0.01}
    agent = QRDQN("CnnPolicy", env, seed=0, device=device, **given).learn(STEPS_AT_ONCE)
    started, first_step = time.process_time(), agent.num_timesteps
    while (elapsed := time.process_time() - started) < seconds:
        agent.learn(STEPS_AT_ONCE, reset_num_timesteps=False)
    print(1000 * elapsed / (agent.num_timesteps - first_step))
