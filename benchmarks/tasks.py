"""The ten tasks on which the default preset is judged: the return that counts as solved, and the step budget."""

from typing import NamedTuple


class Task(NamedTuple):
    target: float
    steps: int


TASKS = {
    "Pendulum-v1": Task(-200, 50_000),
    "CartPole-v1": Task(475, 100_000),
    "Acrobot-v1": Task(-100, 100_000),
    "MountainCar-v0": Task(-120, 120_000),
    "MountainCarContinuous-v0": Task(90, 100_000),
    "InvertedPendulum-v5": Task(950, 100_000),
    "FrozenLake-v1": Task(0.7, 100_000),
    "LunarLander-v3": Task(200, 200_000),
    "LunarLanderContinuous-v3": Task(200, 200_000),
    "Taxi-v4": Task(6, 100_000),
}
