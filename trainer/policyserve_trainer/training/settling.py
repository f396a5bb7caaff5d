"""Fitting return distributions to a policy that is held frozen.

A policy is good long before its critic has converged, and training's critic also carries exploration and penalties.
"""

import numpy as np

from policyserve.policy.file import Policy
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.agent import Agent
from policyserve_trainer.agents.critic import Critic
from policyserve_trainer.agents.factory import Factory
from policyserve_trainer.agents.replay import EXPLORED, LAST, Replay
from policyserve_trainer.control import CheckIn
from policyserve_trainer.logs.behaviour import fit_behaviour, is_unsupported
from policyserve_trainer.networks.mlp import Mlp

_BATCH, _N_STEP = 256, 16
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
    logged: bool,
    trained_updates: int,
    check_in: CheckIn,
) -> tuple[Critic, Mlp | None]:
    """A critic fitted to the actions of `frozen`, whose file is `policy`. From a log, also a model of its actions."""
    config, encoder = factory.config.model_copy(update=_OVERRIDES), frozen.encoder
    rng = factory.generator("settling updates", trained_updates)
    behaviour = fit_behaviour(frozen, replay, config, rng, check_in) if logged and policy.masks else None
    next_actions, lacking = np.empty_like(replay.actions[: replay.size]), np.zeros(replay.size, np.bool_)
    for steps in np.split(np.arange(replay.size), range(_BATCH, replay.size, _BATCH)):
        check_in()
        rows, masks = replay.next_observations(steps), replay.next_masks[steps] if replay.next_masks.size else None
        next_actions[steps] = actions = policy.actions.encode(policy.act(policy.feeds(rows, masks)))
        if behaviour:
            lacking[steps] = is_unsupported(behaviour, encoder.target(rows), actions)
    _flag_departures(replay, next_actions, lacking)

    start, critic = frozen.critic.network.online.parameters, Critic(encoder.features, policy.actions, config, rng)
    critic.network.load(start)
    critic.units.restore(frozen.critic.units.state())
    affordable = int(_USUAL_UPDATES * min(_USUAL_PARAMETERS / len(start), 1))
    updates = config.settle_updates or min(max(affordable, trained_updates // 2, 1), _MOST_UPDATES)
    for update in range(updates):
        check_in()
        # Plain quantile regression never stops jittering, so the step size has to end at zero.
        critic.network.anneal(update / updates)
        batch = replay.sample(rng, _BATCH, _N_STEP, config.gamma)
        following = critic.target(encoder.target(batch.next_observations), next_actions.take(batch.last_steps, 0))
        critic.fit(encoder.target(batch.observations), batch, following)
        critic.network.move_target()
    return critic, behaviour


def _flag_departures(replay: Replay, next_actions: Array, lacking: Array) -> None:
    """Flag the steps that left the policy, where n-step returns must stop."""
    flags, taken_next = replay.flags[: replay.size], np.roll(replay.actions[: replay.size], -1, axis=0)
    # The value of an action that the log lacks is never fitted, and its error would reach every earlier step.
    replaced = lacking & (flags & LAST == 0)
    next_actions[replaced] = taken_next[replaced]
    flags[:] = flags & LAST | EXPLORED * np.roll((next_actions != taken_next).any(axis=1), 1)
