"""Whole updates against plain autograd. Every size differs, so a swapped axis cannot pass."""

import copy

import numpy as np
import pytest
import torch

from policyserve.encoding.actions import action_codec
from policyserve.encoding.observations import ObservationCodec
from policyserve.schema.hyperparameters import Context, Hyperparameters
from policyserve.schema.spaces import Box, Discrete
from policyserve_trainer.agents.agent import copy_weights
from policyserve_trainer.agents.conservatism import TEMPERATURE as CQL_TEMPERATURE
from policyserve_trainer.agents.factory import Factory
from policyserve_trainer.agents.replay import CUT, TERMINATED
from policyserve_trainer.networks import products
from tests.support.autograd import critic_loss, mean_of, mlp, parameters

FEATURES, ACTIONS, DIMENSIONS = 5, 3, 2
SMALL = {
    "adam_epsilon": 1e-4,
    "hidden_sizes": [11, 13],
    "batch_size": 6,
    "quantiles": 7,
    "tau": 0.3,
    "target_every": 2,
    "n_step": 1,
}


@pytest.fixture(params=["loops", "NumPy", "MKL", "oneDNN"])
def either_library(request, monkeypatch):
    """The size and the processor decide which one multiplies, and oneDNN is reached through a private operator."""
    monkeypatch.setattr(products, "_mkl_is_held_back", lambda: request.param == "oneDNN")
    monkeypatch.setattr(products, "_LOOP_UP_TO", 10**9 * (request.param == "loops"))
    monkeypatch.setattr(products, "_TORCH_FROM", 10**9 * (request.param == "NumPy"))


def make(algorithm, preset, given):
    rng = np.random.default_rng(0)
    config = Hyperparameters.resolve(Context(preset, algorithm, 1000, False, 1), SMALL | given)
    space = Discrete(n=ACTIONS) if algorithm == "qrdqn" else Box(low=-1, high=1, shape=[DIMENSIONS])
    factory = Factory(ObservationCodec(Box(shape=[FEATURES])), action_codec(space), config, 0, algorithm == "qrdqn")
    agent, replay = factory.agent(), factory.replay(50)
    for trained in agent.networks.values():
        for network in (trained.online, trained.target):
            network.initialised(rng, last_bound=0.3)
    for step in range(50):
        action = rng.integers(ACTIONS) if algorithm == "qrdqn" else rng.uniform(-1, 1, DIMENSIONS)
        mask = np.arange(ACTIONS) != step % 4 if algorithm == "qrdqn" else None
        rows = rng.normal(size=(2, FEATURES))
        replay.add(rows[0], action, rng.normal(), rows[1], mask, CUT if step % 5 else TERMINATED)
    return agent, config, [replay.sample(rng, config.batch_size, 1, config.gamma) for _ in range(4)]


class Oracle:
    """One network, with torch's Adam and a target copy."""

    def __init__(self, trained, config, rate, weight_decay=0.0):
        self.trained, self.config, self.steps = trained, config, 0
        self.online, self.target = parameters(trained.online), parameters(trained.target)
        self.adam = torch.optim.Adam(self.online, rate, eps=config.adam_epsilon, weight_decay=weight_decay)

    def __call__(self, inputs, target=False):
        return mlp(self.target if target else self.online, inputs, self.trained.online.layer_norm)

    def descend(self, loss):
        self.adam.zero_grad()
        loss.backward()
        self.gradients = [weight.grad.clone() for weight in self.online]
        self.adam.step()
        self.steps += 1
        if self.steps % self.config.target_every == 0:
            for target, online in zip(self.target, self.online, strict=True):
                target.data.lerp_(online.data, self.config.tau)

    def assert_matched(self):
        network = self.trained.online
        gradients = [array for layer in network.split(network.gradient) for array in layer]
        for found, expected in zip(gradients, self.gradients, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4 * float(expected.abs().max()) + 1e-7)
        for found, expected in ((network, self.online), (self.trained.target, self.target)):
            for mine, theirs in zip(parameters(found), expected, strict=True):
                np.testing.assert_allclose(mine.detach(), theirs.detach(), atol=5e-5)


