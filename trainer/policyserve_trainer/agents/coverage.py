"""What a buffer of experience says about where a policy's predictions can hold."""

from typing import NamedTuple, Self

import numpy as np

from policyserve.encoding.actions import ActionCodec, Choices
from policyserve.schema.spaces import FLOAT32_MAX, Array
from policyserve_trainer.agents.familiarity import Familiarity
from policyserve_trainer.agents.replay import LAST, TERMINATED, TIMED_OUT, Replay

# Evaluations cut a few episodes. Where more are cut, they may be pieces of longer ones.
_MOST_CUT_SHARE = 0.1


class Coverage(NamedTuple):
    returns: tuple[float, float]
    """The lowest and the highest."""
    familiarity: Familiarity
    tried: Array | None
    """Whether each discrete action was ever taken, unless all were."""

    @classmethod
    def of(cls, replay: Replay, gamma: float, actions: ActionCodec, familiarity: Familiarity) -> Self:
        count = actions.count if isinstance(actions, Choices) else 0
        tried = np.isin(np.arange(count), replay.actions[: replay.size, 0])
        return cls(_return_range(replay, gamma), familiarity, None if tried.all() else tried)


def _return_range(replay: Replay, gamma: float) -> tuple[float, float]:
    """The lowest and the highest return that these rewards allow, over one step or over the longest episode."""
    rewards, horizon = replay.rewards[: replay.size], _horizon(replay)
    weight = min(horizon if gamma == 1 else (1 - gamma**horizon) / (1 - gamma), FLOAT32_MAX)
    low, high = float(rewards.min()), float(rewards.max())
    return max(min(low, low * weight), -FLOAT32_MAX), min(max(high, high * weight), FLOAT32_MAX)


def _horizon(replay: Replay) -> float:
    """Finite only where the task ends episodes by the clock. Otherwise a better policy may outlast them all."""
    flags = np.roll(replay.flags[: replay.size], -replay.head)
    ends = np.flatnonzero(flags & LAST)
    # A full ring has lost the start of its oldest episode.
    lengths, flags = np.diff(ends, prepend=-1)[1:], flags[ends[1:]]
    if replay.time_limit_ends and (flags & TIMED_OUT).any():
        return float(lengths.max())
    ended = flags & TERMINATED > 0
    if ended.sum() > 1 and np.mean(~ended) <= _MOST_CUT_SHARE and lengths[ended].min() == lengths.max():
        return float(lengths.max())
    return np.inf
