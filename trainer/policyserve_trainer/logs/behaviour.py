"""A classifier of a log's discrete actions, which says what that log has evidence for."""

import numpy as np

from policyserve.schema.hyperparameters import Hyperparameters
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.agent import Agent
from policyserve_trainer.agents.export import SUPPORT_MARGIN
from policyserve_trainer.agents.losses import add_cross_entropy_gradient
from policyserve_trainer.agents.replay import Replay
from policyserve_trainer.control import CheckIn
from policyserve_trainer.networks.mlp import Mlp
from policyserve_trainer.networks.optimiser import Network

_BATCH, _LEARNING_RATE, _UPDATES = 256, 3e-3, 1500


def fit_behaviour(
    agent: Agent, replay: Replay, config: Hyperparameters, rng: np.random.Generator, check_in: CheckIn
) -> Mlp:
    model = Mlp([agent.encoder.features, 64, 64, agent.critic.heads], layer_norm=True).initialised(rng, last_bound=0.0)
    network = Network(model, config, _LEARNING_RATE)
    for _ in range(min(_UPDATES, config.settle_updates or _UPDATES)):
        check_in()
        steps = rng.integers(replay.size, size=_BATCH)
        logits = model(agent.encoder.target(replay.observations[steps]))[:, :, None]
        gradient = np.zeros_like(logits)
        add_cross_entropy_gradient(logits, 0, replay.actions.take(steps).astype(np.int64), 1.0, 1.0, gradient)
        network.descend(gradient[:, :, 0])
    return model


def is_unsupported(behaviour: Mlp, x: Array, actions: Array) -> Array:
    """Whether the log lacks evidence for each of these (batch, 1) actions."""
    logits = behaviour(x)
    return np.take_along_axis(logits, actions, axis=1)[:, 0] - logits.max(axis=1) <= SUPPORT_MARGIN  # type: ignore[no-any-return]
