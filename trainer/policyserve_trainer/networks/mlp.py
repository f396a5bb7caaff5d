"""One MLP over a flat parameter buffer, with its backward pass written out."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from policyserve.schema.spaces import Array
from policyserve_trainer.networks.layers import add_bias, norm_relu, norm_relu_back, relu, relu_back, sum_rows
from policyserve_trainer.networks.products import bind_product, buffer
from policyserve_trainer.state import Stateful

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
        self._passes: dict[int, _Pass] = {}

    def __call__(self, *inputs: Array) -> Array:
        """The outputs for these inputs, side by side. They are valid until the next call with as many rows."""
        rows = len(inputs[0])
        self._last = run = self._passes.get(rows) or self._passes.setdefault(rows, _Pass(self, rows))
        if len(inputs) == 1:
            run.inputs[...] = inputs[0]
        else:
            np.concatenate(inputs, axis=1, out=run.inputs)
        for step in run.forward:
            step()
        return run.outputs

    @property
    def output_gradient(self) -> Array:
        """For the last call. Fill it, and then call either backward method."""
        return self._last.gradients[-1]

    def backward(self) -> None:
        """Set `gradient`."""
        for step in self._last.to_parameters:
            step()

    def backward_to_inputs(self) -> Array:
        """Give the gradient of the inputs, and leave `gradient` alone."""
        for step in self._last.to_inputs:
            step()
        return self._last.gradients[0]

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

    def initialised(self, rng: np.random.Generator, last_bound: float) -> Self:
        for layer in self.layers:
            bound = last_bound if layer is self.layers[-1] else len(layer.weight) ** -0.5
            for array in layer:
                array[...] = rng.uniform(-bound, bound, array.shape)
        return self

    def clone(self) -> Mlp:
        twin = Mlp(self.sizes, self.layer_norm)
        twin.parameters[:] = self.parameters
        return twin


class _Pass:
    """The buffers for running one network at one batch size, and the calls that do so without allocating."""

    def __init__(self, network: Mlp, batch: int) -> None:
        self._network = weakref.proxy(network)
        self._values = [buffer(batch, size) for size in network.sizes]
        self.gradients = [buffer(batch, size) for size in network.sizes]
        self._normalised = [buffer(batch if network.layer_norm else 0, size) for size in network.sizes[1:-1]]
        self._inverse_stds = [buffer(batch) for _ in network.sizes[1:-1]]
        self.inputs, self.outputs = self._values[0], self._values[-1]
        self.forward: list[Callable[[], object]] = []
        for index, (weight, bias) in enumerate(network.layers):
            out = self._values[index + 1]
            self.forward.append(bind_product(self._values[index], weight, out))
            if out is self.outputs:
                self.forward.append(partial(add_bias, out, bias))
            elif network.layer_norm:
                self.forward.append(partial(norm_relu, out, bias, self._normalised[index], self._inverse_stds[index]))
            else:
                self.forward.append(partial(relu, out, bias))

    def _through(self, index: int) -> list[Callable[[], object]]:
        """From the gradient of layer `index`'s output to that of the output before it."""
        gradient = self.gradients[index]
        steps = [bind_product(self.gradients[index + 1], self._network.layers[index].weight.T, gradient)]
        if index > 0 and self._network.layer_norm:
            steps.append(partial(norm_relu_back, gradient, self._normalised[index - 1], self._inverse_stds[index - 1]))
        elif index > 0:
            steps.append(partial(relu_back, gradient, self._values[index]))
        return steps

    @cached_property
    def to_inputs(self) -> list[Callable[[], object]]:
        return [step for index in reversed(range(len(self._network.layers))) for step in self._through(index)]

    @cached_property
    def to_parameters(self) -> list[Callable[[], object]]:
        steps: list[Callable[[], object]] = []
        for index, (weight, bias) in reversed(list(enumerate(self._network.split(self._network.gradient)))):
            steps.append(bind_product(self._values[index].T, self.gradients[index + 1], weight))
            steps.append(partial(sum_rows, self.gradients[index + 1], bias))
            if index > 0:
                steps += self._through(index)
        return steps
