"""DDPG (Lillicrap et al., arXiv 1509.02971). Actions are scaled to [-1, 1]."""

import numpy as np

from policyserve.spaces import Array
from policyserve_trainer.learning.config import Config
from policyserve_trainer.learning.critic import Critic
from policyserve_trainer.learning.losses import actor_gradient, with_cloning
from policyserve_trainer.learning.network import Mlp, Pass
from policyserve_trainer.learning.normaliser import Normaliser
from policyserve_trainer.learning.optimiser import Trained
from policyserve_trainer.learning.replay import Batch
from policyserve_trainer.learning.state import Stateful


class Ddpg(Stateful):
    persistent = ("normaliser", "critic", "actor")

    def __init__(self, normaliser: Normaliser, dimensions: int, config: Config, rng: np.random.Generator) -> None:
        self.normaliser, self._config = normaliser, config
        self.critic = Critic(normaliser.features + dimensions, 1, config, rng)
        actor = Mlp([normaliser.features, *config.hidden_sizes, dimensions], layer_norm=False)
        actor.initialise(rng, last_bound=3e-3)
        self.actor = Trained(actor, config, config.actor_learning_rate)
        self._acting = Pass(actor, 1)
        self._now, self._next = Pass(actor, config.batch_size), Pass(self.actor.target, config.batch_size)
        self._only_head = np.zeros(config.batch_size, np.int64)
        self._minus_mean_gradient = np.zeros_like(self.critic.now.output_gradient)
        averaged = self._minus_mean_gradient[:, self.critic.mean_from :]
        averaged[:] = -1 / averaged.size

    def act(self, row: Array, mask: Array | None) -> Array:
        """The policy's action, (dimensions,), for one observation."""
        self.normaliser.encode(row[None], self._acting.inputs)
        action: Array = np.tanh(self._acting.forward()[0])
        return action

    def anneal(self, progress: float) -> None:
        self.critic.network.anneal(progress)
        self.actor.anneal(progress)

    def update(self, batch: Batch) -> None:
        critic, features = self.critic, self.normaliser.features
        self.normaliser.encode(batch.next_observations, self._next.inputs)
        critic.next.inputs[:, :features] = self._next.inputs
        critic.next.inputs[:, features:] = np.tanh(self._next.forward())
        critic.next.forward()

        taken = batch.actions
        self.normaliser.encode(batch.observations, self._now.inputs)
        critic.now.inputs[:, :features], critic.now.inputs[:, features:] = self._now.inputs, taken
        critic.regress(batch, self._only_head, self._only_head)
        critic.step()

        actions = np.tanh(self._now.forward())
        critic.now.inputs[:, features:] = actions
        critic.now.forward()
        critic.now.output_gradient[:] = self._minus_mean_gradient
        gradient = critic.now.backward_to_inputs()[:, features:].copy()
        if self._config.imitation:
            gradient = with_cloning(gradient, actions, taken, self._config.imitation)
        actor_gradient(self._now.outputs, actions, gradient, self._config.saturation_penalty, self._now.output_gradient)
        self._now.backward()
        self.actor.step()
