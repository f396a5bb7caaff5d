"""Transitions from playing an environment."""

from collections.abc import Sequence

import numpy as np

from policyserve.encoding.actions import Ranges
from policyserve.encoding.episodes import Episode
from policyserve.policy.file import Policy
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.agent import Agent
from policyserve_trainer.agents.clock import Clock
from policyserve_trainer.agents.exploration import Explorer, random_action
from policyserve_trainer.agents.factory import Factory
from policyserve_trainer.agents.replay import CUT, EXPLORED, TERMINATED, TIMED_OUT, Replay
from policyserve_trainer.environments.rollouts import TRAINING_SEEDS, Player, fresh_seeds, overrun_for
from policyserve_trainer.state import State, Stateful

# How often settling's episodes leave the policy, so that it also sees what follows the other actions.
# Each pair is a chance at each step, and the least number of times in an episode. Short episodes are thus mostly
# random: their values have few steps to travel, and training has already shown what follows the policy's own actions.
_DEVIATIONS = ((0.0, 0), (0.02, 8), (0.1, 12), (0.3, 12))
_EPISODES_PER_OVERRUN = 9


class EnvironmentSource(Stateful):
    """Its state is whole only between episodes: each episode is seeded, so the environment's own is never needed."""

    persistent = ("replay", "clock", "explorer", "seeds", "longest_episode")

    def __init__(self, factory: Factory, player: Player, clock: Clock, agent: Agent, steps: int, trained: bool) -> None:
        self._factory, self._player, self._simulator, self._agent = factory, player, player.simulator, agent
        self.replay, self.clock = factory.replay(min(factory.config.buffer_size, steps)), clock
        self.explorer = Explorer(factory.actions, factory.config, factory.generator("exploration"), trained)
        self.seeds = factory.generator("episodes")
        self.episode_length = self.longest_episode = 0
        self.scores: list[float] = []
        self._score, self._seen = 0.0, np.zeros((1, 0))
        """The newest observation, stacked."""
        self._watched: list[Array] = []

    def restore(self, state: State) -> None:
        super().restore(state)
        self.replay.time_limit_ends = self.clock.time_limit == "ends"

    def advance(self, step: int) -> bool:
        simulator, actions, config = self._simulator, self._factory.actions, self._factory.config
        if not self.episode_length:
            self._start_episode()
        observation = simulator.row
        chosen, explored = self.explorer.choose(step, self._greedy, simulator.mask)
        executed = actions.decode(chosen[None])
        if isinstance(actions, Ranges):
            chosen = actions.encode(executed)[0]
        reward, terminated, timed_out = simulator.step(executed[0])
        history = self._factory.history
        self._observe(history.advance(self._seen, chosen[None]) if history.slots else self._seen)
        self.explorer.hear(step, reward)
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
        return self._agent.act(self._seen[0], self._simulator.mask)

    def _observe(self, memory: Array) -> None:
        self._seen = self._factory.history.stack(self._simulator.row[None], memory)
        self._agent.encoder.observe(self._seen)
        if self.clock.is_watching:
            self._watched.append(self._simulator.row)

    def _start_episode(self) -> None:
        self._simulator.reset(TRAINING_SEEDS[int(self.seeds.random() * len(TRAINING_SEEDS))])
        self._observe(self._factory.history.blank(1))
        self.explorer.start_episode()
        self._score = 0.0

    def _end_episode(self, terminated: bool, timed_out: bool) -> None:
        if self._watched:
            self.clock.see(np.array(self._watched), terminated, timed_out)
            self._watched.clear()
        if timed_out or self.replay.time_limit_ends:
            self.replay.time_limit_ends = self.clock.time_limit == "ends"
        self.episode_length, self.longest_episode = 0, max(self.longest_episode, self.episode_length)

    def support(self, agent: Agent) -> None:
        """Exploration reaches every action."""

    def held_out(self, agent: Agent) -> None:
        """There is always more experience to be had."""

    def cut_episode(self) -> None:
        if self.episode_length:
            self.replay.cut()
            self._end_episode(terminated=False, timed_out=False)

    def settling_replay(
        self, policy: Policy, step: int, most_steps: int, most_kept: int, played: Sequence[Episode]
    ) -> tuple[Replay, int]:
        """What the policy has `played`, more of that as far as the budget goes, and the newest steps of training."""
        factory, config = self._factory, self._factory.config
        usual = min(max(min(5 * step, 14_000), step), most_kept)
        wanted = min(config.settle_steps or usual, max(most_steps, 0))
        trained = min(self.replay.size, most_kept)
        played = [episode.part(0, most_kept // len(played) + 1) for episode in played]
        replay = factory.replay(sum(len(episode.rewards) for episode in played) + wanted + trained)
        for episode in played:
            factory.store(episode, replay)
        rng, count = factory.generator("settling", step), 0
        replay.time_limit_ends = self.clock.time_limit == "ends"

        def deviation(at: int, mask: Array | None) -> Array | None:
            rate, times = _DEVIATIONS[count % len(_DEVIATIONS)]
            if rng.random() >= (0.5 if at == 0 else max(rate, times / max(self.longest_episode, 1))):
                return None
            action: Array = factory.actions.decode(random_action(factory.actions, mask, rng)[None])[0]
            return action

        simulator, start = self._simulator, self._simulator.calls
        while (left := wanted + start - simulator.calls) > 0:
            count += 1
            # A return goes on past the time limit, so some episodes must show what happens there.
            overrun = overrun_for(config.gamma) * (count % _EPISODES_PER_OVERRUN == 0)
            factory.store(self._player.play(policy, fresh_seeds(rng, 1)[0], left, overrun, deviation)[0], replay)
        own_steps = replay.size
        replay.add_newest(self.replay, trained)
        return replay, own_steps
