"""Tasks that need an encoder of history or of pictures. It is also a valid --env-module."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Recall(gymnasium.Env):
    """Name at the third step the sign that only the first one showed."""

    observation_space = spaces.Dict({"sign": spaces.Box(-1, 1, (1,)), "step": spaces.Discrete(4, start=1)})

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(0, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.secret = 1, self.np_random.integers(2)
        return {"sign": np.float32([2 * self.secret - 1]), "step": 1}, {}

    def step(self, action):
        self.at += 1
        reward = (1 - abs(np.sum(action) - self.secret)) * (self.at == 4)
        return {"sign": np.zeros(1, np.float32), "step": self.at}, float(reward), self.at == 4, False, {}


class Spot(gymnasium.Env):
    """Say in which third of a noisy picture a bright square is, or with `continuous` how far across. Three rounds."""

    SHAPES = {"last": (24, 24, 3), "first": (3, 24, 24), "grey": (24, 24), "grid": (9, 9, 5), "large": (130, 140, 1)}  # noqa: RUF012

    def __init__(self, layout="last", continuous=False, mixed=False):
        self.layout, self.continuous, self.mixed = layout, continuous, mixed
        self.screen = spaces.Box(
            0, 1 if layout == "grid" else 255, self.SHAPES[layout], bool if layout == "grid" else np.uint8
        )
        named = {"flip": spaces.Discrete(2), "screen": self.screen, "noise": spaces.Box(0, 1, (2,))}
        self.observation_space = spaces.Dict(named) if mixed else self.screen
        self.action_space = spaces.Box(0, 2, (1,)) if continuous else spaces.Discrete(3)

    def show(self):
        rng, pixels = self.np_random, self.np_random.integers(0, 40, self.screen.shape) * (self.layout != "grid")
        across = pixels.transpose(1, 2, 0) if self.layout == "first" else pixels
        third, flip, side = rng.integers(3), int(rng.integers(2) * self.mixed), across.shape[1] // 3
        top = rng.integers(len(across) - side)
        across[top : top + side, third * side : (third + 1) * side] = 255
        self.answer, pixels = 2 - third if flip else third, pixels.astype(self.screen.dtype)
        return {"flip": flip, "screen": pixels, "noise": rng.random(2, np.float32)} if self.mixed else pixels

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rounds = 0
        return self.show(), {}

    def step(self, action):
        reward, self.rounds = 1 - float(abs(np.sum(action) - self.answer)), self.rounds + 1
        return self.show(), reward, self.rounds == 3, False, {}


class Speck(gymnasium.Env):
    """Say in which half of a bright, still scene one pixel has changed a little."""

    observation_space, action_space = spaces.Box(0, 255, (24, 24), np.uint8), spaces.Discrete(2)
    SCENE = np.random.default_rng(0).integers(100, 240, (24, 24), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.half, self.pixels = self.np_random.integers(2), self.SCENE.copy()
        self.pixels[self.np_random.integers(8, 12), 4 + 12 * self.half] += 10
        return self.pixels, {}

    def step(self, action):
        return self.pixels, float(action == self.half), True, False, {}


gymnasium.register("Speck-v0", Speck)
gymnasium.register("Recall-v0", Recall)
gymnasium.register("Spot-v0", Spot)
