"""A classifier of a log's discrete actions, which says what that log has evidence for."""

import math
from collections.abc import Callable

import numpy as np

from policyserve.spaces import Array
from policyserve_trainer.learning.config import Config
from policyserve_trainer.learning.learner import Learner
from policyserve_trainer.learning.losses import add_cross_entropy_gradient
from policyserve_trainer.learning.network import Mlp, Pass
from policyserve_trainer.learning.optimiser import Trained
from policyserve_trainer.learning.replay import Replay

SUPPORT_MARGIN = math.log(0.02)
"""An action is supported where the log's controller took it at least 2% as often as its favourite."""

_BATCH, _LEARNING_RATE, _UPDATES = 256, 3e-3, 1500


def fit_behaviour(
    learner: Learner, replay: Replay, config: Config, rng: np.random.Generator, pulse: Callable[[], None]
) -> Mlp:
    network = Mlp([learner.normaliser.features, 64, 64, learner.critic.heads], layer_norm=True)
    network.initialise(rng, last_bound=0.0)
    trained, run = Trained(network, config, _LEARNING_RATE), Pass(network, _BATCH)
    for _ in range(min(_UPDATES, config.settle_updates or _UPDATES)):
        pulse()
        steps = rng.integers(replay.size, size=_BATCH)
        learner.normaliser.encode(replay.observations[steps], run.inputs)
        run.output_gradient[:] = 0
        taken = replay.actions.take(steps).astype(np.int64)
        add_cross_entropy_gradient(run.forward()[:, :, None], 0, taken, 1.0, 1.0, run.output_gradient[:, :, None])
        run.backward()
        trained.step()
    return network


def unsupported(behaviour: Mlp, learner: Learner, replay: Replay, actions: Array, pulse: Callable[[], None]) -> Array:
    """Whether the log lacks evidence for each of `actions`, (steps, 1), at the observation after that step."""
    run, lacking = Pass(behaviour, _BATCH), np.empty(replay.size, np.bool_)
    for start in range(0, replay.size, _BATCH):
        pulse()
        steps = np.minimum(np.arange(start, start + _BATCH), replay.size - 1)
        learner.normaliser.encode(replay.next_observations(steps), run.inputs)
        logits = run.forward()
        own = logits[np.arange(_BATCH), actions[steps, 0].astype(np.int64)]
        lacking[steps] = own - logits.max(axis=1) <= SUPPORT_MARGIN
    return lacking
