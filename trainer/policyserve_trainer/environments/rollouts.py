"""Playing a policy file: episodes side by side, with one model call for each step of them all."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from policyserve.episodes import Episode
from policyserve.errors import InvalidInput
from policyserve.policy.file import Policy
from policyserve.spaces import Array
from policyserve_trainer.environments.task import Simulator, Task, seed_globals

LANES = 10
# An overrun ends once what follows it weighs this little in the return of the last step that counts.
_NEGLIGIBLE_WEIGHT = 0.01
_LONGEST_OVERRUN = 1000

Pulse: TypeAlias = Callable[[], None]
"""Called between steps of long work. It shows that the job is alive, and may raise to abandon the work."""
Deviation: TypeAlias = Callable[[int, int, Array | None], Array | None]
"""From an episode's seed, the step and the mask: an action to take instead of the policy's, or None."""


def overrun_for(gamma: float) -> int:
    if gamma <= 0 or gamma >= 1:
        return 0 if gamma <= 0 else _LONGEST_OVERRUN
    return min(math.ceil(math.log(_NEGLIGIBLE_WEIGHT) / math.log(gamma)), _LONGEST_OVERRUN)


@dataclass
class _Lane:
    simulator: Simulator
    seed: int
    rows: list[Array]
    masks: list[Array | None]
    actions: list[Array] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False

    def episode(self, limit: int) -> Episode:
        rows = np.array(self.rows)
        if not np.isfinite(rows).all():
            raise FloatingPointError("the environment gave an observation that is not finite")
        masks = None if self.masks[0] is None else np.array(self.masks)
        overrun = max(len(self.rewards) - limit, 0)
        return Episode(rows, np.array(self.actions), np.array(self.rewards), self.terminated, masks, overrun)


class Arena:
    """The instances of a task that policies are played on, and the one that training keeps to itself."""

    def __init__(self, task: Task) -> None:
        self.task, self.for_training = task, Simulator(task)
        self._simulators: list[Simulator] = []

    def play(
        self, policy: Policy, seeds: range, pulse: Pulse, overrun: int = 0, deviation: Deviation | None = None
    ) -> Iterator[list[Episode]]:
        """Yields an episode for each seed, in rounds of at most LANES. Each may run `overrun` steps past the cap."""
        for start in range(0, len(seeds), LANES):
            yield self._round(policy, seeds[start : start + LANES], pulse, overrun, deviation)

    def _round(
        self, policy: Policy, seeds: range, pulse: Pulse, overrun: int, deviation: Deviation | None
    ) -> list[Episode]:
        task, width = self.task, self.task.observations.width
        seed_globals(seeds[0])
        lanes = []
        for index, seed in enumerate(seeds):
            pulse()
            if index == len(self._simulators):
                self._simulators.append(Simulator(task))
            simulator, row = self._simulators[index], np.empty(width)
            simulator.reset(seed, row)
            lanes.append(_Lane(simulator, seed, [row], [simulator.mask]))

        playing, rows = lanes, np.array([lane.rows[0] for lane in lanes])
        for step in range(task.max_steps + overrun):
            masks = np.array([lane.masks[-1] for lane in playing]) if task.masked else None
            actions = policy.act(policy.feeds(rows, masks))
            rows, going = np.empty_like(rows), []
            for index, lane in enumerate(playing):
                pulse()
                action = deviation(lane.seed, step, lane.masks[-1]) if deviation else None
                if self._advance(lane, actions[index] if action is None else action, rows[index], step):
                    going.append(index)
            if len(going) < len(playing):
                playing, rows = [playing[index] for index in going], rows[going]
            if not playing:
                break
        return [lane.episode(task.max_steps) for lane in lanes]

    def _advance(self, lane: _Lane, action: Array, row: Array, step: int) -> bool:
        """Gives whether the episode goes on."""
        try:
            reward, lane.terminated, cut = lane.simulator.step(action, row)
        except (LookupError, ArithmeticError, ValueError, AssertionError, RuntimeError, StopIteration, InvalidInput):
            # An environment need not work past its time limit: it may have run out of recorded data.
            if step < self.task.max_steps:
                raise
            return False
        lane.rows.append(row)
        lane.masks.append(lane.simulator.mask)
        lane.actions.append(action)
        lane.rewards.append(reward)
        return not (lane.terminated or cut)

    def close(self) -> None:
        for simulator in (self.for_training, *self._simulators):
            # The job's work is done, and a fault here must not turn it into a failure.
            with contextlib.suppress(Exception):
                simulator.close()
