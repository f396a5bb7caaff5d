"""Sharing `max_environment_steps` among training, evaluation, the final comparison and settling."""

from typing import NamedTuple

from policyserve.schema.job_spec import ENVIRONMENT_STEPS_PER_STEP
from policyserve_trainer.environments.simulator import Simulator
from policyserve_trainer.state import State, Stateful

# Shares of the steps that training leaves over.
_FOR_STOPS = 0.1
_WHILE_TRAINING, _WHILE_TRAINING_TO_A_TARGET = 0.35, 0.75


class Request(NamedTuple):
    steps: int
    trains_on_environment: bool
    has_target: bool
    bound: int | None


class Budget(Stateful):
    """Decisions follow `charged`, which leaves out what a stop used or a crash lost: they must not change the run."""

    persistent = ("request", "bound", "spare", "reserve", "charged")

    def __init__(self, simulator: Simulator, request: Request, used_before: int) -> None:
        self._simulator, self._used_before, self._uncharged = simulator, used_before, used_before
        self._plan(request, step=0)

    def _plan(self, request: Request, step: int) -> None:
        self.request = request
        committed = self.charged + self._training_left(step)
        least = committed + 2 * self._simulator.task.max_steps
        self.bound = request.bound or max(ENVIRONMENT_STEPS_PER_STEP * request.steps, least)
        self.reserve = int(_FOR_STOPS * max(self.bound - committed, 0))
        self.spare = self.left(step)

    def resume(self, state: State | None, step: int) -> None:
        """A job that is asked for something else than before is planned afresh, and charged for all it has used."""
        request = self.request
        if state:
            self.restore(state)
        if not state or Request(*self.request) != request:
            self.charged = max(self.used, step * request.trains_on_environment)
            self._plan(request, step)
        self.request = request

    @property
    def used(self) -> int:
        return self._used_before + self._simulator.calls

    @property
    def charged(self) -> int:
        return self.used - self._uncharged

    @charged.setter
    def charged(self, steps: int) -> None:
        # The registry's count may be a moment older than a snapshot's.
        self._used_before += max(steps - self.used, 0)
        self._uncharged = self.used - steps

    def _training_left(self, step: int) -> int:
        return (self.request.steps - step) * self.request.trains_on_environment

    def left(self, step: int | None = None) -> int:
        """What training from this step on leaves over. With no step, training has ended."""
        return self.bound - self.reserve - self.charged - (0 if step is None else self._training_left(step))

    @property
    def for_evaluations(self) -> int:
        """For all the evaluations and confirmations before the end of training."""
        return int(self.spare * (_WHILE_TRAINING_TO_A_TARGET if self.request.has_target else _WHILE_TRAINING))

    def left_for_evaluations(self, step: int, episode_length: int) -> int:
        kept_for_the_end = max(self.spare - self.for_evaluations, 2 * episode_length, self._simulator.task.max_steps)
        return self.left(step) - kept_for_the_end

    @property
    def left_for_stops(self) -> int:
        return max(self.reserve - self._uncharged, 0)

    @property
    def utmost(self) -> int:
        """For the two episodes that every job needs at its end, which may also take what stops have left."""
        return self.left() + self.left_for_stops
