"""When a job evaluates its policy, and how many steps each evaluation may take."""

from collections.abc import Sequence

from policyserve.encoding.episodes import Episode
from policyserve_trainer.state import Stateful

_LEAST_GAP = 1000
_LEAST_EVALUATIONS = 6


class Schedule(Stateful):
    persistent = ("due", "evaluated_at", "episode_length")

    def __init__(self, steps: int, every: int | None, starts_trained: bool) -> None:
        self._steps, self._every = steps, every
        self.due = 0 if starts_trained else every or _LEAST_GAP
        self.evaluated_at = -1
        self.episode_length = 1
        """The mean in the last evaluation."""

    def share_of(self, all_evaluations: int) -> float:
        """The same for each evaluation, so that a job's scores come from the same episodes."""
        return all_evaluations / (max(self._steps // self._every, 1) if self._every else _LEAST_EVALUATIONS)

    def evaluated(self, step: int, episodes: Sequence[Episode], left: int) -> None:
        """`left` is what all further evaluations may use."""
        self.evaluated_at, cost = step, sum(episode.steps for episode in episodes)
        if episodes:
            self.episode_length = cost // len(episodes)
        # Early on, wait as many steps as the evaluation played; later, three times as many.
        gap = max(min(max(step // 2, cost), 3 * cost), _LEAST_GAP, step // 50)
        # Those that can still be afforded are spread to the end at least as widely as on a logarithmic scale.
        affordable = max(left, 0) // max(cost, self.episode_length)
        spread = int(step * (self._steps / max(step, 1)) ** (1 / (affordable + 1))) - step
        self.due = step + (self._every or max(gap, spread))
