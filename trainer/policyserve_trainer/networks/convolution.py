"""The encoder for pictures: ordinary torch modules, trained by autograd on the CPU or a GPU."""

import copy
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from policyserve.encoding.history import History
from policyserve.encoding.observations import Leaf
from policyserve.schema.hyperparameters import Hyperparameters
from policyserve.schema.spaces import Array
from policyserve_trainer.networks.devices import Recorded, Values, select_device
from policyserve_trainer.networks.encoders import Encoder
from policyserve_trainer.networks.exposure import Exposure
from policyserve_trainer.networks.graph import Graph
from policyserve_trainer.networks.optimiser import share_of_average
from policyserve_trainer.networks.towers import Tower, Towers
from policyserve_trainer.state import State, Stateful, under, within

_ROWS_AT_ONCE = 256
_MOMENTS = ("exp_avg", "exp_avg_sq")


class Convolutional(Stateful):
    """Each picture passes through a tower of its own. `others` encodes the rest of the observation and the history."""

    learns = True

    def __init__(self, history: History, others: Encoder, config: Hyperparameters, rng: np.random.Generator) -> None:
        self._history, self._others, self._config = history, others, config
        self._leaves: list[Leaf] = history.observations.pictures
        self._device = select_device(config.device)
        self._online = Towers(history, config, rng, self._device)
        self.features = others.features + self._online.features
        self._target = copy.deepcopy(self._online).requires_grad_(False)
        self._average = copy.deepcopy(self._target) if config.averaging else self._online
        self._on_gpu = self._device.type == "cuda"
        self._adam = torch.optim.Adam(
            self._online.parameters(),
            config.learning_rate,
            eps=config.adam_epsilon,
            fused=True,
            capturable=self._on_gpu,
        )
        self._steps, self._exposures = 0, [Exposure(leaf.size, config.normalise) for leaf in self._leaves]
        self._bind()

    def _bind(self) -> None:
        """A recorded call keeps to the tensors that it first had, so this must follow whatever replaces one."""

        def placed[Result](function: Callable[..., Result]) -> Callable[..., Result]:
            return Recorded(function, (1, self._config.batch_size)) if self._on_gpu else function

        self._run_online = placed(torch.no_grad()(self._online) if self._on_gpu else self._online)
        self._run_target = placed(self._target)
        self._run_average = placed(torch.no_grad()(self._average))
        self._run_again_and_step = placed(partial(_run_and_step, self._online, self._adam))

    def observe(self, rows: Array) -> None:
        self._others.observe(rows)
        for leaf, exposure in zip(self._leaves, self._exposures, strict=True):
            exposure.observe(rows[:, self._history.observations.columns[leaf.name]])

    def _inputs(self, rows: Array) -> list[Array]:
        return [rows, *(exposure.levels for exposure in self._exposures)]

    def _joined(self, rows: Array, seen: torch.Tensor) -> Array:
        return np.concatenate([self._others(rows), seen.detach().cpu().numpy()], axis=1)

    def __call__(self, rows: Array) -> Array:
        self._last_inputs = self._inputs(rows)
        self._last = self._run_online(*self._last_inputs)
        return self._joined(rows, self._last)

    def target(self, rows: Array) -> Array:
        return self._joined(rows, self._run_target(*self._inputs(rows)))

    def served(self, rows: Array) -> Array:
        parts = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        return np.concatenate([self._joined(part, self._run_average(*self._inputs(part))) for part in parts])

    def descend(self, gradient: Callable[[], Array]) -> None:
        own = gradient()[:, self._others.features :]
        if self._on_gpu:
            self._run_again_and_step(own, *self._last_inputs)
        else:
            _step(self._adam, self._last, own)
        self._steps += 1
        if self._steps % self._config.target_every == 0:
            self._blend(self._target, self._config.tau)
        if share := share_of_average(self._config.averaging, self._steps):
            self._blend(self._average, share)

    def _blend(self, towers: Towers, share: float) -> None:
        for trailing, online in zip(towers.parameters(), self._online.parameters(), strict=True):
            trailing.lerp_(online.detach(), share)

    def export(self, graph: Graph) -> str:
        history, parts = self._history, [self._others.export(graph)] if self._others.features else []
        for tower, leaf, exposure in zip(self._average, self._leaves, self._exposures, strict=True):
            assert isinstance(tower, Tower)
            frames = graph.cast(graph.reshape(leaf.name, 1, leaf.size), leaf.dtype, history.dtype)
            if history.slots:
                columns, slots = (
                    history.observations.columns[leaf.name],
                    graph.reshape("memory", history.slots, history.slot_size),
                )
                frames = graph.op("Concat", frames, graph.slice(slots, columns.start, columns.stop, axis=2), axis=1)
            parts.append(tower.export(graph, graph.cast(frames, history.dtype, np.float32), exposure))
        return graph.op("Concat", *parts, axis=1)

    def weights(self) -> State:
        weights = under("others", self._others.weights()) | under("towers", _arrays(self._average))
        for index, exposure in enumerate(self._exposures):
            weights |= under(f"exposure{index}", exposure.state())
        return weights

    def load(self, weights: State) -> None:
        self._others.load(within(weights, "others"))
        for index, exposure in enumerate(self._exposures):
            exposure.restore(within(weights, f"exposure{index}"))
        for towers in (self._online, self._target, self._average):
            _fill(towers, within(weights, "towers"))

    def state(self) -> State:
        state = self.weights() | under("online", _arrays(self._online)) | under("target", _arrays(self._target))
        for name, parameter in self._online.named_parameters():
            state |= {
                f"{key}.{name}": self._adam.state[parameter][key].cpu().numpy() for key in _MOMENTS if self._steps
            }
        return state | {"steps": self._steps}

    def restore(self, state: State) -> None:
        self.load(state)
        _fill(self._online, within(state, "online"))
        _fill(self._target, within(state, "target"))
        self._steps = state["steps"]
        for name, parameter in self._online.named_parameters() if self._steps else ():
            # Fused Adam reads each moment as it lies in memory, so that has to be in the parameter's own layout.
            moments = {key: torch.empty_like(parameter).copy_(torch.tensor(state[f"{key}.{name}"])) for key in _MOMENTS}
            self._adam.state[parameter] = moments | {"step": torch.tensor(float(self._steps), device=self._device)}
        self._bind()


def _step(adam: torch.optim.Adam, features: torch.Tensor, gradient: Values) -> None:
    adam.zero_grad()
    features.backward(torch.as_tensor(gradient))  # type: ignore[no-untyped-call]
    adam.step()


def _run_and_step(towers: Towers, adam: torch.optim.Adam, gradient: Values, *inputs: Values) -> None:
    """One CUDA graph then holds all that the gradient needs, and a GPU hardly notices the second run."""
    _step(adam, towers(*inputs), gradient)


def _arrays(towers: Towers) -> State:
    return {name: tensor.cpu().numpy() for name, tensor in towers.state_dict().items()}


def _fill(towers: Towers, arrays: State) -> None:
    towers.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
