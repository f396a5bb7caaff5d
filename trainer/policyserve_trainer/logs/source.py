"""Transitions from logged experience, and the policy that is chosen from it."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from policyserve.encoding.actions import Choices
from policyserve.encoding.episodes import Episode
from policyserve.policy.file import Policy
from policyserve.schema.reports import Estimate, Mean
from policyserve_trainer.agents.agent import Agent, copy_weights
from policyserve_trainer.agents.clock import Clock
from policyserve_trainer.agents.critic import HeldOut
from policyserve_trainer.agents.factory import Factory
from policyserve_trainer.agents.replay import Replay
from policyserve_trainer.agents.support import ChoiceSupport, Support
from policyserve_trainer.control import Control
from policyserve_trainer.logs.behaviour import Behaviour
from policyserve_trainer.logs.evidence import CannotTell, judge, undecided
from policyserve_trainer.logs.fitting import Fitter, predict
from policyserve_trainer.logs.parts import HELD_OUT_SHARE, Steps, split
from policyserve_trainer.logs.selection import boldest_supported, is_one_decision, methods_for
from policyserve_trainer.state import State, Stateful, under, within

_VALIDATION_SHARE, _UPDATES_PER_CHECK = 0.2, 50
_CHECKED_EPISODES, _CHECKED_PICTURES = 4096, 512
_MASKED_AT_ONCE = 1024
_CHOOSING_MODELS, _JUDGING_MODELS = 3, 5
_STANDARD_ERRORS_TO_STRAY = 1.5
# From the policy that keeps closest to the log to the boldest. DDPG trains at each in turn, and then at `imitation`.
_CAUTIONS = (1000.0, 0.1, 0.02, 0.0)
_STAGES = ((0.2, 20.0), (0.4, 3.0))
"""The share of the updates at which each ends, and its imitation."""


def default_updates(logged_steps: int) -> int:
    """A hundred passes over a log are enough to learn from it, and more would only memorise a small one."""
    return min(max(logged_steps // 2, 2000), 50_000)


class ExperienceSource(Stateful):
    """A fixed log. Unless an environment judges the policy, part of the log is held out to do so."""

    persistent = ("least_error", "is_held_out_unseen")
    episode_length = 0

    def __init__(
        self,
        factory: Factory,
        log: dict[str, Episode],
        clock: Clock,
        agent: Agent,
        steps: int,
        start: State | None,
        control: Control,
        judges: bool,
    ) -> None:
        """`start` holds the agent's first weights, if it has any. A resumed job's are empty."""
        self._factory, self._agent, self._steps, self._control = factory, agent, steps, control
        self.clock, self.longest_episode = clock, max(episode.steps for episode in log.values())
        log, config, self._discrete = _end_at_deadline(log, clock), factory.config, isinstance(factory.actions, Choices)
        # Only where a reward is the whole return does the critic's error on other episodes show when to stop.
        validates = judges and self._discrete and is_one_decision(list(log.values()))
        self._held_out, self._validation, training = split(log, HELD_OUT_SHARE * judges, _VALIDATION_SHARE * validates)
        if not training:
            training, self._held_out, self._validation = list(log.values()), [], []
        self._training, self.replay = training, factory.replay(sum(episode.steps for episode in training))
        for episode in training:
            factory.store(episode, self.replay)
            if start is None:
                agent.encoder.observe(factory.history.along(episode))
        self._logged = Mean.of([e.returns(config.gamma, 0)[0] for e in (*training, *self._validation, *self._held_out)])
        self._is_cautious = config.cautious and judges
        stages = () if self._discrete or not self._is_cautious else _STAGES
        self._stages = [*(stage for stage in stages if stage[1] > config.imitation), (1.0, config.imitation)]
        self._caution = _CAUTIONS[0] * self._is_cautious
        self._kept: State = {}
        """The weights at the end of each earlier stage, or those with the least error."""
        self._fitted: tuple[object, Behaviour] | None = None
        checked = self._validation[: _CHECKED_PICTURES if agent.encoder.learns else _CHECKED_EPISODES]
        self._checked = Steps(checked, factory.history) if checked else None
        self.least_error = math.inf
        # Release 0.1.0 held out other episodes.
        self.is_held_out_unseen = not start or start["format"] > 1
        self.scores: list[float] = []

    def state(self) -> State:
        return super().state() | under("kept", self._kept)

    def restore(self, state: State) -> None:
        super().restore(state)
        self._kept = within(state, "kept")

    def _behaviour(self, agent: Agent) -> Behaviour:
        """It reads the encoder, which a resumed job restores late, and which may change with every update."""
        features = (agent, agent.critic.network.steps) if agent.encoder.learns else None
        if self._fitted is None or self._fitted[0] != features:
            # It is not to be interrupted, because a stop needs it too.
            fitter = Fitter(self._factory.config, self._factory.generator("behaviour"), self._control.alive)
            steps = Steps(self._training, self._factory.history)
            self._fitted = features, Behaviour(steps, agent.encoder, self._factory.actions, fitter)
            if self._discrete and features is None:
                self._mask_unsupported(ChoiceSupport(self._fitted[1].network, 0))
        return self._fitted[1]

    def held_out(self, agent: Agent) -> HeldOut | None:
        if (steps := self._checked) is None:
            return None
        return HeldOut(agent.encoder.served(steps.observations), steps.actions, steps.rewards)

    def _mask_unsupported(self, support: ChoiceSupport) -> None:
        """The value of an action that the log lacks is never fitted, and its error would reach every earlier step."""
        replay, count = self.replay, self._agent.critic.heads
        if not replay.next_masks.size:
            replay.next_masks = np.ones((replay.size, count), np.bool_)
        for steps in np.split(np.arange(replay.size), range(_MASKED_AT_ONCE, replay.size, _MASKED_AT_ONCE)):
            logits = predict(support.behaviour, self._agent.encoder.target(replay.next_observations(steps)))
            narrowed = replay.next_masks[steps] & support.holds(logits)
            replay.next_masks[steps] = np.where(narrowed.any(axis=1, keepdims=True), narrowed, replay.next_masks[steps])

    def support(self, agent: Agent) -> Support:
        behaviour = self._behaviour(agent)
        return ChoiceSupport(behaviour.network, self._caution) if self._discrete else behaviour.range_support

    def advance(self, step: int) -> bool:
        agent, start = self._agent, 0
        if self._discrete and not agent.encoder.learns:
            self._behaviour(agent)
        if step % _UPDATES_PER_CHECK == 0:
            self._keep_if_best()
        for stage, (share, agent.imitation) in enumerate(self._stages):
            if step < (end := math.ceil(share * self._steps)):
                break
            if step == end:
                self._kept |= under(str(stage), copy_weights(agent))
            start = end
        # With no evaluation to pick a good moment, a stage's last weights have to be its steadiest.
        for network in agent.networks.values():
            network.anneal((step - start) / (end - start))
        return True

    def _keep_if_best(self) -> None:
        held_out = self.held_out(self._agent)
        if held_out and (error := self._agent.critic.error(held_out)) < self.least_error:
            self.least_error, self._kept = error, under("best", copy_weights(self._agent))

    def cut_episode(self) -> None:
        """A log is always between episodes."""

    def settling_replay(
        self, policy: Policy, step: int, most_steps: int, most_kept: int, played: Sequence[Episode]
    ) -> tuple[Replay, int]:
        return self.replay, 0

    def conclude(
        self, export: Callable[[Agent], Policy], has_canary: bool, boldest: Agent | None
    ) -> tuple[Agent, Estimate]:
        """Choose a policy on the episodes that it learned from, and judge it on the others."""
        factory = self._factory
        fitter = Fitter(factory.config, factory.generator("verdict"), self._control.check_in)
        self._keep_if_best()
        earlier = [within(self._kept, str(stage)) for stage in range(len(self._stages) - 1)]
        last = factory.agent(within(self._kept, "best")) if self._validation else self._agent
        agents = [*(factory.agent(weights) for weights in earlier if weights), last]
        cautions = _CAUTIONS if self._discrete and self._is_cautious else [0.0]
        candidates, policies, chosen = [(agent, caution) for agent in agents for caution in cautions], [], 0
        candidates += [(boldest, 0.0)] if boldest else []
        for agent, self._caution in candidates:
            policies.append(export(agent))
        try:
            if not self.is_held_out_unseen:
                raise CannotTell(
                    "This version goes on from weights that may have learned from the episodes which would judge it. "
                    "Train a new job without init_from."
                )
            judging = methods_for(self._held_out, factory, self._behaviour(last), _JUDGING_MODELS, fitter)
            if len(policies) > 1:
                episodes = self._validation or self._training
                choosing = methods_for(episodes, factory, self._behaviour(last), _CHOOSING_MODELS, fitter)[0]
                # A canary will make sure of the gain, so the best guess is what it should try.
                chosen = boldest_supported(choosing, policies, 0 if has_canary else _STANDARD_ERRORS_TO_STRAY)
            estimate = judge(judging, policies[chosen], self._logged)
        except CannotTell as cause:
            estimate = undecided(self._logged, str(cause))
        if chosen == 0 < len(policies) - 1:
            estimate.reason = f"{estimate.reason} With no sure gain in sight, it keeps to what the log mostly did."
        agent, self._caution = candidates[chosen]
        return agent, estimate

    def unfinished_estimate(self) -> Estimate:
        return undecided(self._logged, "The job was stopped before this version was judged. Resume it for a verdict.")


def _end_at_deadline(log: dict[str, Episode], clock: Clock) -> dict[str, Episode]:
    """A log does not say why an episode was cut. Where it has a clock, that tells time-outs from mere pieces."""
    starts = {episode.observations[0].tobytes() for episode in log.values()}
    for episode in log.values():
        goes_on = episode.observations[-1].tobytes() in starts
        clock.see(episode.observations, episode.terminated, timed_out=not (episode.terminated or goes_on))
    if clock.time_limit == "cuts":
        return log
    deadline = clock.deadline
    return {
        name: dataclasses.replace(episode, terminated=True) if deadline is None or deadline.ends(episode) else episode
        for name, episode in log.items()
    }
