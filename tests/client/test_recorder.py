import gymnasium
import numpy as np
import pytest

import examples.inventory  # noqa: F401
from policyserve import Client
from policyserve.errors import InvalidInput, TooLarge
from tests.support.service import QUICK, Service


def stored(service, model):
    episodes = f"/v1/models/{model}/experience/episodes"
    return [service.get(f"{episodes}/{item['id']}") for item in service.get(episodes)["items"]]


def test_it_logs_what_it_acts_and_the_drift_report_follows(service, client):
    job = service.train(env="Inventory-v0", model="recorded", steps=100, hyperparameters=QUICK)
    env, rewards = gymnasium.make("Inventory-v0"), []
    with client.recorder("recorded") as recorder:
        for explore in (None, 0.5):
            (observation, info), ended = env.reset(seed=0), False
            while not ended:
                action = recorder.act(observation, action_mask=info["action_mask"], explore=explore)
                observation, reward, ended, truncated, info = env.step(action)
                recorder.observe(observation, reward, ended, truncated, action_mask=info["action_mask"])
                rewards.append(reward)
    plain, explored = stored(service, "recorded")
    assert plain["rewards"] + explored["rewards"] == rewards and len(plain["action_masks"]) == 13
    assert (plain["terminated"], plain["explored"], explored["explored"]) == (True, False, True)

    (drift,) = client.experience("recorded").versions
    first = client.policy("recorded").quantiles(plain["observations"][0], action_mask=plain["action_masks"][0])
    assert (drift.version, drift.episodes) == (job["best_version"], 1)
    assert drift.predicted_return == pytest.approx(first.mean[first.action])
    assert drift.realised_return == pytest.approx(np.dot(rewards[:12], 0.99 ** np.arange(12)))


def test_a_task_that_never_ends_is_sent_in_pieces_and_arrays_are_copied(service, client):
    client.declare("endless", {"type": "box", "shape": [1]}, {"type": "discrete", "n": 2})
    count = np.zeros(1)
    with client.recorder("endless") as recorder:
        for _ in range(1200):
            recorder.log(count, 1)
            count += 1
            recorder.observe(count, 1.0)
    first, second = stored(service, "endless")
    assert first["observations"] + second["observations"][1:] == [[step] for step in range(1201)]
    assert first["observations"][-1] == second["observations"][0] and not first["terminated"]


def test_probabilities_are_kept_and_must_be_given_for_every_step(service, client):
    client.declare("recorded-chances", {"type": "box", "shape": [1]}, {"type": "discrete", "n": 2})
    with client.recorder("recorded-chances") as recorder:
        recorder.log([0], 1, probability=np.float32(0.25))
        recorder.observe([1], 1.0)
        with pytest.raises(InvalidInput, match="for every step of an episode, or for none"):
            recorder.log([1], 0)
        recorder.log([1], 0, probability=0.75)
        recorder.observe([2], 1.0, terminated=True)
        recorder.log([0], 0)
        recorder.observe([1], 0.0, terminated=True)
    assert [episode.get("probabilities") for episode in stored(service, "recorded-chances")] == [[0.25, 0.75], None]


def test_one_bad_episode_is_reported_and_the_others_are_kept(service, client):
    client.declare("partly", {"type": "box", "shape": [1]}, {"type": "discrete", "n": 2})
    recorder = client.recorder("partly")
    with pytest.raises(InvalidInput, match=r"call act\(\) or log\(\) before"):
        recorder.observe([0], 0)
    with pytest.raises(InvalidInput, match="expected an integer from 0 to 1, got 5"), recorder:
        for action in (0, 5, 1):
            recorder.log([0], action)
            recorder.observe([1], 1.0, terminated=True)
    assert [episode["actions"] for episode in stored(service, "partly")] == [[0], [1]]


def test_a_wide_episode_is_split_by_size_and_a_step_that_cannot_fit_blocks_nothing(tmp_path):
    rows = np.random.default_rng(0).random((101, 2000))
    with Service(tmp_path / "home", "--no-trainer", max_body_bytes=300_000) as service, Client(service.url) as client:
        client.declare("wide", gymnasium.spaces.Box(0, 1, (2000,), np.float64), gymnasium.spaces.Discrete(2))
        with pytest.raises(TooLarge), client.recorder("wide") as recorder:
            recorder.log(np.zeros(100_000), 0)
            recorder.observe(rows[0], 0, terminated=True)
            for step in range(100):
                recorder.log(rows[step], 1)
                recorder.observe(rows[step + 1], step, terminated=step == 99)
        pieces = stored(service, "wide")
    assert [reward for piece in pieces for reward in piece["rewards"]] == list(range(100))
    assert [row for piece in pieces for row in piece["observations"][:-1]] == rows[:-1].tolist()
    assert [piece["terminated"] for piece in pieces] == [False] * (len(pieces) - 1) + [True]


def test_a_model_is_declared_from_gymnasiums_spaces(service, client, trained):
    env, known = gymnasium.make("Inventory-v0"), client.model(trained("Inventory-v0"))
    declared = client.declare("from-gymnasium", env.observation_space, env.action_space)
    assert (declared.observation_space, declared.action_space) == (known.observation_space, known.action_space)
    with pytest.raises(InvalidInput, match="observation_space is a Text space"):
        client.declare("from-text", gymnasium.spaces.Text(3), env.action_space)
