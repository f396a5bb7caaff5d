"""Either algorithm, and the weights by which its policy is saved and carried on."""

from typing import TypeAlias

import numpy as np

from policyserve.actions import ActionCodec, Choices
from policyserve.codec import ObservationCodec
from policyserve_trainer.learning.config import Config
from policyserve_trainer.learning.ddpg import Ddpg
from policyserve_trainer.learning.normaliser import Normaliser
from policyserve_trainer.learning.qrdqn import QrDqn
from policyserve_trainer.learning.state import State, under, within

Learner: TypeAlias = QrDqn | Ddpg

ARCHITECTURE = ("hidden_sizes", "layer_norm", "normalise", "quantiles", "mean_weight", "critic")
"""The hyperparameters that give weights their shape and meaning."""


def make_learner(codec: ObservationCodec, actions: ActionCodec, config: Config, rng: np.random.Generator) -> Learner:
    normaliser = Normaliser(codec, config.normalise)
    if isinstance(actions, Choices):
        return QrDqn(normaliser, actions.count, config, rng)
    return Ddpg(normaliser, actions.leaf.size, config, rng)


def copy_weights(learner: Learner) -> State:
    weights = under("normaliser", learner.normaliser.state()) | under("units", learner.critic.units.state())
    weights["critic.parameters"] = learner.critic.network.online.parameters
    if isinstance(learner, Ddpg):
        weights["actor.parameters"] = learner.actor.online.parameters
    return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in weights.items()}


def load_weights(learner: Learner, weights: State) -> None:
    learner.normaliser.restore(within(weights, "normaliser"))
    learner.critic.units.restore(within(weights, "units"))
    learner.critic.network.load(weights["critic.parameters"])
    if isinstance(learner, Ddpg):
        learner.actor.load(weights["actor.parameters"])
