"""The return estimator that QR-DQN, DDPG and settling share."""

import math

import numpy as np

from policyserve.spaces import Array
from policyserve_trainer.learning.config import Config
from policyserve_trainer.learning.kernel import kernel
from policyserve_trainer.learning.losses import critic_gradient
from policyserve_trainer.learning.network import Mlp, Pass
from policyserve_trainer.learning.optimiser import Trained
from policyserve_trainer.learning.replay import Batch
from policyserve_trainer.learning.return_scale import ReturnScale
from policyserve_trainer.learning.state import Stateful


class Critic(Stateful):
    """For each of `heads` actions: N quantiles of the return, its mean, or both."""

    persistent = ("network", "units")

    def __init__(self, inputs: int, heads: int, config: Config, rng: np.random.Generator) -> None:
        scalar = config.critic == "scalar"
        self.heads = heads
        self.quantiles = 0 if scalar else config.quantiles
        self._mean_weight = 1.0 if scalar else config.mean_weight
        self.width = self.quantiles + (self._mean_weight > 0)
        self.mean_from = self.quantiles if self._mean_weight > 0 else 0
        """The mean is the average of the columns from this one on."""
        self._config = config
        online = Mlp([inputs, *config.hidden_sizes, heads * self.width], config.layer_norm)
        # Zero is the one first prediction that is the same in all units.
        online.initialise(rng, last_bound=0.0 if config.normalise else 3e-3)
        self.network = Trained(online, config, config.learning_rate, config.weight_decay)
        self.units = ReturnScale()
        self.now, self.next = Pass(online, config.batch_size), Pass(self.network.target, config.batch_size)
        self.outputs, self.output_gradient = self.by_head(self.now.outputs), self.by_head(self.now.output_gradient)
        self.next_outputs = self.by_head(self.next.outputs)
        self._targets = np.zeros((config.batch_size, self.width), np.float32)
        self.loss = 0.0

    def by_head(self, outputs: Array) -> Array:
        return outputs.reshape(-1, self.heads, self.width)

    def regress(self, batch: Batch, heads: Array, next_heads: Array) -> None:
        """Set `output_gradient` for y = r + d * next[next_heads]. `now.inputs` is filled, and `next` has been run."""
        units = self.units
        returns = units.express(batch.returns) if self._config.normalise else batch.returns
        mean, square = _bellman_targets(
            self.next_outputs, next_heads, returns, batch.discounts, units.shift, units.scale, self._targets
        )
        if self._config.normalise:
            units.adapt(mean, square, (self.network.online, self.network.target))
            self._targets -= units.shift
            self._targets /= units.scale
        self.now.forward()
        self.loss = critic_gradient(
            self.outputs,
            heads,
            self._targets,
            self.quantiles,
            self._config.kappa,
            self._mean_weight,
            self.output_gradient,
        )
        if not math.isfinite(self.loss + square):
            raise FloatingPointError("the critic's loss is not finite: lower hyperparameters.learning_rate")

    def step(self) -> None:
        self.now.backward()
        self.network.step()


@kernel
def _bellman_targets(
    following: Array, heads: Array, returns: Array, discounts: Array, shift: float, scale: float, out: Array
) -> tuple[float, float]:
    """Write the targets before they are standardised, and give their mean and mean square."""
    total, squares = 0.0, 0.0
    for b in range(len(heads)):
        offset, factor, outputs = returns[b] + discounts[b] * shift, discounts[b] * scale, following[b, heads[b]]
        for column in range(out.shape[1]):
            target = offset + factor * outputs[column]
            out[b, column] = target
            total += target
            squares += target * target
    return total / out.size, squares / out.size
