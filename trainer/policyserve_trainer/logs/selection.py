"""Choosing how far a policy strays from a log, and judging the choice."""

import contextlib
from collections.abc import Sequence

from policyserve.encoding.actions import Choices
from policyserve.encoding.episodes import Episode
from policyserve.policy.file import Policy
from policyserve_trainer.agents.factory import Factory
from policyserve_trainer.logs.behaviour import Behaviour
from policyserve_trainer.logs.doubly_robust import DoublyRobust
from policyserve_trainer.logs.evidence import CannotTell, Gains, Method
from policyserve_trainer.logs.fitting import Fitter
from policyserve_trainer.logs.parts import Steps
from policyserve_trainer.logs.replaying import Replaying
from policyserve_trainer.logs.weighting import Weighting

_LEAST_EPISODES, _LEAST_STEPS = 10, 100


def is_one_decision(episodes: Sequence[Episode]) -> bool:
    return all(episode.steps == 1 and episode.terminated for episode in episodes)


def methods_for(
    episodes: Sequence[Episode], factory: Factory, behaviour: Behaviour, models: int, fitter: Fitter
) -> list[Method]:
    """Those that apply, the best first. Raises CannotTell where these episodes could judge no policy at all."""
    if len(episodes) < _LEAST_EPISODES or sum(episode.steps for episode in episodes) < _LEAST_STEPS:
        raise CannotTell(
            f"The log is too small: {len(episodes)} episodes, or blocks of a long one, could be kept from learning to "
            f"judge this version. Log at least {4 * _LEAST_EPISODES} episodes and {4 * _LEAST_STEPS} steps."
        )
    steps, actions = Steps(episodes, factory.history), factory.actions
    by_weights = isinstance(actions, Choices) and is_one_decision(episodes)
    if behaviour.is_narrow and not (by_weights and (steps.probabilities < 1).any()):
        raise CannotTell(
            "The log is too narrow: in any one situation it nearly always did the same, so it cannot show what another "
            "action would do. Log episodes in which some actions are random, with their probabilities."
        )
    encoder = behaviour.encoder
    if not factory.pictures:
        encoder = factory.fixed_encoder(normalise=True)
        encoder.observe(steps.observations)
    if isinstance(actions, Choices) and by_weights:
        return [
            DoublyRobust(
                steps, encoder.served(steps.observations), behaviour.probabilities(steps), actions.count, fitter
            )
        ]
    methods: list[Method] = []
    # A replay would have to predict each next picture.
    if not factory.pictures or is_one_decision(episodes):
        methods.append(Replaying(steps, encoder, factory.history, models, fitter))
    if isinstance(actions, Choices):
        methods.append(Weighting(steps, behaviour.probabilities(steps), factory.config.gamma))
    if not methods:
        raise CannotTell(
            "A log cannot show which pictures other actions would have led to. Try this version in a canary instead."
        )
    return methods


def boldest_supported(method: Method, policies: Sequence[Policy], standard_errors: float) -> int:
    """The first policy keeps closest to the log. Another is chosen only for a gain over it beyond these errors."""
    gains: dict[int, Gains] = {}
    for index, policy in enumerate(policies):
        with contextlib.suppress(CannotTell):
            gains[index] = method.gains(policy)
    baseline, sure_gains = gains.pop(0).samples if 0 in gains else 0.0, {0: 0.0}
    for index, found in gains.items():
        over = found._replace(samples=found.samples - baseline)
        sure_gains[index] = float(over.samples.mean()) - standard_errors * over.standard_error
    return max(sure_gains, key=sure_gains.__getitem__)
