"""Playing a policy file on the simulator."""

import math
from collections.abc import Callable

import numpy as np

from policyserve.encoding.episodes import Episode
from policyserve.policy.file import Policy
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.clock import Clock
from policyserve_trainer.control import CheckIn
from policyserve_trainer.environments.simulator import Simulator

# Disjoint from each other and from the small seeds that users try, and within a C int.
TRAINING_SEEDS = range(100_000_000, 1_000_000_000)
FIXED_SEEDS = range(1_000_000_000, 1_050_000_000)
COMPARISON_SEEDS = range(1_050_000_000, 1_100_000_000)
FRESH_SEEDS = range(1_100_000_000, 2_000_000_000)

# An overrun ends once what follows it weighs this little in the return of the last step that counts.
_NEGLIGIBLE_WEIGHT = 0.01
_LONGEST_OVERRUN = 1000

type Deviation = Callable[[int, Array | None], Array | None]
"""From the step and the mask: an action to take instead of the policy's, or None."""


def fresh_seeds(rng: np.random.Generator, count: int) -> range:
    start = int(rng.integers(len(FRESH_SEEDS) - count))
    return FRESH_SEEDS[start : start + count]


def overrun_for(gamma: float) -> int:
    if gamma <= 0 or gamma >= 1:
        return 0 if gamma <= 0 else _LONGEST_OVERRUN
    return min(math.ceil(math.log(_NEGLIGIBLE_WEIGHT) / math.log(gamma)), _LONGEST_OVERRUN)


class Player:
    def __init__(self, simulator: Simulator, clock: Clock, check_in: CheckIn) -> None:
        self.simulator, self._clock, self._check_in = simulator, clock, check_in
        self.max_steps = simulator.task.max_steps
        self._steps_within_limit = min(self.max_steps, simulator.task.liftable_limit or self.max_steps)

    def play(
        self, policy: Policy, seed: int, most_steps: int, overrun: int = 0, deviation: Deviation | None = None
    ) -> tuple[Episode, bool]:
        """An episode, and whether its score is whole: `most_steps` may cut it short.

        It may run `overrun` steps past the cap, to complete the discounted returns of the steps that count.
        """
        simulator, terminated, whole = self.simulator, False, True
        self._check_in()
        simulator.reset(seed)
        rows, masks, actions, rewards = [simulator.row], [simulator.mask], [], []
        history, memory = policy.history, policy.history.blank(1)
        for step in range(min(self.max_steps + overrun, most_steps)):
            self._check_in()
            mask, seen = simulator.mask, history.stack(simulator.row[None], memory)
            action = deviation(step, mask) if deviation else None
            if action is None:
                action = policy.act(policy.feeds(seen, None if mask is None else mask[None]))[0]
            if history.slots:
                memory = history.advance(seen, policy.actions.encode(action[None]))
            try:
                reward, terminated, timed_out = simulator.step(action)
            except Exception, SystemExit:
                # An environment need not work past its time limit: it may have run out of recorded data.
                if step < self._steps_within_limit:
                    raise
                break
            rows.append(simulator.row)
            masks.append(simulator.mask)
            actions.append(action)
            rewards.append(reward)
            terminated |= timed_out and self._clock.time_limit == "ends"
            if terminated or not simulator.can_go_on:
                break
        else:
            whole = most_steps >= self.max_steps
        stacked = None if masks[0] is None else np.array(masks)
        past_cap = max(len(rewards) - self.max_steps, 0)
        return Episode(np.array(rows), np.array(actions), np.array(rewards), terminated, stacked, past_cap), whole
