"""The settings that RL Zoo (DLR-RM/rl-baselines3-zoo, hyperparams/) tuned for each task."""

from typing import NamedTuple


class Recipe(NamedTuple):
    libraries: tuple[str, ...]
    steps: int
    arguments: dict


def _qrdqn(steps, quantiles, **arguments):
    network = {"net_arch": [256, 256], "n_quantiles": quantiles}
    return Recipe(("sb3-contrib",), steps, arguments | {"policy_kwargs": network})


RECIPES = {
    "Pendulum-v1": Recipe(
        ("SBX", "SB3"),
        steps=20_000,
        arguments={
            "learning_rate": 1e-3,
            "batch_size": 256,
            "buffer_size": 200_000,
            "learning_starts": 10_000,
            "gamma": 0.98,
            "gradient_steps": 1,
            "train_freq": 1,
            "noise": 0.1,
            "policy_kwargs": {"net_arch": [400, 300]},
        },
    ),
    "CartPole-v1": _qrdqn(
        steps=50_000,
        quantiles=10,
        learning_rate=2.3e-3,
        batch_size=64,
        buffer_size=100_000,
        learning_starts=1000,
        gamma=0.99,
        target_update_interval=10,
        gradient_steps=128,
        train_freq=256,
        exploration_fraction=0.16,
        exploration_final_eps=0.04,
    ),
    "Acrobot-v1": _qrdqn(
        steps=100_000,
        quantiles=25,
        learning_rate=6.3e-4,
        batch_size=128,
        buffer_size=50_000,
        learning_starts=0,
        gamma=0.99,
        target_update_interval=250,
        gradient_steps=4,
        train_freq=4,
        exploration_fraction=0.12,
        exploration_final_eps=0.1,
    ),
    "MountainCar-v0": _qrdqn(
        steps=120_000,
        quantiles=25,
        learning_rate=4e-3,
        batch_size=128,
        buffer_size=10_000,
        learning_starts=1000,
        gamma=0.98,
        target_update_interval=600,
        gradient_steps=8,
        train_freq=16,
        exploration_fraction=0.2,
        exploration_final_eps=0.07,
    ),
}
