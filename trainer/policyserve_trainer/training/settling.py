"""Fitting return distributions to a policy that is held frozen.

A policy is good long before its critic has converged, and training's critic also carries exploration and penalties.
"""

import copy
import math

import numpy as np

from policyserve.policy.file import Policy
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.agent import Agent
from policyserve_trainer.agents.critic import Critic, HeldOut
from policyserve_trainer.agents.factory import Factory
from policyserve_trainer.agents.replay import EXPLORED, LAST, Replay
from policyserve_trainer.control import CheckIn

_BATCH, _N_STEP, _UPDATES_PER_CHECK = 256, 16, 25
_OVERRIDES = {
    "learning_rate": 1e-3,
    "adam_epsilon": 1e-8,
    "weight_decay": 0.0,
    "kappa": 0.0,
    "tau": 0.05,
    "target_every": 1,
}
_USUAL_UPDATES, _MOST_UPDATES = 3200, 15_000
# The critic's size up to which the usual number of updates takes about two seconds.
_USUAL_PARAMETERS = 35_000


def settle(
    factory: Factory,
    frozen: Agent,
    policy: Policy,
    replay: Replay,
    held_out: HeldOut | None,
    trained_updates: int,
    check_in: CheckIn,
) -> Critic:
    """A critic fitted to the actions of `frozen`, whose file is `policy`. It stops where `held_out` is fitted best."""
    config, encoder = factory.config.model_copy(update=_OVERRIDES), frozen.encoder
    rng = factory.generator("settling updates", trained_updates)
    next_actions = _follow(policy, replay, check_in)
    start, critic = frozen.critic.network.online.parameters, Critic(encoder.features, policy.actions, config, rng)
    critic.network.load(start)
    critic.units.restore(frozen.critic.units.state())
    affordable = int(_USUAL_UPDATES * min(_USUAL_PARAMETERS / len(start), 1))
    updates = config.settle_updates or min(max(affordable, trained_updates // 2, 1), _MOST_UPDATES)
    least_error, best = math.inf, critic.state()
    for update in range(updates):
        check_in()
        # Plain quantile regression never stops jittering, so the step size has to end at zero.
        critic.network.anneal(update / updates)
        batch = replay.sample(rng, _BATCH, _N_STEP, config.gamma)
        following = critic.target(encoder.target(batch.next_observations), next_actions.take(batch.last_steps, 0))
        critic.fit(encoder.target(batch.observations), batch, following)
        critic.network.move_target()
        if held_out and update % _UPDATES_PER_CHECK == 0 and (error := critic.error(held_out)) < least_error:
            least_error, best = error, copy.deepcopy(critic.state())
    if held_out and critic.error(held_out) > least_error:
        critic.restore(best)
    return critic


def _follow(policy: Policy, replay: Replay, check_in: CheckIn) -> Array:
    """Gives the policy's action after each step, and flags the steps that left it, where n-step returns must stop."""
    taken, flags = replay.actions[: replay.size], replay.flags[: replay.size]
    next_actions = np.empty_like(taken)
    for steps in np.split(np.arange(replay.size), range(_BATCH, replay.size, _BATCH)):
        check_in()
        masks = replay.next_masks[steps] if replay.next_masks.size else None
        next_actions[steps] = policy.actions.encode(policy.act(policy.feeds(replay.next_observations(steps), masks)))
    flags[:] = flags & LAST | EXPLORED * (taken != np.roll(next_actions, 1, axis=0)).any(axis=1)
    return next_actions
