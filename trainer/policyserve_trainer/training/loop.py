"""The training loop: a generator of events, which knows no database."""

import contextlib
import time
from collections.abc import Iterator

import numpy as np

from policyserve.schema.reports import Mean
from policyserve.schema.responses import Metric
from policyserve_trainer.agents.agent import copy_weights
from policyserve_trainer.control import Interrupted
from policyserve_trainer.training.contenders import Contender
from policyserve_trainer.training.ending import finish
from policyserve_trainer.training.evaluation import Allowance, scores_of
from policyserve_trainer.training.events import Event, Outcome, Snapshot
from policyserve_trainer.training.run import Judging, Run
from policyserve_trainer.training.stopping import keep_work

_PROGRESS_SECONDS = 0.2


def train(run: Run) -> Iterator[Event]:
    """Nothing that a stop does changes the run's state, so a resumed run ends as an unbroken one would."""
    with contextlib.suppress(Interrupted):
        yield from _train(run)
    if run.source.episode_length:
        run.source.cut_episode()
        run.cut_episodes += not run.is_trained
    yield run.progress()
    yield Snapshot(run.step, run.state())
    outcome = None
    if run.is_trained:
        with contextlib.suppress(Interrupted), run.uncharged_if_interrupted():
            outcome = yield from finish(run)
    if outcome is None and run.control.wants_version:
        outcome = yield from keep_work(run)
    yield run.progress()
    yield outcome or Outcome(finished=False)


def _train(run: Run) -> Iterator[Event]:
    plan, control = run.plan, run.control
    next_point, next_snapshot = run.step + 1, time.monotonic() + plan.snapshot_seconds
    costs = 0.0, 0.0
    while not run.is_trained:
        if _evaluation_is_due(run):
            with run.doing("evaluating"), run.uncharged_if_interrupted():
                events = _evaluate(run, run.judging) if run.judging else _pass_over_evaluation(run)
            yield from events
            continue
        if not run.source.episode_length:
            if control.stopping:
                return
            if (started := time.monotonic()) >= next_snapshot:
                yield Snapshot(run.step, run.state())
                # The lesser of two, because one write may be slow for a reason of its own, such as connecting.
                costs = costs[1], time.monotonic() - started
                next_snapshot = time.monotonic() + max(plan.snapshot_seconds, 50 * min(costs))
        with run.doing("training"):
            _learn(run, next_point, next_snapshot)
        yield run.progress()
        if run.step >= next_point:
            # Points thin out as a job goes on, so a curve has a few hundred however long the job is.
            next_point = run.step + max(250, run.step // 100)
            if not _evaluation_is_due(run) and (run.updates or run.source.scores):
                yield _point(run, None)


def _learn(run: Run, until_step: int, next_snapshot: float) -> None:
    """Take steps until there is something else to do."""
    control, source, agent, config = run.control, run.source, run.agent, run.factory.config
    next_report = time.monotonic() + _PROGRESS_SECONDS
    while run.step < until_step and not _evaluation_is_due(run):
        control.check_in()
        if source.advance(run.step):
            agent.update(source.replay.sample(run.batches, config.batch_size, config.n_step, config.gamma))
            run.updates += 1
        run.step += 1
        now = control.last_check_in
        if now > next_report or (not source.episode_length and (control.stopping or now >= next_snapshot)):
            return


def _evaluation_is_due(run: Run) -> bool:
    """It takes the simulator over, and so cuts an episode short. Training first gets to see one whole episode."""
    if run.step >= run.plan.steps:
        return True
    if run.step < run.schedule.due:
        return False
    length = run.source.episode_length
    is_first = length >= run.step - max(run.schedule.evaluated_at, 0)
    return not (length and is_first and run.judging and length < run.judging.simulator.task.whole_episode)


def _pass_over_evaluation(run: Run) -> list[Event]:
    run.schedule.evaluated_at, run.schedule.due = run.step, run.plan.steps
    return [_point(run, None)]


def _evaluate(run: Run, judging: Judging) -> list[Event]:
    budget, evaluator, target = judging.budget, judging.evaluator, run.plan.target
    max_steps = judging.simulator.task.max_steps
    is_last = run.step >= run.plan.steps
    length = min(max(run.source.longest_episode, run.source.episode_length), max_steps)

    def left() -> int:
        return budget.left() // 2 if is_last else budget.left_for_evaluations(run.step, length)

    if left() < length and not is_last:
        run.schedule.evaluated(run.step, [], left())
        return [_point(run, None)]
    run.source.cut_episode()
    policy = run.export(run.agent)
    most = min(max(left(), max_steps), budget.utmost) if is_last else left()
    trial = list(evaluator.trial(policy, Allowance(run.schedule.share_of(budget.for_evaluations), most)))
    scores = scores_of(trial)
    score = Mean.of(scores) if scores else None
    if score and target is not None and score.value >= target:
        fresh, passes = evaluator.confirm(policy, target, run.factory.generator("confirmation", run.step), left())
        run.confirming_scores = fresh if passes else []
        # Otherwise a score that fresh seeds have refuted would keep its lead.
        scores += fresh
    run.schedule.evaluated(run.step, trial, left())
    events: list[Event] = [_point(run, score)]
    if scores:
        improves = run.contenders.offer(Contender(float(np.mean(scores)), run.step, copy_weights(run.agent), trial))
        if improves or run.confirming_scores:
            events.append(run.checkpoint(run.agent, policy, trial, scores))
    return events


def _point(run: Run, evaluation: Mean | None) -> Metric:
    train_return = float(np.mean(run.source.scores)) if run.source.scores else None
    run.source.scores.clear()
    loss = run.agent.critic.loss if run.updates else None
    values = run.step, run.updates, run.seconds["training"], loss, train_return, *(evaluation or (None, None))
    return Metric.model_validate(dict(zip(Metric.model_fields, values, strict=True)))
