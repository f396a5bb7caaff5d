"""Splitting a log, so that nothing which chose a policy also judges it."""

import hashlib
import itertools
from collections.abc import Sequence

import numpy as np

from policyserve.encoding.episodes import Episode
from policyserve.encoding.history import History
from policyserve.schema.spaces import Array

HELD_OUT_SHARE = 0.3
# Very long episodes, or a few long ones, are split in blocks that each hold nearly all of a discounted return.
_FEW_EPISODES, _LONGEST_EPISODE, _BLOCK_STEPS = 30, 2000, 300
_MOST_STEPS, _MOST_VALUES = 100_000, 2**28


def split(episodes: dict[str, Episode], *shares: float) -> list[list[Episode]]:
    """One part for each share, and one for the rest.

    An episode's id decides its part, so it is the same for every seed, and stays so as the log grows. A policy that
    starts from an earlier one has then not seen its held-out episodes either.
    """
    blocks: dict[str, Episode] = {}
    for name, whole in episodes.items():
        if len(episodes) < _FEW_EPISODES or whole.steps > _LONGEST_EPISODE:
            blocks |= {f"{name}#{at}": block for at, block in enumerate(_blocks(whole))}
        else:
            blocks[name] = whole
    draws = [int.from_bytes(hashlib.blake2s(name.encode(), digest_size=4).digest()) / 2**32 for name in blocks]
    parts: list[list[Episode]] = [[] for _ in range(len(shares) + 1)]
    for part, episode in zip(np.searchsorted(np.cumsum(shares), draws), blocks.values(), strict=True):
        parts[part].append(episode)
    return parts


def _blocks(episode: Episode) -> list[Episode]:
    bounds = np.linspace(0, episode.steps, max(episode.steps // _BLOCK_STEPS, 1) + 1).astype(int)
    return [episode.part(start, stop) for start, stop in itertools.pairwise(bounds.tolist())]


class Steps:
    """Episodes as flat arrays, with a row for each step. Of a very large log, it takes an even sample."""

    def __init__(self, episodes: Sequence[Episode], history: History) -> None:
        most = min(_MOST_STEPS, _MOST_VALUES // (history.width + history.size))
        episodes = episodes[:: -(-sum(episode.steps for episode in episodes) // most)]
        self.lengths = np.array([episode.steps for episode in episodes])
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.episode = np.repeat(np.arange(len(episodes)), self.lengths)
        self.time = np.arange(len(self.episode)) - self.starts[self.episode]
        self.observations = np.concatenate([history.along(episode, slice(-1)) for episode in episodes])
        """Stacked, unlike the next ones."""
        self.next_observations = np.concatenate([episode.observations[1:] for episode in episodes])
        self.actions = history.actions.encode(np.concatenate([episode.actions for episode in episodes]))
        self.rewards = np.concatenate([episode.rewards for episode in episodes])
        self.ends = np.array([episode.terminated for episode in episodes])
        """For each episode, whether it terminated."""
        self.terminated = self.ends[self.episode] & (self.time == self.lengths[self.episode] - 1)
        self.probabilities = np.concatenate(
            [np.full(e.steps, np.nan) if e.probabilities is None else e.probabilities for e in episodes]
        )
        self.masks: Array | None = None
        if count := max(0 if episode.masks is None else episode.masks.shape[1] for episode in episodes):
            self.masks = np.concatenate(
                [np.ones((e.steps, count), np.bool_) if e.masks is None else e.masks[:-1] for e in episodes]
            )

    def __len__(self) -> int:
        return len(self.rewards)

    def discounted(self, rewards: Array, gamma: float) -> Array:
        """For each episode, the discounted sum of these values of its steps."""
        return np.bincount(self.episode, rewards * gamma**self.time)

    @property
    def outcomes(self) -> int:
        """How many steps differ from the commonest: an estimate rests on those, however many others there are."""
        usual = np.unique(self.rewards, return_counts=True)[1].max()
        return int(len(self) - usual + self.ends.sum() * (self.lengths.std() > 0))
