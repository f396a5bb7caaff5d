"""Fitting return distributions to a policy that is held frozen.

A policy is good long before its critic has converged, and training's critic also carries exploration and penalties.
"""

import dataclasses

import numpy as np

from policyserve.actions import Choices
from policyserve.policy.file import Policy
from policyserve.spaces import Array
from policyserve_trainer.environments.rollouts import Pulse
from policyserve_trainer.learning.behaviour import fit_behaviour, unsupported
from policyserve_trainer.learning.critic import Critic
from policyserve_trainer.learning.learner import Learner
from policyserve_trainer.learning.network import Mlp
from policyserve_trainer.learning.replay import EXPLORED, LAST, Replay
from policyserve_trainer.training.blueprint import Blueprint

_BATCH = 256
_LEARNING_RATE = 1e-3
_N_STEP = 16
_TAU = 0.05
_USUAL_UPDATES, _MOST_UPDATES = 3200, 15_000
# The critic's size up to which the usual number of updates takes about two seconds.
_USUAL_PARAMETERS = 35_000


def settle(
    blueprint: Blueprint,
    frozen: Learner,
    policy: Policy,
    replay: Replay,
    logged: bool,
    trained_updates: int,
    pulse: Pulse,
) -> tuple[Critic, Mlp | None]:
    """A critic fitted to the actions of `frozen`, whose file is `policy`. From a log, also a model of its actions."""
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
    discrete, normaliser = isinstance(blueprint.actions, Choices), frozen.normaliser
    behaviour = fit_behaviour(frozen, replay, config, rng, pulse) if logged and discrete else None
    next_actions = _next_actions(policy, replay, pulse)
    lacking = unsupported(behaviour, frozen, replay, next_actions, pulse) if behaviour else np.False_
    _flag_departures(replay, next_actions, lacking)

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
        normaliser.encode(batch.observations, critic.now.inputs)
        normaliser.encode(batch.next_observations, critic.next.inputs)
        taken, following = batch.actions, next_actions.take(batch.last_steps, 0)
        if discrete:
            heads, next_heads = taken[:, 0].astype(np.int64), following[:, 0].astype(np.int64)
        else:
            critic.now.inputs[:, normaliser.features :], critic.next.inputs[:, normaliser.features :] = taken, following
        critic.next.forward()
        critic.regress(batch, heads, next_heads)
        critic.step()
    return critic, behaviour


def _next_actions(policy: Policy, replay: Replay, pulse: Pulse) -> Array:
    """The policy's encoded action after each step."""
    parts = []
    for start in range(0, replay.size, _BATCH):
        pulse()
        steps = np.arange(start, min(start + _BATCH, replay.size))
        masks = replay.next_masks[steps] if replay.next_masks.size else None
        parts.append(policy.actions.encode(policy.act(policy.feeds(replay.next_observations(steps), masks))))
    return np.concatenate(parts).astype(np.float32)


def _flag_departures(replay: Replay, next_actions: Array, lacking: Array | np.bool_) -> None:
    """Flag the steps that left the policy, where n-step returns must stop."""
    flags, taken_next = replay.flags[: replay.size], np.roll(replay.actions[: replay.size], -1, axis=0)
    # The value of an action that the log lacks is never fitted, and its error would reach every earlier step.
    replaced = lacking & (flags & LAST == 0)
    next_actions[replaced] = taken_next[replaced]
    flags[:] = flags & LAST | EXPLORED * np.roll((next_actions != taken_next).any(axis=1), 1)
