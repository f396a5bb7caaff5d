"""The convolutional network for one picture, sized to fit it."""

import math

import numpy as np
import torch
from torch import nn

from policyserve.encoding.observations import Leaf
from policyserve_trainer.networks.graph import Graph
from policyserve_trainer.networks.layers import NORM_EPSILON
from policyserve_trainer.networks.mlp import Layer

# From the least side that each suits: the channels, kernel and stride of each convolution, and the features.
# The first is DQN's (Mnih et al., Nature 518), and the last is MinAtar's (Young and Tian, arXiv 1903.03176).
_DESIGNS = (
    (48, ((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512),
    (16, ((16, 4, 2), (32, 3, 2)), 128),
    (0, ((16, 3, 1),), 128),
)
# A picture with at least twice this side is first averaged down.
_ENOUGH_SIDE = 64


class Tower(nn.Module):
    def __init__(self, leaf: Leaf, frames: int, layer_norm: bool, rng: np.random.Generator) -> None:
        super().__init__()
        assert leaf.picture
        self._picture, self._frames, self._layer_norm = leaf.picture, frames, layer_norm
        height, width, channels = *self._picture[:2], frames * self._picture.channels
        self._pooling = max(min(height, width) // _ENOUGH_SIDE, 1)
        height, width = height // self._pooling, width // self._pooling
        _, layers, self.features = next(design for design in _DESIGNS if min(height, width) >= design[0])
        self.convolutions = nn.ModuleList()
        for outputs, kernel, stride in layers:
            self.convolutions.append(nn.Conv2d(channels, outputs, kernel, stride))
            channels, height, width = outputs, (height - kernel) // stride + 1, (width - kernel) // stride + 1
        self._last_shape = height, width, channels
        self.dense = nn.Linear(math.prod(self._last_shape), self.features)
        for layer in (*self.convolutions, self.dense):
            weight, bias = (parameter.detach().numpy() for parameter in layer.parameters())
            bound = weight[0].size ** -0.5
            weight[:], bias[:] = rng.uniform(-bound, bound, weight.shape), 0

    @property
    def _layout(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape of the frames, and the order of their axes that gives (batch, frames, channels, height, width)."""
        height, width, channels, channels_first, _ = self._picture
        if channels_first:
            return (self._frames, channels, height, width), (0, 1, 2, 3, 4)
        return (self._frames, height, width, channels), (0, 1, 4, 2, 3)

    def forward(self, frames: torch.Tensor, scale: float) -> torch.Tensor:
        """From (batch, frames, pixels), in any type."""
        shape, order = self._layout
        values = frames.view(-1, *shape).permute(order).flatten(1, 2)
        values = values.to(torch.float32, memory_format=torch.channels_last).mul_(scale)
        if self._pooling > 1:
            values = nn.functional.avg_pool2d(values, self._pooling)
        for convolution in self.convolutions:
            values = convolution(values).relu_()
        # Channels last is how the values already lie.
        values = self.dense(values.permute(0, 2, 3, 1).flatten(1))
        if self._layer_norm:
            values = nn.functional.layer_norm(values, (self.features,), eps=NORM_EPSILON)
        return values.relu()

    def export(self, graph: Graph, frames: str, scale: float) -> str:
        shape, order = self._layout
        value = graph.reshape(frames, *shape)
        if not self._picture.channels_first:
            value = graph.op("Transpose", value, perm=order)
        value = graph.reshape(value, self._frames * self._picture.channels, *self._picture[:2])
        if self._pooling > 1:
            value = graph.op("AveragePool", value, kernel_shape=[self._pooling] * 2, strides=[self._pooling] * 2)
        for index, convolution in enumerate(self.convolutions):
            weight, bias = (parameter.detach().cpu().numpy() for parameter in convolution.parameters())
            weight = np.ascontiguousarray(weight if index else weight * np.float32(scale))
            value = graph.op("Relu", graph.op("Conv", value, weight, bias, strides=convolution.stride))
        weight, bias = (parameter.detach().cpu().numpy() for parameter in self.dense.parameters())
        # The graph has its channels first, so the weights are put in that order.
        weight = weight.reshape(self.features, *self._last_shape).transpose(3, 1, 2, 0).reshape(-1, self.features)
        return graph.hidden_layer(graph.op("Flatten", value), Layer(weight, bias), self._layer_norm)
