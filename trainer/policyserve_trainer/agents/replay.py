"""The replay buffer. It keeps single steps in order, and adds them up into n-step transitions as they are drawn."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from policyserve.encoding.history import History
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.row_format import RowFormat
from policyserve_trainer.kernel import kernel
from policyserve_trainer.state import State, Stateful

TERMINATED, CUT, EXPLORED, TIMED_OUT = 1, 2, 4, 8
"""A step's flags. CUT ends an episode without ending its value. EXPLORED marks an action that was not the policy's."""
LAST = TERMINATED | CUT | TIMED_OUT

_ENCODED_AT_ONCE = 1024
_COLUMNS = ("observations", "next_rows", "actions", "rewards", "flags", "next_masks")


class Batch(NamedTuple):
    """Transitions of up to n steps. Observations are raw rows, stacked where the policy has a history."""

    observations: Array
    actions: Array
    """(batch, 1) numbers of discrete actions, or (batch, dimensions) continuous ones in [-1, 1]."""
    returns: Array
    """The discounted sum of the rewards spanned."""
    discounts: Array
    """Gamma to the power of the steps spanned, or 0 where nothing follows them."""
    next_observations: Array
    next_masks: Array
    """(batch, actions), or (batch, 0) where the task has no masks."""
    last_steps: Array
    """Where in the buffer each transition ends."""


class Replay(Stateful):
    """A ring of steps, in which each observation is kept once, as it came.

    A step's next observation is the following step's own. Those that no step follows are in a second ring, in the
    upper half of `observations`, which takes memory only as far as it is used.
    """

    persistent = ("head", "cut_episodes")

    def __init__(
        self, capacity: int, rows: RowFormat, action_width: int, mask_width: int, history: History | None = None
    ) -> None:
        self._format, self._history = rows, history if history and history.slots else None
        self.observations = np.zeros((2 * capacity, rows.width), rows.dtype)
        self.next_rows = np.zeros(capacity, np.uint32)
        self.actions = np.zeros((capacity, action_width), np.float32)
        self.rewards = np.zeros(capacity)
        self.flags = np.zeros(capacity, np.uint8)
        self.next_masks = np.zeros((capacity, mask_width), np.bool_)
        self.capacity, self.size, self.head, self.cut_episodes = capacity, 0, 0, 0
        self.time_limit_ends = False
        """Applied as steps are drawn, because it may be found out after they were stored."""

    def add(
        self, observation: Array, action: Array, reward: float, following: Array, next_mask: Array | None, flags: int
    ) -> None:
        at, observation = self.head, self._format.pack(observation)
        if self.size and not self.flags[at - 1] & LAST:
            self.next_rows[at - 1] = at
        self.observations[at], self.actions[at], self.rewards[at], self.flags[at] = observation, action, reward, flags
        if next_mask is not None:
            self.next_masks[at] = next_mask
        self.head, self.size = (at + 1) % self.capacity, min(self.size + 1, self.capacity)
        # What follows a termination has no weight, so any row will do.
        self.next_rows[at] = row = at if flags & TERMINATED else self.capacity + self.cut_episodes % self.capacity
        if row != at:
            self.observations[row] = self._format.pack(following)
            self.cut_episodes += bool(flags & LAST)

    def cut(self) -> None:
        """End the episode at the newest step."""
        self.flags[self.head - 1] |= CUT
        self.cut_episodes += 1

    def add_episode(self, rows: Array, actions: Array, rewards: Array, masks: Array | None, terminated: bool) -> None:
        """Add T steps at once, from T + 1 rows and masks. They must fit before the end of the ring."""
        flags, rows = np.zeros(len(rewards), np.uint8), self._format.pack(rows)
        flags[-1] = TERMINATED if terminated else CUT
        self._extend(rows[:-1], actions, rewards, True if masks is None else masks[1:], flags, rows[1:])

    def add_newest(self, other: Replay, count: int) -> None:
        """Add the last steps of another buffer, which is between episodes. They must fit, as an episode must."""
        steps = np.arange(other.head - min(count, other.size), other.head) % other.size
        rows, actions, rewards = other.observations[steps], other.actions[steps], other.rewards[steps]
        self._extend(
            rows,
            actions,
            rewards,
            other.next_masks[steps],
            other.flags[steps],
            other.observations[other.next_rows[steps]],
        )

    def _extend(self, rows: Array, actions: Array, rewards: Array, masks: Any, flags: Array, following: Array) -> None:
        steps = np.arange(self.size, self.size + len(rows))
        at = slice(self.size, self.size + len(rows))
        self.observations[at], self.actions[at], self.rewards[at] = rows, actions, rewards
        self.next_masks[at], self.flags[at], self.next_rows[at] = masks, flags, steps + (flags & LAST == 0)
        cut = np.flatnonzero((flags & LAST > 0) & (flags & TERMINATED == 0))
        self.next_rows[steps[cut]] = spare = self.capacity + self.cut_episodes + np.arange(len(cut))
        self.observations[spare] = following[cut]
        self.head, self.size, self.cut_episodes = at.stop % self.capacity, at.stop, self.cut_episodes + len(cut)

    def values(self, name: str, columns: slice) -> Array:
        """Of one leaf of the observation, at every step."""
        return self._format.values(self.observations[: self.size], name, columns)

    def observed(self, steps: Array) -> Array:
        """What the policy saw at these steps."""
        return self._stacked(self.observations.take(steps, 0), steps, before=True)

    def next_observations(self, steps: Array) -> Array:
        return self._stacked(self.observations.take(self.next_rows.take(steps), 0), steps, before=False)

    def _stacked(self, packed: Array, steps: Array, before: bool) -> Array:
        """The memory holds the steps before these, or else these too."""
        rows = self._format.unpack(packed)
        if self._history is None:
            return rows
        oldest = self.head if self.size == self.capacity else 0
        earlier = _back_from(self.flags, oldest, steps, self._history.slots + before)[:, int(before) :]
        return self._history.gather(rows, self._format.unpack(self.observations[earlier]), self.actions, earlier)

    def encoded(self, encode: Callable[[Array], Array]) -> Replay:
        """The same steps, with features in place of what the policy saw. Everything else is shared, not copied."""
        view, steps = copy.copy(self), np.arange(self.size)
        view._format, view._history = RowFormat(encode(self.observed(steps[:1])).shape[1], np.float32), None
        view.observations = np.zeros((2 * self.capacity, view._format.width), view._format.dtype)
        for part in np.split(steps, range(_ENCODED_AT_ONCE, self.size, _ENCODED_AT_ONCE)):
            view.observations[part] = encode(self.observed(part))
            if len(cut := part[self.next_rows[part] >= self.capacity]):
                view.observations[self.next_rows[cut]] = encode(self.next_observations(cut))
        return view

    def sample(
        self, rng: np.random.Generator, count: int, n_step: int, gamma: float, among: Array | None = None
    ) -> Batch:
        """`among` holds, for each draw, how many of the first steps it may fall on."""
        # Scaling uniform floats takes a third of the time of Generator.integers.
        first = rng.random(count) * (self.size if among is None else among)
        return self.transitions(first.astype(np.int64), n_step, gamma)

    def transitions(self, first: Array, n_step: int, gamma: float) -> Batch:
        last, returns, discounts = np.empty_like(first), np.empty(len(first)), np.empty(len(first))
        final = TERMINATED | TIMED_OUT * self.time_limit_ends
        observations, actions = self.observed(first), self.actions.take(first, 0)
        _span(self.rewards, self.flags, final, self.head, first, n_step, gamma, last, returns, discounts)
        masks = self.next_masks.take(last, 0)
        return Batch(observations, actions, returns, discounts, self.next_observations(last), masks, last)

    def state(self) -> State:
        spare = self.observations[self.capacity : self.capacity + self.cut_episodes + 1]
        columns = {name: getattr(self, name)[: self.size] for name in _COLUMNS}
        return super().state() | columns | {"last_observations": spare, "capacity": self.capacity}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.size, spare = len(state["rewards"]), state["last_observations"]
        for name in _COLUMNS:
            getattr(self, name)[: self.size] = state[name]
        self.observations[self.capacity : self.capacity + len(spare)] = spare
        # A ring is no larger than the job's steps, which a resume may change. That moves the upper half,
        # and a ring that was just filled then goes on at its end.
        moved = state["next_rows"] >= state["capacity"]
        self.next_rows[: self.size] = state["next_rows"] + moved * (self.capacity - state["capacity"])
        if self.size < self.capacity:
            self.head = self.size


@kernel
def _back_from(flags: Array, oldest: int, steps: Array, count: int) -> Array:
    """Each step and those before it in its episode, and then -1."""
    found = np.full((len(steps), count), -1)
    for b in range(len(steps)):
        at = steps[b]
        for k in range(count):
            found[b, k], previous = at, at - 1 if at else len(flags) - 1
            if at == oldest or flags[previous] & LAST:
                break
            at = previous
    return found


@kernel
def _span(
    rewards: Array,
    flags: Array,
    final: int,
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
            if flags[at] & LAST or following == head or flags[following] & EXPLORED:
                break
            at = following
            total += discount * rewards[at]
            discount *= gamma
        last[b], returns[b], discounts[b] = at, total, 0.0 if flags[at] & final else discount
