import json

import numpy as np
import pytest

from benchmarks.canaries import RETURNS, first_verdicts, fixed_sample_margin, readings
from policyserve.policy.confidence_sequence import FEWEST_EPISODES, Moments, compare, margin


def test_moments_are_the_same_however_returns_are_batched_and_stored():
    returns, moments = np.random.default_rng(0).normal(1e9, 1, 1000), Moments()
    for batch in np.split(returns, [0, 1, 500, 500, 993]):
        moments = Moments(*json.loads(json.dumps(moments.including(batch))))
    assert moments == pytest.approx((1000, returns.mean(), 1000 * returns.var()), rel=1e-6)


def test_there_is_no_interval_until_the_episodes_can_tell():
    many = Moments().including([0.1] * 777)
    assert compare(Moments(), many) == (None, None, "unknown")
    assert compare(Moments().including([5.1] * (FEWEST_EPISODES - 1)), many) == (pytest.approx(5), None, "unknown")
    assert compare(Moments().including([0.1] * 100), many)[1:] == (None, "unknown")
    enough = Moments().including([5.1] * FEWEST_EPISODES)
    assert (compare(enough, many).verdict, compare(many, enough).verdict) == ("better", "worse")


@pytest.mark.parametrize("name", ["clicks, 1%", "lognormal, sigma 2"])
def test_an_equal_version_is_seldom_called_different_where_a_fixed_test_often_is(name):
    stream = readings(RETURNS[name], RETURNS[name], share=0.1, batch=50, episodes=10_000, canaries=400, seed=0)
    (ours, fixed), _ = first_verdicts(stream, (margin, fixed_sample_margin))
    assert np.mean(ours != 0) <= 0.05 < 0.3 < np.mean(fixed != 0)


def test_a_real_gain_is_found_and_lies_within_every_interval():
    draw, held = RETURNS["clicks, 5%"], True
    for _, canary, baseline in readings(lambda *of: draw(*of, 1.0), draw, 0.1, 100, 10_000, canaries=400, seed=0):
        difference, width = canary.mean - baseline.mean, margin(canary, baseline)
        held &= np.abs(difference - 0.05) <= width
    assert held.mean() >= 0.95 and np.mean(difference > width) >= 0.9
