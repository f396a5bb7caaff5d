"""The units of a critic's outputs (PopArt; van Hasselt et al., arXiv 1602.07714)."""

import math

import numpy as np

from policyserve.schema.spaces import Array
from policyserve_trainer.kernel import kernel
from policyserve_trainer.networks.mlp import Mlp
from policyserve_trainer.state import Stateful

_RATE = 0.003
# Where all returns are alike, their spread says nothing about how far the outputs have yet to move.
_LEAST_SPREAD = 0.1


class ReturnScale(Stateful):
    """A return is `unit * (shift + scale * output)`. Shift and scale follow the mean and spread of recent targets."""

    persistent = ("shift", "scale", "mean", "square", "count", "unit")

    def __init__(self, enabled: bool, networks: list[Mlp]) -> None:
        self._enabled, self._networks = enabled, networks
        self.shift, self.scale = 0.0, 1.0
        self.mean, self.square, self.count = 0.0, 0.0, 0
        self.unit = 0.0
        """What returns are divided by first. 0 until one is not zero."""

    def express(self, returns: Array) -> Array:
        """With the same digits whatever the rewards' units, as the normaliser does for observations."""
        if not self._enabled:
            return returns.astype(np.float32)
        self.unit = self.unit or math.frexp(np.abs(returns).max())[0]
        return _rounded_quotients(returns, self.unit or 1.0)

    def in_own_units(self) -> tuple[float, float]:
        """The shift and the scale that give the environment's returns."""
        return self.shift * (self.unit or 1), self.scale * (self.unit or 1)

    def restored(self, outputs: Array) -> Array:
        """Returns, in multiples of `unit`."""
        return _shifted(outputs, self.shift, self.scale) if self._enabled else outputs

    def standardise(self, targets: Array) -> Array:
        """The outputs that give these returns, once shift and scale have moved toward them."""
        if self._enabled:
            self._adapt(*_moments(targets))
        return _shifted(targets, -self.shift / self.scale, 1 / self.scale)

    def _adapt(self, mean: float, square: float) -> None:
        """Take in a batch's moments, and change the networks' last layers so that they predict what they did."""
        self.count += 1
        rate = max(_RATE, 1 / self.count)
        self.mean += rate * (mean - self.mean)
        self.square += rate * (square - self.square)
        scale = math.sqrt(max(self.square - self.mean * self.mean, _LEAST_SPREAD**2 * self.square))
        if scale == 0:
            return
        for network in self._networks:
            _rescale(*network.layers[-1], self.scale / scale, (self.shift - self.mean) / scale)
        self.shift, self.scale = self.mean, scale


@kernel
def _rounded_quotients(returns: Array, unit: float) -> Array:
    return (returns / unit).astype(np.float32)


@kernel
def _moments(values: Array) -> tuple[float, float]:
    flat, total, squares = values.ravel(), 0.0, 0.0
    for i in range(len(flat)):
        value = np.float64(flat[i])
        total += value
        squares += value * value
    return total / len(flat), squares / len(flat)


@kernel
def _shifted(values: Array, shift: float, scale: float) -> Array:
    flat, out = values.ravel(), np.empty(values.size, np.float32)
    for i in range(len(flat)):
        out[i] = shift + scale * flat[i]
    return out.reshape(values.shape)


@kernel
def _rescale(weight: Array, bias: Array, factor: float, offset: float) -> None:
    flat, single = weight.reshape(-1), weight.dtype.type(factor)
    for i in range(len(flat)):
        flat[i] *= single
    for i in range(len(bias)):
        bias[i] = bias[i] * factor + offset
