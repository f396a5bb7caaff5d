"""The last version of a job that has finished: its winner."""

import statistics
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

from policyserve.encoding.actions import Choices
from policyserve.encoding.episodes import Episode
from policyserve.policy.calibration import best_widening, calibrate
from policyserve.policy.file import Checkpoint, Policy
from policyserve.schema.reports import Mean
from policyserve_trainer.agents.agent import Agent
from policyserve_trainer.agents.replay import Replay
from policyserve_trainer.environments.rollouts import overrun_for
from policyserve_trainer.logs.source import ExperienceSource
from policyserve_trainer.training.evaluation import Allowance, scores_of, supports_target
from policyserve_trainer.training.events import Outcome
from policyserve_trainer.training.run import ExportedPolicy, Judging, Run
from policyserve_trainer.training.settling import Effort, Settler

# Shares of the environment steps that are left when each begins. Settling gathers the rest.
_FOR_COMPARING, _FOR_COMPARING_BEFORE_IMPROVING, _FOR_TESTING = 0.45, 0.15, 0.4
_FOR_THE_PAIRED_TEST = 0.15
_USUAL_TEST_EPISODES, _USUAL_TEST_STEPS, _USUAL_PAIRED_STEPS = 10, 5000, 10_000
_LEAST_COMPARED_EPISODES = 3
_FOR_IMPROVING, _MOST_BIAS = 0.7, 0.05

type PairedTest = Callable[[Policy, Policy], list[float] | None]
"""It gives the first policy's scores if that did no worse than the second, and predicted its returns well."""


class Settled(NamedTuple):
    agent: Agent
    policy: ExportedPolicy
    scores: list[float] | None
    """Of the paired test, where settling changed the actions."""


def _settler(run: Run, agent: Agent, replay: Replay) -> Settler:
    return Settler(
        run.factory, agent, replay, run.factory.generator("settling updates", run.updates), run.control.check_in
    )


def settle(
    run: Run,
    agent: Agent,
    most_steps: int,
    effort: Effort,
    paired_test: PairedTest | None = None,
    played: Sequence[Episode] = (),
    play_unseen: Callable[[Policy], list[Episode]] | None = None,
) -> Settled:
    """`most_steps` is what it may gather from the environment, beside the episodes that the agent has `played`.

    A fit to few episodes takes their luck for the rule, and the episodes of `play_unseen` show by how much.
    """
    with run.doing("settling"):
        policy = run.export(agent)
        replay, own_steps = run.source.settling_replay(policy, run.step, most_steps, effort.steps, played)
        settler = _settler(run, agent, replay)
    if paired_test and _improves(run) and settler.can_improve(effort):
        with run.doing("settling"):
            settler.start_afresh_if_affordable(effort)
            improved = settler.improve(effort.share(_FOR_IMPROVING))
            candidate, effort = run.export(improved, improved.critic, replay), effort.share(1 - _FOR_IMPROVING)
        with run.doing("evaluating"):
            if scores := paired_test(candidate, policy):
                return Settled(improved, candidate, scores)
    with run.doing("settling"):
        critic = settler.evaluate(policy, effort, run.source.held_out(agent), own_steps)
        policy = run.export(agent, critic, replay)
    if play_unseen and (unseen := play_unseen(policy)):
        with run.doing("settling"):
            if (factor := best_widening(policy, unseen)) > 1:
                critic.widen(factor)
                policy = run.export(agent, critic, replay)
    return Settled(agent, policy, None)


def _improves(run: Run) -> bool:
    """Only an environment can show that new actions are no worse, and a log's policy has to keep to the log."""
    return run.settles and isinstance(run.factory.actions, Choices) and not isinstance(run.source, ExperienceSource)


