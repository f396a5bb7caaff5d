"""The return estimator that QR-DQN, DDPG and settling share."""

import math
from typing import NamedTuple

import numpy as np

from policyserve.encoding.actions import ActionCodec, Choices
from policyserve.policy.statistics import midpoints
from policyserve.schema.hyperparameters import Hyperparameters
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.losses import add_cross_entropy_gradient, bellman_targets, best_heads, critic_gradient
from policyserve_trainer.agents.replay import Batch
from policyserve_trainer.agents.return_scale import ReturnScale, standardise
from policyserve_trainer.networks.encoders import Encoder
from policyserve_trainer.networks.mlp import Mlp
from policyserve_trainer.networks.optimiser import Network
from policyserve_trainer.state import Stateful

# In standard deviations of the returns: actions closer than this share the conservative penalty.
CQL_TEMPERATURE = 0.02


class HeldOut(NamedTuple):
    """States and actions that a critic is not fitted to, and the whole returns that followed them."""

    x: Array
    actions: Array
    returns: Array


class Critic(Stateful):
    """It predicts `width` standardised numbers for a state and an action: N quantiles of the return, its mean, or both.

    A discrete action selects one of the network's heads, and a continuous one is an input. A prediction is valid until
    the next one of the same network.
    """

    def __init__(self, features: int, actions: ActionCodec, config: Hyperparameters, rng: np.random.Generator) -> None:
        scalar, self._config = config.critic == "scalar", config
        self.heads, self._action_inputs = (actions.count, 0) if isinstance(actions, Choices) else (1, actions.leaf.size)
        self.quantiles, self._mean_weight = (0, 1.0) if scalar else (config.quantiles, config.mean_weight)
        self.width = self.quantiles + (self._mean_weight > 0)
        self.mean_from = self.quantiles if self._mean_weight > 0 else 0
        """The mean is the average of the columns from this one on."""
        self._share_of_mean = (np.arange(self.width) >= self.mean_from) / np.float32(self.width - self.mean_from)
        sizes = [features + self._action_inputs, *config.hidden_sizes, self.heads * self.width]

        def network(averaging: float) -> Network:
            # Zero is the one first prediction that is the same in all units.
            online = Mlp(sizes, config.layer_norm).initialised(rng, last_bound=0.0 if config.normalise else 3e-3)
            return Network(online, config, config.learning_rate, config.weight_decay, averaging)

        self.network = network(config.averaging if isinstance(actions, Choices) else 0.0)
        self.twin = network(0.0) if config.twin else None
        """A second opinion, which only targets ask for."""
        self.networks = {"critic": self.network} | ({"twin": self.twin} if self.twin else {})
        self._copies = [copy for each in self.networks.values() for copy in each.copies]
        self.units, self.loss = ReturnScale(), 0.0
        self.persistent = ("network", "units", *["twin"] * config.twin)

    def by_head(self, outputs: Array) -> Array:
        return outputs.reshape(-1, self.heads, self.width)

    def for_each_action(self, x: Array) -> Array:
        """(batch, actions, width)"""
        return self.by_head(self.network.online(x))

    def target_for_each_action(self, x: Array) -> Array:
        return self.by_head(self.network.target(x))

    def best_action(self, predictions: Array, masks: Array) -> Array:
        """(batch,): the allowed action with the highest mean. `masks` has no columns where all are allowed."""
        return best_heads(predictions, self.mean_from, masks)

    def target(self, x: Array, actions: Array) -> Array:
        """(batch, width). Of twins, the prediction with the lower mean."""
        predictions, heads = self._run(self.network.target, x, actions)
        if self.twin:
            other = self._run(self.twin.target, x, actions)[0]
            predictions = np.where(((predictions - other) @ self._share_of_mean > 0)[..., None], other, predictions)
        return predictions[:, 0] if self.heads == 1 else predictions[np.arange(len(x)), heads]

    def gradient_to_action(self, x: Array, actions: Array) -> Array:
        """(batch, dimensions): how each predicted mean changes with its continuous action."""
        online = self.network.online
        online(x, actions)
        online.output_gradient[:] = self._share_of_mean
        return online.backward_to_inputs()[:, x.shape[1] :]

    def fit(
        self, x: Array, batch: Batch, following: Array, encoder: Encoder | None = None, conservatism: float = 0.0
    ) -> None:
        """Take one step on the prediction for x and the batch's actions, toward y = r + d · following.

        `following` is the target network's prediction, (batch, width). An `encoder` that made x learns too.
        """
        targets, kappa = self._standardised_targets(batch, following), self._config.kappa
        for network in self.networks.values():
            predictions, heads = self._run(network.online, x, batch.actions)
            gradient = self.by_head(network.online.output_gradient)
            self.loss = critic_gradient(predictions, heads, targets, self.quantiles, kappa, self._mean_weight, gradient)
            if not math.isfinite(self.loss + self.units.square):
                raise FloatingPointError("the critic's loss is not finite: lower hyperparameters.learning_rate")
            # The penalty on an action grows as its share of the log shrinks, and so with the number of actions.
            if weight := conservatism / self.heads:
                add_cross_entropy_gradient(predictions, self.mean_from, heads, CQL_TEMPERATURE, weight, gradient)
            if encoder and network is self.network:
                encoder.descend(lambda: self.network.online.backward_to_inputs()[:, : x.shape[1]])
            network.descend()

    def move_target(self) -> None:
        for network in self.networks.values():
            network.move_target()

    def pull_heads_together(self, strength: float) -> None:
        """Weight decay toward the mean over actions. What they share is then learned from all their data at once."""
        weights = self.by_head(self.network.online.layers[-1].weight)
        weights -= strength * self.network.learning_rate * (weights - weights.mean(axis=1, keepdims=True))

    def error(self, held_out: HeldOut) -> float:
        """The squared error of the mean plus the mean quantile loss, in standard deviations of those returns."""
        predictions, heads = self._run(self.network.online, held_out.x, held_out.actions)
        shift, scale = self.units.in_own_units()
        predicted = shift + scale * predictions[np.arange(len(heads)), heads].astype(np.float64)
        errors = (held_out.returns[:, None] - predicted) / (held_out.returns.std() or 1)
        below = errors[:, : self.quantiles]
        pinball = below * (midpoints(self.quantiles) - (below < 0))
        return float(np.square(errors[:, self.mean_from :].mean(axis=1)).mean() + pinball.sum() / max(pinball.size, 1))

    def _run(self, network: Mlp, x: Array, actions: Array) -> tuple[Array, Array]:
        """The predictions by head, and the head that each action selects."""
        if self._action_inputs:
            return self.by_head(network(x, actions)), np.zeros(len(x), np.int64)
        return self.by_head(network(x)), actions[:, 0].astype(np.int64)

    def _standardised_targets(self, batch: Batch, following: Array) -> Array:
        units, normalise = self.units, self._config.normalise
        returns = units.express(batch.returns) if normalise else batch.returns
        targets, mean, square = bellman_targets(following, returns, batch.discounts, units.shift, units.scale)
        if normalise:
            units.adapt(mean, square, self._copies)
            standardise(targets, units.shift, units.scale)
        return targets
