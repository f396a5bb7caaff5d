"""Judging a policy of one discrete decision by the doubly robust estimate (Dudík et al., arXiv 1103.4601)."""

import math

import numpy as np

from policyserve.policy.file import Policy
from policyserve.schema.spaces import Array
from policyserve_trainer.logs.evidence import STANDARD_ERRORS, Gains
from policyserve_trainer.logs.fitting import Fitter, predict
from policyserve_trainer.logs.parts import Steps
from policyserve_trainer.logs.weighting import importance_weights

_LEAST_OUTCOMES = 5


class DoublyRobust:
    name, model_error = "doubly robust", 0.0

    def __init__(self, steps: Steps, features: Array, probabilities: Array, actions: int, fitter: Fitter) -> None:
        self._steps, self._probabilities, self.episodes = steps, probabilities, len(steps)
        centre, spread, taken = steps.rewards.mean(), steps.rewards.std() or 1.0, steps.actions[:, 0]
        scores = (steps.rewards - centre) / spread

        def loss(predicted: Array, rows: Array) -> tuple[float, Array]:
            gradient, own = np.zeros_like(predicted), (np.arange(len(rows)), taken[rows])
            gradient[own] = errors = predicted[own] - scores[rows]
            return float(np.mean(errors * errors)), gradient

        # Each half's rewards are predicted by a model of the other half, so that its residuals are honest.
        self._predicted = np.empty((len(steps), actions))
        for half in (0, 1):
            others = np.arange(1 - half, len(steps), 2)
            rows, held_out = fitter.hold_out(np.arange(len(others)))
            model = fitter.fit(features, np.zeros(actions), loss, others[rows], others[held_out])
            self._predicted[half::2] = centre + spread * predict(model, features[half::2])

    def gains(self, policy: Policy) -> Gains:
        steps = self._steps
        chosen, weights, effective = importance_weights(policy, steps, self._probabilities)
        for_policy, for_log = (np.take_along_axis(self._predicted, at, axis=1)[:, 0] for at in (chosen, steps.actions))
        residuals = steps.rewards - for_log
        samples = for_policy - for_log + (weights - 1) * residuals
        # A few matching rows may all have missed a rare reward, and would then look far surer than they are.
        least_error = math.sqrt(np.mean(np.square(weights - 1)) * np.mean(np.square(residuals)) / len(steps))
        modelled, corrected = float(np.mean(for_policy - for_log)), float(samples.mean())
        if steps.outcomes * effective / len(steps) < _LEAST_OUTCOMES:
            # So few outcomes are far from normally distributed.
            least_error = max(1.5 * least_error, abs(corrected) / STANDARD_ERRORS)
        gains = Gains(samples[None], modelled, least_error)
        # The correction is far noisier than the model, so the best guess takes it only as far as it is beyond noise.
        trust = max(1 - (STANDARD_ERRORS * gains.standard_error) ** 2 / max((corrected - modelled) ** 2, 1e-300), 0)
        return gains._replace(difference=modelled + trust * (corrected - modelled))
