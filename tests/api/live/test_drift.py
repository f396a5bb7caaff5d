import numpy as np
import pytest

from tests.support.service import QUICK


def test_a_cut_episode_is_compared_over_its_own_steps_and_no_prediction_counts_as_realised(service):
    hyperparameters = QUICK | {"gamma": 0.9, "settle_updates": 3000}
    version = service.train(env="Endless-v0", model="drifting", steps=1000, hyperparameters=hyperparameters)[
        "best_version"
    ]
    steps = {"observations": [[0]] * 6, "actions": [0] * 5, "rewards": [0] * 5, "terminated": False}
    episodes = [{"version": version}, {"version": version, "explored": True}, {}, {}]
    posted = [{"id": str(index)} | steps | fields for index, fields in enumerate(episodes)]
    service.post("/v1/models/drifting/experience", {"episodes": posted})
    summary = service.get("/v1/models/drifting/experience")
    (drift,) = summary["versions"]
    assert (drift["realised_return"], drift["cut_episodes"]) == (0, 1)
    assert drift["predicted_return"] == pytest.approx(sum(0.9**step for step in range(5)), rel=0.05)
    assert summary["left_out"] == {"no_version": 2, "explored": 1, "no_prediction": 0}

    cut, run_on = (service.get(f"/v1/models/drifting/versions/{n}/episode")["items"] for n in (1, version))
    assert [row["realised_return"] for row in cut] == [None] * 5
    assert [row["realised_return"] for row in run_on] == pytest.approx([10] * 5, rel=0.011)


def test_episodes_of_a_masked_model_are_compared_without_their_masks(service):
    version = service.train(env="MaskedChain-v0", model="unmasked", steps=600, hyperparameters=QUICK)["best_version"]
    query = {"observation": 0, "action_mask": [0, 0, 1, 0]}
    value = service.post("/v1/models/unmasked/quantiles", query)["distributions"][0]["mean"]

    def episode(steps, terminated):
        played = {"observations": [0] * (steps + 1), "actions": [2] * steps, "rewards": [2] * steps}
        return {"id": f"{steps}-{terminated}", "terminated": terminated, "version": version} | played

    service.post(
        "/v1/models/unmasked/experience", {"episodes": [episode(1, True), episode(2, False), episode(1, False)]}
    )
    summary = service.get("/v1/models/unmasked/experience")
    (drift,) = summary["versions"]
    assert (drift["episodes"], drift["realised_return"], summary["left_out"]["no_prediction"]) == (2, 2, 1)
    assert drift["predicted_return"] == pytest.approx(np.mean([value, value - 0.99 * value]), rel=1e-4)
