"""Writing networks into a policy file's ONNX graph."""

from collections.abc import Sequence

import numpy as np

from policyserve.policy import graph
from policyserve.schema.spaces import Array
from policyserve_trainer.networks.layers import NORM_EPSILON
from policyserve_trainer.networks.mlp import Layer, Mlp


class Graph(graph.Graph):
    def linear(self, value: str, layer: Layer) -> str:
        return self.op("Gemm", value, layer.weight.astype(np.float32), layer.bias.astype(np.float32))

    def normalised(self, value: str, units: int) -> str:
        return self.op("LayerNormalization", value, np.ones(units, np.float32), epsilon=NORM_EPSILON)

    def hidden_layer(self, value: str, layer: Layer, layer_norm: bool) -> str:
        value = self.linear(value, layer)
        return self.op("Relu", self.normalised(value, len(layer.bias)) if layer_norm else value)

    def hidden(self, value: str, network: Mlp) -> str:
        for layer in network.layers[:-1]:
            value = self.hidden_layer(value, layer, network.layer_norm)
        return value

    def network(self, value: str, network: Mlp) -> str:
        return self.linear(self.hidden(value, network), network.layers[-1])

    def slice(self, value: str, start: int, stop: int, axis: int = 1) -> str:
        return self.op("Slice", value, np.array([start]), np.array([stop]), np.array([axis]))

    def one_hot(self, value: str, categories: Sequence[Array]) -> str:
        """For each column of `value` in turn, a 1 or a 0 for each of that column's categories."""
        if len(categories) > 1:
            value = self.op("Gather", value, np.repeat(np.arange(len(categories)), list(map(len, categories))), axis=1)
        return self.cast(self.op("Equal", value, np.concatenate(categories)), bool, np.float32)

    def beyond(self, value: str, low: Array, high: Array) -> str:
        """(batch, 1): above zero where some column is outside its bounds."""
        excess = self.op("Max", self.op("Sub", value, high), self.op("Sub", low, value))
        return self.op("ReduceMax", excess, np.array([1]))
