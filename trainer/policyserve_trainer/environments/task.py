"""Importing the operator's modules, and building an environment that they registered."""

import copy
import importlib
import importlib.util
import random
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from policyserve.errors import InvalidInput

_DEFAULT_MAX_STEPS = 1000
_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco"}


def seed_globals(seed: int) -> None:
    """Many environments draw from the global generators, and forked jobs would share their state."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


def import_environment_modules(modules: Iterable[str]) -> None:
    seed_globals(0)
    for module in modules:
        if not module.endswith(".py"):
            importlib.import_module(module)
            continue
        path = Path(module)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        assert spec is not None
        loaded = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.parent))
        # From source: cached bytecode would hide an edit that kept the file's size within the same second.
        exec(compile(path.read_bytes(), path, "exec"), loaded.__dict__)


class Task:
    """An environment's id and arguments, and how long its episodes may be."""

    def __init__(self, env_id: str, kwargs: dict[str, Any], max_steps: int | None) -> None:
        if env_id not in gymnasium.registry:
            raise InvalidInput(f"this trainer has no environment {env_id!r}: start it with the right --env-module")
        self.spec, self.kwargs = gymnasium.registry[env_id], kwargs
        registered = self.spec.max_episode_steps
        self.max_steps = max_steps or registered or _DEFAULT_MAX_STEPS
        """The cap on an evaluation episode."""
        # Where nothing states a limit, training still has to reset now and then, but an episode may well be long.
        self.training_cap = registered or 10 * self.max_steps
        self.whole_episode = max(self.max_steps, registered or 0)
        """The length at which an episode has shown all that a registered limit or an evaluation would reach."""
        self.liftable_limit = None if self.spec.additional_wrappers else registered
        """A time limit that the simulator keeps, to run past it. One that wrappers stand on has to stay in place."""

    def build(self) -> gymnasium.Env[Any, Any]:
        # What a constructor draws, such as a map, is then the same in every job.
        seed_globals(0)
        limit = -1 if self.liftable_limit else None
        try:
            return gymnasium.make(self.spec.id, limit, disable_env_checker=True, **copy.deepcopy(self.kwargs))
        except gymnasium.error.DependencyNotInstalled as error:
            extra = next((extra for word, extra in _EXTRAS.items() if word in str(error).lower()), None)
            remedy = f"install policyserve[{extra}] on the trainer" if extra else str(error)
            raise InvalidInput(f"{self.spec.id} needs a package that is missing: {remedy}") from error


def layers_of(env: gymnasium.Env[Any, Any]) -> list[gymnasium.Env[Any, Any]]:
    """The wrappers from the outside in, and then the environment itself."""
    return [env, *layers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def refuse_running_statistics(env: gymnasium.Env[Any, Any]) -> None:
    """Such a wrapper cannot just be taken off, because those around it, such as a clip, may count on its scale."""
    harms: dict[type[Any], str] = {
        gymnasium.wrappers.NormalizeObservation: "queries would not be scaled as training was",
        gymnasium.wrappers.NormalizeReward: "scores and distributions would be in units that drift",
    }
    for layer in layers_of(env):
        for kind, harm in harms.items():
            if isinstance(layer, kind) and layer.update_running_mean:
                raise InvalidInput(
                    f"{kind.__name__} keeps statistics that never reach the policy file, so {harm}: "
                    "take that wrapper off, since the service normalises observations and returns by itself"
                )
