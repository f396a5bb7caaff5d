"""Logs whose truth is known."""

import numpy as np
import pytest

from policyserve.encoding.episodes import Episode
from policyserve_trainer.logs.parts import split
from tests.support.systems import SYSTEMS, Fishery, Offers
from tests.support.training import train_from_log

SMALL = {"hidden_sizes": [32, 32], "quantiles": 8, "settle": False}


def judged(system, episodes, **hyperparameters):
    trained = train_from_log(system, episodes, hyperparameters=SMALL | hyperparameters)
    return (
        trained.last.estimate,
        system.value(trained.policy.act, count=2000) - system.value(count=2000),
        trained.policy,
    )


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("one step, discrete", "doubly robust"),
        ("one step, continuous", "replay through a fitted model"),
        ("long, discrete, categories", "replay through a fitted model"),
        ("long, continuous", "replay through a fitted model"),
    ],
)
def test_a_real_gain_is_found_and_its_interval_holds_the_truth(kind, method):
    estimate, truth, _ = judged(SYSTEMS[kind], SYSTEMS[kind].log(4000, seed=0))
    low, high = estimate.interval
    assert (estimate.verdict, estimate.method) == ("better", method) and 0 < low < truth < high
    assert estimate.predicted_return == pytest.approx(estimate.logged_return + estimate.difference)


def test_a_coin_flip_is_neither_believed_nor_memorised():
    system = Offers(0.5, noise_only=True)
    estimate, _, policy = judged(
        system, system.log(6000, seed=0), settle=True, settle_updates=1500, hidden_sizes=[64, 64]
    )
    assert estimate.verdict == "unknown" and estimate.predicted_return == pytest.approx(0.05, abs=0.01)
    states = np.random.default_rng(0).normal(size=(500, 3))
    returns = policy.quantiles(states)
    assert (returns.action == system.rule(states)).mean() > 0.9
    assert np.abs(returns.mean - 0.05).mean() < 0.025


@pytest.mark.parametrize(
    ("kind", "steps", "words"),
    [
        ("one step, discrete, narrow", 1000, "too narrow"),
        ("long, continuous, narrow", 3000, "too narrow"),
        ("long, continuous", 500, "too small"),
    ],
)
def test_a_log_that_cannot_tell_gives_no_number_and_a_policy_that_keeps_close(kind, steps, words):
    estimate, truth, _ = judged(SYSTEMS[kind], SYSTEMS[kind].log(steps, seed=0))
    assert (estimate.verdict, estimate.interval, estimate.predicted_return) == ("unknown", None, None)
    assert words in estimate.reason and "Log " in estimate.reason
    assert abs(truth) < 0.25 * abs(estimate.logged_return)


def test_a_policy_that_drains_a_slow_stock_leaves_the_log_and_is_not_believed():
    system = Fishery(0.25)
    estimate, truth, _ = judged(system, system.log(10_000, seed=0), cautious=False, imitation=0.2, n_step=1, tau=1e-6)
    assert truth < 0 and estimate.verdict == "unknown" and "situations that the log does not show" in estimate.reason


def test_logged_probabilities_correct_for_what_the_controller_knew_and_the_log_does_not_show():
    """Action 1 pays 0.2 less, but the controller takes it mostly on good days, which are not observed."""
    rng, episodes = np.random.default_rng(0), []
    for index in range(6000):
        good = rng.random() < 0.7
        chance = 0.9 if good else 0.2
        action = int(rng.random() < chance)
        played = {"observations": [[0, 0, 0]] * 2, "actions": [action], "rewards": [good - 0.2 * action]}
        episodes.append(
            played | {"id": str(index), "terminated": True, "probabilities": [chance if action else 1 - chance]}
        )
    trained = train_from_log(Offers(0), episodes, steps=300, hyperparameters=SMALL | {"cautious": False})
    low, high = trained.last.estimate.interval
    assert trained.policy.act([0, 0, 0]) == 1 and low < -0.2 * 0.31 < high and trained.last.estimate.verdict != "better"


def test_an_episode_stays_in_its_part_as_the_log_grows_and_a_long_one_is_split_in_blocks():
    def episode(steps):
        return Episode(np.arange(steps + 1.0)[:, None], np.zeros(steps), np.ones(steps), terminated=True)

    log = {str(index): episode(1) for index in range(2000)}
    early, late = split(dict(list(log.items())[:1000]), 0.3)[0], split(log, 0.3)[0]
    assert late[: len(early)] == early and len(late) == pytest.approx(600, abs=50)
    blocks = sorted(
        (block for part in split({"all": episode(3000)}, 0.3) for block in part), key=lambda b: b.observations[0, 0]
    )
    assert [(block.observations[0, 0], block.terminated) for block in blocks] == [(300 * n, n == 9) for n in range(10)]
