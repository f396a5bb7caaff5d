"""QR-DQN (Dabney et al., arXiv 1710.10044, Algorithm 1).

For each action the critic gives N locations θ_i(x, a) of the return, at the quantiles τ_i = (2i - 1) / 2N. A bar marks
the target network. Q(x, a) is their mean; with `mean_weight`, it is one more output, which is fitted by squared loss.
"""

import numpy as np

from policyserve.encoding.actions import Choices
from policyserve.schema.hyperparameters import Hyperparameters
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.critic import Critic
from policyserve_trainer.agents.replay import Batch
from policyserve_trainer.networks.encoders import Encoder
from policyserve_trainer.state import Stateful

_NO_MASK = np.zeros((1, 0), np.bool_)


class QrDqn(Stateful):
    persistent = ("encoder", "critic")

    def __init__(self, encoder: Encoder, actions: Choices, config: Hyperparameters, rng: np.random.Generator) -> None:
        self.encoder, self.critic, self._config = encoder, Critic(encoder.features, actions, config, rng), config
        self.policy, self.networks = self.critic.network, self.critic.networks
        self.imitation = config.imitation

    def act(self, observation: Array, mask: Array | None) -> Array:
        """arg max Q(x, ·) over the allowed actions, as (1,). The explorer makes that epsilon-greedy."""
        theta = self.critic.for_each_action(self.encoder(observation[None]))
        return self.critic.best_action(theta, _NO_MASK if mask is None else mask[None])

    def update(self, batch: Batch) -> None:
        critic, config = self.critic, self._config
        x, x_next = self.encoder(batch.observations), self.encoder.target(batch.next_observations)  # (batch, features)

        # a* = arg max Q̄(x', ·), one action for all quantiles. Double Q-learning takes the arg max of Q instead.
        theta_next = critic.target_for_each_action(x_next)  # (batch, actions, N), or N + 1 with the mean
        a_star = critic.best_action(critic.for_each_action(x_next) if config.double_q else theta_next, batch.next_masks)

        # The batch has a, r and d. With n-step returns, r sums n rewards and d is gamma^n; d is 0 after a termination.
        # The targets are y_j = r + d · θ̄_j(x', a*), and the errors are e = y_j - θ_i(x, a).
        # Step on the sum over i of the mean over j of |τ_i - [e < 0]| · Huber_κ(e) / κ. The paper has no division by κ.
        # `imitation` is for logs: it adds a penalty on the actions that they lack.
        critic.fit(x, batch, theta_next[np.arange(len(x)), a_star], self.encoder, conservatism=self.imitation)

        # After every `target_every` updates, the target's weights move `tau` of the way. The paper's copy is `tau` 1.
        critic.move_target()
