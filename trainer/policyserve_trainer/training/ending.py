"""The last versions of a run: the winner of a job that has finished, or the work of one that was stopped."""

import contextlib
import math
from collections.abc import Generator, Iterator

from policyserve.encoding.episodes import Episode
from policyserve.policy.file import Checkpoint
from policyserve.schema.reports import Mean
from policyserve_trainer.agents.agent import Agent
from policyserve_trainer.control import Interrupted
from policyserve_trainer.environments.rollouts import overrun_for
from policyserve_trainer.logs.source import ExperienceSource
from policyserve_trainer.training.evaluation import Allowance, scores_of, supports_target
from policyserve_trainer.training.events import Outcome
from policyserve_trainer.training.run import Judging, Run
from policyserve_trainer.training.settling import settle

# Shares of the environment steps that are left when each begins. Settling gets the rest.
_FOR_COMPARING, _FOR_TESTING = 0.45, 0.4
_LEAST_COMPARED_EPISODES = 3
_STOP_EVALUATION_SECONDS, _STOP_TEST_SECONDS = 10.0, 0.4


def finish(run: Run) -> Generator[Checkpoint, None, Outcome]:
    """Choose the best policy on fresh seeds, test it on others, and settle it."""
    settles = run.factory.config.settle and run.agent.critic.quantiles > 0
    winner, scores, test, estimate = run.agent, run.confirming_scores, [], None
    if judging := run.judging:
        with run.doing("evaluating"):
            if not run.confirming_scores:
                winner, scores = _compare(run, judging)
            allowance = Allowance(_FOR_TESTING * judging.budget.left(), _most_for_test(judging, settles))
            overrun = overrun_for(run.factory.config.gamma) * settles
            seeds = run.factory.generator("test", run.step)
            test = list(judging.evaluator.test(run.export(winner), seeds, allowance, overrun))
            if not run.confirming_scores:
                # A job that asks for a number of episodes is scored on that number.
                scores = scores_of(test) + ([] if judging.evaluator.episodes else scores)
    elif isinstance(run.source, ExperienceSource):
        with run.doing("evaluating"):
            winner, estimate = run.source.conclude(run.export)

    policy = run.export(winner)
    if settles:
        with run.doing("settling"):
            replay = run.source.settling_replay(policy, run.step, judging.budget.left() if judging else 0)
            critic = settle(run.factory, winner, policy, replay, run.source.held_out, run.updates, run.control.check_in)
            policy = run.export(winner, critic)
    yield run.checkpoint(winner, policy, test, scores, "winner", estimate)
    reached = run.plan.target is not None and (bool(run.confirming_scores) or supports_target(scores, run.plan.target))
    return Outcome(finished=True, target_reached=reached, test_return=Mean.of(scores_of(test)) if test else None)


def _most_for_test(judging: Judging, settles: bool) -> int:
    left = judging.budget.left()
    return min(max(left // 2 if settles else left, judging.simulator.task.max_steps), judging.budget.utmost)


def _compare(run: Run, judging: Judging) -> tuple[Agent, list[float]]:
    """The highest of many evaluations is partly luck, so the last policy always has its chance too."""
    agents = [
        run.agent if contender.step == run.step else run.factory.agent(contender.weights)
        for contender in run.contenders.ranked
    ]
    if run.agent not in agents:
        agents.insert(1, run.agent)
    left, max_steps = judging.budget.left(), judging.simulator.task.max_steps
    most = min(int(_FOR_COMPARING * left), left - max_steps)
    agents = agents[: max(most // (_LEAST_COMPARED_EPISODES * run.schedule.episode_length), 1)]
    if len(agents) == 1:
        return agents[0], []
    index, scores = judging.evaluator.compare([run.export(agent) for agent in agents], most)
    return agents[index], scores


def keep_work(run: Run) -> Generator[Checkpoint, None, Outcome]:
    """Register the present policy, and test the best one, with the time and the steps that a stop may take."""
    policy, judging = run.export(run.agent), run.judging
    if judging is None:
        assert isinstance(run.source, ExperienceSource)
        yield run.checkpoint(run.agent, policy, [], [], estimate=run.source.unfinished_estimate())
        return Outcome(finished=False)
    budget, evaluator = judging.budget, judging.evaluator
    # A job may be stopped again, so this stop leaves half of the reserve where it can.
    enough, end = budget.left_for_stops / 4, budget.used + budget.left_for_stops
    allowance = Allowance(min(run.schedule.share_of(budget.for_evaluations), enough), end - budget.used)
    trial = _within(run, _STOP_EVALUATION_SECONDS, evaluator.trial(policy, allowance))
    checkpoint = run.checkpoint(run.agent, policy, trial, scores_of(trial))
    yield checkpoint
    score = checkpoint.evaluation.mean_return if checkpoint.evaluation else -math.inf
    if (ranked := run.contenders.ranked) and ranked[0].score > score:
        policy, score = run.export(run.factory.agent(ranked[0].weights)), ranked[0].score
    seeds, allowance = run.factory.generator("test", run.step), Allowance(enough, (end - budget.used) // 2)
    test = _within(run, _STOP_TEST_SECONDS, evaluator.test(policy, seeds, allowance, overrun=0))
    return Outcome(finished=False, test_return=Mean.of(scores_of(test)) if test else None, tested_score=score)


def _within(run: Run, seconds: float, episodes: Iterator[Episode]) -> list[Episode]:
    run.control.allow(seconds)
    played: list[Episode] = []
    with run.doing("evaluating"), contextlib.suppress(Interrupted):
        for episode in episodes:
            played.append(episode)
    return played
