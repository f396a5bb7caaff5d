"""The training loop: a generator of events, which knows no database."""

import contextlib
import dataclasses
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np

from policyserve.episodes import Episode
from policyserve.policy.file import Policy
from policyserve.reports import Mean
from policyserve_trainer.control import Control, Interrupted
from policyserve_trainer.learning.learner import Learner, copy_weights
from policyserve_trainer.learning.state import State, Stateful, under, within
from policyserve_trainer.training.blueprint import Blueprint
from policyserve_trainer.training.evaluation import Evaluator, mean_score, report, steps_in
from policyserve_trainer.training.events import Checkpoint, Event, Outcome, Point, Progress, Snapshot
from policyserve_trainer.training.settling import settle
from policyserve_trainer.training.sources import Source

_PROGRESS_SECONDS = 0.2
_STOP_EVALUATION_SECONDS, _STOP_TEST_SECONDS = 10.0, 0.4
_LEAST_EVALUATION_GAP = 1000


@dataclass(frozen=True)
class Plan:
    steps: int
    target: float | None
    evaluate_every: int | None
    snapshot_seconds: float
    starts_trained: bool


@dataclass(frozen=True)
class _Champion:
    """The best policy that a scheduled evaluation has seen."""

    weights: State
    scores: list[float]
    registered: bool

    @property
    def score(self) -> float:
        return float(np.mean(self.scores))


class _Exported(Policy):
    """A policy that keeps its file, so that the very bytes that were evaluated are registered."""

    def __init__(self, file: bytes) -> None:
        super().__init__(file)
        self.file = file


