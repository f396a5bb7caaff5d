import numpy as np
import pytest

from policyserve.policy.statistics import cvar, midpoints, quantile_at, spread, stretched

QUANTILES = np.float32([1, 2, 3, 4])


@pytest.mark.parametrize(("alpha", "tail", "at_risk"), [(1, 2.5, 4), (0.5, 1.5, 2), (0.375, 4 / 3, 2), (0.25, 1, 1)])
def test_tail_statistics(alpha, tail, at_risk):
    assert cvar(QUANTILES, np.float32(2.5), alpha) == pytest.approx(tail)
    assert quantile_at(QUANTILES, alpha) == at_risk


def test_cvar_is_never_above_the_mean():
    assert cvar(QUANTILES, np.float32(-9), 0.5) == -9


def test_midpoints_and_spread():
    assert midpoints(4).tolist() == [0.125, 0.375, 0.625, 0.875]
    assert spread(QUANTILES + 1e6) == pytest.approx(1.25**0.5)


def test_stretching_leaves_the_usual_outcome_where_it_is_beside_a_rare_disaster():
    assert stretched(np.array([-100.0, 1, 1, 1, 1]), 2).tolist() == [-201, 1, 1, 1, 1]
