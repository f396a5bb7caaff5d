"""Transitions from logged experience."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from policyserve.encoding.episodes import Episode
from policyserve.policy.calibration import predicted_at
from policyserve.policy.file import Policy
from policyserve.schema.reports import Estimate, Mean
from policyserve_trainer.agents.agent import Agent
from policyserve_trainer.agents.clock import Clock
from policyserve_trainer.agents.factory import Factory
from policyserve_trainer.agents.replay import Replay
from policyserve_trainer.state import Stateful


class ExperienceSource(Stateful):
    """A fixed log. One episode in ten is held out, for the estimate."""

    persistent = ()
    logged = True
    episode_length = 0

    def __init__(
        self, factory: Factory, episodes: Sequence[Episode], clock: Clock, agent: Agent, trained: bool
    ) -> None:
        self.clock, self.longest_episode = clock, max(episode.steps for episode in episodes)
        episodes = _end_at_deadline(episodes, clock)
        order = factory.generator("holdout").permutation(len(episodes))
        held = max(len(episodes) // 10, 1)
        self._held_out = [episodes[index] for index in order[:held]]
        self._episodes = [episodes[index] for index in order[held:]] or self._held_out
        self._gamma = factory.config.gamma
        self.replay = factory.replay(sum(episode.steps for episode in self._episodes))
        for episode in self._episodes:
            factory.store(episode, self.replay)
            if not trained:
                agent.encoder.observe(episode.observations)
        self.scores: list[float] = []

    def advance(self, step: int) -> bool:
        return True

    def cut_episode(self) -> None:
        """A log is always between episodes."""

    def settling_replay(self, policy: Policy, step: int, most_steps: int) -> Replay:
        return self.replay

    def estimate(self, policy: Policy) -> Estimate | None:
        predicted = Mean.of(predicted_at(policy, self._held_out, slice(1))[0])
        # The prediction runs on past a cut, so the logged return must too: at the log's usual late reward and risk.
        late = np.concatenate([episode.rewards[episode.steps // 2 :] for episode in self._episodes])
        survival = 1 - sum(episode.terminated for episode in self._episodes) / self.replay.size
        tail = float(late.mean()) / (1 - self._gamma * survival) if self._gamma * survival < 1 else 0.0
        logged = Mean.of([episode.returns(self._gamma, tail)[0] for episode in self._held_out])
        return Estimate(
            predicted_return=predicted.value,
            predicted_return_standard_error=predicted.standard_error,
            logged_return=logged.value,
            logged_return_standard_error=logged.standard_error,
            episodes=len(self._held_out),
        )


def _end_at_deadline(episodes: Sequence[Episode], clock: Clock) -> Sequence[Episode]:
    """A log does not say why an episode was cut. Where it has a clock, that tells time-outs from mere pieces."""
    starts = {episode.observations[0].tobytes() for episode in episodes}
    for episode in episodes:
        goes_on = episode.observations[-1].tobytes() in starts
        clock.see(episode.observations, episode.terminated, timed_out=not (episode.terminated or goes_on))
    if clock.time_limit == "cuts":
        return episodes
    deadline = clock.deadline
    return [
        dataclasses.replace(episode, terminated=True) if deadline is None or deadline.ends(episode) else episode
        for episode in episodes
    ]
