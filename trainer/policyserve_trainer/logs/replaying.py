"""Judging a policy by replaying logged episodes with its actions (after Buesing et al., arXiv 1811.06272).

What a model of the system does not explain at a logged step is that step's luck, and the policy meets the same luck.
"""

import math

import numpy as np

from policyserve.encoding.actions import Choices
from policyserve.encoding.history import History
from policyserve.policy.file import Policy
from policyserve.schema.spaces import Array
from policyserve_trainer.logs.dynamics import Dynamics
from policyserve_trainer.logs.evidence import CannotTell, Gains
from policyserve_trainer.logs.fitting import Fitter
from policyserve_trainer.logs.parts import Steps
from policyserve_trainer.networks.encoders import Encoder

_NEGLIGIBLE_WEIGHT, _LONGEST_REPLAY = 0.01, 1000
_REPLAYED_STEPS, _LEAST_REPLAYED_EPISODES = 100_000, 200
_LEAST_OUTCOMES, _HIDDEN_EFFECT = 20, 1.5
# A point is outside the log if it lies farther from half of the episodes than 99% of the other half do.
_USUAL_DISTANCE, _MOST_OUTSIDE = 0.99, 0.08
_REFERENCE_POINTS, _MEASURED_POINTS = 8000, 1500


class Replaying:
    name, model_error = "replay through a fitted model", 0.15

    def __init__(self, steps: Steps, encoder: Encoder, history: History, models: int, fitter: Fitter) -> None:
        self._steps, self._actions, self._fitter, self._gamma = steps, history.actions, fitter, fitter.config.gamma
        self.episodes, self._encoder, self._history = len(steps.lengths), encoder, history
        self._action_centre, self._action_spread = steps.actions.mean(axis=0), steps.actions.std(axis=0) + 1e-6
        inputs = self._inputs(steps.observations, steps.actions)
        self._models = [Dynamics(steps, inputs, history.observations, fitter) for _ in range(models)]

        # A cut episode is replayed for as long as it was logged. The policy may outlast one that terminated.
        discounted = math.log(_NEGLIGIBLE_WEIGHT) / math.log(min(max(self._gamma, 1e-9), 1 - 1e-9))
        longest, cut = steps.lengths.max(), steps.lengths[~steps.ends]
        limit = longest if len(cut) and cut.max() >= 0.9 * longest else _LONGEST_REPLAY
        horizons = np.minimum(np.where(steps.ends, limit, steps.lengths), min(math.ceil(discounted), _LONGEST_REPLAY))
        count = max(_REPLAYED_STEPS // min(horizons.max(), 4 * longest), _LEAST_REPLAYED_EPISODES)
        self._replayed = fitter.rng.permutation(self.episodes)[:count]
        self._horizons, counted = horizons[self._replayed], steps.time < horizons[steps.episode]
        # The log's own return comes from the same model, so that the model's errors largely cancel.
        rewards = [model.outcome(inputs).reward * counted for model in self._models]
        self._logged = [steps.discounted(each, self._gamma)[self._replayed] for each in rewards]
        # All models ignore an effect that is lost in the rewards' noise, so their agreement does not rule one out.
        unexplained = steps.discounted(steps.rewards * counted - np.mean(rewards, axis=0), self._gamma)
        self._least_error = _HIDDEN_EFFECT * float(unexplained.std()) / math.sqrt(self.episodes)

        # A discrete action is kept to the log by the policy itself.
        self._compared = self._encoder.features if isinstance(self._actions, Choices) else inputs.shape[1]
        even, odd = (fitter.rng.permutation(inputs[steps.episode % 2 == half]) for half in (0, 1))
        self._reference = even[:_REFERENCE_POINTS, : self._compared]
        self._usual_distance = np.quantile(self._distances(odd[:_MEASURED_POINTS]), _USUAL_DISTANCE)

    def _inputs(self, observations: Array, actions: Array) -> Array:
        if isinstance(self._actions, Choices):
            encoded = actions == np.arange(self._actions.count)
        else:
            encoded = (actions - self._action_centre) / self._action_spread
        return np.concatenate([self._encoder.served(observations), encoded], axis=1, dtype=np.float32)

    def _distances(self, inputs: Array) -> Array:
        """To the nearest logged point. In many dimensions, one matrix product is quicker than a tree."""
        points, reference = inputs[:, : self._compared], self._reference
        nearest = (np.square(reference).sum(axis=1) - 2 * points @ reference.T).min(axis=1)
        return np.asarray(np.sqrt(np.maximum(nearest + np.square(points).sum(axis=1), 1e-4)))

    def gains(self, policy: Policy) -> Gains:
        if self._steps.outcomes < _LEAST_OUTCOMES:
            raise CannotTell(
                f"Among the episodes that this version did not learn from, only {self._steps.outcomes} steps have an "
                "outcome other than the usual one. Log more episodes."
            )
        returns, visits = zip(*(self._replay(model, policy) for model in self._models), strict=True)
        if (outside := np.mean(self._distances(np.concatenate(visits)) > self._usual_distance)) > _MOST_OUTSIDE:
            raise CannotTell(
                f"This version would spend {outside:.0%} of its time in situations that the log does not show. "
                "Try it on a small share of real episodes, or log episodes that explore more, and train again."
            )
        samples = np.array(returns) - self._logged
        return Gains(samples, float(samples.mean()), self._least_error)

    def _replay(self, model: Dynamics, policy: Policy) -> tuple[Array, Array]:
        """Each episode's discounted return, and a sample of the inputs that count towards them."""
        steps, episodes, rng = self._steps, self._replayed, self._fitter.rng
        starts, usable = steps.starts[episodes], (steps.lengths - steps.ends)[episodes]
        observations = steps.observations[starts]
        masks = None if steps.masks is None else steps.masks[starts]
        returns, weights, visits, visit_weights = np.zeros(len(episodes)), np.ones(len(episodes)), [], []
        # The episodes of the reference would only find themselves there.
        measured = np.flatnonzero(episodes % 2)[:_MEASURED_POINTS]
        for time in range(self._horizons.max()):
            self._fitter.check_in()
            actions = policy.actions.encode(policy.act(policy.feeds(observations, masks)))
            inputs = self._inputs(observations, actions)
            outcome = model.outcome(inputs)
            returns += weights * outcome.reward
            visits.append(inputs[measured])
            visit_weights.append(weights[measured])
            weights = weights * self._gamma * (1 - outcome.termination) * (time + 1 < self._horizons)
            if not model.can_move or weights.mean() < _NEGLIGIBLE_WEIGHT / 2:
                break
            # Where the policy outlasts the logged episode, it borrows the luck of any other step.
            logged = np.where(time < usable, starts + time, rng.choice(model.moves, len(episodes)))
            # Masks are not modelled. The policy takes only actions that the log has in such states, which were allowed.
            following, masks = model.advance(observations, inputs, logged), None
            observations = self._history.stack(following, self._history.advance(observations, actions))
        chances = np.concatenate(visit_weights)
        return returns, rng.choice(
            np.concatenate(visits), _MEASURED_POINTS // len(self._models), p=chances / chances.sum()
        )