def columns(batch):
    arrays = (batch.observations, batch.actions, batch.next_observations)
    return [
        torch.tensor(array, dtype=torch.float64)
        for array in (*arrays, batch.returns[:, None], batch.discounts[:, None])
    ]


@pytest.mark.parametrize(
    ("preset", "given"),
    [
        ("paper", {}),
        ("paper", {"kappa": 0.0}),
        ("paper", {"kappa": 0.3, "double_q": True, "imitation": 0.5}),
        ("default", {"normalise": False}),
        ("default", {"normalise": False, "imitation": 0.5, "double_q": True}),
    ],
)
def test_qrdqn_update_equals_autograd(preset, given, either_library):
    agent, config, batches = make("qrdqn", preset, given)
    critic = Oracle(agent.critic.network, config, config.learning_rate)
    rows = torch.arange(config.batch_size)
    for batch in batches:
        x, action, x_next, reward, discount = columns(batch)
        with torch.no_grad():
            following = critic(x_next, target=True).view(len(rows), ACTIONS, -1)
            judge = critic(x_next).view_as(following) if config.double_q else following
            allowed = torch.tensor(batch.next_masks)
            targets = reward + discount * following[rows, mean_of(judge, config).where(allowed, -torch.inf).argmax(1)]
        outputs, action = critic(x).view_as(following), action[:, 0].long()
        conservative = torch.nn.functional.cross_entropy(mean_of(outputs, config) / CQL_TEMPERATURE, action)
        critic.descend(
            critic_loss(outputs[rows, action], targets, config)
            + config.imitation / outputs.shape[1] * CQL_TEMPERATURE * conservative
        )
        agent.update(batch)
        critic.assert_matched()


@pytest.mark.parametrize(
    ("preset", "given"),
    [
        ("paper", {}),
        ("paper", {"critic": "quantile"}),
        ("default", {"normalise": False, "saturation_penalty": 0.1}),
        ("default", {"normalise": False, "critic": "scalar", "imitation": 1.5}),
        (
            "default",
            {"normalise": False, "twin": True, "target_noise": 0.3, "restraint": 0.5, "actor_layer_norm": True},
        ),
    ],
)
def test_ddpg_update_equals_autograd(preset, given, either_library):
    agent, config, batches = make("ddpg", preset, given)
    critics = [
        Oracle(each, config, config.learning_rate, config.weight_decay) for each in agent.critic.networks.values()
    ]
    actor, rng = Oracle(agent.actor, config, config.actor_learning_rate), copy.deepcopy(agent.rng)
    correlation = agent.effort_correlation = -0.8
    for batch in batches:
        x, taken, x_next, reward, discount = columns(batch)
        with torch.no_grad():
            noise = config.target_noise * torch.tensor(rng.standard_normal(taken.shape, np.float32)).clamp(-2.5, 2.5)
            following = torch.cat([x_next, (actor(x_next, target=True).tanh() + noise).clamp(-1, 1)], 1)
            opinions = torch.stack([critic(following, target=True) for critic in critics])
            targets = reward + discount * opinions[mean_of(opinions, config).argmin(0), torch.arange(len(x))]
        for critic in critics:
            critic.descend(critic_loss(critic(torch.cat([x, taken], 1)), targets, config))
        logits = actor(x)
        actions = logits.tanh()
        loss = -mean_of(critics[0](torch.cat([x, actions], 1)), config).mean()
        slope = torch.autograd.grad(loss * len(x), actions, retain_graph=True)[0]
        if config.imitation:
            cloning = ((actions - taken) ** 2 / 2).sum(1).mean() / (actions - taken).detach().square().mean().sqrt()
            loss = loss / slope.square().mean().sqrt() + config.imitation * cloning
        correlation += np.corrcoef(np.square(batch.actions).sum(1), batch.returns)[0, 1] / 16
        restraint = config.restraint * min(correlation, 0) ** 2 * slope.square().mean().sqrt()
        actor.descend(loss + (config.saturation_penalty + restraint) * (logits**2 / 2).sum(1).mean())
        agent.update(batch)
        for network in (*critics, actor):
            network.assert_matched()