def paired_scores(run: Run, judging: Judging, candidate: Policy, policy: Policy, most: int) -> list[float] | None:
    end = judging.simulator.calls + most
    index, played = judging.evaluator.compare([candidate, policy], most)
    if index or len(played) < _LEAST_COMPARED_EPISODES:
        return None
    # A clear winner is found in a few episodes, which say little about its bias.
    played += judging.evaluator.play_on(candidate, len(played), end - judging.simulator.calls)
    scores, found = scores_of(played), calibrate(candidate, played)
    # Taking the best of noisy values at every step can inflate them, which fitting a policy that stays put does not.
    is_calibrated = abs(found.bias) <= _MOST_BIAS * max(abs(found.realised_mean), statistics.pstdev(scores) / 2)
    keeps_target = run.plan.target is None or not run.confirming_scores or supports_target(scores, run.plan.target)
    return scores if is_calibrated and keeps_target else None


def finish(run: Run) -> Generator[Checkpoint, None, Outcome]:
    """Choose the best policy on fresh seeds, settle it, and test it on other seeds."""
    effort = Effort.after(run.updates, run.agent, run.factory)
    if (judging := run.judging) is None:
        yield _winner_from_log(run, effort)
        return Outcome(finished=True)

    budget, winner, scores = judging.budget, run.agent, run.confirming_scores
    if not scores:
        with run.doing("evaluating"):
            winner, scores = _compare(run, judging)
    overrun = overrun_for(run.factory.config.gamma) * run.settles
    allowance = Allowance(_FOR_TESTING * budget.left(), _most_for_test(judging, run.settles))
    if run.settles:
        winner, policy, changed = _settle_within_budget(run, judging, winner, effort, overrun)
        scores, allowance = changed or scores, allowance._replace(most=min(allowance.most, budget.utmost))
    else:
        policy = run.export(winner)
    with run.doing("evaluating"):
        test = list(judging.evaluator.test(policy, run.factory.generator("test", run.step), allowance, overrun))
    if not run.confirming_scores:
        # A job that asks for a number of episodes is scored on that number.
        scores = scores_of(test) + ([] if judging.evaluator.episodes else scores)
    yield run.checkpoint(winner, policy, test, scores, "winner")
    reached = run.plan.target is not None and (bool(run.confirming_scores) or supports_target(scores, run.plan.target))
    return Outcome(finished=True, target_reached=reached, test_return=Mean.of(scores_of(test)) if test else None)


def _winner_from_log(run: Run, effort: Effort) -> Checkpoint:
    source, boldest = run.source, None
    assert isinstance(source, ExperienceSource)
    if run.plan.has_canary and run.settles and isinstance(run.factory.actions, Choices):
        # A canary can show that actions are no worse, so a policy without training's pull toward the log may compete.
        with run.doing("settling"):
            boldest = _settler(run, run.agent, source.replay).improve(effort)
    with run.doing("evaluating"):
        winner, estimate = source.conclude(run.export, run.plan.has_canary, boldest)
    policy = settle(run, winner, 0, effort).policy if run.settles else run.export(winner)
    return run.checkpoint(winner, policy, [], [], "winner", estimate)


def _settle_within_budget(run: Run, judging: Judging, winner: Agent, effort: Effort, overrun: int) -> Settled:
    budget, episodes = judging.budget, judging.evaluator.episodes or _USUAL_TEST_EPISODES
    usual_test = episodes * (run.schedule.episode_length + overrun) + _USUAL_TEST_STEPS
    kept = min(_most_for_test(judging, True), usual_test + judging.simulator.task.max_steps)
    spare = max(budget.left() - kept, 0)
    affordable = max(int(_FOR_THE_PAIRED_TEST * spare), min(run.step // 10, spare // 2))
    paired = min(affordable, max(run.step // 3, _USUAL_PAIRED_STEPS)) * _improves(run)
    return settle(run, winner, spare - paired, effort, lambda new, old: paired_scores(run, judging, new, old, paired))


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
    most = min(int((_FOR_COMPARING_BEFORE_IMPROVING if _improves(run) else _FOR_COMPARING) * left), left - max_steps)
    agents = agents[: max(most // (_LEAST_COMPARED_EPISODES * run.schedule.episode_length), 1)]
    if len(agents) == 1:
        return agents[0], []
    index, played = judging.evaluator.compare([run.export(agent) for agent in agents], most)
    return agents[index], scores_of(played)
