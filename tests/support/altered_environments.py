"""Gymnasium's tasks with values hidden, actions delayed or other units. It is also a valid --env-module."""

import gymnasium
import numpy as np
from gymnasium import spaces


def hidden(base, shown, delay=0):
    """Another task, of which only some values are shown, and whose actions may arrive late."""
    inner = gymnasium.make(base, max_episode_steps=-1, disable_env_checker=True)
    space = spaces.Box(-np.inf, np.inf, (len(shown),))
    return Delayed(gymnasium.wrappers.TransformObservation(inner, lambda seen: seen[shown], space), delay)


class Delayed(gymnasium.Wrapper):
    def __init__(self, env, delay):
        super().__init__(env)
        self.delay = delay

    def reset(self, **options):
        self.waiting = [np.zeros(self.action_space.shape, self.action_space.dtype)] * self.delay
        return super().reset(**options)

    def step(self, action):
        self.waiting.append(action)
        return super().step(self.waiting.pop(0))


def rescaled(base, reward_scale=1.0, observation_scale=1.0, observation_shift=0.0):
    """Another task in other units, with float64 observations."""
    inner = gymnasium.make(base, max_episode_steps=-1, disable_env_checker=True)
    space = spaces.Box(-np.inf, np.inf, inner.observation_space.shape, np.float64)
    inner = gymnasium.wrappers.TransformObservation(
        inner, lambda seen: seen.astype(np.float64) * observation_scale + observation_shift, space
    )
    return gymnasium.wrappers.TransformReward(inner, lambda reward: float(reward) * reward_scale)


def register(name, alter, base, **kwargs):
    limit = gymnasium.spec(base).max_episode_steps
    gymnasium.register(name, alter, max_episode_steps=limit, kwargs={"base": base} | kwargs)


register("CartPoleWithoutSpeeds-v0", hidden, "CartPole-v1", shown=[0, 2])
register("PendulumWithoutSpeed-v0", hidden, "Pendulum-v1", shown=[0, 1])
register("LatePendulum-v0", hidden, "Pendulum-v1", shown=[0, 1, 2], delay=2)
for _base in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCarContinuous-v0"):
    register(f"Rescaled{_base}", rescaled, _base)
