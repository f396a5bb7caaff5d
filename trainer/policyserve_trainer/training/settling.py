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
from policyserve_trainer.environments.rollouts import Pulse
from policyserve_trainer.learning.behaviour import fit_behaviour, unsupported
from policyserve_trainer.learning.critic import Critic
from policyserve_trainer.learning.learner import Learner
from policyserve_trainer.learning.network import Mlp
from policyserve_trainer.learning.replay import CUT, EXPLORED, TERMINATED, Replay
from policyserve_trainer.training.blueprint import Blueprint
from policyserve_trainer.training.sources import fill_replay

_BATCH = 256
_LEARNING_RATE = 1e-3
_N_STEP = 16
_TAU = 0.05
_USUAL_UPDATES, _MOST_UPDATES = 3200, 15_000
# The critic's size up to which the usual number of updates takes about two seconds.
_USUAL_PARAMETERS = 35_000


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
    discrete, normaliser = isinstance(blueprint.actions, Choices), frozen.normaliser
    behaviour = fit_behaviour(frozen, replay, config, rng, pulse) if logged and discrete else None
    next_actions = _follow(blueprint, frozen, behaviour, episodes, replay, pulse)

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
    return blueprint.export(frozen, critic, behaviour)


def _follow(
    blueprint: Blueprint,
    frozen: Learner,
    behaviour: Mlp | None,
    episodes: Sequence[Episode],
    replay: Replay,
    pulse: Pulse,
) -> Array:
    """Flag the steps that left the policy, where n-step returns must stop. Gives its action after each step."""
    policy, by_episode = Policy(blueprint.export(frozen)), []
    for episode in episodes:
        pulse()
        actions = policy.act(policy.feeds(episode.observations, episode.masks))
        by_episode.append(blueprint.actions.encode(actions).astype(np.float32))
    own = np.concatenate([actions[:-1] for actions in by_episode])
    if behaviour is not None:
        # The value of an action that the log lacks is never fitted, and its error would reach every earlier step.
        lacking = unsupported(behaviour, frozen, replay, own, pulse)
        own[lacking] = replay.actions[lacking]
    replay.flags[(own != replay.actions).any(axis=1)] |= EXPLORED
    following = np.roll(own, -1, axis=0)
    following[replay.flags & (TERMINATED | CUT) > 0] = [actions[-1] for actions in by_episode]
    return following
