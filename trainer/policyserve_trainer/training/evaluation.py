"""Scoring policy files: on the fixed seeds that draw a job's curve, and on fresh ones that see through luck."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from policyserve.encoding.episodes import Episode
from policyserve.policy.calibration import calibrate
from policyserve.policy.file import Policy
from policyserve.schema.reports import Evaluation, Mean
from policyserve_trainer.environments.rollouts import COMPARISON_SEEDS, FIXED_SEEDS, Player, fresh_seeds

# Ten one-step episodes cannot rank two policies, so by default short episodes are played until they add up to this.
_ROUND, _LEAST_STEPS = 10, 1000
_MOST_CONFIRMING_STEPS, _MOST_CONFIRMING_EPISODES = 30_000, 2000
_MOST_COMPARED_EPISODES = 5000


class Allowance(NamedTuple):
    """Calls to `step`. No episode begins after `enough`, and one that would pass `most` is given up."""

    enough: float
    most: int


def scores_of(episodes: Iterable[Episode]) -> list[float]:
    return [episode.score for episode in episodes]


def report(policy: Policy, scores: Sequence[float], played: Sequence[Episode]) -> Evaluation:
    # Only the first episodes may have been run past the cap. Taking those in order favours no outcome.
    last_overrun = max((index for index, episode in enumerate(played) if episode.overrun), default=len(played))
    mean = Mean.of(scores)
    return Evaluation(
        mean_return=mean.value,
        standard_error=mean.standard_error,
        std_return=float(np.std(scores)),
        min_return=min(scores),
        max_return=max(scores),
        episodes=len(scores),
        calibration=calibrate(policy, played[: last_overrun + 1]),
    )


def _exceeds(samples: Sequence[float], level: float, standard_errors: float) -> bool:
    mean = Mean.of(samples)
    return mean.standard_error is not None and mean.value - level >= standard_errors * mean.standard_error


def supports_target(scores: Sequence[float], target: float) -> bool:
    """The verdict once no more episodes will come."""
    return len(scores) >= _ROUND / 2 and _exceeds(scores, target, 0.5 if len(scores) >= 2 * _ROUND else 2)


class Evaluator:
    def __init__(self, player: Player, episodes: int | None) -> None:
        self._player, self.episodes = player, episodes

    def trial(self, policy: Policy, allowance: Allowance) -> Iterator[Episode]:
        """The evaluation: the same seeds for every policy of every job."""
        return self._sample(policy, FIXED_SEEDS, allowance, _LEAST_STEPS)

    def test(self, policy: Policy, rng: np.random.Generator, allowance: Allowance, overrun: int) -> Iterator[Episode]:
        """On seeds that chose nothing. Each job draws its own, or one unlucky draw would mark down every job."""
        seeds = fresh_seeds(rng, self.episodes or _LEAST_STEPS)
        return self._sample(policy, seeds, allowance, 4 * _LEAST_STEPS, overrun)

    def confirm(self, policy: Policy, target: float, rng: np.random.Generator, most: int) -> tuple[list[float], bool]:
        """Play fresh seeds until the mean is clearly on one side of the target, or the steps run out."""
        scores, steps = [], 0
        for episode in self._play(policy, fresh_seeds(rng, _MOST_CONFIRMING_EPISODES), Allowance(most, most)):
            scores.append(episode.score)
            steps += episode.steps
            if len(scores) % _ROUND:
                continue
            # Passing needs the stronger evidence: a job may try many times, and it ends on the first pass.
            if len(scores) >= 2 * _ROUND and steps >= 2 * _LEAST_STEPS and _exceeds(scores, target, 2):
                return scores, True
            if not _exceeds(scores, target, -1.5) or (steps >= _MOST_CONFIRMING_STEPS and len(scores) >= 2 * _ROUND):
                break
        return scores, supports_target(scores, target)

    def compare(self, policies: Sequence[Policy], most: int) -> tuple[int, list[Episode]]:
        """Play all on the same fresh seeds, dropping those that fall clearly behind.

        Gives the index of the best, which is the first of equals, and its episodes.
        """
        racing: dict[int, list[Episode]] = {index: [] for index in range(len(policies))}
        simulator = self._player.simulator
        start = simulator.calls
        for played, seed in enumerate(COMPARISON_SEEDS[:_MOST_COMPARED_EPISODES], 1):
            results: list[Episode] = []
            for index in racing:
                results += self._play(policies[index], [seed], Allowance(1, start + most - simulator.calls))
            if len(results) < len(racing):
                break
            for episodes, episode in zip(racing.values(), results, strict=True):
                episodes.append(episode)
            if played % _ROUND == 0:
                enough_to_tie = simulator.calls - start >= _LEAST_STEPS * len(policies)
                scores = {index: scores_of(episodes) for index, episodes in racing.items()}
                racing = {index: racing[index] for index in _still_racing(scores, enough_to_tie)}
            if len(racing) == 1:
                break
        return max(racing.items(), key=lambda entry: sum(scores_of(entry[1])))

    def play_on(self, policy: Policy, played: int, most: int) -> Iterator[Episode]:
        """On the seeds that follow those which a comparison has `played`."""
        return self._play(policy, COMPARISON_SEEDS[played:_MOST_COMPARED_EPISODES], Allowance(most, most))

    def _sample(
        self, policy: Policy, seeds: range, allowance: Allowance, least_steps: int, overrun: int = 0
    ) -> Iterator[Episode]:
        steps = 0
        wanted = Allowance(allowance.most, allowance.most) if self.episodes else allowance
        for count, episode in enumerate(self._play(policy, seeds[: self.episodes or _LEAST_STEPS], wanted, overrun), 1):
            yield episode
            steps += episode.steps
            if self.episodes is None and count % _ROUND == 0 and steps >= least_steps:
                return

    def _play(self, policy: Policy, seeds: Iterable[int], allowance: Allowance, overrun: int = 0) -> Iterator[Episode]:
        simulator, longest = self._player.simulator, 1
        start, overrun_left = simulator.calls, allowance.enough / 2
        for seed in seeds:
            used = simulator.calls - start
            # Giving up on an episode favours short ones, so none begins that is likely to need more than is left.
            if (used and used >= allowance.enough) or used + longest > allowance.most:
                return
            episode, whole = self._player.play(policy, seed, allowance.most - used, overrun * (overrun <= overrun_left))
            if not whole:
                return
            longest, overrun_left = max(longest, episode.steps), overrun_left - episode.overrun
            yield episode


def _still_racing(racing: dict[int, list[float]], enough_to_tie: bool) -> list[int]:
    """The evidence is read after every round, so it has to be stronger than a single test's."""
    leader = max(racing, key=lambda index: sum(racing[index]))

    def is_out(scores: list[float]) -> bool:
        gaps = np.subtract(racing[leader], scores)
        return _exceeds(gaps.tolist(), 0, 3) if gaps.any() else enough_to_tie

    return [index for index, scores in racing.items() if index == leader or not is_out(scores)]
