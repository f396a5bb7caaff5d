"""The return estimator that QR-DQN, DDPG and settling share."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from policyserve.encoding.actions import ActionCodec, Choices
from policyserve.policy.statistics import pinball_loss, stretched
from policyserve.schema.hyperparameters import Hyperparameters
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.conservatism import add_penalty_gradient
from policyserve_trainer.agents.replay import Batch
from policyserve_trainer.agents.return_scale import ReturnScale
from policyserve_trainer.kernel import kernel
from policyserve_trainer.networks.encoders import Encoder
from policyserve_trainer.networks.mlp import Mlp
from policyserve_trainer.networks.optimiser import Network
from policyserve_trainer.state import Stateful

type Loss = Callable[[Array, Array], Array]
"""From predictions and their targets to each row's gradient at the predictions, all (batch, width)."""


class HeldOut(NamedTuple):
    """States and actions that a critic is not fitted to, and the whole returns that followed them."""

    x: Array
    actions: Array
    returns: Array


class Critic(Stateful):
    """It predicts `width` numbers for a state and an action: N quantiles of the return, its mean, or both.

    A discrete action selects one of the network's heads, and a continuous one is an input. A prediction is valid until
    the next one of the same network. Rewards and targets are in `units.unit`, and online outputs are standardised.
    """

    def __init__(
        self, features: int, actions: ActionCodec, loss: Loss, config: Hyperparameters, rng: np.random.Generator
    ) -> None:
        scalar, self._loss = config.critic == "scalar", loss
        self.heads, self._action_inputs = (actions.count, 0) if isinstance(actions, Choices) else (1, actions.leaf.size)
        self.quantiles = 0 if scalar else config.quantiles
        self.width = self.quantiles + (scalar or config.mean_weight > 0)
        self.mean_from = self.quantiles if self.width > self.quantiles else 0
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
        self.units = ReturnScale(config.normalise, [copy for each in self.networks.values() for copy in each.copies])
        self.loss = 0.0
        """The mean squared difference between the last batch's predictions and targets."""
        self.persistent = ("network", "units", *["twin"] * config.twin)

    def by_head(self, outputs: Array) -> Array:
        return outputs.reshape(-1, self.heads, self.width)

    def for_each_action(self, x: Array) -> Array:
        """(batch, actions, width)"""
        return self.by_head(self.network.online(x))

    def target_for_each_action(self, x: Array) -> Array:
        return self.by_head(self.units.restored(self.network.target(x)))

    def rewards_and_discounts(self, batch: Batch) -> tuple[Array, Array]:
        """Each (batch, 1)"""
        return self.units.express(batch.returns)[:, None], batch.discounts[:, None].astype(np.float32)

    def target(self, x: Array, actions: Array) -> Array:
        """(batch, width). Of twins, the prediction with the lower mean."""
        predictions, heads = self._run(self.network.target, x, actions)
        if self.twin:
            other = self._run(self.twin.target, x, actions)[0]
            predictions = np.where(((predictions - other) @ self._share_of_mean > 0)[..., None], other, predictions)
        return self.units.restored(_of_heads(predictions, heads))

    def gradient_to_action(self, x: Array, actions: Array) -> Array:
        """(batch, dimensions): how each predicted mean changes with its continuous action."""
        online = self.network.online
        online(x, actions)
        online.output_gradient[:] = self._share_of_mean
        return online.backward_to_inputs()[:, x.shape[1] :]

    def fit(self, x: Array, actions: Array, y: Array, encoder: Encoder | None = None, imitation: float = 0.0) -> None:
        """Take one step on the loss between the predictions for x and these actions, and y, which is (batch, width).

        An `encoder` that made x learns too. `imitation` is for logs: it weighs a penalty on the actions that they lack.
        """
        y = self.units.standardise(y)
        for network in self.networks.values():
            outputs, heads = self._run(network.online, x, actions)
            predictions, gradient = _of_heads(outputs, heads), self.by_head(network.online.output_gradient)
            self.loss = _mean_square(predictions, y)
            if not math.isfinite(self.loss + self.units.square):
                raise FloatingPointError("the critic's loss is not finite: lower hyperparameters.learning_rate")
            _average_into_heads(self._loss(predictions, y), heads, gradient)
            if imitation:
                # The penalty on an action grows as its share of the log shrinks, and so with the number of actions.
                add_penalty_gradient(outputs, self.mean_from, heads, imitation / self.heads, gradient)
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

    def shift(self, amount: float) -> None:
        """Raise every prediction by this many of `units.unit`."""
        for copy in self.network.copies:
            copy.layers[-1].bias[:] += amount / self.units.scale

    def widen(self, factor: float) -> None:
        """Stretch every distribution about its median."""
        for array in self.network.average.layers[-1]:
            quantiles = self.by_head(array)[..., : self.quantiles]
            quantiles[:] = stretched(quantiles, factor)

    def error(self, held_out: HeldOut) -> float:
        """The squared error of the mean plus the mean quantile loss, in standard deviations of those returns."""
        predictions, heads = self._run(self.network.online, held_out.x, held_out.actions)
        shift, scale = self.units.in_own_units()
        predicted = shift + scale * _of_heads(predictions, heads).astype(np.float64)
        errors = (held_out.returns[:, None] - predicted) / (held_out.returns.std() or 1)
        mean_square = float(np.square(errors[:, self.mean_from :].mean(axis=1)).mean())
        return mean_square + pinball_loss(errors[:, : self.quantiles])

    def _run(self, network: Mlp, x: Array, actions: Array) -> tuple[Array, Array]:
        """The predictions by head, and the head that each action selects."""
        if self._action_inputs:
            return self.by_head(network(x, actions)), np.zeros(len(x), np.int64)
        return self.by_head(network(x)), actions[:, 0].astype(np.int64)


@kernel
def _of_heads(outputs: Array, heads: Array) -> Array:
    chosen = np.empty((len(outputs), outputs.shape[2]), np.float32)
    for b in range(len(outputs)):
        if not 0 <= heads[b] < outputs.shape[1]:
            raise IndexError("a stored action is outside its space")
        for column in range(outputs.shape[2]):
            chosen[b, column] = outputs[b, heads[b], column]
    return chosen


@kernel
def _average_into_heads(gradients: Array, heads: Array, out: Array) -> None:
    """The gradient of the batch's mean loss, which is zero at the heads that were not selected."""
    share = np.float32(1 / len(gradients))
    out[:] = 0
    for b in range(len(gradients)):
        for column in range(gradients.shape[1]):
            out[b, heads[b], column] = share * gradients[b, column]


@kernel
def _mean_square(predictions: Array, targets: Array) -> float:
    return float(np.square(predictions.ravel() - targets.ravel()).mean())
