"""Fitting a small network to part of a log, and stopping before it memorises noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from policyserve.schema.hyperparameters import Hyperparameters
from policyserve.schema.spaces import Array
from policyserve_trainer.control import CheckIn
from policyserve_trainer.networks.mlp import Mlp
from policyserve_trainer.networks.optimiser import Network

type Loss = Callable[[Array, Array], tuple[float, Array]]
"""From a network's outputs and the rows that they are for: the mean loss, and each row's gradient."""

_WIDTH, _BATCH, _LEARNING_RATE = 64, 256, 3e-3
_LEAST_UPDATES, _MOST_UPDATES, _CHECKS = 400, 4000, 40
_MOST_CHECKED_ROWS, _ROWS_AT_ONCE = 2048, 1024


@dataclass(frozen=True)
class Fitter:
    config: Hyperparameters
    rng: np.random.Generator
    check_in: CheckIn

    def hold_out(self, groups: Array) -> tuple[Array, Array]:
        """The rows of four fifths of these groups, and the others."""
        held = self.rng.permutation(groups.max() + 1)[groups] % 5 == 4
        return np.flatnonzero(~held), np.flatnonzero(held)

    def resample(self, groups: Array) -> tuple[Array, Array]:
        """The rows of a bootstrap sample of these groups, and those of the groups that it missed."""
        count = groups.max() + 1
        times = np.bincount(self.rng.integers(count, size=count), minlength=count)[groups]
        return np.repeat(np.arange(len(groups)), times), np.flatnonzero(times == 0)

    def fit(self, inputs: Array, first_guess: Array, loss: Loss, rows: Array, held_out: Array) -> Mlp:
        """It starts from `first_guess` for every input, and keeps the weights that did best on the held-out rows."""
        model = Mlp([inputs.shape[1], _WIDTH, _WIDTH, len(first_guess)], layer_norm=True).initialised(self.rng, 0.0)
        model.layers[-1].bias[:] = first_guess
        network = Network(model, self.config.model_copy(update={"adam_epsilon": 1e-8}), _LEARNING_RATE)
        checked = self.rng.permutation(held_out if len(held_out) else rows)[:_MOST_CHECKED_ROWS]
        interval = int(np.clip(len(rows) // 3, _LEAST_UPDATES, _MOST_UPDATES)) // _CHECKS
        best, best_check, least = model.parameters.copy(), 0, loss(model(inputs[checked]), checked)[0]
        for check in range(_CHECKS):
            self.check_in()
            network.anneal(check / _CHECKS)
            for batch in rows[self.rng.integers(len(rows), size=(interval, _BATCH))]:
                network.descend(loss(model(inputs[batch]), batch)[1] / _BATCH)
            if (error := loss(model(inputs[checked]), checked)[0]) < least:
                best, best_check, least = model.parameters.copy(), check, error
            elif check > 2 * best_check + _CHECKS // 4:
                break
        model.parameters[:] = best
        return model


def predict(model: Mlp, inputs: Array) -> Array:
    return np.concatenate(
        [model(inputs[at : at + _ROWS_AT_ONCE]).copy() for at in range(0, len(inputs), _ROWS_AT_ONCE)]
    )


def softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def cross_entropy(logits: Array, classes: Array) -> tuple[float, Array]:
    gradient, own = softmax(logits), (np.arange(len(classes)), classes)
    loss = -float(np.log(gradient[own] + 1e-12).mean())
    gradient[own] -= 1
    return loss, gradient


def squared_error(predicted: Array, targets: Array) -> tuple[float, Array]:
    errors = predicted - targets
    return float(np.mean(errors * errors)) / 2, errors
