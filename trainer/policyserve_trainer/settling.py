"""Fitting return distributions to a policy that is held frozen.

A policy is good long before its critic has converged, and training's critic also carries exploration and penalties.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from policyserve.actions import Choices
from policyserve.episodes import Episode
from policyserve.policy.file import Policy
from policyserve.spaces import Array
from policyserve_trainer.blueprint import Blueprint
from policyserve_trainer.learning.config import Config
from policyserve_trainer.learning.critic import Critic
from policyserve_trainer.learning.learner import Learner
from policyserve_trainer.learning.losses import add_cross_entropy_gradient
from policyserve_trainer.learning.network import Mlp, Pass
from policyserve_trainer.learning.optimiser import Trained
from policyserve_trainer.learning.replay import EXPLORED, Replay
from policyserve_trainer.rollouts import Pulse
from policyserve_trainer.sources import fill_replay

_BATCH = 256
_LEARNING_RATE = 1e-3
_N_STEP = 16
_TAU = 0.05
_USUAL_UPDATES, _MOST_UPDATES = 3200, 15_000
# The critic's size up to which the usual number of updates takes about two seconds.
_USUAL_PARAMETERS = 35_000
_BEHAVIOUR_UPDATES = 1500


def settle(
    blueprint: Blueprint, frozen: Learner, episodes: Sequence[Episode], logged: bool, trained_updates: int, pulse: Pulse
) -> bytes:
    """The file of a policy that acts exactly as `frozen` does, with a critic fitted to those actions."""
    config = dataclasses.replace(
        blueprint.config,
        learning_rate=_LEARNING_RATE,
        batch_size=_BATCH,
        kappa=0.0,
        tau=_TAU,
        target_every=1,
        weight_decay=0.0,
        adam_epsilon=1e-8,
    )
    rng = blueprint.generator("settling updates", trained_updates)
    replay = fill_replay(blueprint, frozen, episodes)
    next_actions = _follow(blueprint, Policy(blueprint.export(frozen)), episodes, replay, pulse)
    discrete, normaliser = isinstance(blueprint.actions, Choices), frozen.normaliser

    start = frozen.critic.network.online
    critic = Critic(start.sizes[0], frozen.critic.heads, config, rng)
    critic.network.load(start.parameters)
    critic.units.restore(frozen.critic.units.state())
    affordable = int(_USUAL_UPDATES * min(_USUAL_PARAMETERS / len(start.parameters), 1))
    updates = config.settle_updates or min(max(affordable, trained_updates // 2, 1), _MOST_UPDATES)
    heads = next_heads = np.zeros(_BATCH, np.int64)
    for update in range(updates):
        pulse()
        # Plain quantile regression never stops jittering, so the step size has to end at zero.
        critic.network.anneal(update / updates)
        batch = replay.sample(rng, _BATCH, _N_STEP, config.gamma)
        normaliser.encode(replay.observations, batch.first, critic.now.inputs)
        normaliser.encode(replay.next_observations, batch.last, critic.next.inputs)
        taken, following = replay.actions.take(batch.first, 0), next_actions.take(batch.last, 0)
        if discrete:
            heads, next_heads = taken[:, 0].astype(np.int64), following[:, 0].astype(np.int64)
        else:
            critic.now.inputs[:, normaliser.features :], critic.next.inputs[:, normaliser.features :] = taken, following
        critic.next.forward()
        critic.regress(batch, heads, next_heads)
        critic.step()
    behaviour = _model_behaviour(frozen, replay, config, rng, pulse) if logged and discrete else None
    return blueprint.export(frozen, critic, behaviour)


def _follow(blueprint: Blueprint, policy: Policy, episodes: Sequence[Episode], replay: Replay, pulse: Pulse) -> Array:
    """Flag the steps that left the policy, where n-step returns must stop. Gives its action after each step."""
    own = []
    for episode in episodes:
        pulse()
        actions = policy.act(policy.feeds(episode.observations, episode.masks))
        own.append(blueprint.actions.encode(actions).astype(np.float32))
    replay.flags[(np.concatenate([actions[:-1] for actions in own]) != replay.actions).any(axis=1)] |= EXPLORED
    return np.concatenate([actions[1:] for actions in own])


def _model_behaviour(frozen: Learner, replay: Replay, config: Config, rng: np.random.Generator, pulse: Pulse) -> Mlp:
    """A classifier of the logged actions, which tells a query's `risk` what the log has evidence for."""
    network = Mlp([frozen.normaliser.features, 64, 64, frozen.critic.heads], layer_norm=True)
    network.initialise(rng, last_bound=0.0)
    trained, run = Trained(network, config, 3 * _LEARNING_RATE), Pass(network, _BATCH)
    for _ in range(min(_BEHAVIOUR_UPDATES, config.settle_updates or _BEHAVIOUR_UPDATES)):
        pulse()
        steps = rng.integers(replay.size, size=_BATCH)
        frozen.normaliser.encode(replay.observations, steps, run.inputs)
        run.output_gradient[:] = 0
        taken = replay.actions.take(steps).astype(np.int64)
        add_cross_entropy_gradient(run.forward()[:, :, None], 0, taken, 1.0, 1.0, run.output_gradient[:, :, None])
        run.backward()
        trained.step()
    return network
