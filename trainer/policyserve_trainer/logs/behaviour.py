"""A model of whatever chose a log's actions, which says what the log has evidence for."""

import numpy as np

from policyserve.encoding.actions import ActionCodec, Choices
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.support import RangeSupport
from policyserve_trainer.logs.fitting import Fitter, cross_entropy, predict, softmax, squared_error
from policyserve_trainer.logs.parts import Steps
from policyserve_trainer.networks.encoders import Encoder

# A controller that always does the same in a state shows nothing of other actions. No fit of it is perfect, though.
_LEAST_SURPRISES, _LEAST_UNEXPLAINED_SPREAD = 0.02, 0.15
_RAREST_STRAY = 0.001


def _widened(bounds: Array) -> Array:
    """By a twentieth of their distance, and by a hundredth of the whole range of an action."""
    return np.asarray(bounds + np.array([[-1], [1]]) * (0.05 * np.ptp(bounds, axis=0) + 0.02), np.float32)


class Behaviour:
    """Its network gives logits of discrete actions, or the mean of continuous ones."""

    def __init__(self, steps: Steps, encoder: Encoder, actions: ActionCodec, fitter: Fitter) -> None:
        self.encoder, inputs, taken = encoder, encoder.served(steps.observations), steps.actions
        rows, held_out = fitter.hold_out(steps.episode)
        checked = held_out if len(held_out) else rows
        if isinstance(actions, Choices):
            shares = np.bincount(taken[:, 0], minlength=actions.count) / len(steps)
            self.network = fitter.fit(
                inputs, np.log(shares + 1e-9), lambda logits, at: cross_entropy(logits, taken[at, 0]), rows, held_out
            )
            surprises = predict(self.network, inputs[checked]).argmax(axis=1) != taken[checked, 0]
            self.is_narrow = bool(surprises.mean() < _LEAST_SURPRISES)
        else:
            scores = (taken - taken.mean(axis=0)) / (taken.std(axis=0) + 1e-9)
            self.network = fitter.fit(
                inputs, np.zeros(taken.shape[1]), lambda means, at: squared_error(means, scores[at]), rows, held_out
            )
            unexplained = predict(self.network, inputs[checked]) - scores[checked]
            self.is_narrow = bool(unexplained.std(axis=0).max() < _LEAST_UNEXPLAINED_SPREAD)
            weight, bias = self.network.layers[-1]
            weight *= taken.std(axis=0)
            bias[:] = bias * taken.std(axis=0) + taken.mean(axis=0)
            strays = np.quantile(taken - predict(self.network, inputs), [_RAREST_STRAY, 1 - _RAREST_STRAY], axis=0)
            self.range_support = RangeSupport(
                self.network, _widened(np.quantile(taken, [0, 1], axis=0)), _widened(strays)
            )

    def probabilities(self, steps: Steps) -> Array:
        """Of each step's discrete action: the logged one where there is one, and otherwise the fitted one."""
        fitted = softmax(predict(self.network, self.encoder.served(steps.observations)))
        own = np.take_along_axis(fitted, steps.actions, axis=1)[:, 0]
        return np.where(np.isnan(steps.probabilities), np.maximum(own, 1e-4), steps.probabilities)
