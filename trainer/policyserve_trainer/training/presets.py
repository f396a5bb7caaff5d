"""The presets, and how a job's own values are laid over them."""

import dataclasses
import itertools
from typing import Any

from policyserve.specs import JobSpec
from policyserve_trainer.learning.config import Config
from policyserve_trainer.resources import usable_cores

_DEFAULT: dict[str, Any] = {
    "gamma": 0.99,
    "learning_rate": 1e-3,
    "adam_epsilon": 1e-8,
    "weight_decay": 0.0,
    "batch_size": 128,
    "hidden_sizes": [128, 128],
    "layer_norm": True,
    "normalise": True,
    "buffer_size": 1_000_000,
    "train_every": 2,
    "n_step": 5,
    "tau": 0.02,
    "target_every": 1,
    "quantiles": 32,
    "kappa": 0.05,
    "mean_weight": 16.0,
    "epsilon": 0.02,
    "longest_hold": 100,
    "settle": True,
}
_PAPER: dict[str, Any] = {
    "gamma": 0.99,
    "layer_norm": False,
    "normalise": False,
    "buffer_size": 1_000_000,
    "n_step": 1,
    "quantiles": 200,
    "kappa": 1.0,
    "mean_weight": 0.0,
    "longest_hold": 1,
    "settle": False,
}
_PRESETS: dict[tuple[str, str], dict[str, Any]] = {
    ("default", "qrdqn"): _DEFAULT | {"double_q": False},
    ("default", "ddpg"): _DEFAULT
    | {
        "critic": "quantile",
        "n_step": 3,
        "actor_learning_rate": 1e-3,
        "saturation_penalty": 1e-4,
        "noise": 0.15,
        "noise_reversion": 1.0,
    },
    ("paper", "qrdqn"): _PAPER
    | {
        "learning_rate": 5e-5,
        "adam_epsilon": 0.01 / 32,
        "weight_decay": 0.0,
        "batch_size": 32,
        "hidden_sizes": [256, 256],
        "train_every": 4,
        "tau": 1.0,
        "target_every": 10_000 // 4,
        "epsilon": 0.01,
        "double_q": False,
    },
    ("paper", "ddpg"): _PAPER
    | {
        "critic": "scalar",
        "learning_rate": 1e-3,
        "actor_learning_rate": 1e-4,
        "adam_epsilon": 1e-8,
        "weight_decay": 1e-2,
        "batch_size": 64,
        "hidden_sizes": [400, 300],
        "train_every": 1,
        "tau": 0.001,
        "target_every": 1,
        "epsilon": 0.0,
        "epsilon_steps": 1,
        "warmup_steps": 64,
        "saturation_penalty": 0.0,
        "noise": 0.2,
        "noise_reversion": 0.15,
    },
}
_OPENING_STEPS = {"qrdqn": 2000, "ddpg": 5000}

_FROM_EXPERIENCE: dict[str, dict[str, Any]] = {
    "qrdqn": {"imitation": 6.0, "double_q": True, "weight_decay": 0.1},
    "ddpg": {"imitation": 1.2},
}
# Multiply-adds in one forward pass that keep one more thread busy.
_WORK_PER_THREAD = 16_000_000
_MOST_THREADS = 8


def threads_for(spec: JobSpec) -> int:
    """A job's threads before its environment has been built. Until then its algorithm may be unknown."""
    given = spec.hyperparameters.model_dump(exclude_none=True)
    return int(resolve(spec.preset, spec.algorithm or "ddpg", 1, False, given)["threads"])


def resolve(preset: str, algorithm: str, steps: int, from_experience: bool, given: dict[str, Any]) -> dict[str, Any]:
    """Every value that the job runs with. It depends on the budget and the network's size, never on the task's name."""
    values: dict[str, Any] = {
        "warmup_steps": min(500, steps // 10) if preset == "default" else steps // 50,
        "epsilon_steps": max(min(_OPENING_STEPS[algorithm], steps // 4) if preset == "default" else steps // 10, 1),
        "imitation": 0.0,
        "settle_steps": None,
        "settle_updates": None,
    }
    values |= _PRESETS[preset, algorithm] | (_FROM_EXPERIENCE[algorithm] if from_experience else {}) | given
    work = values["batch_size"] * sum(m * n for m, n in itertools.pairwise(values["hidden_sizes"]))
    values.setdefault("threads", max(1, min(work // _WORK_PER_THREAD, usable_cores(), _MOST_THREADS)))
    return {field.name: values[field.name] for field in dataclasses.fields(Config) if field.name in values}
