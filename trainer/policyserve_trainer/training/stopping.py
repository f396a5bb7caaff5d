"""The last versions of a job that a user has stopped, made with the time and the steps that a stop may take."""

import contextlib
import math
import time
from collections.abc import Generator, Iterator

from policyserve.encoding.episodes import Episode
from policyserve.policy.file import Checkpoint, Policy
from policyserve.schema.reports import Mean
from policyserve_trainer.agents.agent import copy_weights
from policyserve_trainer.control import Interrupted
from policyserve_trainer.environments.rollouts import overrun_for
from policyserve_trainer.logs.source import ExperienceSource
from policyserve_trainer.training.contenders import Contender
from policyserve_trainer.training.ending import paired_scores, settle
from policyserve_trainer.training.evaluation import Allowance, scores_of
from policyserve_trainer.training.events import Outcome
from policyserve_trainer.training.run import Run
from policyserve_trainer.training.settling import Effort

_EVALUATION_SECONDS, _SETTLING_SECONDS, _PAIRED_SECONDS = 10.0, 4.0, 1.0
_GATHERING_SECONDS, _UNSEEN_SECONDS = 1.5, 0.6
_TEST_SECONDS, _UNSETTLED_TEST_SECONDS = 1.0, 0.4


def keep_work(run: Run) -> Generator[Checkpoint, None, Outcome]:
    """Register the present policy, and then settle and test the best one."""
    policy, judging, settles = run.export(run.agent), run.judging, run.settles and run.updates > 0
    # Each part has a clock of its own, so the stop's deadline need not end it.
    run.control.allow(math.inf)
    effort = Effort.after(run.updates, run.agent, run.factory, _SETTLING_SECONDS)
    if judging is None:
        assert isinstance(run.source, ExperienceSource)
        policy = settle(run, run.agent, 0, effort).policy if settles else policy
        yield run.checkpoint(run.agent, policy, [], [], estimate=run.source.unfinished_estimate())
        return Outcome(finished=False)
    budget, evaluator, agent = judging.budget, judging.evaluator, run.agent
    # A job may be stopped again, so this stop leaves some of the reserve where it can.
    enough, end = budget.left_for_stops / 4, budget.used + budget.left_for_stops
    allowance = Allowance(min(run.schedule.share_of(budget.for_evaluations), enough), end - budget.used)
    started = time.monotonic()
    trial = _within(run, _EVALUATION_SECONDS, evaluator.trial(policy, allowance))
    pace = sum(episode.steps for episode in trial) / (time.monotonic() - started)
    yield run.checkpoint(agent, policy, trial, scores_of(trial))
    best = Contender(Mean.of(scores_of(trial)).value if trial else -math.inf, run.step, copy_weights(agent), trial)
    if (ranked := run.contenders.ranked) and ranked[0].score > best.score:
        best, agent = ranked[0], run.factory.agent(ranked[0].weights)

    def paired_test(new: Policy, old: Policy) -> list[float] | None:
        run.control.allow(_PAIRED_SECONDS)
        try:
            return paired_scores(run, judging, new, old, min(int(enough) // 2, 6000))
        except Interrupted:
            return None
        finally:
            run.control.allow(math.inf)

    def play_unseen(settled: Policy) -> list[Episode]:
        seeds, most = run.factory.generator("widening", run.step), (end - budget.used) // 4
        return _within(run, _UNSEEN_SECONDS, evaluator.test(settled, seeds, Allowance(enough / 2, most), 0))

    # Training's steps are mostly those of earlier policies, and say little of where this one goes.
    gathered = int(min(enough, (end - budget.used) / 3, pace * _GATHERING_SECONDS))
    agent, policy, changed = (
        settle(run, agent, gathered, effort, paired_test, best.played, play_unseen)
        if settles
        else (agent, run.export(agent), None)
    )
    seeds, allowance = run.factory.generator("test", run.step), Allowance(enough, (end - budget.used) // 2)
    episodes = evaluator.test(policy, seeds, allowance, overrun_for(run.factory.config.gamma) * settles)
    test = _within(run, _TEST_SECONDS if settles else _UNSETTLED_TEST_SECONDS, episodes)
    test_return = Mean.of(scores_of(test)) if test else None
    if not settles:
        return Outcome(finished=False, test_return=test_return, tested_score=best.score)
    played = test or ([] if changed else best.played)
    yield run.checkpoint(agent, policy, played, scores_of(played) + (changed or []), "winner")
    return Outcome(finished=False, test_return=test_return)


def _within(run: Run, seconds: float, episodes: Iterator[Episode]) -> list[Episode]:
    run.control.allow(seconds)
    played: list[Episode] = []
    with run.doing("evaluating"), contextlib.suppress(Interrupted):
        for episode in episodes:
            played.append(episode)
    run.control.allow(math.inf)
    return played
