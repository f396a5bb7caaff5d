"""Users' Gymnasium environments: finding them, describing them and stepping them."""

import hashlib
import importlib
import importlib.util
import inspect
import json
import math
import random
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator

from policyserve import spaces
from policyserve.actions import Choices, action_codec
from policyserve.codec import ObservationCodec
from policyserve.errors import InvalidInput
from policyserve.spaces import Array

_DEFAULT_MAX_STEPS = 1000
_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco"}


def import_environment_modules(modules: Iterable[str]) -> None:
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


def registered_ids() -> list[str]:
    return sorted(gymnasium.registry)


def describe_space(space: gymnasium.Space[Any]) -> spaces.Space:
    match space:
        case gymnasium.spaces.Box():
            dtype: Any = np.dtype(space.dtype).name
            return spaces.Box(low=space.low, high=space.high, shape=list(space.shape), dtype=dtype)
        case gymnasium.spaces.Discrete():
            return spaces.Discrete(n=int(space.n), start=int(space.start))
        case gymnasium.spaces.MultiDiscrete():
            return spaces.MultiDiscrete(nvec=space.nvec.tolist(), start=space.start.tolist())
        case gymnasium.spaces.MultiBinary():
            return spaces.MultiBinary(n=list(space.shape))
        case gymnasium.spaces.Dict() if all(isinstance(key, str) for key in space.spaces):
            return spaces.Dict(spaces={key: describe_space(part) for key, part in space.spaces.items()})
        case gymnasium.spaces.Tuple():
            return spaces.Tuple(spaces=[describe_space(part) for part in space.spaces])
    raise InvalidInput(
        f"the space {space!s:.200} is not supported, because a network needs a fixed number of values: "
        "use Box, Discrete, MultiDiscrete, MultiBinary, or a Tuple or a Dict with text keys of those"
    )


def seed_globals(seed: int) -> None:
    """Many environments draw from the global generators, and forked jobs would share their state."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


class Task:
    """An environment's id and arguments, and what building it once shows."""

    def __init__(self, env_id: str, kwargs: dict[str, Any], max_steps: int | None, most_values: int) -> None:
        if env_id not in gymnasium.registry:
            raise InvalidInput(f"this trainer has no environment {env_id!r}: start it with the right --env-module")
        self.env_id, self._kwargs = env_id, kwargs
        spec = gymnasium.registry[env_id]
        self.reward_threshold = spec.reward_threshold
        self.max_steps = max_steps or spec.max_episode_steps or _DEFAULT_MAX_STEPS
        # Where nothing states a limit, training still has to reset now and then, but an episode may well be long.
        self.training_limit = spec.max_episode_steps or 10 * self.max_steps
        probe = self.build()
        self.observations = ObservationCodec(describe_space(probe.observation_space))
        self.observations.require_trainable(most_values)
        self.actions = action_codec(describe_space(probe.action_space))
        seed_globals(0)
        self.masked = isinstance(self.actions, Choices) and "action_mask" in probe.reset(seed=0)[1]
        creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        self._definition = [spec.kwargs, *map(_source, (creator, *type(probe.unwrapped).__mro__))]
        probe.close()

    def build(self) -> gymnasium.Env[Any, Any]:
        """The environment without its time limit, which callers keep so that calibration can run past it."""
        try:
            return gymnasium.make(self.env_id, max_episode_steps=-1, disable_env_checker=True, **self._kwargs)
        except gymnasium.error.DependencyNotInstalled as error:
            extra = next((extra for word, extra in _EXTRAS.items() if word in str(error).lower()), None)
            remedy = f"install policyserve[{extra}] on the trainer" if extra else str(error)
            raise InvalidInput(f"{self.env_id} needs a package that is missing: {remedy}") from error

    def fingerprint(self, episodes: int | None) -> str:
        """Equal where scores can be compared."""
        parts = [self.env_id, self._kwargs, self._definition, episodes, self.max_steps]
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_stable).encode()).hexdigest()[:16]


def _stable(value: Any) -> Any:
    """A registered argument without the memory address that its repr may hold."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else type(value).__qualname__


def _source(definition: Any) -> str:
    module = inspect.getmodule(definition)
    file = getattr(module, "__file__", None)
    # Gymnasium versions its own environments by id, so upgrading it does not start a new task.
    if module is None or file is None or module.__name__.partition(".")[0] in ("gymnasium", *sys.stdlib_module_names):
        return ""
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


class Simulator:
    """One instance of a task. It copies all it receives, since an environment may change an array in place."""

    def __init__(self, task: Task) -> None:
        self._env, self._task = task.build(), task
        self._scalar_actions = isinstance(task.actions, Choices) and not task.actions.leaf.shape
        self.mask: Array | None = None

    def reset(self, seed: int, row: Array) -> None:
        observation, info = self._env.reset(seed=seed)
        self._receive(observation, info, row, ended=False)

    def step(self, action: Array, row: Array) -> tuple[float, bool, bool]:
        """Write the next observation into `row`. Gives the reward, and whether the episode terminated or was cut."""
        observation, reward, terminated, cut, info = self._env.step(
            int(action) if self._scalar_actions else np.array(action)
        )
        reward = np.asarray(reward, np.float64).item()
        if not math.isfinite(reward):
            raise FloatingPointError(f"the environment gave a reward of {reward}, which is not finite")
        self._receive(observation, info, row, ended=bool(terminated or cut))
        return reward, bool(terminated), bool(cut)

    def _receive(self, observation: Any, info: dict[str, Any], row: Array, ended: bool) -> None:
        self._task.observations.write_row(observation, row)
        actions = self._task.actions
        if not isinstance(actions, Choices) or not (self._task.masked or "action_mask" in info):
            return
        if not self._task.masked or ("action_mask" not in info and not ended):
            raise InvalidInput('info["action_mask"] must come from reset() and from every step(), or from neither')
        mask = np.array(actions.combine(info.get("action_mask", [True] * actions.count)), np.bool_)
        if mask.shape != (actions.count,):
            raise InvalidInput(f'info["action_mask"] has shape {mask.shape}; expected {actions.count} values')
        if not np.count_nonzero(mask):
            if not ended:
                raise InvalidInput('info["action_mask"] allows no action, and the episode has not ended')
            mask[:] = True
        self.mask = mask

    def close(self) -> None:
        self._env.close()
