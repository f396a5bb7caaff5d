"""DDPG (Lillicrap et al., arXiv 1509.02971, Algorithm 1).

An actor π(x) stands in for the arg max over continuous actions, and a critic Q(x, u) judges it. A bar marks a target
network, which starts as a copy. Actions are scaled to [-1, 1], and exploration.py adds the paper's noise to them.

Preset `paper` has a scalar critic, spans one step, and has none of the options below. `twin`, `target_noise` and
`actor_every` are after TD3 (Fujimoto et al., arXiv 1802.09477), which also delays the critics' target networks. With
`twin`, Q̄ is the lower of two critics, and both are fitted to it.
"""

import numpy as np

from policyserve.encoding.actions import Ranges
from policyserve.schema.hyperparameters import Hyperparameters
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.critic import Critic
from policyserve_trainer.agents.qrdqn import quantile_loss
from policyserve_trainer.agents.replay import Batch
from policyserve_trainer.networks.encoders import Encoder
from policyserve_trainer.networks.mlp import Mlp
from policyserve_trainer.networks.optimiser import Network
from policyserve_trainer.state import Stateful

_EFFORT_BATCHES = 16


class Ddpg(Stateful):
    def __init__(self, encoder: Encoder, actions: Ranges, config: Hyperparameters, rng: np.random.Generator) -> None:
        loss = _squared_loss if config.critic == "scalar" else quantile_loss(config)
        self.encoder, self.critic, self._config = encoder, Critic(encoder.features, actions, loss, config, rng), config
        online = Mlp([encoder.features, *config.hidden_sizes, actions.leaf.size], config.actor_layer_norm)
        online.initialised(rng, last_bound=3e-3)
        self.actor = Network(online, config, config.actor_learning_rate, averaging=config.averaging)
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
        # Over n steps, r sums their rewards and d is gamma^n. After a termination d is 0.
        r, d = critic.rewards_and_discounts(batch)  # (batch, 1)

        u_next = np.tanh(actor.target(x_next))  # π̄(x'): (batch, dimensions)
        if config.target_noise:
            u_next = _with_noise(u_next, config.target_noise, self.rng)
        y = r + d * critic.target(x_next, u_next)  # Q̄(x', π̄(x')): (batch, 1), or (batch, N) quantiles
        # One step of Adam, for the encoder too, on the loss below between Q(x, u) and y.
        critic.fit(x, batch.actions, y, self.encoder)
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
        penalty = config.saturation_penalty + (self._restraint(batch) * _size(ascent) if config.restraint else 0)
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


def _squared_loss(q: Array, y: Array) -> Array:
    """The gradient at Q of ½ (y - Q)²."""
    return np.asarray(q - y)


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
