"""Where transitions come from: an environment, or logged experience."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from policyserve.actions import Ranges
from policyserve.episodes import Episode
from policyserve.policy.calibration import predicted_at
from policyserve.policy.file import Policy
from policyserve.reports import Estimate
from policyserve.spaces import Array
from policyserve_trainer.environments.rollouts import LANES, Arena, Pulse, overrun_for
from policyserve_trainer.environments.task import seed_globals
from policyserve_trainer.learning.exploration import Explorer, random_action
from policyserve_trainer.learning.learner import Learner
from policyserve_trainer.learning.replay import CUT, EXPLORED, TERMINATED, Replay
from policyserve_trainer.learning.state import Stateful
from policyserve_trainer.training.blueprint import Blueprint
from policyserve_trainer.training.evaluation import TRAINING_SEEDS, fresh_seeds

# How often settling's episodes leave the policy, so that it also sees what follows the other actions.
_DEVIATION_RATES = (0.0, 0.02, 0.1, 0.3)


class Source(Protocol):
    replay: Replay
    logged: bool
    between_episodes: bool
    scores: list[float]
    """The returns of finished training episodes, until the reader clears them."""

    def advance(self, step: int) -> bool:
        """Take one step, and say whether an update is due."""

    def cut_episode(self) -> None: ...

    def settling_episodes(self, policy: Policy, step: int, pulse: Pulse) -> Sequence[Episode]: ...

    def estimate(self, policy: Policy) -> Estimate | None: ...


class EnvironmentSource(Stateful):
    """Its state is whole only between episodes: each episode is seeded, so the environment's own is never needed."""

    persistent = ("replay", "explorer", "seeds")
    logged = False

    def __init__(self, blueprint: Blueprint, arena: Arena, learner: Learner, steps: int, trained: bool) -> None:
        self._blueprint, self._arena, self._learner = blueprint, arena, learner
        self.replay = blueprint.replay(min(blueprint.config.buffer_size, steps))
        self.explorer = Explorer(blueprint.actions, blueprint.config, blueprint.generator("exploration"), trained)
        self.seeds = blueprint.generator("episodes")
        self.between_episodes = True
        self.scores: list[float] = []
        self._simulator = arena.for_training
        self._row = np.empty((1, blueprint.observations.width))
        self._stored: Array = self._row
        self._score, self._length = 0.0, 0

    def advance(self, step: int) -> bool:
        simulator, actions, config = self._simulator, self._blueprint.actions, self._blueprint.config
        if self.between_episodes:
            self._start_episode()
        chosen, explored = self.explorer.choose(step, self._greedy, simulator.mask)
        executed = actions.decode(chosen[None])
        if isinstance(actions, Ranges):
            chosen = actions.encode(executed)
        reward, terminated, cut = simulator.step(executed[0], self._row[0])
        following = self._learner.normaliser.observe(self._row)
        self._score += reward
        self._length += 1
        cut = cut or self._length >= self._arena.task.training_limit
        flags = TERMINATED * terminated | CUT * cut | EXPLORED * explored
        self.replay.add(self._stored, chosen, reward, following, simulator.mask, flags)
        self._stored = following
        if terminated or cut:
            self.between_episodes = True
            self.scores.append(self._score)
        return step >= config.warmup_steps and (step + 1) % config.train_every == 0

    def _greedy(self) -> Array:
        return self._learner.act(self._stored, self._simulator.mask)

    def _start_episode(self) -> None:
        seed = TRAINING_SEEDS[int(self.seeds.random() * len(TRAINING_SEEDS))]
        seed_globals(seed)
        self._simulator.reset(seed, self._row[0])
        self._stored = self._learner.normaliser.observe(self._row)
        self.explorer.start_episode()
        self.between_episodes, self._score, self._length = False, 0.0, 0

    def cut_episode(self) -> None:
        self.replay.cut()
        self.between_episodes = True

    def settling_episodes(self, policy: Policy, step: int, pulse: Pulse) -> Sequence[Episode]:
        config, actions = self._blueprint.config, self._blueprint.actions
        wanted = config.settle_steps or min(max(min(5 * step, 24_000), step), 100_000)
        rng = self._blueprint.generator("settling", step)

        def deviation(seed: int, at: int, mask: Array | None) -> Array | None:
            if rng.random() >= (0.5 if at == 0 else _DEVIATION_RATES[seed % len(_DEVIATION_RATES)]):
                return None
            action: Array = actions.decode(random_action(actions, mask, rng)[None])[0]
            return action

        episodes: list[Episode] = []
        gathered = 0
        while gathered < wanted:
            # A return goes on past the time limit, so some episodes must show what happens there.
            overrun = overrun_for(config.gamma) if len(episodes) % (8 * LANES) == LANES else 0
            for played in self._arena.play(policy, fresh_seeds(rng, LANES), pulse, overrun, deviation):
                episodes += played
                gathered += sum(len(episode.rewards) for episode in played)
        return episodes

    def estimate(self, policy: Policy) -> Estimate | None:
        return None


def fill_replay(blueprint: Blueprint, learner: Learner, episodes: Sequence[Episode]) -> Replay:
    replay = blueprint.replay(sum(len(episode.rewards) for episode in episodes))
    for episode in episodes:
        rows, actions = learner.normaliser.centre(episode.observations), blueprint.actions.encode(episode.actions)
        replay.add_episode(rows, actions, episode.rewards, episode.masks, episode.terminated)
    return replay


class ExperienceSource(Stateful):
    """A fixed log. One episode in ten is held out, for the estimate."""

    persistent = ()
    logged = True

    def __init__(self, blueprint: Blueprint, episodes: Sequence[Episode], learner: Learner, trained: bool) -> None:
        order = blueprint.generator("holdout").permutation(len(episodes))
        held = max(len(episodes) // 10, 1)
        self._held_out = [episodes[index] for index in order[:held]]
        self._episodes = [episodes[index] for index in order[held:]] or self._held_out
        self._gamma = blueprint.config.gamma
        if not trained:
            for episode in self._episodes:
                learner.normaliser.observe(episode.observations)
        self.replay = fill_replay(blueprint, learner, self._episodes)
        self.between_episodes = True
        self.scores: list[float] = []

    def advance(self, step: int) -> bool:
        return True

    def cut_episode(self) -> None:
        """A log is always between episodes."""

    def settling_episodes(self, policy: Policy, step: int, pulse: Pulse) -> Sequence[Episode]:
        return self._episodes

    def estimate(self, policy: Policy) -> Estimate | None:
        predicted, _ = predicted_at(policy, self._held_out, slice(1))
        # The prediction runs on past a cut, so the logged return must too: at the log's usual late reward and risk.
        late = np.concatenate([episode.rewards[episode.steps // 2 :] for episode in self._episodes])
        survival = 1 - sum(episode.terminated for episode in self._episodes) / self.replay.size
        tail = float(late.mean()) / (1 - self._gamma * survival) if self._gamma * survival < 1 else 0.0
        logged = [episode.returns(self._gamma, tail)[0] for episode in self._held_out]
        return Estimate(
            predicted_return=float(predicted.mean()), logged_return=float(np.mean(logged)), episodes=len(logged)
        )
