"""DDPG (Lillicrap et al., arXiv 1509.02971, Algorithm 1).

An actor π(x) stands in for the arg max over continuous actions, and a critic Q(x, u) judges it. A bar marks a target
network. Actions are scaled to [-1, 1], and the explorer adds the paper's noise to them.

`twin`, `target_noise` and `actor_every` are TD3's three changes (Fujimoto et al., arXiv 1802.09477). With `twin`, Q̄ is
the lower of two critics, and both are fitted to it.
"""

import numpy as np

from policyserve.encoding.actions import Ranges
from policyserve.schema.hyperparameters import Hyperparameters
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.critic import Critic
from policyserve_trainer.agents.replay import Batch
from policyserve_trainer.networks.encoders import Encoder
from policyserve_trainer.networks.mlp import Mlp
from policyserve_trainer.networks.optimiser import Network
from policyserve_trainer.state import Stateful

_EFFORT_BATCHES = 16


class Ddpg(Stateful):
    def __init__(self, encoder: Encoder, actions: Ranges, config: Hyperparameters, rng: np.random.Generator) -> None:
        self.encoder, self.critic, self._config = encoder, Critic(encoder.features, actions, config, rng), config
        online = Mlp([encoder.features, *config.hidden_sizes, actions.leaf.size], config.actor_layer_norm)
        self.actor = Network(online.initialised(rng, 3e-3), config, config.actor_learning_rate, 0.0, config.averaging)
        """It gives the action before tanh."""
        self.policy, self.networks, self.rng = self.actor, self.critic.networks | {"actor": self.actor}, rng
        self.effort_correlation = 0.0
        self.persistent = ("encoder", "critic", "actor", *["rng"] * bool(config.target_noise))
        self.persistent += ("effort_correlation",) * bool(config.restraint)
        self.imitation = config.imitation

    def act(self, observation: Array, mask: Array | None) -> Array:
        """π(x), as (dimensions,)."""
        return np.tanh(self.actor.online(self.encoder(observation[None]))[0])  # type: ignore[no-any-return]

    def update(self, batch: Batch) -> None:
        actor, critic, config = self.actor, self.critic, self._config
        x, x_next = self.encoder(batch.observations), self.encoder.target(batch.next_observations)  # (batch, features)

        # Step the critic on ½ (y - Q(x, u))², where y = r + d · Q̄(x', π̄(x')). A quantile critic uses QR-DQN's loss.
        # The batch has u, r and d. With n-step returns, r sums n rewards and d is gamma^n; d is 0 after a termination.
        u_next = np.tanh(actor.target(x_next))  # (batch, dimensions)
        if config.target_noise:
            u_next = _with_noise(u_next, config.target_noise, self.rng)
        critic.fit(x, batch, critic.target(x_next, u_next), self.encoder)
        # θ̄ ← τ θ + (1 - τ) θ̄, for the weights θ of each network
        critic.move_target()
        if critic.network.steps % config.actor_every:
            return

        # Step the actor on -Q(x, π(x)). By the chain rule, that follows ∇θ π(x) · ∇u Q(x, u) at u = π(x).
        before_tanh = actor.online(x)
        u = np.tanh(before_tanh)
        ascent = critic.gradient_to_action(x, u)
        if self.imitation:
            ascent = _with_cloning(ascent, batch.actions - u, self.imitation)
        # The loss's gradient at before_tanh, where 1 - u² is tanh's slope. The paper has no penalty on before_tanh².
        penalty = config.saturation_penalty + (config.restraint and self._restraint(batch) * _size(ascent))
        actor.descend((penalty * before_tanh - ascent * (1 - u * u)) / len(x))
        actor.move_target()

    def _restraint(self, batch: Batch) -> float:
        """It follows the share of the rewards' variance that is a cost of effort.

        Only the first batches can show that, because they hold the random actions of the warm-up.
        """
        if self.actor.steps < _EFFORT_BATCHES:
            effort, rewards = np.square(batch.actions).sum(axis=1), batch.returns - batch.returns.mean()
            correlation = np.mean((effort - effort.mean()) * rewards) / (effort.std() * rewards.std() + 1e-300)
            self.effort_correlation += float(correlation) / _EFFORT_BATCHES
        return self._config.restraint * min(self.effort_correlation, 0) ** 2


def _size(term: Array) -> float:
    """The root mean square."""
    return float(np.sqrt(np.mean(term * term))) + 1e-12


def _with_noise(u: Array, deviation: float, rng: np.random.Generator) -> Array:
    noise = deviation * rng.standard_normal(u.shape, np.float32).clip(-2.5, 2.5)
    return np.asarray(u + noise).clip(-1, 1)


def _with_cloning(ascent: Array, to_logged: Array, weight: float) -> Array:
    """For a log: add a pull toward its actions (after Fujimoto and Gu, arXiv 2106.06860).

    Both terms are scaled to unit size. The policy then strays from the log by a multiple of the log's own spread,
    1 / sqrt(weight² - 1), whatever the units: far from a noisy controller, and hardly at all from a precise one.
    """
    return ascent / _size(ascent) + to_logged * (weight / _size(to_logged))
