"""What training needs of an algorithm, and the weights by which its policy is saved and carried on."""

from typing import Protocol

import numpy as np

from policyserve.schema.spaces import Array
from policyserve_trainer.agents.critic import Critic
from policyserve_trainer.agents.replay import Batch
from policyserve_trainer.networks.encoders import Encoder
from policyserve_trainer.networks.optimiser import Network
from policyserve_trainer.state import State, under, within


class Agent(Protocol):
    encoder: Encoder
    critic: Critic
    policy: Network
    """The one of its `networks` that chooses actions."""
    networks: dict[str, Network]
    imitation: float
    """How strongly updates hold it to the stored actions. It starts as the hyperparameter."""

    def act(self, observation: Array, mask: Array | None) -> Array:
        """The encoded action for one raw observation, without exploration."""

    def update(self, batch: Batch) -> None: ...


def copy_weights(agent: Agent) -> State:
    weights = under("encoder", agent.encoder.weights()) | under("units", agent.critic.units.state())
    weights |= {f"{name}.parameters": network.average.parameters for name, network in agent.networks.items()}
    return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in weights.items()}


def load_weights(agent: Agent, weights: State) -> None:
    agent.encoder.load(within(weights, "encoder"))
    agent.critic.units.restore(within(weights, "units"))
    for name, network in agent.networks.items():
        network.load(weights[f"{name}.parameters"])
