"""The convolutional network for one picture, sized to fit it."""

import math

import numpy as np
import torch
from torch import nn

from policyserve.encoding.observations import Leaf
from policyserve.schema.hyperparameters import Hyperparameters
from policyserve.schema.spaces import Array
from policyserve_trainer.networks.exposure import Exposure
from policyserve_trainer.networks.graph import Graph
from policyserve_trainer.networks.layers import NORM_EPSILON
from policyserve_trainer.networks.mlp import Layer

# From the least side that each suits: the channels, kernel and stride of each convolution, and the features. Channels
# and features are multiples of `filters`. With 32, the first is DQN's (Mnih et al., Nature 518). With 16, the last is
# MinAtar's (Young and Tian, arXiv 1903.03176).
_DESIGNS = (
    (48, ((1, 8, 4), (2, 4, 2), (2, 3, 1)), 16),
    (16, ((1, 4, 2), (2, 3, 2)), 8),
    (0, ((1, 3, 1),), 8),
)
# A picture with at least twice this side is first averaged down.
_ENOUGH_SIDE = 64


class Tower(nn.Module):
    def __init__(self, leaf: Leaf, frames: int, config: Hyperparameters, rng: np.random.Generator) -> None:
        super().__init__()
        assert leaf.picture
        self._picture, self._frames, self._layer_norm = leaf.picture, frames, config.layer_norm
        height, width, channels = *self._picture[:2], frames * self._picture.channels
        self._pooling = max(min(height, width) // _ENOUGH_SIDE, 1)
        height, width = height // self._pooling, width // self._pooling
        _, layers, features = next(design for design in _DESIGNS if min(height, width) >= design[0])
        self.features = features * config.filters
        self.convolutions = nn.ModuleList()
        for multiple, kernel, stride in layers:
            outputs = multiple * config.filters
            self.convolutions.append(nn.Conv2d(channels, outputs, kernel, stride))
            channels, height, width = outputs, (height - kernel) // stride + 1, (width - kernel) // stride + 1
        self._last_shape = height, width, channels
        self.dense = nn.Linear(math.prod(self._last_shape), self.features)
        for layer in (*self.convolutions, self.dense):
            weight, bias = (parameter.detach().numpy() for parameter in layer.parameters())
            bound = weight[0].size ** -0.5
            weight[:], bias[:] = rng.uniform(-bound, bound, weight.shape), 0

    def _pooled(self, frames: list[Array]) -> torch.Tensor:
        """From each frame's (batch, pixels), in any type, to (batch, channels of all frames, height, width)."""
        height, width, channels, channels_first, _ = self._picture
        if channels_first:
            frames = [frame.reshape(-1, channels, height, width).transpose(0, 2, 3, 1) for frame in frames]
        # NumPy lays them out with channels last several times quicker than torch does.
        stacked = np.concatenate([frame.reshape(-1, height, width, channels) for frame in frames], axis=3)
        values = torch.from_numpy(stacked).to(self.dense.weight.device).permute(0, 3, 1, 2)
        values = values.to(torch.float32, memory_format=torch.channels_last)
        return nn.functional.avg_pool2d(values, self._pooling) if self._pooling > 1 else values

    def _background(self, exposure: Exposure) -> torch.Tensor:
        return self._pooled([exposure.mean[None]] * self._frames)

    def forward(self, frames: list[Array], exposure: Exposure) -> torch.Tensor:
        values, factor = self._pooled(frames), exposure.factor
        torch.add(-factor * self._background(exposure), values, alpha=factor, out=values)
        for convolution in self.convolutions:
            values = convolution(values).relu_()
        # Channels last is how the values already lie.
        values = self.dense(values.permute(0, 2, 3, 1).flatten(1))
        if self._layer_norm:
            values = nn.functional.layer_norm(values, (self.features,), eps=NORM_EPSILON)
        return values.relu()

    def export(self, graph: Graph, frames: str, exposure: Exposure) -> str:
        value = frames
        if not self._picture.channels_first:
            value = graph.op("Transpose", graph.reshape(value, self._frames, *self._picture[:3]), perm=(0, 1, 4, 2, 3))
        value = graph.reshape(value, self._frames * self._picture.channels, *self._picture[:2])
        if self._pooling > 1:
            value = graph.op("AveragePool", value, kernel_shape=[self._pooling] * 2, strides=[self._pooling] * 2)
        value = graph.op("Sub", value, self._background(exposure).cpu().contiguous().numpy())
        for index, convolution in enumerate(self.convolutions):
            weight, bias = (parameter.detach().cpu().numpy() for parameter in convolution.parameters())
            weight = np.ascontiguousarray(weight if index else weight * np.float32(exposure.factor))
            value = graph.op("Relu", graph.op("Conv", value, weight, bias, strides=convolution.stride))
        weight, bias = (parameter.detach().cpu().numpy() for parameter in self.dense.parameters())
        # The graph has its channels first, so the weights are put in that order.
        weight = weight.reshape(self.features, *self._last_shape).transpose(3, 1, 2, 0).reshape(-1, self.features)
        return graph.hidden_layer(graph.op("Flatten", value), Layer(weight, bias), self._layer_norm)
