"""Scoring a policy file: on the fixed seeds that rank versions, and on fresh ones that check a score."""

import math
from collections.abc import Sequence

import numpy as np

from policyserve.episodes import Episode
from policyserve.policy.calibration import calibrate
from policyserve.policy.file import Policy
from policyserve.reports import Evaluation, Mean
from policyserve_trainer.environments.rollouts import LANES, Arena, Pulse, overrun_for

# Disjoint from each other and from the small seeds that users try, and within a C int.
TRAINING_SEEDS = range(100_000_000, 1_000_000_000)
FIXED_SEEDS = range(1_000_000_000, 1_100_000_000)
FRESH_SEEDS = range(1_100_000_000, 2_000_000_000)

# Ten one-step episodes cannot rank two policies, so by default short episodes are played until they add up to this.
_LEAST_STEPS = 1000
_MOST_CONFIRMING_STEPS, _MOST_CONFIRMING_EPISODES = 30_000, 2000


def fresh_seeds(rng: np.random.Generator, count: int) -> range:
    start = int(rng.integers(len(FRESH_SEEDS) - count))
    return FRESH_SEEDS[start : start + count]


def mean_score(episodes: Sequence[Episode]) -> float:
    return float(np.mean([episode.score for episode in episodes]))


def steps_in(episodes: Sequence[Episode]) -> int:
    return sum(episode.steps for episode in episodes)


def report(policy: Policy, scores: Sequence[float], calibrating: Sequence[Episode]) -> Evaluation:
    return Evaluation(
        mean_return=float(np.mean(scores)),
        standard_error=Mean.of(scores).standard_error,
        std_return=float(np.std(scores)),
        min_return=min(scores),
        max_return=max(scores),
        episodes=len(scores),
        calibration=calibrate(policy, calibrating),
    )


class Evaluator:
    def __init__(self, arena: Arena, episodes: int | None) -> None:
        self._arena, self._episodes = arena, episodes

    def trial(self, policy: Policy, pulse: Pulse) -> list[Episode]:
        """The evaluation: the same seeds for every policy of every job."""
        return self._play(policy, FIXED_SEEDS[: self._episodes or _LEAST_STEPS], pulse, 0, _LEAST_STEPS)

    def test(self, policy: Policy, rng: np.random.Generator, pulse: Pulse) -> list[Episode]:
        """On seeds that chose nothing. A settled policy is played past the cap, to see its whole discounted return."""
        overrun = overrun_for(policy.metadata.gamma) if policy.metadata.settled else 0
        return self._play(policy, fresh_seeds(rng, self._episodes or _LEAST_STEPS), pulse, overrun, 4 * _LEAST_STEPS)

    def confirms(self, policy: Policy, target: float, rng: np.random.Generator, pulse: Pulse) -> bool:
        """Play fresh seeds until the mean is clearly on one side of the target, or the budget decides."""
        scores: list[float] = []
        steps = 0
        for played in self._arena.play(policy, fresh_seeds(rng, _MOST_CONFIRMING_EPISODES), pulse):
            scores += [episode.score for episode in played]
            steps += steps_in(played)
            margin, error = np.mean(scores) - target, np.std(scores, ddof=1) / math.sqrt(len(scores))
            # Passing needs the stronger evidence: a job may try many times, and it ends on the first pass.
            passes = len(scores) >= 2 * LANES and steps >= 2 * _LEAST_STEPS and margin >= 2 * error
            if passes or margin < -1.5 * error:
                return bool(passes)
            if steps >= _MOST_CONFIRMING_STEPS and len(scores) >= 2 * LANES:
                break
        return bool(margin >= 0.5 * error)

    def _play(self, policy: Policy, seeds: range, pulse: Pulse, overrun: int, enough_steps: int) -> list[Episode]:
        episodes: list[Episode] = []
        steps = 0
        for played in self._arena.play(policy, seeds, pulse, overrun):
            episodes += played
            steps += steps_in(played)
            if self._episodes is None and steps >= enough_steps:
                break
        return episodes
