"""The one place that steps an environment."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from policyserve.encoding.actions import Choices, action_codec
from policyserve.encoding.observations import ObservationCodec
from policyserve.errors import InvalidInput
from policyserve.schema.gymnasium_spaces import describe_observations, describe_space
from policyserve.schema.spaces import Array
from policyserve_trainer.environments.fingerprint import Fingerprint
from policyserve_trainer.environments.masks import MaskReader
from policyserve_trainer.environments.task import Task, layers_of, refuse_running_statistics, seed_globals
from policyserve_trainer.kernel import kernel


class Simulator:
    """A job's only instance of its task, since a simulator may be licensed, single, or share state with its twin.

    It counts every call to `step`, and validates and copies all that the environment gives.
    """

    def __init__(self, task: Task, most_values: int, alive: Callable[[], None]) -> None:
        self.task, self._env = task, task.build()
        alive()
        try:
            self._describe(most_values)
        except Exception:
            self.close()
            raise
        alive()
        self.calls = self.length = 0
        """Steps in all, and in this episode."""
        self.row = np.zeros(self.observations.width, self.observations.working_dtype)
        """The newest observation. Each one is a new array."""
        self.mask: Array | None = None
        self.can_go_on = False
        """Whether the newest step was truncated by nothing but a time limit that can be lifted."""
        self._has_raised = False

    def _describe(self, most_values: int) -> None:
        env = self._env
        refuse_running_statistics(env)
        self.observations = ObservationCodec(describe_observations(env.observation_space))
        self.observations.require_trainable(most_values)
        self.actions = actions = action_codec(describe_space(env.action_space, "action"))
        self.fingerprint = Fingerprint(self.task.spec, self.task.kwargs, layers_of(env))
        self.masks = MaskReader(env, self.observations, actions) if isinstance(actions, Choices) else None
        self._scalar_actions = isinstance(actions, Choices) and not actions.leaf.shape
        leaves = self.observations.leaves
        self._low = np.concatenate([leaf.low for leaf in leaves], dtype=np.float64)
        self._high = np.concatenate([leaf.high for leaf in leaves], dtype=np.float64)

    def reset(self, seed: int) -> None:
        seed_globals(seed)
        try:
            observation, info = self._env.reset(seed=seed)
        except Exception:
            if not self._has_raised:
                raise
            # A step past the time limit may have broken this instance for good.
            self.close()
            self._env, self._has_raised = self.task.build(), False
            return self.reset(seed)
        self.length = 0
        return self._receive(observation, info, ended=False)

    def step(self, action: Array) -> tuple[float, bool, bool]:
        """Gives the reward, and whether the episode terminated or ran out of time."""
        self.calls += 1
        self.length += 1
        try:
            observation, reward, terminated, truncated, info = self._env.step(
                int(action) if self._scalar_actions else np.array(action)
            )
        except Exception, SystemExit:
            self._has_raised = True
            raise
        reward = np.asarray(reward, np.float64).item()
        if not math.isfinite(reward):
            raise FloatingPointError(f"the environment gave a reward of {reward}, which is not finite")
        self.can_go_on = not truncated
        truncated = bool(truncated) or self.length == self.task.liftable_limit
        self._receive(observation, info, ended=bool(terminated) or truncated)
        return reward, bool(terminated), truncated

    def _receive(self, observation: Any, info: dict[str, Any], ended: bool) -> None:
        row = np.empty_like(self.row)
        self.observations.write_row(observation, row)
        if not is_within(row, self._low, self._high):
            self._explain(row)
        self.row, self.mask = row, self.masks.read(self._env, row, info, ended) if self.masks else None

    def _explain(self, row: Array) -> None:
        if not np.isfinite(row).all():
            raise FloatingPointError("the environment gave an observation that is not finite")
        try:
            for leaf in self.observations.leaves:
                leaf.check(row[self.observations.columns[leaf.name]], lambda _, name=leaf.name: name)  # type: ignore[misc]
        except InvalidInput as error:
            raise InvalidInput(f"the environment gave an observation outside its space; {error}") from None

    def close(self) -> None:
        # The job's outcome is known by now, and a fault here must not replace it.
        with contextlib.suppress(Exception):
            self._env.close()


@kernel
def is_within(row: Array, low: Array, high: Array) -> bool:
    within = True
    for column in range(len(row)):
        within &= low[column] <= row[column] <= high[column]
    return within
