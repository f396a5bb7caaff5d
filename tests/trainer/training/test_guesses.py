"""A version says when its figures are guesses, and serves none that its rewards rule out."""

import numpy as np
import pytest

from policyserve.encoding.actions import action_codec
from policyserve.encoding.episodes import Episode
from policyserve.policy.file import Checkpoint, Policy
from policyserve.schema.spaces import Box, Discrete
from policyserve_trainer.agents.coverage import Coverage
from policyserve_trainer.agents.replay import Replay
from policyserve_trainer.agents.row_format import RowFormat
from policyserve_trainer.training import loop
from policyserve_trainer.training.build import Log
from policyserve_trainer.training.events import Progress
from tests.support.service import QUICK
from tests.support.training import build, train


@pytest.mark.parametrize(
    ("lengths", "terminated", "gamma", "expected"),
    [
        ([3] * 9, True, 1.0, (-3, 6)),
        ([1] * 9, True, 0.9, (-1, 2)),
        ([3, 4] * 5, True, 0.9, (-10, 20)),
        ([3] * 9, False, 0.5, (-2, 4)),
    ],
)
def test_returns_are_bounded_by_the_rewards_and_a_fixed_horizon(lengths, terminated, gamma, expected):
    replay = Replay(100, RowFormat(1, np.float32), 1, 0)
    for index, length in enumerate(lengths):
        rewards = np.full(length, 2.0 if index % 2 else -1.0)
        replay.add_episode(np.zeros((length + 1, 1)), np.zeros((length, 1)), rewards, None, terminated)
    coverage = Coverage.of(replay, gamma, action_codec(Discrete(n=2)), None)
    assert coverage.returns == pytest.approx(expected)
    assert coverage.tried.tolist() == [True, False]


def test_a_stop_settles_the_best_version_within_what_the_rewards_allow():
    run, versions = build("Pendulum-v1", steps=10**5, hyperparameters={"settle_updates": 1500}).run, []
    for event in loop.train(run):
        versions += [event] * isinstance(event, Checkpoint)
        if isinstance(event, Progress) and event.step > 4000:
            run.control.stop(wants_version=True)
    assert [version.metadata.settled for version in versions[-2:]] == [False, True]
    assert versions[-1].standing == "winner"
    visited = Episode.unpack(versions[-1].episode).observations
    for version in versions:
        mean, quantiles = Policy(version.file).own_returns(visited, None)
        assert max(mean.max(), quantiles.max()) <= 0
    policy = Policy(versions[-1].file)
    assert policy.familiar(visited).all()
    assert not policy.familiar(np.array([[1, 0, 1e6], [0, -8, 0]], float)).any()


def test_a_stop_plays_the_policy_that_it_settles():
    run, phases = build("CartPole-v1", steps=10**5, hyperparameters={"settle_updates": 10}).run, set()
    step = run.judging.simulator.step
    run.judging.simulator.step = lambda action: phases.add(run.progress().phase) or step(action)
    for event in loop.train(run):
        if isinstance(event, Progress) and event.updates:
            run.control.stop(wants_version=True)
    assert phases == {"training", "evaluating", "settling"}


def from_log(observation_space, action_space, observations, actions):
    rewards = np.random.default_rng(1).normal(size=len(actions))
    episodes = {
        str(index): Episode(np.array([row, row], float), np.array([action]), np.array([reward]), True)
        for index, (row, action, reward) in enumerate(zip(observations, actions, rewards, strict=True))
    }
    log = Log(observation_space, action_space, len(episodes), len(episodes), episodes.copy)
    return Policy(train(None, log=log, model="m", source="experience", steps=100, hyperparameters=QUICK).last.file)


def test_a_category_and_an_action_that_the_log_lacks():
    states = np.arange(1200)[:, None] % 3
    policy = from_log(Discrete(n=4), Discrete(n=3), states, np.where(states[:, 0] == 0, 2, np.arange(1200) % 2))
    prediction = policy.predict(policy.feeds(np.arange(4.0)[:, None], None))
    assert prediction.familiar.tolist() == [True, True, True, False]
    assert prediction.supported[:2].tolist() == [[False, False, True], [True, True, False]]


def test_usual_values_in_an_unusual_combination_are_unfamiliar():
    states = np.random.default_rng(0).normal(size=(300, 1)) * [1, 100]
    policy = from_log(Box(shape=[2]), Discrete(n=2), states, np.arange(300) % 2)
    assert policy.familiar(np.array([[1.5, 150], [1.5, -150]])).tolist() == [True, False]


def test_one_outlier_vouches_for_nothing_but_a_rare_flag_does():
    states = np.c_[np.random.default_rng(0).normal(size=2000), np.zeros(2000)]
    states[::700, 0], states[1::200, 1] = 11, 1
    policy = from_log(Box(shape=[2]), Discrete(n=2), states, np.arange(2000) % 2)
    assert policy.familiar(np.array([[3, 0], [0, 1], [11, 0]])).tolist() == [True, True, False]


def test_a_continuous_action_far_from_the_logged_ones_is_unsupported():
    rng = np.random.default_rng(0)
    states = np.c_[rng.uniform(-0.7, 0.7, 1500), np.full(1500, 5.0)]
    policy = from_log(Box(shape=[2]), Box(low=[-1], high=[1]), states, states[:, :1] + rng.normal(0, 0.05, (1500, 1)))
    judged = policy.judge(policy.feeds(np.array([[0.5, 5]]), None), np.float32([[[0.5], [0.56], [0], [1]]]))
    assert judged.supported.tolist() == [[True, True, False, False]]
    assert policy.familiar(np.array([[0.5, 5], [0.5, 6], [4, 5]])).tolist() == [True, False, False]
