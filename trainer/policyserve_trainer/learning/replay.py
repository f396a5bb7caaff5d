"""The replay buffer. It keeps single steps in order, and adds them up into n-step transitions as they are drawn."""

from dataclasses import dataclass

import numpy as np

from policyserve.spaces import Array
from policyserve_trainer.learning.kernel import kernel
from policyserve_trainer.learning.state import State, Stateful

TERMINATED, CUT, EXPLORED = 1, 2, 4
"""A step's flags. CUT ends an episode without ending its value. EXPLORED marks an action that was not the policy's."""

_COLUMNS = ("observations", "next_observations", "actions", "rewards", "flags", "next_masks")


@dataclass(frozen=True)
class Batch:
    """Transitions from `observations[first]` to `next_observations[last]` of a replay buffer."""

    replay: "Replay"
    first: Array
    last: Array
    returns: Array
    discounts: Array
    """Gamma to the power of the steps spanned, or 0 where the episode terminated."""


class Replay(Stateful):
    persistent = ("size", "head")

    def __init__(self, capacity: int, width: int, action_width: int, mask_width: int) -> None:
        self.observations = np.zeros((capacity, width), np.float32)
        self.next_observations = np.zeros((capacity, width), np.float32)
        self.actions = np.zeros((capacity, action_width), np.float32)
        self.rewards = np.zeros(capacity)
        self.flags = np.zeros(capacity, np.uint8)
        self.next_masks = np.zeros((capacity, mask_width), np.bool_)
        self.capacity, self.size, self.head = capacity, 0, 0

    def add(
        self, observation: Array, action: Array, reward: float, following: Array, next_mask: Array | None, flags: int
    ) -> None:
        at = self.head
        self.observations[at], self.next_observations[at] = observation, following
        self.actions[at], self.rewards[at], self.flags[at] = action, reward, flags
        if next_mask is not None:
            self.next_masks[at] = next_mask
        self.head, self.size = (at + 1) % self.capacity, min(self.size + 1, self.capacity)

    def add_episode(self, rows: Array, actions: Array, rewards: Array, masks: Array | None, terminated: bool) -> None:
        """Add T steps at once, from T + 1 rows and masks. They must fit before the end of the ring."""
        at = slice(self.head, self.head + len(rewards))
        self.observations[at], self.next_observations[at] = rows[:-1], rows[1:]
        self.actions[at], self.rewards[at] = actions, rewards
        if self.next_masks.shape[1]:
            self.next_masks[at] = True if masks is None else masks[1:]
        self.flags[at.stop - 1] = TERMINATED if terminated else CUT
        self.head, self.size = at.stop % self.capacity, at.stop

    def cut(self) -> None:
        """End the episode at the newest step."""
        self.flags[self.head - 1] |= CUT

    def sample(self, rng: np.random.Generator, count: int, n_step: int, gamma: float) -> Batch:
        # Scaling uniform floats takes a third of the time of Generator.integers.
        return self.transitions((rng.random(count) * self.size).astype(np.int64), n_step, gamma)

    def transitions(self, first: Array, n_step: int, gamma: float) -> Batch:
        batch = Batch(self, first, np.empty_like(first), np.empty(len(first)), np.empty(len(first)))
        _span(self.rewards, self.flags, self.head, first, n_step, gamma, batch.last, batch.returns, batch.discounts)
        return batch

    def state(self) -> State:
        return super().state() | {name: getattr(self, name)[: self.size] for name in _COLUMNS}

    def restore(self, state: State) -> None:
        super().restore(state)
        for name in _COLUMNS:
            getattr(self, name)[: self.size] = state[name]
        # A ring is no larger than the job's budget. One that was just filled goes on at its end when the budget grows.
        if self.size < self.capacity:
            self.head = self.size


@kernel
def _span(
    rewards: Array,
    flags: Array,
    head: int,
    first: Array,
    n_step: int,
    gamma: float,
    last: Array,
    returns: Array,
    discounts: Array,
) -> None:
    """Follow each step for up to n steps, stopping at an episode's end, at the newest step, and before exploration."""
    for b in range(len(first)):
        at = first[b]
        total, discount = rewards[at], gamma
        for _ in range(n_step - 1):
            following = at + 1 if at + 1 < len(rewards) else 0
            if flags[at] & (TERMINATED | CUT) or following == head or flags[following] & EXPLORED:
                break
            at = following
            total += discount * rewards[at]
            discount *= gamma
        last[b], returns[b], discounts[b] = at, total, 0.0 if flags[at] & TERMINATED else discount
