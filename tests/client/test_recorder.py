import gymnasium
import numpy as np
import pytest

import examples.inventory  # noqa: F401
from policyserve.errors import InvalidInput
from tests.support.service import QUICK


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
