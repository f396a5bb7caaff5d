"""Adam (Kingma and Ba, arXiv 1412.6980) and the copies that trail the network which it trains."""

import math

import numpy as np

from policyserve.schema.hyperparameters import Hyperparameters
from policyserve.schema.spaces import Array
from policyserve_trainer.kernel import kernel
from policyserve_trainer.networks.mlp import Mlp
from policyserve_trainer.networks.products import buffer
from policyserve_trainer.state import Stateful

_BETA1, _BETA2 = 0.9, 0.999
# The moments and weights of a dead unit decay into subnormal numbers, on which a processor is a hundred times slower.
_NEGLIGIBLE = 1e-30
_STEPS_PER_AVERAGING = 4


def share_of_average(averaging: float, steps: int) -> float:
    """How far the average moves to the weights after this step. Most steps are skipped, to save time."""
    if not averaging or steps % _STEPS_PER_AVERAGING:
        return 0.0
    return _STEPS_PER_AVERAGING / (_STEPS_PER_AVERAGING + averaging * steps)


class Network(Stateful):
    """A network, its optimiser, its target copy, and the average of its recent weights that versions get."""

    def __init__(
        self,
        online: Mlp,
        config: Hyperparameters,
        learning_rate: float,
        weight_decay: float = 0.0,
        averaging: float = 0.0,
    ) -> None:
        self.online, self.target, self._averaging = online, online.clone(), averaging
        self.average = online.clone() if averaging else online
        self.copies = (self.online, self.target, self.average)[: 3 if averaging else 2]
        self.persistent = ("online", "target", "first_moment", "second_moment", "steps", *["average"] * bool(averaging))
        self.first_moment, self.second_moment = buffer(len(online.parameters)), buffer(len(online.parameters))
        self.steps = 0
        self.learning_rate = self._first_rate = learning_rate
        self._weight_decay = weight_decay
        self._config = config

    def descend(self, output_gradient: Array | None = None) -> None:
        """Step on a loss with this gradient at the online network's last outputs, or with the one written there."""
        if output_gradient is not None:
            self.online.output_gradient[:] = output_gradient
        self.online.backward()
        self.steps += 1
        correction = math.sqrt(1 - _BETA2**self.steps)
        _adam(
            self.online.parameters,
            self.online.gradient,
            self.first_moment,
            self.second_moment,
            self.learning_rate * correction / (1 - _BETA1**self.steps),
            self._config.adam_epsilon * correction,
            self._weight_decay,
        )
        if share := share_of_average(self._averaging, self.steps):
            _blend(self.average.parameters, self.online.parameters, share)

    def move_target(self) -> None:
        if self.steps % self._config.target_every == 0:
            _blend(self.target.parameters, self.online.parameters, self._config.tau)

    def anneal(self, progress: float) -> None:
        """Lower the step size along a cosine, to zero at a progress of 1."""
        self.learning_rate = self._first_rate * (1 + math.cos(math.pi * progress)) / 2

    def load(self, parameters: Array) -> None:
        for copy in self.copies:
            copy.parameters[:] = parameters


@kernel
def _adam(parameters: Array, gradient: Array, first: Array, second: Array, rate: float, eps: float, l2: float) -> None:
    step, floor, decay = np.float32(rate), np.float32(eps), np.float32(l2)
    for i in range(len(parameters)):
        slope = gradient[i] + decay * parameters[i]
        mean = np.float32(_BETA1) * first[i] + np.float32(1 - _BETA1) * slope
        square = np.float32(_BETA2) * second[i] + np.float32(1 - _BETA2) * slope * slope
        first[i] = np.float32(0) if abs(mean) < np.float32(_NEGLIGIBLE) else mean
        second[i] = np.float32(0) if square < np.float32(_NEGLIGIBLE) else square
        moved = parameters[i] - step * mean / (np.sqrt(square) + floor)
        parameters[i] = np.float32(0) if moved * moved < np.float32(_NEGLIGIBLE) else moved


@kernel
def _blend(target: Array, online: Array, tau: float) -> None:
    taken, kept = np.float32(tau), np.float32(1 - tau)
    for i in range(len(target)):
        target[i] = taken * online[i] + kept * target[i]
