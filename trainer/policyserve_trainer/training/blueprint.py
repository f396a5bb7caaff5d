"""The spaces and values of one job, from which its learners, buffers and policy files are made."""

from dataclasses import dataclass

import numpy as np

from policyserve.actions import ActionCodec, Choices
from policyserve.codec import ObservationCodec
from policyserve.policy.file import PolicyMetadata
from policyserve_trainer.export import export
from policyserve_trainer.learning.config import Config
from policyserve_trainer.learning.critic import Critic
from policyserve_trainer.learning.learner import Learner, load_weights, make_learner
from policyserve_trainer.learning.network import Mlp
from policyserve_trainer.learning.replay import Replay
from policyserve_trainer.learning.state import State


@dataclass(frozen=True)
class Blueprint:
    observations: ObservationCodec
    actions: ActionCodec
    masked: bool
    config: Config
    seed: int

    def generator(self, purpose: str, step: int = 0) -> np.random.Generator:
        """A stream of its own for each purpose, so that drawing more for one changes no other."""
        return np.random.default_rng([self.seed, step, *purpose.encode()])

    def learner(self, weights: State | None = None) -> Learner:
        learner = make_learner(self.observations, self.actions, self.config, self.generator("weights"))
        if weights is not None:
            load_weights(learner, weights)
        return learner

    def replay(self, capacity: int) -> Replay:
        if isinstance(self.actions, Choices):
            return Replay(capacity, self.observations.width, 1, self.actions.count if self.masked else 0)
        return Replay(capacity, self.observations.width, self.actions.leaf.size, 0)

    def export(self, learner: Learner, settled: Critic | None = None, behaviour: Mlp | None = None) -> bytes:
        metadata = PolicyMetadata(
            observation_space=self.observations.space,
            action_space=self.actions.space,
            gamma=self.config.gamma,
            quantiles=learner.critic.quantiles,
            requires_mask=self.masked,
            settled=settled is not None,
        )
        return export(learner, metadata, settled or learner.critic, behaviour)
