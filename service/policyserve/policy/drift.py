"""Realised against predicted returns over the days, and whether the gap between them has changed."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

from policyserve.schema.responses import DecisionCounts, Drift, Experience, LeftOut, Unfamiliar

_FEWEST_EPISODES = 30
_INTERVAL_ERROR_RATE = 0.05
# The figures are read day after day, so a single reading must cry wolf far more seldom than one time in twenty.
_CHANGE_ERROR_RATE = 0.005
# Predictions are float32, and a difference within their rounding is no change.
_ROUNDING = 1e-6


class Sums(NamedTuple):
    """Over some episodes. The returns are those of the `compared` ones."""

    episodes: float = 0
    steps: float = 0
    explored: float = 0
    compared: float = 0
    cut: float = 0
    judged_steps: float = 0
    unfamiliar_steps: float = 0
    predicted: float = 0
    realised: float = 0
    realised_squares: float = 0
    gap_squares: float = 0

    def plus(self, other: Sums) -> Sums:
        return _total((self, other))

    @property
    def gap(self) -> float:
        return (self.realised - self.predicted) / self.compared

    @property
    def gap_variance(self) -> float:
        return _variance(self.compared, self.gap, self.gap_squares)


class _Change(NamedTuple):
    changed: bool | None = None
    changed_on: str | None = None
    change: float | None = None


def _total(parts: Iterable[Sums]) -> Sums:
    return Sums(*map(sum, zip(*parts, strict=True)))


def _variance(count: float, mean: float, squares: float) -> float:
    return max(squares - count * mean * mean, 0) / max(count - 1, 1)


def _quantile(error_rate: float, count: float) -> float:
    """Student's two-sided one, by the first term of its expansion about the normal's."""
    normal = NormalDist().inv_cdf(1 - error_rate / 2)
    return normal + (normal**3 + normal) / (4 * (count - 1))


def _interval(count: float, mean: float, variance: float) -> list[float] | None:
    if count < _FEWEST_EPISODES:
        return None
    margin = _quantile(_INTERVAL_ERROR_RATE, count) * math.sqrt(variance / count)
    return [mean - margin, mean + margin]


def _find_change(days: Mapping[str, Sums]) -> _Change:
    """The day that best parts the gaps before it from the rest, with Bonferroni's correction for trying every day."""
    sums = list(days.values())
    befores, afters = itertools.accumulate(sums, Sums.plus), list(itertools.accumulate(sums[::-1], Sums.plus))[::-1]
    splits = [
        (day, before, after)
        for day, before, after in zip(list(days)[1:], befores, afters[1:], strict=False)
        if min(before.compared, after.compared) >= _FEWEST_EPISODES
    ]
    if not splits:
        return _Change()
    whole = afters[0]
    rounding = _ROUNDING * (abs(whole.predicted) + abs(whole.realised)) / whole.compared

    def strength(split: tuple[str, Sums, Sums]) -> float:
        """Above 1 where the change is significant."""
        _, before, after = split
        within = sum(side.gap_variance * side.compared for side in (before, after)) / whole.compared
        # A side that has not yet met a rare reward shows too small a variance of its own.
        error = math.sqrt(sum(max(side.gap_variance, within) / side.compared for side in (before, after)))
        margin = error * _quantile(_CHANGE_ERROR_RATE / len(splits), min(before.compared, after.compared))
        return abs(after.gap - before.gap) / (max(margin, rounding) or math.inf)

    day, before, after = strongest = max(splits, key=strength)
    return _Change(True, day, after.gap - before.gap) if strength(strongest) > 1 else _Change(False)


def _drift(version: int, day: str | None, sums: Sums, change: _Change) -> Drift:
    count, realised = sums.compared, sums.realised / sums.compared
    variance = _variance(count, realised, sums.realised_squares)
    if change.changed_on is not None and day is not None and day < change.changed_on:
        change = _Change(False)
    return Drift(
        version=version,
        day=day,
        episodes=int(count),
        cut_episodes=int(sums.cut),
        predicted_return=sums.predicted / count,
        realised_return=realised,
        realised_return_standard_error=math.sqrt(variance / count) if count > 1 else None,
        realised_return_interval=_interval(count, realised, variance),
        gap=sums.gap,
        gap_interval=_interval(count, sums.gap, sums.gap_variance),
        **change._asdict(),
    )


def _unfamiliar(version: int, days: Sequence[tuple[str | None, Sums]]) -> list[Unfamiliar]:
    return [
        Unfamiliar(version=version, day=day, steps=int(sums.judged_steps), unfamiliar=int(sums.unfamiliar_steps))
        for day, sums in days
        if sums.judged_steps
    ]


def summarise(model: str, days: Mapping[tuple[int, str], Sums], decisions: DecisionCounts) -> Experience:
    """`days` goes by version, which is 0 for none, and day."""
    everything, played = _total(days.values()), _total(sums for (version, _), sums in days.items() if version)
    summary = Experience(
        model=model,
        episodes=int(everything.episodes),
        steps=int(everything.steps),
        versions=[],
        days=[],
        left_out=LeftOut(
            no_version=int(everything.episodes - played.episodes),
            explored=int(played.explored),
            no_prediction=int(played.episodes - played.explored - played.compared),
        ),
        decisions=decisions,
    )
    for version, keys in itertools.groupby(sorted(days), lambda key: key[0]):
        own = {day: days[version, day] for _, day in keys}
        total = _total(own.values())
        summary.unfamiliar += _unfamiliar(version, [(None, total)])
        summary.unfamiliar_days += _unfamiliar(version, list(own.items()))
        if compared := {day: sums for day, sums in own.items() if sums.compared}:
            change = _find_change(compared)
            summary.versions.append(_drift(version, None, total, change))
            summary.days += [_drift(version, day, sums, change) for day, sums in compared.items()]
    return summary
