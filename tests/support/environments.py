"""Small tasks with known answers, awkward spaces or faults. It is also a valid --env-module."""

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


@registered()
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


@registered(limit=100)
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


@registered()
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


@registered()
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


@registered()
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


@registered()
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


for _name, _base, _kwargs in (
    ("CartPoleWithoutSpeeds-v0", "CartPole-v1", {"shown": [0, 2]}),
    ("PendulumWithoutSpeed-v0", "Pendulum-v1", {"shown": [0, 1]}),
    ("LatePendulum-v0", "Pendulum-v1", {"shown": [0, 1, 2], "delay": 2}),
):
    if _name not in gymnasium.registry:
        _limit = gymnasium.spec(_base).max_episode_steps
        gymnasium.register(_name, hidden, max_episode_steps=_limit, kwargs={"base": _base} | _kwargs)


def rescaled(base, reward_scale=1.0, observation_scale=1.0, observation_shift=0.0):
    """Another task in other units, with float64 observations."""
    inner = gymnasium.make(base, max_episode_steps=-1, disable_env_checker=True)
    space = spaces.Box(-np.inf, np.inf, inner.observation_space.shape, np.float64)
    inner = gymnasium.wrappers.TransformObservation(
        inner, lambda seen: seen.astype(np.float64) * observation_scale + observation_shift, space
    )
    return gymnasium.wrappers.TransformReward(inner, lambda reward: float(reward) * reward_scale)


for _base in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCarContinuous-v0"):
    if f"Rescaled{_base}" not in gymnasium.registry:
        _limit = gymnasium.spec(_base).max_episode_steps
        gymnasium.register(f"Rescaled{_base}", rescaled, max_episode_steps=_limit, kwargs={"base": _base})
