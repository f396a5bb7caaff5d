import math

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from policyserve.policy.calibration import calibrate
from policyserve_trainer.training.ending import settle
from policyserve_trainer.training.evaluation import Allowance
from policyserve_trainer.training.settling import Effort, Settler
from tests.support.service import QUICK
from tests.support.training import build, train


class Fortune(gymnasium.Env):
    """Each episode has a face of its own, which says nothing of its luck but lets a critic learn that by heart."""

    observation_space, action_space = spaces.Box(-9, 9, (5,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.face, self.luck, self.left = self.np_random.normal(size=4), self.np_random.normal(), 5
        return np.float32([*self.face, self.left]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([*self.face, self.left]), self.luck, not self.left, False, {}


gymnasium.register("Fortune-v0", Fortune)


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


def test_a_stops_few_updates_reach_the_value_of_a_long_horizon(run):
    """Training never took the policy's own action twice running, so each backup spans one step."""
    own, replay = run.export(run.agent).act({"observation": np.zeros((1, 1), np.float32)})[0], run.factory.replay(1000)
    actions = np.resize([own, 1 - own], (1000, 1))
    replay.add_episode(np.zeros((1001, 1)), actions, -np.ones(1000), None, False)
    settler = Settler(run.factory, run.agent, replay, np.random.default_rng(0), lambda: None)
    critic = settler.evaluate(run.export(run.agent), Effort(800, 1000, seconds=1000), None, 0)
    assert means(run, critic)[own] == pytest.approx(-100, rel=0.05)


def test_unseen_episodes_widen_a_fit_that_has_learned_its_few_by_heart():
    run = train("Fortune-v0", steps=300, max_environment_steps=10**5, hyperparameters={"settle": False}).run

    def play(policy, seed=0):
        return list(run.judging.evaluator.test(policy, np.random.default_rng(seed), Allowance(1000, 1000), 0))

    narrow, wide = (settle(run, run.agent, 300, Effort(1000, 300), play_unseen=each).policy for each in (None, play))
    before, after = (calibrate(policy, play(policy, seed=1)) for policy in (narrow, wide))
    assert before.coverage_80 < 0.6 < after.coverage_80 < 0.9
    assert after.predicted_mean == before.predicted_mean
