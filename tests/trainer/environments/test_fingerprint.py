import dataclasses
import functools
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from tests.support.training import build


@dataclasses.dataclass
class Tariff:
    price: float


def scaled(factor):
    return lambda reward: factor * reward


def cart_pole(**_):
    return CartPoleEnv()


def task_of(entry_point=cart_pole, additional_wrappers=(), **kwargs):
    gymnasium.register("Printed-v0", entry_point, additional_wrappers=additional_wrappers, kwargs=kwargs)
    try:
        return build("Printed-v0").task
    finally:
        del gymnasium.registry["Printed-v0"]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: Path(f"{n}.csv"),
        Tariff,
        scaled,
        lambda n: {(0, n): 1},
        lambda n: {n: 1, "mixed": 2},
        lambda n: {"a", "b", n},
        lambda n: [{"deep": Tariff(np.full(2, n))}],
        lambda n: functools.partial(max, n),
        lambda n: gymnasium.spaces.Discrete(n),
    ],
)
def test_any_change_in_a_registered_argument_is_another_task(make):
    assert task_of(argument=make(1)) == task_of(argument=make(1)) != task_of(argument=make(2))


def test_a_path_is_the_same_task_however_it_was_joined():
    assert task_of(argument=Path("data/prices.csv")) == task_of(argument=Path("data") / "prices.csv")


def test_a_wrapper_and_its_arguments_are_part_of_the_task():
    def clipped(highest):
        return task_of(additional_wrappers=(gymnasium.wrappers.ClipReward.wrapper_spec(max_reward=highest),))

    assert len({task_of(), clipped(1), clipped(1), clipped(2)}) == 3


def test_what_cannot_be_compared_does_not_make_each_job_a_new_task():
    def arguments():
        looped = []
        looped.append(looped)
        return {"rng": np.random.default_rng(), "looped": Tariff(looped), "lock": Uncopied(threading.Lock())}

    class Uncopied(Tariff):
        def __deepcopy__(self, _):
            return self

    assert task_of(**arguments()) == task_of(**arguments())


@pytest.mark.parametrize(
    ("env", "kwargs", "released"),
    [("CartPole-v1", {}, "ca51197ffae49a15"), ("FrozenLake-v1", {"map_name": "8x8"}, "9d031ea7728c28fe")],
)
def test_an_unchanged_environment_keeps_the_hash_that_release_0_1_0_gave_it(env, kwargs, released):
    assert build(env, env_kwargs=kwargs).task == released
