"""Predicted returns set against the returns that followed."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from policyserve.encoding.episodes import Episode
from policyserve.encoding.observations import as_written
from policyserve.policy.file import Policy
from policyserve.policy.statistics import pinball_loss, quantile_at, stretched
from policyserve.schema.reports import Calibration
from policyserve.schema.spaces import Array

_MOST_STATES = 2000
# Past this weight on the prediction at a cut, a realised return is no longer independent of the prediction.
_NOTABLE_TAIL_WEIGHT = 0.02
_WIDENINGS = [1.1**power for power in range(25)]


def _states(policy: Policy, episodes: Sequence[Episode], steps: Sequence[Array | slice]) -> tuple[Array, Array | None]:
    """What the policy sees at these steps of each episode, with the masks if every episode has them."""
    chosen = list(zip(episodes, steps, strict=True))
    rows = np.concatenate([policy.history.along(episode, at) for episode, at in chosen])
    masks = [episode.masks[at] for episode, at in chosen if episode.masks is not None]
    return rows, np.concatenate(masks) if len(masks) == len(episodes) else None


def predicted_at(policy: Policy, episodes: Sequence[Episode], index: slice) -> tuple[Array, Array]:
    """The policy's mean and quantiles at these observations of every episode."""
    return policy.own_returns(*_states(policy, episodes, [index] * len(episodes)))


def _is_open_ended(policy: Policy, episode: Episode) -> bool:
    deadline = policy.metadata.deadline
    return not (episode.terminated or (deadline and deadline.ends(episode)))


def _tails(policy: Policy, episodes: Sequence[Episode]) -> Array:
    """What the policy predicts to follow each episode's last observation."""
    open_ended = [_is_open_ended(policy, episode) for episode in episodes]
    return np.where(open_ended, predicted_at(policy, episodes, slice(-1, None))[0], 0)


def drift_of(policy: Policy, episodes: Sequence[Episode]) -> list[tuple[float, float] | None]:
    """For each episode that the policy played: the return that it predicted for those steps, and their rewards."""
    if policy.metadata.imported:
        return [None] * len(episodes)
    gamma = policy.metadata.gamma
    known = {index: found for index, episode in enumerate(episodes) if (found := _with_masks(policy, episode))}
    pairs: list[tuple[float, float] | None] = [None] * len(episodes)
    for masked in (False, True):
        if alike := {index: episode for index, episode in known.items() if (episode.masks is not None) == masked}:
            played = list(alike.values())
            weights = gamma ** np.array([episode.steps for episode in played])
            predicted = predicted_at(policy, played, slice(1))[0] - weights * _tails(policy, played)
            for (index, episode), prediction in zip(alike.items(), predicted.tolist(), strict=True):
                if math.isfinite(prediction):
                    pairs[index] = prediction, float(episode.returns(gamma, 0)[0])
    return pairs


def _with_masks(policy: Policy, episode: Episode) -> Episode | None:
    """Where the masks were not logged, the action that was taken stands in for them. None follows a cut."""
    if episode.masks is not None or not policy.metadata.requires_mask:
        return episode
    taken = policy.actions.encode(episode.actions) == np.arange(policy.heads)
    if not _is_open_ended(policy, episode):
        return dataclasses.replace(episode, masks=np.concatenate([taken, taken[-1:]]))
    shorter = Episode(episode.observations[:-1], episode.actions[:-1], episode.rewards[:-1], False, taken)
    return shorter if shorter.steps else None


def _predicted_and_realised(policy: Policy, episodes: Sequence[Episode]) -> tuple[Array, Array, Array]:
    """The mean, the quantiles and the return that followed, at a sample of the episodes' states."""
    gamma = policy.metadata.gamma
    returns = [episode.returns(gamma, tail) for episode, tail in zip(episodes, _tails(policy, episodes), strict=True)]
    realised = np.concatenate([values[: episode.steps] for values, episode in zip(returns, episodes, strict=True)])
    # A stride could fall in step with the episodes' length, so thin at random.
    kept = np.sort(np.random.default_rng(0).permutation(len(realised))[:_MOST_STATES])
    starts = np.cumsum([0, *(episode.steps for episode in episodes[:-1])])
    steps = [part - start for part, start in zip(np.split(kept, kept.searchsorted(starts[1:])), starts, strict=True)]
    return *policy.own_returns(*_states(policy, episodes, steps)), realised[kept]


def _coverage(quantiles: Array, realised: Array, width: float) -> float:
    low, high = quantile_at(quantiles, (1 - width) / 2), quantile_at(quantiles, (1 + width) / 2)
    return float(np.mean((realised >= low) & (realised <= high)))


def best_widening(policy: Policy, episodes: Sequence[Episode]) -> float:
    """By how much the policy's distributions should be stretched to fit episodes that they were not fitted to."""
    _, quantiles, realised = _predicted_and_realised(policy, episodes)
    if _coverage(quantiles, realised, 0.8) >= 0.8:
        return 1.0
    return min(_WIDENINGS, key=lambda factor: pinball_loss(realised[:, None] - stretched(quantiles, factor)))


def calibrate(policy: Policy, episodes: Sequence[Episode]) -> Calibration:
    gamma, (mean, quantiles, realised) = policy.metadata.gamma, _predicted_and_realised(policy, episodes)
    has_quantiles = policy.metadata.quantiles > 0
    return Calibration(
        states=len(realised),
        predicted_mean=float(mean.mean()),
        realised_mean=float(realised.mean()),
        bias=float(mean.mean() - realised.mean()),
        coverage_50=_coverage(quantiles, realised, 0.5) if has_quantiles else None,
        coverage_80=_coverage(quantiles, realised, 0.8) if has_quantiles else None,
        bootstrapped=any(not e.terminated and gamma ** (e.overrun + 1) > _NOTABLE_TAIL_WEIGHT for e in episodes),
    )


def episode_rows(policy: Policy, episode: Episode) -> list[dict[str, Any]]:
    """One flat row for each step, with the return predicted before it and the return that followed."""
    shown, gamma = slice(episode.steps), policy.metadata.gamma
    unseen_weights = gamma ** np.arange(len(episode.rewards), 0, -1) * _is_open_ended(policy, episode)
    realised = episode.returns(gamma, 0).astype(object)
    realised[unseen_weights > _NOTABLE_TAIL_WEIGHT] = None
    mean, quantiles = predicted_at(policy, [episode], shown)
    columns = {
        "step": range(episode.steps),
        "observation": policy.observations.to_json(episode.observations[shown]),
        "action": as_written(episode.actions[shown]),
        "reward": episode.rewards[shown].tolist(),
        "mean": mean.tolist(),
        "realised_return": realised[shown].tolist(),
    }
    for percent in (10, 50, 90):
        known = policy.metadata.quantiles > 0
        columns[f"p{percent}"] = quantile_at(quantiles, percent / 100).tolist() if known else [None] * episode.steps
    if policy.metadata.requires_memory:
        columns["memory"] = policy.history.to_texts(policy.history.along(episode, shown)[:, policy.history.width :])
    if episode.masks is not None and policy.masks:
        columns["action_mask"] = policy.masks.to_flat(episode.masks[shown]).tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
