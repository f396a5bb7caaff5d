"""Systems whose logs can be made, and whose policies can be valued exactly enough, many episodes at a time."""

from typing import ClassVar

import numpy as np

GAMMA = 0.99


def box(size):
    return {"type": "box", "shape": [size]}


def choices(count):
    return {"type": "discrete", "n": count}


DIAL = {"type": "box", "low": [-1], "high": [1]}


class System:
    """`explore` is how often, or how far, its controller leaves its rule. With `noise_only` no action matters."""

    length = 1
    observation_space: ClassVar = box(3)
    action_space: ClassVar = DIAL

    def __init__(self, explore, noise_only=False, probabilities=False):
        self.explore, self.noise_only, self.probabilities = explore, noise_only, probabilities

    def start(self, count, rng):
        return rng.normal(size=(count, *self.observation_space["shape"]))

    def move(self, states, actions, rng):
        return states

    def is_over(self, states):
        return np.full(len(states), self.length == 1)

    def control(self, states, rng):
        """The logged actions, and the chance of each."""
        usual = self.rule(states)
        if (count := self.action_space.get("n")) is None:
            return np.clip(usual + rng.normal(0, self.explore, usual.shape), -1, 1).astype(np.float32), None
        actions = np.where(rng.random(len(states)) < self.explore, rng.integers(count, size=len(states)), usual)
        return actions, self.explore / count + (1 - self.explore) * (actions == usual)

    def play(self, choose, count, rng):
        """Arrays with time on the first axis."""
        states, alive, steps = self.start(count, rng), np.ones(count, bool), []
        for _ in range(self.length):
            actions, chances = choose(states, rng)
            following = self.move(states, actions, rng)
            expected = np.full(count, 0.05) if self.noise_only else self.pay(states, actions, following)
            steps.append((states, actions, expected * alive, alive, chances))
            states, alive = following, alive & ~self.is_over(following)
        return *map(np.array, zip(*steps, strict=True)), states

    def value(self, act=None, count=None):
        """The discounted return of a function from a batch of observations to actions, or else of the controller."""
        choose = self.control if act is None else lambda states, _: (act(states), None)
        expected = self.play(choose, count or max(200_000 // self.length, 3000), np.random.default_rng(1))[2]
        return float((GAMMA ** np.arange(self.length) @ expected).mean())

    def noisy(self, expected, rng):
        return (
            rng.random(expected.shape) < expected if self.noise_only else expected + rng.normal(0, 0.3, expected.shape)
        )

    def log(self, steps, seed):
        """Episodes in the form in which they are posted."""
        rng, episodes = np.random.default_rng(seed), []
        while steps > 0:
            states, actions, expected, alive, chances, last = self.play(self.control, -(-steps // self.length), rng)
            states, rewards = np.concatenate([states, last[None]]), self.noisy(expected, rng).astype(float)
            for index, length in enumerate(alive.sum(axis=0)):
                played = {"observations": states[: length + 1, index], "actions": actions[:length, index]}
                played |= {
                    "rewards": rewards[:length, index],
                    "terminated": self.is_over(states[length, index][None])[0],
                }
                played |= {"probabilities": chances[:length, index]} if self.probabilities else {}
                episodes.append(
                    {"id": f"{seed}-{len(episodes)}"} | {key: value.tolist() for key, value in played.items()}
                )
                steps -= length
        return episodes


class Offers(System):
    """The right one of four offers depends on two values, and the rule looks at one."""

    action_space: ClassVar = choices(4)

    def rule(self, states):
        return 2 * (states[:, 0] > 0)

    def pay(self, states, actions, _):
        return 0.3 * (actions == self.rule(states) + (states[:, 1] > 0))


class Clicks(Offers):
    action_space: ClassVar = choices(10)

    def pay(self, states, actions, _):
        return 0.005 + 0.03 * (actions == 7) * (states[:, 0] > 0)

    def noisy(self, expected, rng):
        return rng.random(expected.shape) < expected


class Price(System):
    def rule(self, states):
        return 0.2 * states[:, :1]

    def pay(self, states, actions, _):
        return -np.square(actions[:, 0] - 0.6 * np.tanh(states[:, 0] + states[:, 1]))


class Fishery(System):
    """A large catch pays now and drains a slow stock, to a level that is fined and that the rule never reaches."""

    length = 200
    observation_space: ClassVar = box(2)

    def start(self, count, rng):
        return np.c_[rng.uniform(0.6, 0.9, count), rng.normal(size=count)]

    def catch(self, states, actions):
        return 0.03 * (1 + actions[:, 0]) * states[:, 0]

    def rule(self, states):
        return np.full((len(states), 1), -0.6)

    def move(self, states, actions, rng):
        stock, weather = states.T
        growth = 0.04 * stock * (1 - stock) * (1 + 0.3 * weather)
        return np.c_[stock + growth - self.catch(states, actions), 0.8 * weather + rng.normal(0, 0.6, len(stock))]

    def pay(self, states, actions, _):
        return 50 * self.catch(states, actions) - 2 * (states[:, 0] < 0.35)


class Quotas(Fishery):
    action_space: ClassVar = choices(4)

    def catch(self, states, actions):
        return np.array([0, 0.012, 0.03, 0.08])[actions] * states[:, 0]

    def rule(self, states):
        return np.ones(len(states), int)


class Heating(System):
    """The rule reacts too weakly, and ignores the weather."""

    length = 50
    observation_space: ClassVar = box(2)

    def rule(self, states):
        return -0.15 * states[:, :1]

    def move(self, states, actions, rng):
        room, outside = states.T
        noise = rng.normal(0, [0.1, 0.3], states.shape)
        return np.c_[0.9 * room + 0.15 * outside + 0.5 * actions[:, 0], 0.95 * outside] + noise

    def pay(self, states, actions, following):
        return -np.abs(following[:, 0]) - 0.1 * np.square(actions[:, 0])


class Corridor(System):
    """Reach the last of eight cells. A sprint, which the rule never tries, often slips back in the second half."""

    length = 60
    observation_space: ClassVar = choices(8)
    action_space: ClassVar = choices(3)

    def start(self, count, rng):
        return rng.integers(2, size=count)

    def rule(self, states):
        return np.ones(len(states), int)

    def move(self, states, actions, rng):
        luck = rng.random(len(states))
        sprint = np.where((states < 4) | (luck < 0.3), 2, -2)
        return np.clip(states + np.choose(actions, [-1, luck < 0.4, sprint]), 0, 7)

    def is_over(self, states):
        return states == 7

    def pay(self, states, actions, following):
        return np.where(following == 7, 5.0, -0.5)


SYSTEMS = {
    "one step, discrete": Offers(0.4, probabilities=True),
    "one step, discrete, no probabilities": Offers(0.2),
    "one step, discrete, noise only": Offers(1.0, noise_only=True),
    "one step, discrete, rare rewards": Clicks(1.0, probabilities=True),
    "one step, discrete, narrow": Offers(0.0),
    "one step, continuous": Price(0.3),
    "one step, continuous, noise only": Price(0.3, noise_only=True),
    "long, discrete, slow stock": Quotas(0.3),
    "long, discrete, noise only": Quotas(0.5, noise_only=True),
    "long, discrete, categories": Corridor(0.4),
    "long, discrete, narrow": Corridor(0.0),
    "long, continuous": Heating(0.3),
    "long, continuous, slow stock": Fishery(0.25),
    "long, continuous, noise only": Heating(0.3, noise_only=True),
    "long, continuous, narrow": Heating(0.005),
}
