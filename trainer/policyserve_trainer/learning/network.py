"""One MLP over a flat parameter buffer, with its backward pass written out."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from policyserve.spaces import Array
from policyserve_trainer.learning.kernel import kernel
from policyserve_trainer.learning.products import bind_product, buffer
from policyserve_trainer.learning.state import Stateful

NORM_EPSILON = 1e-5
_ALIGNMENT = 16


class Layer(NamedTuple):
    weight: Array
    """(inputs, outputs)"""
    bias: Array


def _padded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class Mlp(Stateful):
    """Linear layers with ReLU between them, and optionally a layer norm without parameters before each ReLU."""

    persistent = ("parameters",)

    def __init__(self, sizes: Sequence[int], layer_norm: bool) -> None:
        self.sizes = list(sizes)
        self.layer_norm = layer_norm
        self.parameters = buffer(sum(_padded(m * n) + _padded(n) for m, n in itertools.pairwise(sizes)))
        self.layers = self.split(self.parameters)

    @cached_property
    def gradient(self) -> Array:
        return buffer(len(self.parameters))

    def split(self, flat: Array) -> list[Layer]:
        layers, start = [], 0
        for inputs, outputs in itertools.pairwise(self.sizes):
            middle = start + _padded(inputs * outputs)
            weight = flat[start : start + inputs * outputs].reshape(inputs, outputs)
            layers.append(Layer(weight, flat[middle : middle + outputs]))
            start = middle + _padded(outputs)
        return layers

    def initialise(self, rng: np.random.Generator, last_bound: float) -> None:
        for layer in self.layers:
            bound = last_bound if layer is self.layers[-1] else len(layer.weight) ** -0.5
            for array in layer:
                array[...] = rng.uniform(-bound, bound, array.shape)

    def clone(self) -> "Mlp":
        twin = Mlp(self.sizes, self.layer_norm)
        twin.parameters[:] = self.parameters
        return twin


class Pass:
    """The buffers for running one network at one batch size, so that a step allocates nothing.

    Fill `inputs` and call `forward`; then fill `output_gradient` and call either backward method.
    """

    def __init__(self, network: Mlp, batch: int) -> None:
        self._network = network
        self._values = [buffer(batch, size) for size in network.sizes]
        self._gradients = [buffer(batch, size) for size in network.sizes]
        self._normalised = [buffer(batch if network.layer_norm else 0, size) for size in network.sizes[1:-1]]
        self._inverse_stds = [buffer(batch) for _ in network.sizes[1:-1]]
        self.inputs, self.outputs, self.output_gradient = self._values[0], self._values[-1], self._gradients[-1]
        self._forward: list[Callable[[], object]] = []
        for index, (weight, bias) in enumerate(network.layers):
            out = self._values[index + 1]
            self._forward.append(bind_product(self._values[index], weight, out))
            if out is self.outputs:
                self._forward.append(partial(_add_bias, out, bias))
            elif network.layer_norm:
                self._forward.append(partial(_norm_relu, out, bias, self._normalised[index], self._inverse_stds[index]))
            else:
                self._forward.append(partial(_relu, out, bias))

    def forward(self) -> Array:
        for step in self._forward:
            step()
        return self.outputs

    def backward(self) -> None:
        """Set the network's `gradient`."""
        for step in self._to_parameters:
            step()

    def backward_to_inputs(self) -> Array:
        """Give the gradient of the inputs, and leave the network's own alone."""
        for step in self._to_inputs:
            step()
        return self._gradients[0]

    def _through(self, index: int) -> list[Callable[[], object]]:
        """From the gradient of layer `index`'s output to that of the output before it."""
        gradient = self._gradients[index]
        steps = [bind_product(self._gradients[index + 1], self._network.layers[index].weight.T, gradient)]
        if index > 0 and self._network.layer_norm:
            steps.append(partial(_norm_relu_back, gradient, self._normalised[index - 1], self._inverse_stds[index - 1]))
        elif index > 0:
            steps.append(partial(_relu_back, gradient, self._values[index]))
        return steps

    @cached_property
    def _to_inputs(self) -> list[Callable[[], object]]:
        return [step for index in reversed(range(len(self._network.layers))) for step in self._through(index)]

    @cached_property
    def _to_parameters(self) -> list[Callable[[], object]]:
        steps: list[Callable[[], object]] = []
        for index, (weight, bias) in reversed(list(enumerate(self._network.split(self._network.gradient)))):
            steps.append(bind_product(self._values[index].T, self._gradients[index + 1], weight))
            steps.append(partial(_sum_rows, self._gradients[index + 1], bias))
            if index > 0:
                steps += self._through(index)
        return steps


@kernel
def _add_bias(values: Array, bias: Array) -> None:
    for row in range(values.shape[0]):
        for unit in range(values.shape[1]):
            values[row, unit] += bias[unit]


@kernel
def _sum_rows(values: Array, out: Array) -> None:
    out[:] = 0
    for row in range(values.shape[0]):
        for unit in range(values.shape[1]):
            out[unit] += values[row, unit]


@kernel
def _relu(values: Array, bias: Array) -> None:
    for row in range(values.shape[0]):
        for unit in range(values.shape[1]):
            value = values[row, unit] + bias[unit]
            values[row, unit] = np.float32(0) if value < 0 else value


@kernel
def _relu_back(gradient: Array, values: Array) -> None:
    for row in range(values.shape[0]):
        for unit in range(values.shape[1]):
            incoming = gradient[row, unit]
            gradient[row, unit] = incoming if values[row, unit] > 0 else np.float32(0)


@kernel
def _norm_relu(values: Array, bias: Array, normalised: Array, inverse_stds: Array) -> None:
    rows, units = values.shape
    for row in range(rows):
        total = np.float32(0)
        for unit in range(units):
            total += values[row, unit] + bias[unit]
        mean = total / np.float32(units)
        squares = np.float32(0)
        for unit in range(units):
            centred = values[row, unit] + bias[unit] - mean
            normalised[row, unit] = centred
            squares += centred * centred
        inverse_stds[row] = np.float32(1) / np.sqrt(squares / np.float32(units) + np.float32(NORM_EPSILON))
    for row in range(rows):
        inverse_std = inverse_stds[row]
        for unit in range(units):
            value = normalised[row, unit] * inverse_std
            normalised[row, unit] = value
            values[row, unit] = np.float32(0) if value < 0 else value


@kernel
def _norm_relu_back(gradient: Array, normalised: Array, inverse_stds: Array) -> None:
    rows, units = gradient.shape
    for row in range(rows):
        total, along = np.float32(0), np.float32(0)
        for unit in range(units):
            incoming = gradient[row, unit]
            passed = incoming if normalised[row, unit] > 0 else np.float32(0)
            gradient[row, unit] = passed
            total += passed
            along += passed * normalised[row, unit]
        total, along, inverse_std = total / np.float32(units), along / np.float32(units), inverse_stds[row]
        for unit in range(units):
            gradient[row, unit] = (gradient[row, unit] - total - normalised[row, unit] * along) * inverse_std
