"""Tasks whose right policy and right return distribution are known, learned with default settings."""

import numpy as np
import pytest

from policyserve.policy.file import Checkpoint
from tests.support.training import train
from tests.support.truth import acting, policy_error, scores

NOTHING = np.zeros(1, np.float32)
BRIEF_SETTLING = {"settle_updates": 50, "settle_steps": 200}


def test_a_time_limit_is_bootstrapped():
    run = train("Endless-v0", steps=1500, hyperparameters={"gamma": 0.9, "settle_updates": 1000})
    returns = run.policy.quantiles(NOTHING)
    np.testing.assert_allclose(returns.quantiles, 10, atol=0.1)
    assert run.last.evaluation.calibration.realised_mean == pytest.approx(10, abs=0.1)
    assert not run.last.evaluation.calibration.bootstrapped


def test_small_rewards_are_fitted_as_quantiles_not_expectiles():
    policy = train("TwoArms-v0", steps=3000).policy
    assert policy.act(NOTHING) == 1
    np.testing.assert_allclose(policy.quantiles(NOTHING).mean, [0.1, 0.15], atol=0.02)
    assert policy_error("TwoArms-v0", policy, states=1) < 0.1


def test_a_disaster_rarer_than_the_quantiles_decides_the_choice():
    returns = train("RareDisaster-v0", steps=6000).policy.quantiles(NOTHING)
    assert returns.action == 1
    assert returns.mean[0] == pytest.approx(-9.01, abs=4)
    assert returns.quantiles[0].mean() > returns.mean[1] + 0.5
    assert (returns.cvar <= returns.mean).all()


def test_a_gaussian_chain_has_the_normal_return():
    returns = train("GaussianChain-v0", steps=3000).policy.quantiles(0)
    discounts = 0.99 ** np.arange(5)
    np.testing.assert_allclose(returns.mean, discounts.sum(), atol=0.3)
    np.testing.assert_allclose(returns.std, np.sqrt((discounts**2).sum()), rtol=0.12)


@pytest.mark.parametrize("env", ["SlipperyGrid-v0", "NoisyReach-v0"])
def test_served_quantiles_match_many_rollouts(env):
    assert policy_error(env, train(env, steps=4000).policy, states=10, rollouts=1000) < 0.15


def test_a_settled_policy_keeps_its_target_and_acts_on_its_means():
    run = train("CartPole-v1", steps=60_000, target_return=475)
    best, settled = run.of(Checkpoint)[-2:]
    assert (best.metadata.settled, settled.metadata.settled, run.outcome.target_reached) == (False, True, True)
    assert settled.evaluation.mean_return >= 475
    calibration = settled.evaluation.calibration
    assert calibration.predicted_mean == pytest.approx(calibration.realised_mean, rel=0.1)
    returns = run.policy.quantiles(np.random.default_rng(0).normal(0, 0.2, (500, 4)))
    np.testing.assert_allclose(returns.mean[np.arange(500), returns.action], returns.mean.max(axis=1), atol=1e-4)
    assert 1 <= returns.quantiles.min() <= returns.quantiles.max() <= np.float32(100)


def test_risk_trades_a_continuous_mean_for_a_better_tail():
    policy = train("Stake-v0", steps=3000).policy
    plain, careful = (np.sort(scores("Stake-v0", acting(policy, risk=risk), 300)) for risk in (None, 0.1))
    assert careful[:30].mean() > plain[:30].mean() + 2
    assert plain.mean() > careful.mean()
    returns = policy.quantiles([6, 0.2], risk=0.1)
    assert returns.actions[0] == returns.action


def test_spaces_that_start_away_from_zero_use_their_real_values():
    policy = train("Shifted-v0", steps=1000, hyperparameters=BRIEF_SETTLING).policy
    assert policy.act([10, 11, 12, 13]).tolist() == [-1, 0, 1, -1]


def test_lopsided_and_equal_action_bounds():
    run = train("Lopsided-v0", steps=3000, hyperparameters=BRIEF_SETTLING)
    assert (np.abs(run.policy.act(NOTHING) - [0.1, -5, 2]) <= [0.06, 2.4, 0]).all()
    replay = run.run.source.replay
    stored = replay.actions[: replay.size]
    paid = -((stored[:, 0] + 0.8) ** 2 + (stored[:, 1] + 0.75) ** 2) / 4
    np.testing.assert_allclose(replay.rewards[: replay.size], paid, atol=1e-5)
    noisy = stored[replay.flags[: replay.size] < 4][-1000:]
    assert abs(np.corrcoef(np.diff(noisy[:, :2], axis=0).T)[0, 1]) < 0.2


def test_nested_observations_and_a_matrix_of_actions():
    policy = train("Nested-v0", steps=2000, hyperparameters=BRIEF_SETTLING).policy
    assert scores("Nested-v0", acting(policy), 50).mean() > -0.1


def test_masks_bind_acting_exploring_and_the_target():
    # The environment itself fails on a masked action. With observation 0, the best action that is allowed pays 2.
    run = train("MaskedChain-v0", steps=2500, hyperparameters={"gamma": 0.5, "settle": False})
    for observation, value in ((0, 4), (1, 6)):
        returns = run.policy.quantiles(observation, action_mask=[1, 0, 1, observation])
        assert (returns.action, np.nanmax(returns.mean)) == (2 + observation, pytest.approx(value, abs=0.3))


def test_multi_discrete_actions_with_a_mask_for_each_dimension():
    policy = train("Combinations-v0", steps=800, hyperparameters=BRIEF_SETTLING).policy
    assert policy.act(NOTHING, action_mask=[[1, 1], [1, 1, 0]]).tolist() == [1, 6]
    assert policy.act(NOTHING, action_mask=[1, 1, 0, 0, 0, 0]).tolist() == [0, 6]


def predictions_in(units, steps):
    run = train(
        "RescaledCartPole-v1", env_kwargs=units, steps=steps, hyperparameters={"settle": False, "warmup_steps": 500}
    )
    observation = np.full(4, 0.01) * units.get("observation_scale", 1) + units.get("observation_shift", 0)
    return run.policy.quantiles(observation).quantiles / units.get("reward_scale", 1)


def test_the_same_task_in_other_units_trains_alike():
    plain = predictions_in({}, 2500)
    for units in (
        {"reward_scale": 0.001},
        {"reward_scale": 1000},
        {"observation_scale": 1e4, "observation_shift": 1e4},
    ):
        np.testing.assert_allclose(predictions_in(units, 2500), plain, rtol=1e-3)


def test_a_huge_float64_offset_keeps_enough_digits():
    shifted = predictions_in({"observation_scale": 1e4, "observation_shift": 1e12}, 560)
    np.testing.assert_allclose(shifted, predictions_in({}, 560), rtol=0.03)
