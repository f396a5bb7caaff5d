"""QR-DQN (Dabney et al., arXiv 1710.10044)."""

import numpy as np

from policyserve.spaces import Array
from policyserve_trainer.learning.config import Config
from policyserve_trainer.learning.critic import Critic
from policyserve_trainer.learning.losses import add_cross_entropy_gradient, best_heads
from policyserve_trainer.learning.network import Pass
from policyserve_trainer.learning.normaliser import Normaliser
from policyserve_trainer.learning.replay import Batch
from policyserve_trainer.learning.state import Stateful

# In standard deviations of the returns: actions closer than this share the conservative penalty.
CQL_TEMPERATURE = 0.02


class QrDqn(Stateful):
    persistent = ("normaliser", "critic")

    def __init__(self, normaliser: Normaliser, actions: int, config: Config, rng: np.random.Generator) -> None:
        self.normaliser, self._config = normaliser, config
        self.critic = Critic(normaliser.features, actions, config, rng)
        self._acting = Pass(self.critic.network.online, 1)
        self._acting_outputs = self.critic.by_head(self._acting.outputs)
        self._no_mask = np.zeros((1, 0), np.bool_)
        self._next_heads = np.zeros(config.batch_size, np.int64)

    def act(self, row: Array, mask: Array | None) -> Array:
        """The greedy action, (1,), for one observation."""
        self.normaliser.encode(row[None], self._acting.inputs)
        self._acting.forward()
        action = np.empty(1, np.int64)
        best_heads(self._acting_outputs, self.critic.mean_from, self._no_mask if mask is None else mask[None], action)
        return action

    def anneal(self, progress: float) -> None:
        self.critic.network.anneal(progress)

    def update(self, batch: Batch) -> None:
        critic = self.critic
        self.normaliser.encode(batch.next_observations, critic.next.inputs)
        critic.next.forward()
        judge = critic.next_outputs
        if self._config.double_q:
            critic.now.inputs[:] = critic.next.inputs
            critic.now.forward()
            judge = critic.outputs
        best_heads(judge, critic.mean_from, batch.next_masks, self._next_heads)

        heads = batch.actions[:, 0].astype(np.int64)
        self.normaliser.encode(batch.observations, critic.now.inputs)
        critic.regress(batch, heads, self._next_heads)
        # The penalty on an action grows as its share of the log shrinks, and so with the number of actions.
        if weight := self._config.imitation / critic.heads:
            add_cross_entropy_gradient(
                critic.outputs, critic.mean_from, heads, CQL_TEMPERATURE, weight, critic.output_gradient
            )
        critic.step()
