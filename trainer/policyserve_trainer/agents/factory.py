"""The spaces and values of one job, from which its agents, buffers and policy files are made."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from policyserve.encoding.actions import ActionCodec, Choices
from policyserve.encoding.episodes import Deadline, Episode
from policyserve.encoding.history import History
from policyserve.encoding.masks import ObservedMask, find_observed_mask
from policyserve.encoding.observations import Leaf, ObservationCodec
from policyserve.policy.file import PolicyMetadata
from policyserve.schema.hyperparameters import Hyperparameters
from policyserve.schema.spaces import MaskLayout
from policyserve_trainer.agents.agent import Agent, load_weights
from policyserve_trainer.agents.coverage import Coverage
from policyserve_trainer.agents.critic import Critic
from policyserve_trainer.agents.ddpg import Ddpg
from policyserve_trainer.agents.export import export
from policyserve_trainer.agents.familiarity import Familiarity
from policyserve_trainer.agents.qrdqn import QrDqn
from policyserve_trainer.agents.replay import Replay
from policyserve_trainer.agents.row_format import RowFormat, row_format
from policyserve_trainer.agents.support import Support
from policyserve_trainer.networks.convolution import Convolutional
from policyserve_trainer.networks.encoders import Encoder, Normaliser
from policyserve_trainer.networks.window import Window
from policyserve_trainer.state import State


@dataclass(frozen=True)
class Factory:
    observations: ObservationCodec
    actions: ActionCodec
    config: Hyperparameters
    seed: int
    requires_mask: bool = False
    mask_layout: MaskLayout = "combinations"
    history_length: int = 1

    @cached_property
    def history(self) -> History:
        return History(self.observations, self.actions, self.history_length)

    @cached_property
    def observed_mask(self) -> ObservedMask | None:
        return find_observed_mask(self.observations, self.actions)

    @property
    def has_masks(self) -> bool:
        return self.requires_mask or self.observed_mask is not None

    def generator(self, purpose: str, step: int = 0) -> np.random.Generator:
        """A stream of its own for each purpose, so that drawing more for one changes no other."""
        return np.random.default_rng([self.seed, step, *purpose.encode()])

    @property
    def pictures(self) -> list[Leaf]:
        return self.observations.pictures if self.config.convolve else []

    def fixed_encoder(self, normalise: bool) -> Normaliser | Window:
        """Of all but the pictures, where those are convolved."""
        normaliser = Normaliser(self.observations, normalise, self.pictures)
        return Window(self.history, normaliser) if self.history.slots else normaliser

    def agent(self, weights: State | None = None) -> Agent:
        config, rng = self.config, self.generator("weights")
        encoder: Encoder = self.fixed_encoder(config.normalise)
        if self.pictures:
            encoder = Convolutional(self.history, encoder, config, rng)
        agent: Agent
        if isinstance(self.actions, Choices):
            agent = QrDqn(encoder, self.actions, self.config, rng)
        else:
            agent = Ddpg(encoder, self.actions, self.config, rng)
        if weights is not None:
            load_weights(agent, weights)
        return agent

    @cached_property
    def rows(self) -> RowFormat:
        return row_format(self.observations, self.pictures)

    def replay(self, capacity: int) -> Replay:
        if isinstance(self.actions, Choices):
            return Replay(capacity, self.rows, 1, self.actions.count * self.has_masks, self.history)
        return Replay(capacity, self.rows, self.actions.leaf.size, 0, self.history)

    def store(self, episode: Episode, replay: Replay) -> None:
        masks = episode.masks if self.has_masks else None
        if self.observed_mask:
            masks = self.observed_mask.narrow(masks, episode.observations)
        actions = self.actions.encode(episode.actions)
        replay.add_episode(episode.observations, actions, episode.rewards, masks, episode.terminated)

    def export(
        self,
        agent: Agent,
        replay: Replay,
        settled: Critic | None = None,
        support: Support | None = None,
        deadline: Deadline | None = None,
    ) -> bytes:
        """`replay` holds what the agent learned from."""
        coverage = None
        if replay.size:
            familiarity = Familiarity.of(replay, agent.encoder, self.observations)
            coverage = Coverage.of(replay, self.config.gamma, self.actions, familiarity)
        metadata = PolicyMetadata(
            observation_space=self.observations.space,
            action_space=self.actions.space,
            gamma=self.config.gamma,
            quantiles=agent.critic.quantiles,
            settled=settled is not None,
            requires_mask=self.requires_mask,
            mask_layout=self.observed_mask.layout if self.observed_mask else self.mask_layout,
            observes_mask=self.observed_mask is not None,
            deadline=deadline,
            history=self.history_length,
            requires_memory=self.history_length > 1,
        )
        return export(agent, metadata, settled or agent.critic, coverage, support)
