"""Deciding whether a time limit belongs to the task (Pardo et al., arXiv 1712.00378).

Where the policy can see the time, nothing follows the limit. Where it cannot, the last state is like any other, and
its return goes on.
"""

import numpy as np

from policyserve.encoding.episodes import Deadline
from policyserve.schema.job_spec import TimeLimit
from policyserve.schema.spaces import Array
from policyserve_trainer.state import State, Stateful

# One episode is always the same as itself, so it has to be this long to count alone.
_CONVINCING_STEPS = 20


class Clock(Stateful):
    """Looks for an observed value that rises or falls at every step, and that also keeps time.

    It keeps time if it is the same at each step of every episode, or if most episodes that run out of time do so at
    one value of it. The second holds for a countdown from a random start, and for a log in pieces.
    """

    persistent = ("direction", "regular", "furthest", "at_furthest", "episodes", "timeouts", "schedule")

    def __init__(self, width: int, chosen: TimeLimit | None) -> None:
        self._chosen = chosen
        self.direction = np.zeros(width)
        """For each column: 1 while it has always risen, -1 while it has always fallen, and otherwise 0."""
        self.schedule = np.zeros((0, width))
        """The rows of the longest episode."""
        self.regular = np.ones(width, np.bool_)
        self.furthest, self.at_furthest = np.full(width, -np.inf), np.zeros(width, np.int64)
        """How far along its direction each column had got at a time-out, and how often."""
        self.episodes = self.timeouts = 0
        self.is_watching = chosen != "cuts"

    def restore(self, state: State) -> None:
        self.schedule = np.empty_like(state["schedule"])
        super().restore(state)
        self.is_watching &= not self.episodes or bool(self.direction.any())

    def see(self, rows: Array, terminated: bool, timed_out: bool) -> None:
        """`rows` are all of an episode's observations."""
        # An environment may give anything as the observation that follows a termination.
        rows = rows[:-1] if terminated else rows
        if not self.is_watching or len(rows) < 2:
            return
        rows = rows.astype(np.float64, copy=False)
        moves = np.sign(np.diff(rows, axis=0))
        if not self.episodes:
            self.direction[:] = moves[0]
        if timed_out and len(moves) > 1:
            # Many a counter stays where it is after the last step, to keep within its space.
            moves[-1] = np.where(moves[-1] == 0, moves[-2], moves[-1])
        self.direction *= (moves == self.direction).all(axis=0)
        self.episodes += 1
        self.is_watching = bool(self.direction.any())
        shared = min(len(rows), len(self.schedule))
        self.regular &= (rows[:shared] == self.schedule[:shared]).all(axis=0)
        if len(rows) > shared and self.is_watching:
            self.schedule = rows
        if timed_out and not terminated:
            reached = rows[-1] * self.direction
            self.at_furthest[:] = self.at_furthest * (reached <= self.furthest) + (reached >= self.furthest)
            np.maximum(self.furthest, reached, out=self.furthest)
            self.timeouts += 1

    def _columns(self) -> Array:
        convincing = self.is_watching and (self.episodes > 1 or len(self.schedule) > _CONVINCING_STEPS)
        keeps_time = self.regular | (self.at_furthest >= max(2, self.timeouts / 2))
        return np.flatnonzero(convincing & keeps_time & (self.direction != 0))

    @property
    def time_limit(self) -> TimeLimit:
        return self._chosen or ("ends" if len(self._columns()) else "cuts")

    @property
    def deadline(self) -> Deadline | None:
        if not (self.timeouts and len(columns := self._columns())):
            return None
        column = int(columns[0])
        return Deadline(column=column, value=float(self.furthest[column] * self.direction[column]))
