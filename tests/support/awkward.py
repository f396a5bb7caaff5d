"""Environments as other people write them. It is also a valid --env-module."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import spaces, wrappers

WEEKS = 12


def registered(limit=None, **options):
    def register(creator):
        if (name := f"{creator.__name__}-v0") not in gymnasium.registry:
            gymnasium.register(name, entry_point=creator, max_episode_steps=limit, **options)
        return creator

    return register


class Season(gymnasium.Env):
    """It pays 1 a step. Subclasses say what is observed in each week."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.week = self.first_week()
        return self.observe(), {}

    def first_week(self):
        return 0

    def observe(self):
        return np.float32([WEEKS - self.week])

    def pay(self, action):
        return 1.0

    def is_over(self):
        return False

    def step(self, action):
        self.week += 1
        reward = self.pay(action)
        return self.observe(), reward, False, self.is_over(), {}


@registered(WEEKS)
class TimeLeft(Season):
    pass


@registered()
class Truncating(Season):
    def is_over(self):
        return self.week == WEEKS


@registered()
class LateStart(Truncating):
    def first_week(self):
        return int(self.np_random.integers(6))


@registered(WEEKS)
class Counter(Season):
    def __init__(self, values=WEEKS + 1, clipped=False):
        self.observation_space, self.highest = spaces.Discrete(values), values - 1 if clipped else np.inf

    def observe(self):
        return min(self.week, self.highest)


@registered(WEEKS)
class RootOfTimeLeft(Season):
    def observe(self):
        with np.errstate(invalid="ignore"):
            return np.sqrt(super().observe())


@registered(WEEKS)
class TimeOfDay(Season):
    def observe(self):
        return np.float32([self.week % WEEKS])


@registered(WEEKS, additional_wrappers=(wrappers.TimeAwareObservation.wrapper_spec(),))
class TimeAware(Season):
    def observe(self):
        return np.zeros(1, np.float32)


@registered(WEEKS)
class Brittle(TimeAware):
    """A step past the limit leaves it unusable."""

    broken = False

    def observe(self):
        self.broken |= self.week > WEEKS
        if self.broken:
            raise OSError("the simulator has gone")
        return super().observe()


@registered(WEEKS)
class Investment(Season):
    """Harvest the capital, or add 1 to it. Six weeks of each pay 36, and nothing pays more."""

    observation_space = spaces.Box(0, np.inf, (2,))

    def first_week(self):
        self.capital = 0
        return 0

    def observe(self):
        return np.float32([WEEKS - self.week, self.capital])

    def pay(self, action):
        self.capital += action
        return 0.0 if action else float(self.capital)


class Choice(gymnasium.Env):
    """One step, in which higher actions pay more. It fails on an action that `allows` forbids."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.open = int(self.np_random.integers(2))
        return self.observe(), self.info()

    def observe(self):
        return self.open

    def info(self):
        return {}

    def flags(self):
        return np.int8([1, 1, self.open])

    def allows(self, action):
        return self.flags()[action]

    def step(self, action):
        assert self.allows(action), f"the masked action {action} was taken"
        return self.observe(), float(np.sum(action)), True, False, self.info()


@registered()
class MaskMethod(Choice):
    def action_masks(self):
        return self.flags().astype(bool)


@registered()
class MaskObserved(Choice):
    observation_space = spaces.Dict({"observation": spaces.Discrete(1), "action_mask": spaces.Box(0, 1, (3,), np.int8)})

    def observe(self):
        return {"observation": 0, "action_mask": self.flags()}


@registered()
class FlatMask(Choice):
    """The first dimension's higher choice is allowed only half the time."""

    def __init__(self, second, place="method"):
        self.action_space, self.place = spaces.MultiDiscrete([2, second]), place
        if place == "method":
            self.action_masks = self.flags
        if place == "observation":
            self.observation_space = spaces.Dict({"action_mask": spaces.MultiBinary(2 + second)})

    def observe(self):
        return {"action_mask": self.flags()} if self.place == "observation" else self.open

    def info(self):
        return {"action_mask": self.flags()} if self.place == "info" else {}

    def flags(self):
        return np.int8([1, self.open] + [1] * self.action_space.nvec[1])

    def allows(self, action):
        return self.open or not action[0]


@registered()
class CombinedMask(Choice):
    action_space = spaces.MultiDiscrete([2, 2])

    def info(self):
        return {"action_mask": [1, 0, 1, 0]}

    def allows(self, action):
        return not action[1]


@registered(20)
class Single(gymnasium.Env):
    """Copy the cue. Its state is in the class, and with `exclusive` a second instance cannot even be made."""

    observation_space = action_space = spaces.Discrete(2)
    exists, cue = False, 0

    def __init__(self, exclusive=False):
        assert not (exclusive and Single.exists), "the licence is in use"
        Single.exists = True

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        reward, Single.cue = float(action == Single.cue), int(self.np_random.integers(2))
        return Single.cue, reward, False, False, {}


@registered()
def Tallied(file, base, pause=0.0):
    """Adds a byte to a file in the home for each call to `step`."""
    tally = os.open(Path(os.environ["POLICYSERVE_HOME"], file), os.O_CREAT | os.O_WRONLY | os.O_APPEND)

    def count(reward):
        os.write(tally, b".")
        time.sleep(pause)
        return reward

    return wrappers.TransformReward(gymnasium.make(base), count)


@registered()
def Normalised(wrapper):
    return getattr(wrappers, wrapper)(gymnasium.make("CartPole-v1"))


@registered()
class Mission(Choice):
    observation_space = spaces.Dict({"door": spaces.Discrete(2), "mission": spaces.Text(9)})

    def observe(self):
        return {"door": self.open, "mission": "go"}

    def allows(self, action):
        return True


@registered()
def FilteredMission():
    return wrappers.FilterObservation(Mission(), ["door"])


@registered()
class IntegerKeys(Mission):
    observation_space = spaces.Dict({2: spaces.Discrete(2), 10: spaces.Box(0, 1, (1,))})

    def observe(self):
        return {2: self.open, 10: np.zeros(1, np.float32)}

    def step(self, action):
        return self.observe(), float(action == self.open), True, False, {}


@registered(5)
class Torchy(Season):
    at_import = torch.rand(1)

    def __init__(self):
        self.at_construction = torch.rand(1)

    def observe(self):
        return (torch.rand(1) + self.at_import + self.at_construction).numpy()


@registered(5)
class Configured(Season):
    def __init__(self, config, bounds, nothing):
        self.reward = config["lanes"].pop() + bounds[1] + (nothing is None)

    def pay(self, action):
        return self.reward


@registered()
class Lottery(gymnasium.Env):
    """Whatever the policy does, it wins 78 times in 100, and each policy has its own luck."""

    observation_space = spaces.Box(-1, 1, (4,))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 10
        return self.np_random.uniform(-1, 1, 4).astype(np.float32), {}

    def step(self, action):
        self.left -= 1
        draws = self.np_random.uniform(-1, 1, (4, 4)).astype(np.float32)[action]
        return draws, float(self.left == 0 and draws[0] < 0.56), self.left == 0, False, {}