class Training(Stateful):
    """Nothing that a stop does changes this state, so a resumed run ends as an unbroken one would."""

    persistent = (
        *("learner", "source", "batches", "step", "updates", "next_evaluation", "evaluated_at", "reached"),
        *("cut_episodes", "train_seconds", "evaluation_seconds", "settling_seconds"),
    )

    def __init__(
        self,
        blueprint: Blueprint,
        learner: Learner,
        source: Source,
        evaluator: Evaluator | None,
        plan: Plan,
        control: Control,
    ) -> None:
        self._blueprint, self._evaluator, self._plan = blueprint, evaluator, plan
        self.learner, self.source = learner, source
        self.batches = blueprint.generator("batches")
        self.step = self.updates = self.cut_episodes = 0
        self.train_seconds = self.evaluation_seconds = self.settling_seconds = 0.0
        self.next_evaluation = 0 if plan.starts_trained else plan.evaluate_every or _LEAST_EVALUATION_GAP
        self.evaluated_at = -1
        self.reached = False
        self.control = control
        self._champion: _Champion | None = None

    def state(self) -> State:
        champion = self._champion
        if champion is None:
            return super().state()
        return super().state() | under("champion", champion.weights) | {"best": [champion.scores, champion.registered]}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.reached &= self._plan.target is not None
        if "best" in state:
            self._champion = _Champion(within(state, "champion"), *state["best"])

    def run(self) -> Iterator[Event]:
        with contextlib.suppress(Interrupted):
            yield from self._train()
        finished = self.reached or self.evaluated_at >= self._plan.steps
        if not self.source.between_episodes:
            self.source.cut_episode()
            self.cut_episodes += not finished
        yield self.progress()
        yield Snapshot(self.step, self.state())
        test_return = None
        if finished:
            try:
                test_return = yield from self._finish()
            except Interrupted:
                finished = False
        if not finished and self.control.wants_version:
            test_return = yield from self._keep_work()
        yield self.progress()
        yield Outcome(finished, self.reached, None if test_return is None else Mean(test_return, None))

    def _train(self) -> Iterator[Event]:
        plan, control = self._plan, self.control
        next_point, next_snapshot = self.step + 1, time.monotonic() + plan.snapshot_seconds
        costs = 0.0, 0.0
        while not self.reached and self.evaluated_at < plan.steps:
            if self.step >= min(self.next_evaluation, plan.steps):
                yield from self._evaluate()
                continue
            if self.source.between_episodes:
                if control.stopping:
                    return
                if (started := time.monotonic()) >= next_snapshot:
                    yield Snapshot(self.step, self.state())
                    # The lesser of two, because one write may be slow for a reason of its own, such as connecting.
                    costs = costs[1], time.monotonic() - started
                    next_snapshot = time.monotonic() + max(plan.snapshot_seconds, 50 * min(costs))
            self._learn(min(self.next_evaluation, plan.steps, next_point), next_snapshot)
            yield self.progress()
            if self.step >= next_point:
                # Points thin out as a job goes on, so a curve has a few hundred however long the job is.
                next_point = self.step + max(250, self.step // 100)
                if self.step < min(self.next_evaluation, plan.steps) and (self.updates or self.source.scores):
                    yield self._point(None)

    def _learn(self, until_step: int, next_snapshot: float) -> None:
        """Take steps until there is something else to do."""
        control, source, config = self.control, self.source, self._blueprint.config
        started = time.monotonic()
        try:
            while self.step < until_step:
                control.pulse()
                if source.logged:
                    # With no evaluation to pick a good moment, the last weights have to be the steadiest.
                    self.learner.anneal(self.step / self._plan.steps)
                if source.advance(self.step):
                    self.learner.update(
                        source.replay.sample(self.batches, config.batch_size, config.n_step, config.gamma)
                    )
                    self.updates += 1
                self.step += 1
                now = control.last_pulse
                if now > started + _PROGRESS_SECONDS:
                    return
                if source.between_episodes and (control.stopping or now >= next_snapshot):
                    return
        finally:
            self.train_seconds += time.monotonic() - started

    def _evaluate(self) -> Iterator[Event]:
        plan, evaluator, started = self._plan, self._evaluator, time.monotonic()
        if evaluator is None:
            self.evaluated_at, self.next_evaluation = self.step, plan.steps
            yield self._point(None)
            return
        policy = _Exported(self._blueprint.export(self.learner))
        trial = evaluator.trial(policy, self.control.pulse)
        score, champion, cost = mean_score(trial), self._champion, steps_in(trial)
        meets_target = plan.target is not None and score >= plan.target
        if meets_target and plan.target is not None:
            seeds = self._blueprint.generator("confirmation", self.step)
            self.reached = evaluator.confirms(policy, plan.target, seeds, self.control.pulse)
        # A score past the target that fresh seeds refute was luck. Were it registered, it would outrank the policy
        # that does reach the target, so it is held back until the job ends without one.
        register = self.reached or (not meets_target and (champion is None or score > champion.score))
        if self.reached or champion is None or score >= champion.score:
            self._champion = _Champion(copy_weights(self.learner), [episode.score for episode in trial], register)
        checkpoint = self._checkpoint(self.learner, policy, trial) if register else None
        # Early on, wait as many steps as the evaluation played; later, three times as many.
        gap = max(min(max(self.step // 2, cost), 3 * cost), _LEAST_EVALUATION_GAP, self.step // 50)
        self.evaluated_at, self.next_evaluation = self.step, self.step + (plan.evaluate_every or gap)
        self.evaluation_seconds += time.monotonic() - started
        yield self._point(score)
        if checkpoint:
            yield checkpoint

    def _finish(self) -> Generator[Event, None, float | None]:
        """Register the job's last version. Gives the champion's score on fresh seeds."""
        blueprint, champion, pulse = self._blueprint, self._champion, self.control.pulse
        best = blueprint.learner(champion.weights) if champion else self.learner
        if not (blueprint.config.settle and best.critic.quantiles):
            return (yield from self._keep_work())
        started = time.monotonic()
        episodes = self.source.settling_episodes(Policy(blueprint.export(best)), self.step, pulse)
        policy = _Exported(settle(blueprint, best, episodes, self.source.logged, self.updates, pulse))
        test = self._test(policy)
        checkpoint = self._checkpoint(best, policy, test, champion.scores if champion else None)
        self.settling_seconds += time.monotonic() - started
        yield checkpoint
        return mean_score(test) if test else None

    def _keep_work(self) -> Generator[Event, None, float | None]:
        """Register the present policy, and a champion that was held back. Gives the better one's test score."""
        champion, control, started = self._champion, self.control, time.monotonic()
        learners = [self.learner]
        if champion:
            learners.insert(0, self._blueprint.learner(champion.weights))
        if control.stopping:
            control.allow(_STOP_EVALUATION_SECONDS)
        best, best_score = None, -np.inf
        for learner in learners:
            policy = _Exported(self._blueprint.export(learner))
            if champion and learner is not self.learner and champion.registered:
                best, best_score = policy, champion.score
                continue
            trial: list[Episode] = []
            with contextlib.suppress(Interrupted):
                trial = self._evaluator.trial(policy, control.pulse) if self._evaluator else []
            if trial and mean_score(trial) >= best_score:
                best, best_score = policy, mean_score(trial)
            yield self._checkpoint(learner, policy, trial)
        if control.stopping:
            control.allow(_STOP_TEST_SECONDS)
        test: list[Episode] = []
        with contextlib.suppress(Interrupted):
            test = self._test(best) if best else []
        self.evaluation_seconds += time.monotonic() - started
        return mean_score(test) if test else None

    def _test(self, policy: Policy) -> list[Episode]:
        seeds = self._blueprint.generator("test", self.step)
        return self._evaluator.test(policy, seeds, self.control.pulse) if self._evaluator else []

    def _checkpoint(
        self, learner: Learner, policy: _Exported, played: list[Episode], scores: list[float] | None = None
    ) -> Checkpoint:
        evaluation = report(policy, scores or [episode.score for episode in played], played) if played else None
        estimate = None if self._evaluator else self.source.estimate(policy)
        episode = played[0] if played else None
        return Checkpoint(self.step, policy.file, policy.metadata, copy_weights(learner), evaluation, estimate, episode)

    def _point(self, evaluation_return: float | None) -> Point:
        train_return = float(np.mean(self.source.scores)) if self.source.scores else None
        self.source.scores.clear()
        loss = self.learner.critic.loss if self.updates else None
        return Point(self.step, self.updates, self.train_seconds, loss, train_return, evaluation_return)

    def progress(self) -> Progress:
        return Progress(*(getattr(self, field.name) for field in dataclasses.fields(Progress)))
