import math

import numpy as np
import pytest

from policyserve_trainer.training.settling import Effort, Settler
from tests.support.service import QUICK
from tests.support.training import build, train


@pytest.fixture(scope="module")
def run():
    return train("TwoArms-v0", steps=300, hyperparameters=QUICK).run


def settler_of(run, rewards):
    """Episodes of one step, which look alike and take the same action."""
    replay = run.factory.replay(len(rewards))
    for reward in rewards:
        replay.add_episode(np.zeros((2, 1)), np.zeros((1, 1)), np.array([reward]), None, True)
    return Settler(run.factory, run.agent, replay, np.random.default_rng(0), lambda: None)


def means(run, critic):
    shift, scale = critic.units.in_own_units()
    return shift + scale * critic.for_each_action(run.agent.encoder(np.zeros((1, 1))))[0, :, -1]


@pytest.mark.parametrize(("own_steps", "weight"), [(200, 0.8), (10, 0.05)])
def test_the_policys_own_steps_outweigh_trainings_unless_they_are_few(run, own_steps, weight):
    settler = settler_of(run, np.arange(1000) < own_steps)
    critic = settler.evaluate(run.export(run.agent), Effort(5000, 1000, focus=0.75), None, own_steps)
    assert critic.network.steps == 1200
    assert means(run, critic)[0] == pytest.approx(weight, abs=0.02)


@pytest.mark.parametrize(
    ("updates", "seconds", "afresh"), [(2000, math.inf, True), (500, math.inf, False), (2000, 0.5, False)]
)
def test_only_a_fit_with_updates_to_spare_starts_afresh(run, updates, seconds, afresh):
    settler = settler_of(run, np.ones(10))
    settler.start_afresh_if_affordable(Effort(updates, 10, seconds))
    critic = settler.evaluate(run.export(run.agent), Effort(0, 10), None, 0)
    assert (np.ptp(means(run, critic)) == 0) == afresh


def test_a_stop_tries_no_improvement_that_its_seconds_could_not_finish(run):
    settler = settler_of(run, np.ones(10))
    assert [settler.can_improve(Effort(25_000, 10, seconds)) for seconds in (math.inf, 0.1)] == [True, False]


@pytest.mark.parametrize(
    ("env", "seconds", "focuses"), [("CartPole-v1", 4, True), ("CartPole-v1", math.inf, False), ("Taxi-v4", 4, False)]
)
def test_only_a_stop_on_numbers_has_a_focus(env, seconds, focuses):
    built = build(env).run
    assert (Effort.after(0, built.agent, built.factory, seconds).focus > 0) == focuses
