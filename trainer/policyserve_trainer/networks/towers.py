"""A convolutional network for each picture, sized to fit it."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from policyserve.encoding.history import History
from policyserve.encoding.observations import Leaf
from policyserve.schema.hyperparameters import GRID_SIDE, Hyperparameters
from policyserve.schema.spaces import Array
from policyserve_trainer.networks.devices import Values, has_bfloat16
from policyserve_trainer.networks.exposure import Exposure
from policyserve_trainer.networks.graph import Graph
from policyserve_trainer.networks.layers import NORM_EPSILON
from policyserve_trainer.networks.mlp import Layer

# From the least side that each suits: the channels, kernel and stride of each convolution, and the features. Channels
# and features are multiples of `filters`. With 32, the first is DQN's (Mnih et al., Nature 518). With 16, the last is
# MinAtar's (Young and Tian, arXiv 1903.03176).
_DESIGNS = (
    (48, ((1, 8, 4), (2, 4, 2), (2, 3, 1)), 16),
    (GRID_SIDE, ((1, 4, 2), (2, 3, 2)), 8),
    (0, ((1, 3, 1),), 8),
)
# A picture with at least twice this side is first averaged down.
_ENOUGH_SIDE = 64


def _initialise(layer: nn.Module, rng: np.random.Generator) -> None:
    weight, bias = (parameter.detach().numpy() for parameter in layer.parameters())
    bound = weight[0].size ** -0.5
    weight[:], bias[:] = rng.uniform(-bound, bound, weight.shape), 0


def _weight_and_bias(layer: nn.Module, factor: float = 1.0) -> tuple[Array, Array]:
    weight, bias = (parameter.detach().cpu().numpy() for parameter in layer.parameters())
    return np.ascontiguousarray(weight * np.float32(factor)), bias


class Anywhere(nn.Module):
    """How well each of some patterns of 5 by 5 cells matches, wherever in a grid it matches best.

    A dense layer has to learn anew for each cell what an object beside the player means. This learns it once.
    """

    def __init__(self, channels: int, config: Hyperparameters, rng: np.random.Generator) -> None:
        super().__init__()
        self.features, self._layer_norm = config.patterns, config.layer_norm
        self.patterns = nn.Conv2d(channels, self.features, 5, padding=2)
        _initialise(self.patterns, rng)

    def forward(self, grid: torch.Tensor) -> torch.Tensor:
        best = nn.functional.max_pool2d(self.patterns(grid), grid.shape[2:]).flatten(1)
        return nn.functional.layer_norm(best, (self.features,), eps=NORM_EPSILON) if self._layer_norm else best

    def export(self, graph: Graph, grid: str, factor: float) -> str:
        matches = graph.op("Conv", grid, *_weight_and_bias(self.patterns, factor), pads=2 * self.patterns.padding)
        best = graph.op("Flatten", graph.op("GlobalMaxPool", matches))
        return graph.normalised(best, self.features) if self._layer_norm else best


class Tower(nn.Module):
    def __init__(self, leaf: Leaf, frames: int, config: Hyperparameters, rng: np.random.Generator) -> None:
        super().__init__()
        assert leaf.picture
        self._picture, self._frames, self._layer_norm = leaf.picture, frames, config.layer_norm
        height, width, channels = *self._picture[:2], frames * self._picture.channels
        self._pooling = max(min(height, width) // _ENOUGH_SIDE, 1)
        height, width = height // self._pooling, width // self._pooling
        _, layers, features = next(design for design in _DESIGNS if min(height, width) >= design[0])
        self.anywhere = Anywhere(channels, config, rng) if config.patterns else None
        self.convolutions = nn.ModuleList()
        for multiple, kernel, stride in layers:
            outputs = multiple * config.filters
            self.convolutions.append(nn.Conv2d(channels, outputs, kernel, stride))
            channels, height, width = outputs, (height - kernel) // stride + 1, (width - kernel) // stride + 1
        self._last_shape = height, width, channels
        self.dense = nn.Linear(math.prod(self._last_shape), features * config.filters)
        self.features = self.dense.out_features + (self.anywhere.features if self.anywhere else 0)
        for layer in (*self.convolutions, self.dense):
            _initialise(layer, rng)

    def _pooled(self, frames: list[Values]) -> torch.Tensor:
        """From each frame's (batch, pixels), in any type, to (batch, channels of all frames, height, width)."""
        height, width, channels, channels_first, _ = self._picture
        # On the CPU, NumPy lays them out with channels last several times quicker than torch does.
        library: Any = torch if isinstance(frames[0], torch.Tensor) else np
        if channels_first:
            frames = [frame.reshape(-1, channels, height * width).swapaxes(1, 2) for frame in frames]
        stacked = library.concatenate([frame.reshape(-1, height, width, channels) for frame in frames], axis=3)
        values = torch.as_tensor(stacked).permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.channels_last)
        return nn.functional.avg_pool2d(values, self._pooling) if self._pooling > 1 else values

    def _background(self, levels: Values) -> torch.Tensor:
        return self._pooled([levels[None, :-1]] * self._frames)

    def forward(self, frames: list[Values], levels: Values) -> torch.Tensor:
        picture, factor = self._pooled(frames), torch.as_tensor(levels[-1])
        values = torch.addcmul(-factor * self._background(levels), picture, factor, out=picture)
        for convolution in self.convolutions:
            values = convolution(values).relu_()
        # Channels last is how the values already lie.
        values = self.dense(values.permute(0, 2, 3, 1).flatten(1))
        if self._layer_norm:
            values = nn.functional.layer_norm(values, values.shape[1:], eps=NORM_EPSILON)
        return torch.cat([values.relu(), self.anywhere(picture)], dim=1) if self.anywhere else values.relu()

    def export(self, graph: Graph, frames: str, exposure: Exposure) -> str:
        value = frames
        if not self._picture.channels_first:
            value = graph.op("Transpose", graph.reshape(value, self._frames, *self._picture[:3]), perm=(0, 1, 4, 2, 3))
        value = graph.reshape(value, self._frames * self._picture.channels, *self._picture[:2])
        if self._pooling > 1:
            value = graph.op("AveragePool", value, kernel_shape=[self._pooling] * 2, strides=[self._pooling] * 2)
        value = picture = graph.op("Sub", value, self._background(exposure.levels).contiguous().numpy())
        for index, convolution in enumerate(self.convolutions):
            parameters = _weight_and_bias(convolution, 1.0 if index else exposure.factor)
            value = graph.op("Relu", graph.op("Conv", value, *parameters, strides=convolution.stride))
        weight, bias = _weight_and_bias(self.dense)
        # The graph has its channels first, so the weights are put in that order.
        weight = weight.reshape(len(bias), *self._last_shape).transpose(3, 1, 2, 0).reshape(-1, len(bias))
        value = graph.hidden_layer(graph.op("Flatten", value), Layer(weight, bias), self._layer_norm)
        if self.anywhere:
            return graph.op("Concat", value, self.anywhere.export(graph, picture, exposure.factor), axis=1)
        return value


class Towers(nn.ModuleList):
    """One for each picture of an observation."""

    def __init__(
        self, history: History, config: Hyperparameters, rng: np.random.Generator, device: torch.device
    ) -> None:
        leaves, columns = history.observations.pictures, history.observations.columns
        towers = [Tower(leaf, history.slots + 1, config, rng) for leaf in leaves]
        super().__init__(towers)
        self.features = sum(tower.features for tower in towers)
        self._columns = [columns[leaf.name] for leaf in leaves]
        self._frame_starts = [0, *range(history.width, history.width + history.size, history.slot_size)]
        self._device_type, self._halves = device.type, has_bfloat16(device)
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, rows: Values, *levels: Values) -> torch.Tensor:
        """From stacked rows and each picture's `Exposure.levels` to (batch, features)."""
        parts = []
        for tower, columns, own_levels in zip(self, self._columns, levels, strict=True):
            frames = [rows[:, start + columns.start : start + columns.stop] for start in self._frame_starts]
            with torch.autocast(self._device_type, torch.bfloat16, enabled=self._halves and len(rows) > 1):
                parts.append(tower(frames, own_levels).float())
        return torch.cat(parts, dim=1)