def test_the_actor_steps_less_often_and_versions_get_its_average():
    agent, _, batches = make("ddpg", "default", {"actor_every": 2, "averaging": 1.0})
    first = agent.actor.average.parameters.copy()
    for batch in 2 * batches:
        agent.update(batch)
    assert (agent.critic.network.steps, agent.actor.steps) == (8, 4)
    expected = (first + agent.actor.online.parameters) / 2
    np.testing.assert_allclose(copy_weights(agent)["actor.parameters"], expected, atol=1e-6)


def test_a_normalised_update_is_the_plain_one_in_the_new_units():
    agent, config, batches = make("ddpg", "default", {"target_every": 100})
    critic, units = agent.critic, agent.critic.units
    units.unit = 0.75
    for batch in batches:
        x, taken, x_next, reward, discount = columns(batch)
        online, target = parameters(critic.network.online), parameters(critic.network.target)
        next_action = mlp(parameters(agent.actor.target), x_next, False).tanh()
        shift, scale = units.in_own_units()
        targets = reward + discount * (mlp(target, torch.cat([x_next, next_action], 1), True) * scale + shift)
        predicted = mlp(online, torch.cat([x, taken], 1), True) * scale + shift
        agent.update(batch)
        _, scale = units.in_own_units()
        critic_loss(predicted / scale, targets.detach() / scale, config).backward()
        np.testing.assert_allclose(
            critic.network.online.split(critic.network.online.gradient)[0].weight, online[0].grad, atol=1e-4
        )
    assert units.scale != 1


def test_the_target_uses_one_action_for_all_quantiles():
    agent, _, (batch, *_) = make("qrdqn", "paper", {"quantiles": 2, "gamma": 1.0})
    for network in (agent.critic.network.online, agent.critic.network.target):
        network.parameters[:] = 0
    agent.critic.network.target.layers[-1].bias[:] = [-10, 10, 1, 1, -20, -20]
    batch.next_masks[:], batch.returns[:], batch.discounts[:] = True, 0, 1
    agent.update(batch)
    # The outputs are zero, so the mean squared error is that of the targets: [1, 1], not [1, 10].
    assert agent.critic.loss == 1


class Scaling:
    """An encoder with weights: a factor for each value."""

    features = FEATURES

    def __init__(self):
        self.factors = np.linspace(0.5, 2, FEATURES, dtype=np.float32)

    def __call__(self, rows):
        self.rows = rows
        return self.target(rows)

    def target(self, rows):
        return rows * self.factors

    def descend(self, gradient):
        self.gradient = (gradient() * self.rows).sum(0)


@pytest.mark.parametrize("algorithm", ["qrdqn", "ddpg"])
def test_an_encoder_with_weights_gets_the_critics_gradient(algorithm):
    agent, config, (batch, *_) = make(algorithm, "default", {"normalise": False, "gamma": 0.0})
    agent.encoder = Scaling()
    x, taken, _, reward, _ = columns(batch)
    factors, weights = torch.tensor(agent.encoder.factors, requires_grad=True), parameters(agent.critic.network.online)
    if algorithm == "ddpg":
        predicted = mlp(weights, torch.cat([x * factors, taken], 1), True)
    else:
        predicted = mlp(weights, x * factors, True).view(len(x), ACTIONS, -1)[torch.arange(len(x)), taken[:, 0].long()]
    critic_loss(predicted, reward.expand_as(predicted), config).backward()
    agent.update(batch)
    np.testing.assert_allclose(agent.encoder.gradient, factors.grad, rtol=1e-3)
