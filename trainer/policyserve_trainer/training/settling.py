"""Fitting return distributions carefully, once training is over.

A policy is good long before its critic has converged, and training's critic also carries exploration and pessimism.
"""

import copy
import math
import time
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from policyserve.policy.file import Policy
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.agent import Agent, copy_weights
from policyserve_trainer.agents.critic import Critic, HeldOut
from policyserve_trainer.agents.factory import Factory
from policyserve_trainer.agents.qrdqn import greedy, quantile_loss
from policyserve_trainer.agents.replay import EXPLORED, LAST, Batch, Replay
from policyserve_trainer.control import CheckIn

_BATCH, _UPDATES_PER_CHECK = 256, 25
_OVERRIDES = {
    "learning_rate": 1e-3,
    "adam_epsilon": 1e-8,
    "weight_decay": 0.0,
    "kappa": 0.0,
    "tau": 0.05,
    "target_every": 1,
    "averaging": 0.0,
    "twin": False,
}
_USUAL_UPDATES, _MOST_UPDATES = 2400, 25_000
# The critic's size up to which the usual number of updates takes about these seconds.
_USUAL_PARAMETERS, _USUAL_SECONDS = 35_000, 2
_IMPROVEMENTS, _UPDATES_PER_PULL = 8, 8
# The updates that each needs, for each step of the horizon.
_TO_IMPROVE, _TO_START_AFRESH = 150, 1000
# A stronger pull on the actions' heads blurs their real differences, and with none they keep more noise.
_PULL = 0.25
# Longer sums of rewards carry values back sooner, and shorter ones are less noisy.
_MOST_SUMMED_STEPS, _SUMS_PER_HORIZON = 16, 3

# A fit is best where its data is thickest, and a stop has mostly the steps of earlier policies. So this share of its
# batches is kept for the policy's own steps, or less where they are so few that they would be learned by heart.
_FOCUS_AT_A_STOP, _FOCUS_PER_SHARE_OF_STEPS = 0.75, 4
# They hold only a few episodes, whose own returns a longer fit would give with too little spread.
_MOST_FOCUSED_UPDATES = 1200
# The last part of a fit is left to even out what a shift of all values did to the few that were right already.
_UPDATES_PER_SHIFT, _SHIFTING_UNTIL, _STEPS_PER_SHIFT, _SHIFT_FROM_STANDARD_ERRORS = 50, 0.7, 1024, 3

_MOST_STEPS, _MOST_PIXELS, _MOST_PIXELS_AT_A_STOP = 150_000, 2**28, 2**23

type Chooser = Callable[[Array], Array]
"""From steps of the replay to the encoded actions that would follow them."""


