import numpy as np
import pytest

from policyserve.encoding.episodes import Episode
from policyserve.errors import InvalidInput
from policyserve.policy.file import Policy
from policyserve.schema.spaces import Box, Discrete
from policyserve_trainer.training import archive
from policyserve_trainer.training.build import Log, Start
from tests.support.service import QUICK
from tests.support.training import build, train


@pytest.mark.parametrize("env", ["Recall-v0", "LatePendulum-v0"])
def test_replay_the_file_and_the_agent_agree_on_what_was_seen(env):
    trained = train(env, history=4, steps=300, hyperparameters=QUICK | {"settle": False, "averaging": 0})
    factory, agent, policy = trained.run.factory, trained.run.agent, Policy(trained.last.file)
    episode, replay = Episode.unpack(trained.last.episode), factory.replay(1000)
    for _ in range(2):
        factory.store(episode, replay)
    seen, second = factory.history.along(episode), np.arange(episode.steps) + episode.steps
    np.testing.assert_allclose(replay.observed(second), seen[:-1], atol=1e-6)
    np.testing.assert_allclose(replay.next_observations(second[:-1]), seen[1:-1], atol=1e-6)
    np.testing.assert_allclose(policy.act(policy.feeds(seen[:-1], None)), episode.actions, atol=1e-5)
    own = factory.actions.decode(np.array([agent.act(row, None) for row in seen[:-1]]))
    np.testing.assert_allclose(own, episode.actions, atol=1e-3)

    start = Start(archive.unpack(trained.last.weights), None)
    assert build(env, start=start, init_from="m").spec.history == 4
    with pytest.raises(InvalidInput, match="has history 4"):
        build(env, start=start, init_from="m", history=2)


def test_a_log_whose_reward_depends_on_an_earlier_observation():
    rng, episodes = np.random.default_rng(0), {}
    for index in range(600):
        sign, actions = rng.integers(2), rng.integers(2, size=2)
        rewards = np.array([0.0, float(actions[1] == sign)])
        episodes[str(index)] = Episode(np.array([[2.0 * sign - 1], [0], [0]]), actions, rewards, True)
    log = Log(Box(shape=[1]), Discrete(n=2), 600, 1200, episodes.copy)
    given = {"hidden_sizes": [32], "settle": False}
    estimate = train(
        None, log=log, model="m", source="experience", history=2, steps=400, hyperparameters=given
    ).last.estimate
    assert (estimate.verdict, estimate.difference) == ("better", pytest.approx(0.5, abs=0.12))
