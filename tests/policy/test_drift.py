import numpy as np
import pytest

from policyserve.policy.drift import Sums, summarise
from policyserve.schema.responses import DecisionCounts


def figures(realised_by_day, predicted):
    def sums(realised):
        count, squares, gaps = len(realised), realised @ realised, realised - predicted
        return Sums(count, count, 0, count, 0, 0, 0, count * predicted, realised.sum(), squares, gaps @ gaps)

    days = {(1, f"2027-01-{day:02}"): sums(realised) for day, realised in enumerate(realised_by_day, 1)}
    return summarise("m", days, DecisionCounts())


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda rng, size: rng.normal(5, 1, size), 5),
        (lambda rng, size: (rng.random(size) < 0.02) * 1.0, 0.02),
        (lambda rng, size: rng.lognormal(0, 1.5, size), np.exp(1.125)),
    ],
)
def test_a_steady_bias_is_no_change_and_the_interval_holds_it(draw, mean):
    rng = np.random.default_rng(0)
    totals = [figures(draw(rng, (10, 200)), predicted=10).versions[0] for _ in range(200)]
    assert sum(total.changed for total in totals) <= 4
    assert sum(total.gap_interval[0] < mean - 10 < total.gap_interval[1] for total in totals) >= 180


def test_a_change_is_found_on_its_day():
    shifts = np.array([0] * 6 + [-0.5] * 4)[:, None]
    summary = figures(np.random.default_rng(0).normal(5, 1, (10, 200)) + shifts, predicted=10)
    assert (summary.versions[0].changed_on, summary.versions[0].change) == ("2027-01-07", pytest.approx(-0.5, abs=0.1))
    assert [day.changed for day in summary.days] == [False] * 6 + [True] * 4


def test_few_episodes_or_one_day_cannot_tell_and_equal_returns_have_not_changed():
    few, one_day, equal = (figures(np.full(shape, 0.1), 0.3).versions[0] for shape in ((2, 10), (1, 99), (7, 99)))
    assert (few.gap_interval, few.changed, one_day.changed, equal.changed) == (None, None, None, False)
