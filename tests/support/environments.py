"""The smallest tasks that show one answer, space or fault each. It is also a valid --env-module."""

import ctypes
import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces


def registered(limit=None):
    def register(cls):
        if (name := f"{cls.__name__}-v0") not in gymnasium.registry:
            gymnasium.register(name, entry_point=cls, max_episode_steps=limit)
        return cls

    return register


class OneStep(gymnasium.Env):
    """Subclasses say what an action pays, and may show something first."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)
    terminates = True

    def observe(self):
        return np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.observe()
        return self.seen, self.info()

    def info(self):
        return {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.seen, self.pay(action), self.terminates, False, self.info()


@registered()
class TwoArms(OneStep):
    def pay(self, action):
        return 0.15 if action else float(self.np_random.random() < 0.1)


@registered()
class RareDisaster(OneStep):
    def pay(self, action):
        return 0.0 if action else -1000.0 if self.np_random.random() < 0.01 else 1.0


@registered()
class Gamble(OneStep):
    """Arm 0 has the better mean and arm 1 the better tail."""

    def pay(self, action):
        return 1.0 if action else self.np_random.normal(3, 4)


@registered()
class Lucky(OneStep):
    """It pays only on the first seed of every evaluation."""

    def pay(self, action):
        return float(self.np_random_seed == 1_000_000_000)


@registered(limit=5)
class Endless(OneStep):
    terminates = False

    def pay(self, action):
        return 1.0


@registered(limit=5)
class Tidy(Endless):
    def __init__(self):
        print("Tidy opened", flush=True)

    def close(self):
        print("Tidy closed", flush=True)


@registered()
class Unlimited(Endless):
    """No time limit, and `pause` seconds a step."""

    def __init__(self, pause=0.0):
        self.pause = pause

    def pay(self, action):
        time.sleep(self.pause)
        return 1.0


@registered()
class Shifted(OneStep):
    """Both spaces start away from zero. Observation 10 + k wants the action k % 3 - 1."""

    observation_space = spaces.Discrete(4, start=10)
    action_space = spaces.Discrete(3, start=-1)

    def observe(self):
        return int(self.np_random.integers(10, 14))

    def pay(self, action):
        return float(action == (self.seen - 10) % 3 - 1)


@registered()
class Masked(OneStep):
    """Higher actions pay more, and action 3 is allowed only half the time."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(4)

    def observe(self):
        return int(self.np_random.integers(2))

    def info(self):
        return {"action_mask": np.array([1, 0, 1, self.seen], np.int8)}

    def pay(self, action):
        assert self.info()["action_mask"][action], "a masked action was taken"
        return float(action)


@registered(limit=10)
class MaskedChain(Masked):
    terminates = False


@registered()
class Combinations(OneStep):
    action_space = spaces.MultiDiscrete([2, 3], start=[0, 5])

    def info(self):
        return {"action_mask": (np.array([1, 1], np.int8), np.array([1, 1, 0], np.int8))}

    def pay(self, action):
        assert action[1] != 7, "a masked action was taken"
        return float(action.sum())


@registered()
class Lopsided(OneStep):
    """The last dimension has equal bounds."""

    action_space = spaces.Box(np.float32([0, -10, 2]), np.float32([1, 30, 2]))

    def pay(self, action):
        return -float((action[0] - 0.1) ** 2 + ((action[1] + 5) / 40) ** 2)


@registered()
class Unbounded(OneStep):
    def __init__(self, bound=np.inf):
        self.action_space = spaces.Box(np.float32([-1, -bound]), np.float32([1, bound]))


@registered()
class Nested(OneStep):
    """Every kind of observation, and a matrix of float64 actions that should copy the flag."""

    observation_space = spaces.Dict(
        {
            "grid": spaces.Box(0, 255, (2, 3), np.uint8),
            "level": spaces.Box(-np.inf, np.inf, (), np.float64),
            "parts": spaces.Tuple((spaces.Discrete(3, start=-1), spaces.Dict({"flag": spaces.MultiBinary(1)}))),
            "dials": spaces.MultiDiscrete([[2, 3], [4, 2]]),
        }
    )
    action_space = spaces.Box(0, 1, (2, 2), np.float64)

    def observe(self):
        rng = self.np_random
        return {
            "grid": rng.integers(256, size=(2, 3), dtype=np.uint8),
            "level": np.array(1e9 + rng.normal()),
            "parts": (int(rng.integers(-1, 2)), {"flag": rng.integers(2, size=1, dtype=np.int8)}),
            "dials": rng.integers([[2, 3], [4, 2]]),
        }

    def pay(self, action):
        return -float(((action - self.seen["parts"][1]["flag"][0]) ** 2).sum())


@registered()
class Wide(OneStep):
    def __init__(self, inputs=376, outputs=17):
        self.observation_space, self.action_space = spaces.Box(-5, 5, (inputs,)), spaces.Box(-1, 1, (outputs,))

    def observe(self):
        return self.np_random.normal(size=self.observation_space.shape).astype(np.float32)

    def pay(self, action):
        return -float(np.square(action).sum())


@registered()
class Unsupported(OneStep):
    def __init__(self, kind):
        if kind == "text":
            self.observation_space = spaces.Text(5)
        else:
            self.action_space = spaces.MultiBinary(3) if kind == "binary" else spaces.MultiDiscrete([40, 40])


@registered(limit=3)
class InPlace(gymnasium.Env):
    """It returns one array, and changes it."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = np.zeros(1, np.float32)
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, 0.0, False, False, {}


@registered(limit=20)
class Faulty(Endless):
    """At its `at`-th step, an instance does what `fault` says."""

    def __init__(self, fault, at=200):
        self.fault, self.left = fault, at

    def pay(self, action):
        self.left -= 1
        if self.left != -1:
            return 1.0
        if self.fault == "raise":
            raise RuntimeError("the pump <b>broke</b> <img src=x onerror=alert(1)>")
        if self.fault == "hang":
            time.sleep(600)
        if self.fault == "freeze":
            ctypes.PyDLL(None).sleep(600)
        if self.fault == "crash":
            os._exit(3)
        return float("nan")
