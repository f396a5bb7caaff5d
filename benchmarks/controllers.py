"""Mediocre, noisy controllers, and logs of them."""

import gymnasium
import numpy as np

from examples.inventory import reorder_rule
from tests.support.truth import play


def at_random(env_id, rng):
    space = gymnasium.make(env_id).action_space
    space.seed(int(rng.integers(2**31)))
    return lambda observation, mask: space.sample() if mask is None else space.sample(mask.astype(np.int8))


def _swing(observation):
    """Pumps energy into the pendulum, and holds it at the top too softly."""
    cos, sin, speed = observation
    if cos > 0.8:
        return -6 * sin - 0.8 * speed
    return 0.8 * np.sign(speed) * np.sign(15 * (1 - cos) - speed**2 / 2)


def mediocre(env_id, rng):
    if env_id == "Pendulum-v1":
        return lambda observation, _: np.float32([np.clip(_swing(observation) + rng.normal(0, 0.8), -2, 2)])
    rule = {
        "CartPole-v1": lambda observation: int(observation[2] + 0.015 * observation[3] > 0),
        "Inventory-v0": lambda observation: reorder_rule(observation, 60, 100, 0),
    }[env_id]
    random = at_random(env_id, rng)
    return lambda observation, mask: random(observation, mask) if rng.random() < 0.3 else rule(observation)


def log(env_id, choose, steps):
    env, episodes = gymnasium.make(env_id, disable_env_checker=True), []
    while steps > 0:
        episodes.append(play(env, choose, len(episodes)))
        steps -= len(episodes[-1]["rewards"])
    return episodes
