"""A model of a system, fitted to its log: what an action pays, and what is observed next."""

import itertools
from typing import NamedTuple

import numpy as np

from policyserve.encoding.observations import ObservationCodec
from policyserve.schema.spaces import Array
from policyserve_trainer.logs.fitting import Fitter, cross_entropy, predict, squared_error
from policyserve_trainer.logs.parts import Steps

# The noise of a change, in standard deviations of all changes, lies between these, as logarithms.
_LEAST_NOISE, _MOST_NOISE = -4.0, 2.0
_MOST_AMPLIFICATION = 5.0
_RIDGE = 1e-4


class Outcome(NamedTuple):
    reward: Array
    termination: Array
    """Its chance."""


class Dynamics:
    """The change in each number is linear in `inputs`, plus a network's correction, plus noise of a predicted size.

    The linear term keeps a balance, such as a stock's, true in states that the log has few of.
    """

    def __init__(self, steps: Steps, inputs: Array, codec: ObservationCodec, fitter: Fitter) -> None:
        """It is fitted to a bootstrap sample of the episodes, so several of them show how much the log leaves open."""
        rows, held_out = fitter.resample(steps.episode)
        self._fit_outcomes(steps, inputs, fitter, rows, held_out)
        self._rng, self.moves = fitter.rng, np.flatnonzero(~steps.terminated)
        """The steps whose next observation means something."""
        rows, held_out = (part[~steps.terminated[part]] for part in (rows, held_out))
        self.can_move = len(rows) > 0 and steps.lengths.max() > 1
        if self.can_move:
            self._fit_changes(steps, inputs, codec, fitter, rows, held_out)

    def _fit_outcomes(self, steps: Steps, inputs: Array, fitter: Fitter, rows: Array, held_out: Array) -> None:
        self._reward_centre, self._reward_spread = steps.rewards.mean(), steps.rewards.std()
        scores = ((steps.rewards - self._reward_centre) / (self._reward_spread or 1))[:, None]
        ended = steps.terminated.astype(np.int64)

        def loss(outputs: Array, at: Array) -> tuple[float, Array]:
            return _joined([squared_error(outputs[:, :1], scores[at]), cross_entropy(outputs[:, 1:], ended[at])])

        first_guess = np.array([0, *np.log(np.bincount(ended, minlength=2) / len(steps) + 1e-9)])
        self._outcomes = fitter.fit(inputs, first_guess, loss, rows, held_out)

    def _fit_changes(
        self, steps: Steps, inputs: Array, codec: ObservationCodec, fitter: Fitter, rows: Array, held_out: Array
    ) -> None:
        categorical = [leaf for leaf in codec.leaves if leaf.categorical]
        self._lows = np.array([low for leaf in categorical for low in leaf.low], np.int64)
        self._numeric = numeric = codec.width - len(self._lows)
        counts = [count for leaf in categorical for count in leaf.high - leaf.low + 1]
        self._blocks = [slice(*pair) for pair in itertools.pairwise(np.cumsum([2 * numeric, *counts]))]
        classes = (steps.next_observations[:, numeric:] - self._lows).astype(np.int64)
        # The rows of a grid are bytes, whose differences would wrap around.
        seen = steps.observations[:, :numeric].astype(np.float64, copy=False)
        self._whole = (seen == np.rint(seen)).all(axis=0)

        changes = steps.next_observations[:, :numeric] - seen
        design = np.c_[inputs[rows], np.ones(len(rows))]
        gram = design.T @ design + np.diag([_RIDGE * len(rows)] * inputs.shape[1] + [0])
        self._linear = np.linalg.solve(gram, design.T @ changes[rows])
        left = changes - inputs @ self._linear[:-1] - self._linear[-1]
        self._spread = left[rows].std(axis=0)
        scores = (left / np.where(self._spread > 0, self._spread, 1)).astype(np.float32)

        def loss(outputs: Array, at: Array) -> tuple[float, Array]:
            terms = [_noisy_error(outputs[:, : 2 * numeric], scores[at])]
            return _joined(terms + [cross_entropy(outputs[:, b], classes[at, k]) for k, b in enumerate(self._blocks)])

        self._changes = fitter.fit(inputs, np.zeros(2 * numeric + sum(counts)), loss, rows, held_out)
        mean, self._logged_noise = _mean_and_noise(predict(self._changes, inputs)[:, : 2 * numeric])
        self._residuals = scores - mean

    def outcome(self, inputs: Array) -> Outcome:
        outputs = predict(self._outcomes, inputs).astype(np.float64)
        chance = 1 / (1 + np.exp(np.minimum(outputs[:, 1] - outputs[:, 2], 50)))
        return Outcome(self._reward_centre + self._reward_spread * outputs[:, 0], chance)

    def advance(self, observations: Array, inputs: Array, logged: Array) -> Array:
        """The next observations, where the noise is that of these logged steps."""
        outputs, numeric = predict(self._changes, inputs), self._numeric
        mean, noise = _mean_and_noise(outputs[:, : 2 * numeric])
        luck = self._residuals[logged] * np.minimum(noise / self._logged_noise[logged], _MOST_AMPLIFICATION)
        numbers = (
            observations[:, :numeric] + inputs @ self._linear[:-1] + self._linear[-1] + self._spread * (mean + luck)
        )
        # The arg max after Gumbel noise is a draw from the softmax.
        drawn = [(outputs[:, b] + self._rng.gumbel(size=outputs[:, b].shape)).argmax(axis=1) for b in self._blocks]
        categories = np.reshape(drawn, (len(drawn), len(inputs))).T + self._lows
        return np.concatenate([np.where(self._whole, np.rint(numbers), numbers), categories], axis=1)


def _joined(terms: list[tuple[float, Array]]) -> tuple[float, Array]:
    return sum(loss for loss, _ in terms), np.concatenate([gradient for _, gradient in terms], axis=1)


def _mean_and_noise(outputs: Array) -> tuple[Array, Array]:
    half = outputs.shape[1] // 2
    return outputs[:, :half], np.exp(np.clip(outputs[:, half:], _LEAST_NOISE, _MOST_NOISE))


def _noisy_error(outputs: Array, targets: Array) -> tuple[float, Array]:
    """Gaussian likelihood, with each gradient times the noise, so that noisy states still count (arXiv 2203.09168)."""
    mean, noise = _mean_and_noise(outputs)
    errors = np.clip((mean - targets) / noise, -30, 30)
    to_noise = noise * (1 - np.minimum(errors * errors, 25))
    return float(np.sum(errors * errors / 2 + np.log(noise))) / len(outputs), np.concatenate([errors, to_noise], axis=1)