def most_steps(factory: Factory, pixels: int = _MOST_PIXELS) -> int:
    return min(pixels // factory.observations.width, _MOST_STEPS) if factory.pictures else _MOST_STEPS


class Effort(NamedTuple):
    updates: int
    steps: int
    """The most that it gathers, and the most that it takes from training."""
    seconds: float = math.inf
    """Only a stop sets this, because a finished job's result must not depend on the machine's load."""
    focus: float = 0.0
    """The most of a batch that is kept for the policy's own steps."""

    @classmethod
    def after(cls, trained_updates: int, agent: Agent, factory: Factory, seconds: float = math.inf) -> Self:
        """As many updates as take a few seconds, or less time than training did."""
        affordable = int(_USUAL_UPDATES * min(_USUAL_PARAMETERS / len(agent.critic.network.online.parameters), 1))
        updates = factory.config.settle_updates or min(max(affordable, trained_updates // 2, 1), _MOST_UPDATES)
        if seconds == math.inf:
            return cls(updates, most_steps(factory))
        # Each category is fitted by itself, so steps elsewhere do not bend its value, and none can be spared.
        focus = 0.0 if all(leaf.categorical for leaf in factory.observations.leaves) else _FOCUS_AT_A_STOP
        return cls(updates, most_steps(factory, _MOST_PIXELS_AT_A_STOP), seconds, focus)

    def share(self, share: float) -> Effort:
        return self._replace(updates=math.ceil(share * self.updates), seconds=share * self.seconds)


class Settler:
    """It fits one critic, which starts as the agent's own. Each call goes on from the one before."""

    def __init__(
        self, factory: Factory, agent: Agent, replay: Replay, rng: np.random.Generator, check_in: CheckIn
    ) -> None:
        self._factory, self._agent, self._rng, self._check_in = factory, agent, rng, check_in
        self._raw = self._replay = replay
        self._features: Callable[[Array], Array] = agent.encoder.served
        if agent.encoder.learns:
            # The encoder stays as it is, so each picture needs to pass through it only once.
            self._replay, self._features = replay.encoded(self._encode), lambda features: features
        self._config = config = factory.config.model_copy(update=_OVERRIDES)
        self._critic = Critic(agent.encoder.features, factory.actions, quantile_loss(config), config, rng)
        self._untrained = self._critic.network.online.parameters.copy()
        self._critic.network.load(agent.critic.network.average.parameters)
        self._critic.units.restore(agent.critic.units.state())
        episode_length = replay.size / max(int(np.count_nonzero(replay.flags[: replay.size] & LAST)), 1)
        self._horizon = min(episode_length, 1 / max(1 - config.gamma, 1e-9))
        self._n_step = min(max(round(self._horizon / _SUMS_PER_HORIZON), 1), _MOST_SUMMED_STEPS)

    def _encode(self, rows: Array) -> Array:
        self._check_in()
        return self._agent.encoder.served(rows)

    def _updates_per_step_of_horizon(self, effort: Effort) -> float:
        return min(effort.updates, _USUAL_UPDATES * effort.seconds / _USUAL_SECONDS) / self._horizon

    def can_improve(self, effort: Effort) -> bool:
        """A new policy leaves the episodes that were played, so its values travel back only a step or two at a time."""
        return self._updates_per_step_of_horizon(effort) >= _TO_IMPROVE

    def start_afresh_if_affordable(self, effort: Effort) -> None:
        """A network that has long chased training's targets ends with a worse fit than an untrained one."""
        if self._updates_per_step_of_horizon(effort) >= _TO_START_AFRESH:
            self._critic.network.load(self._untrained)

    def improve(self, effort: Effort) -> Agent:
        """For discrete actions: policy iteration, which ends with one network that both acts and predicts."""
        critic, replay = self._critic, self._replay

        def best(steps: Array) -> Array:
            predictions = critic.for_each_action(self._features(replay.next_observations(steps)))
            return greedy(predictions, critic.quantiles, replay.next_masks[steps])[:, None]

        self._fit(best, _IMPROVEMENTS, effort)
        improved = self._factory.agent(copy_weights(self._agent))
        improved.critic.network.load(critic.network.online.parameters)
        improved.critic.units.restore(critic.units.state())
        return improved

    def evaluate(self, policy: Policy, effort: Effort, held_out: HeldOut | None, own_steps: int) -> Critic:
        """The returns of a policy that stays as it is. It stops where `held_out` is fitted best.

        The replay begins with `own_steps` that this policy played.
        """

        def frozen(steps: Array) -> Array:
            rows, masks = self._raw.next_observations(steps), self._raw.next_masks[steps]
            return policy.actions.encode(policy.act(policy.feeds(rows, masks if masks.size else None)))

        if effort.focus and own_steps:
            effort = effort._replace(updates=min(effort.updates, _MOST_FOCUSED_UPDATES))
        self._fit(frozen, 1, effort, held_out, own_steps)
        return self._critic

    def _fit(
        self, choose: Chooser, rounds: int, effort: Effort, held_out: HeldOut | None = None, own_steps: int = 0
    ) -> None:
        """`choose` is asked again at the start of each round."""
        critic, replay = self._critic, self._replay
        focus = min(_FOCUS_PER_SHARE_OF_STEPS * own_steps / replay.size, effort.focus)
        among = np.where(np.arange(_BATCH) < int(focus * _BATCH), own_steps, replay.size)
        least_error, best, started, followed = math.inf, critic.state(), time.monotonic(), 0
        for update in range(effort.updates):
            self._check_in()
            if (progress := max(update / effort.updates, (time.monotonic() - started) / effort.seconds)) >= 1:
                break
            if progress * rounds >= followed:
                next_actions, followed = self._follow(choose), int(progress * rounds) + 1
            # Plain quantile regression never stops jittering, so the step size has to end at zero.
            critic.network.anneal(progress)
            if effort.seconds < math.inf and progress < _SHIFTING_UNTIL and (update + 1) % _UPDATES_PER_SHIFT == 0:
                self._shift(next_actions, np.resize(among, _STEPS_PER_SHIFT))
            batch, y = self._sample(next_actions, among)
            critic.fit(self._features(batch.observations), batch.actions, y)
            critic.move_target()
            if critic.heads > 1 and update % _UPDATES_PER_PULL == 0:
                critic.pull_heads_together(_PULL * _UPDATES_PER_PULL)
            if held_out and update % _UPDATES_PER_CHECK == 0 and (error := critic.error(held_out)) < least_error:
                least_error, best = error, copy.deepcopy(critic.state())
        if held_out and critic.error(held_out) > least_error:
            critic.restore(best)

    def _sample(self, next_actions: Array, among: Array) -> tuple[Batch, Array]:
        """A batch and its targets."""
        batch = self._replay.sample(self._rng, len(among), self._n_step, self._config.gamma, among)
        r, d = self._critic.rewards_and_discounts(batch)
        following = self._features(batch.next_observations), next_actions.take(batch.last_steps, 0)
        return batch, r + d * self._critic.target(*following)

    def _shift(self, next_actions: Array, among: Array) -> None:
        """An error that all values share shrinks only by the discount at each backup, and a stop has time for few.

        So this takes the whole series in one step (Bertsekas's rank-one correction of value iteration).
        """
        critic, (batch, y) = self._critic, self._sample(next_actions, among)
        errors = (y - critic.target(self._features(batch.observations), batch.actions))[:, critic.mean_from :].mean(1)
        if abs(errors.mean()) > _SHIFT_FROM_STANDARD_ERRORS * errors.std() / math.sqrt(len(errors)):
            critic.shift(errors.mean() / max(1 - batch.discounts.mean(), 1 / self._horizon))

    def _follow(self, choose: Chooser) -> Array:
        """Gives the action that follows each step, and flags the steps that left it, where n-step returns must stop."""
        replay = self._replay
        taken, flags = replay.actions[: replay.size], replay.flags[: replay.size]
        next_actions = np.empty_like(taken)
        for steps in np.split(np.arange(replay.size), range(_BATCH, replay.size, _BATCH)):
            self._check_in()
            next_actions[steps] = choose(steps)
        flags[:] = flags & LAST | EXPLORED * (taken != np.roll(next_actions, 1, axis=0)).any(axis=1)
        return next_actions
