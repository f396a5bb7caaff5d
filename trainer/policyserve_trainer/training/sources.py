"""Where transitions come from: an environment, or logged experience."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from policyserve.actions import Ranges
from policyserve.episodes import Episode
from policyserve.policy.calibration import predicted_at
from policyserve.policy.file import Policy
from policyserve.reports import Estimate, Mean
from policyserve.spaces import Array
from policyserve_trainer.environments.clock import Clock
from policyserve_trainer.environments.rollouts import Player, overrun_for
from policyserve_trainer.learning.exploration import Explorer, random_action
from policyserve_trainer.learning.learner import Learner
from policyserve_trainer.learning.replay import CUT, EXPLORED, TERMINATED, TIMED_OUT, Replay
from policyserve_trainer.learning.state import State, Stateful
from policyserve_trainer.training.blueprint import Blueprint
from policyserve_trainer.training.evaluation import TRAINING_SEEDS, fresh_seeds

# How often settling's episodes leave the policy, so that it also sees what follows the other actions.
_DEVIATION_RATES = (0.0, 0.02, 0.1, 0.3)
_EPISODES_PER_OVERRUN = 9
MOST_SETTLING_STEPS = 100_000


class Source(Protocol):
    replay: Replay
    clock: Clock
    logged: bool
    episode_length: int
    """0 between episodes."""
    longest_episode: int
    scores: list[float]
    """The returns of finished training episodes, until the reader clears them."""

    def advance(self, step: int) -> bool:
        """Take one step, and say whether an update is due."""

    def cut_episode(self) -> None: ...

    def settling_replay(self, policy: Policy, step: int, most_steps: int) -> Replay:
        """The experience that this policy's returns are fitted to."""

    def estimate(self, policy: Policy) -> Estimate | None: ...


class EnvironmentSource(Stateful):
    """Its state is whole only between episodes: each episode is seeded, so the environment's own is never needed."""

    persistent = ("replay", "clock", "explorer", "seeds", "longest_episode")
    logged = False

    def __init__(
        self, blueprint: Blueprint, player: Player, clock: Clock, learner: Learner, steps: int, trained: bool
    ) -> None:
        self._blueprint, self._player, self._simulator, self._learner = blueprint, player, player.simulator, learner
        self.replay, self.clock = blueprint.replay(min(blueprint.config.buffer_size, steps)), clock
        self.explorer = Explorer(blueprint.actions, blueprint.config, blueprint.generator("exploration"), trained)
        self.seeds = blueprint.generator("episodes")
        self.episode_length = self.longest_episode = 0
        self.scores: list[float] = []
        self._score = 0.0
        self._watched: list[Array] = []

    def restore(self, state: State) -> None:
        super().restore(state)
        self.replay.time_limit_ends = self.clock.time_limit == "ends"

    def advance(self, step: int) -> bool:
        simulator, actions, config = self._simulator, self._blueprint.actions, self._blueprint.config
        if not self.episode_length:
            self._start_episode()
        observation = simulator.row
        chosen, explored = self.explorer.choose(step, self._greedy, simulator.mask)
        executed = actions.decode(chosen[None])
        if isinstance(actions, Ranges):
            chosen = actions.encode(executed)
        reward, terminated, timed_out = simulator.step(executed[0])
        self._observe()
        self._score += reward
        self.episode_length += 1
        capped = self.episode_length >= simulator.task.training_cap
        flags = TERMINATED * terminated | TIMED_OUT * timed_out | CUT * capped | EXPLORED * explored
        self.replay.add(observation, chosen, reward, simulator.row, simulator.mask, flags)
        if terminated or timed_out or capped:
            self.scores.append(self._score)
            self._end_episode(terminated, timed_out)
        return step >= config.warmup_steps and (step + 1) % config.train_every == 0

    def _greedy(self) -> Array:
        return self._learner.act(self._simulator.row, self._simulator.mask)

    def _observe(self) -> None:
        self._learner.normaliser.observe(self._simulator.row[None])
        if self.clock.is_watching:
            self._watched.append(self._simulator.row)

    def _start_episode(self) -> None:
        self._simulator.reset(TRAINING_SEEDS[int(self.seeds.random() * len(TRAINING_SEEDS))])
        self._observe()
        self.explorer.start_episode()
        self._score = 0.0

    def _end_episode(self, terminated: bool, timed_out: bool) -> None:
        if self._watched:
            self.clock.see(np.array(self._watched), terminated, timed_out)
            self._watched.clear()
        if timed_out or self.replay.time_limit_ends:
            self.replay.time_limit_ends = self.clock.time_limit == "ends"
        self.episode_length, self.longest_episode = 0, max(self.longest_episode, self.episode_length)

    def cut_episode(self) -> None:
        if self.episode_length:
            self.replay.cut()
            self._end_episode(terminated=False, timed_out=False)

    def settling_replay(self, policy: Policy, step: int, most_steps: int) -> Replay:
        """The policy's own episodes as far as the budget goes, and for the rest the newest steps of training."""
        blueprint, config = self._blueprint, self._blueprint.config
        wanted = config.settle_steps or min(max(min(5 * step, 24_000), step), MOST_SETTLING_STEPS)
        replay, rng, count = blueprint.replay(wanted), blueprint.generator("settling", step), 0
        replay.time_limit_ends = self.clock.time_limit == "ends"

        def deviation(at: int, mask: Array | None) -> Array | None:
            if rng.random() >= (0.5 if at == 0 else _DEVIATION_RATES[count % len(_DEVIATION_RATES)]):
                return None
            action: Array = blueprint.actions.decode(random_action(blueprint.actions, mask, rng)[None])[0]
            return action

        simulator, start = self._simulator, self._simulator.calls
        while (left := min(wanted, most_steps) + start - simulator.calls) > 0:
            count += 1
            # A return goes on past the time limit, so some episodes must show what happens there.
            overrun = overrun_for(config.gamma) * (count % _EPISODES_PER_OVERRUN == 0)
            blueprint.store(self._player.play(policy, fresh_seeds(rng, 1)[0], left, overrun, deviation)[0], replay)
        replay.add_newest(self.replay, wanted - replay.size)
        return replay

    def estimate(self, policy: Policy) -> Estimate | None:
        return None


class ExperienceSource(Stateful):
    """A fixed log. One episode in ten is held out, for the estimate."""

    persistent = ()
    logged = True
    episode_length = 0

    def __init__(
        self, blueprint: Blueprint, episodes: Sequence[Episode], clock: Clock, learner: Learner, trained: bool
    ) -> None:
        self.clock, self.longest_episode = clock, max(episode.steps for episode in episodes)
        episodes = _end_at_deadline(episodes, clock)
        order = blueprint.generator("holdout").permutation(len(episodes))
        held = max(len(episodes) // 10, 1)
        self._held_out = [episodes[index] for index in order[:held]]
        self._episodes = [episodes[index] for index in order[held:]] or self._held_out
        self._gamma = blueprint.config.gamma
        self.replay = blueprint.replay(sum(episode.steps for episode in self._episodes))
        for episode in self._episodes:
            blueprint.store(episode, self.replay)
            if not trained:
                learner.normaliser.observe(episode.observations)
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
