"""Tasks of several steps whose returns are spread. It is also a valid --env-module."""

import gymnasium
import numpy as np
from gymnasium import spaces


class GaussianChain(gymnasium.Env):
    LENGTH = 5
    observation_space = spaces.Discrete(LENGTH + 1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 0
        return self.at, {}

    def step(self, action):
        self.at += 1
        return self.at, self.np_random.normal(1, 1), self.at == self.LENGTH, False, {}


class SlipperyGrid(gymnasium.Env):
    """Cross a 3 by 4 grid at a cost of 0.05 a step, past a pit. One move in four goes at random."""

    observation_space = spaces.Discrete(12)
    action_space = spaces.Discrete(4)
    START, GOAL, PIT = 8, 3, 7

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = self.START
        return self.at, {}

    def step(self, action):
        action = self.np_random.integers(4) if self.np_random.random() < 0.25 else action
        down, right = ((-1, 0), (0, 1), (1, 0), (0, -1))[action]
        self.at = min(max(self.at // 4 + down, 0), 2) * 4 + min(max(self.at % 4 + right, 0), 3)
        reward = {self.GOAL: 1.0, self.PIT: -1.0}.get(self.at, -0.05)
        return self.at, reward, self.at in (self.GOAL, self.PIT), False, {}


class NoisyReach(gymnasium.Env):
    """Four steps to bring a point to zero, with noisier rewards the further off it is."""

    observation_space = spaces.Box(-4, 4, (2,))
    action_space = spaces.Box(-0.5, 0.5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = np.float32([self.np_random.uniform(-1.5, 1.5), 0])
        return self.at, {}

    def step(self, action):
        self.at = self.at + np.float32([action[0], 1])
        distance = abs(float(self.at[0]))
        return self.at, self.np_random.normal(-distance, 0.3 + 0.5 * distance), self.at[1] == 4, False, {}


class Stake(gymnasium.Env):
    """Six noisy bets, each with the edge shown. The best mean stakes all, and the best tail little."""

    observation_space = spaces.Box(0, 6, (2,))
    action_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.float32([6, self.np_random.uniform(0.1, 1)])
        return self.seen, {}

    def step(self, action):
        reward = float(action[0]) * self.np_random.normal(self.seen[1], 3)
        self.seen = np.float32([self.seen[0] - 1, self.np_random.uniform(0.1, 1)])
        return self.seen, reward, self.seen[0] == 0, False, {}


gymnasium.register("GaussianChain-v0", GaussianChain)
gymnasium.register("SlipperyGrid-v0", SlipperyGrid, max_episode_steps=100)
gymnasium.register("NoisyReach-v0", NoisyReach)
gymnasium.register("Stake-v0", Stake)
