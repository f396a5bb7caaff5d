"""QR-DQN (Dabney et al., arXiv 1710.10044, Algorithm 1).

For each action the critic gives N locations θ_i(x, a) of the return, at the quantiles τ_i = (2i - 1) / 2N. A bar marks
the target network. Q(x, a) is their mean; with `mean_weight`, it is one more output, which is fitted by squared loss.
Preset `paper` has no `mean_weight`, `double_q` or `imitation`, and spans one step.
"""

from functools import partial

import numpy as np

from policyserve.encoding.actions import Choices
from policyserve.schema.hyperparameters import Hyperparameters
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.critic import Critic, Loss
from policyserve_trainer.agents.replay import Batch
from policyserve_trainer.kernel import kernel
from policyserve_trainer.networks.encoders import Encoder
from policyserve_trainer.state import Stateful

_NO_MASK = np.zeros((1, 0), np.bool_)


class QrDqn(Stateful):
    persistent = ("encoder", "critic")

    def __init__(self, encoder: Encoder, actions: Choices, config: Hyperparameters, rng: np.random.Generator) -> None:
        self.encoder, self._config, self.imitation = encoder, config, config.imitation
        self.critic = Critic(encoder.features, actions, quantile_loss(config), config, rng)
        self.policy, self.networks = self.critic.network, self.critic.networks

    def act(self, observation: Array, mask: Array | None) -> Array:
        """arg max Q(x, ·), as (1,). exploration.py makes that epsilon-greedy."""
        theta = self.critic.for_each_action(self.encoder(observation[None]))
        return greedy(theta, self.critic.quantiles, _NO_MASK if mask is None else mask[None])

    def update(self, batch: Batch) -> None:
        critic = self.critic
        x, x_next = self.encoder(batch.observations), self.encoder.target(batch.next_observations)  # (batch, features)
        # Over n steps, r sums their rewards and d is gamma^n. After a termination d is 0.
        r, d = critic.rewards_and_discounts(batch)  # (batch, 1)

        # a* = arg max Q̄(x', ·), one action for all quantiles. Double Q-learning takes the arg max of Q instead.
        theta_next = critic.target_for_each_action(x_next)  # (batch, actions, N)
        chooser = critic.for_each_action(x_next) if self._config.double_q else theta_next
        a_star = greedy(chooser, critic.quantiles, batch.next_masks)

        y = r + d * theta_next[np.arange(len(x)), a_star]  # (batch, N)
        # One step of Adam, for the encoder too, on the loss below between θ(x, a) and y.
        critic.fit(x, batch.actions, y, self.encoder, self.imitation)
        # After every `target_every` updates, the target's weights move `tau` of the way. The paper's copy is `tau` 1.
        critic.move_target()


def quantile_loss(config: Hyperparameters) -> Loss:
    return partial(_loss_gradient, config.quantiles, config.kappa, config.mean_weight)


@kernel
def _loss_gradient(n: int, kappa: float, mean_weight: float, theta: Array, y: Array) -> Array:
    """The gradient at θ of Σ_i (1/N) Σ_j |τ_i - [e < 0]| · Huber_κ(e) / κ, where e = y_j - θ_i.

    The paper does not divide by κ, which at its κ of 1 is the same. Huber's slope is s = clip(e, -κ, κ). Since s has
    the sign of e, |τ - [e < 0]| · s is s / 2 + (τ - ½) · |s|.
    """
    half, tau = np.float32(0.5), ((np.arange(n) + 0.5) / n).astype(np.float32)
    # At κ = 0, s / κ stands for the sign of e, which a tiny κ gives without a second loop.
    limit = np.float32(max(kappa, 1e-30))
    gradient, total, tau_less_half = np.empty_like(theta), np.empty(n, np.float32), tau - half
    for b in range(len(theta)):
        total[:] = 0
        for j in range(n):
            y_j = y[b, j]
            for i in range(n):
                s = y_j - theta[b, i]
                s = limit if s > limit else s
                s = -limit if s < -limit else s
                total[i] += half * s + tau_less_half[i] * abs(s)
        for i in range(n):
            gradient[b, i] = total[i] * np.float32(-1 / (n * limit))
        if mean_weight:
            gradient[b, n] = mean_weight * (theta[b, n] - y[b, n])
    return gradient


@kernel
def greedy(theta: Array, n: int, masks: Array) -> Array:
    """(batch,): the allowed action with the highest Q. `masks` has no columns where all are allowed."""
    batch, actions, width = theta.shape
    chosen = np.zeros(batch, np.int64)
    for b in range(batch):
        highest = -np.inf
        for a in range(actions):
            q = theta[b, a, n] if width > n else theta[b, a].mean()
            if q > highest and (masks.shape[1] == 0 or masks[b, a]):
                chosen[b], highest = a, q
    return chosen
