import numpy as np
import pytest

from tests.support.service import QUICK

LEARNS = QUICK | {"learning_rate": 0.01, "gamma": 0.5}


@pytest.mark.parametrize("exclusive", [True, False])
def test_a_simulator_that_is_single_or_shares_its_state_gets_its_true_score(service, exclusive):
    job = service.train(env="Single-v0", env_kwargs={"exclusive": exclusive}, steps=1500, hyperparameters=LEARNS)
    assert (job["best_return"], job["test_return"]) == (20, 20)


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
def test_a_wrapper_with_running_statistics_is_refused(service, wrapper):
    job = service.wait(service.submit(env="Normalised-v0", env_kwargs={"wrapper": wrapper}, steps=10))
    assert job["state"] == "failed" and f"{wrapper} keeps statistics that never reach the policy file" in job["error"]


def test_a_text_part_is_named_with_the_wrapper_that_mends_it(service):
    error = service.wait(service.submit(env="Mission-v0"))["error"]
    assert error.startswith("observation.mission is a Text space") and "FilterObservation(env, ['door'])" in error
    service.train(env="FilteredMission-v0", steps=100, hyperparameters=QUICK)
    assert service.post("/v1/models/filteredmission-v0/act", {"observation": {"door": 1}})["action"] in range(3)


def test_integer_keys(service, client):
    service.train(env="IntegerKeys-v0", steps=800, hyperparameters=LEARNS)
    assert service.post("/v1/models/integerkeys-v0/act", {"observation": {"2": 1, "10": [0]}})["action"] == 1
    batch = {2: np.array([0, 1]), 10: np.zeros((2, 1), np.float32)}
    for policy in (client.policy("integerkeys-v0"), client.download("integerkeys-v0")):
        assert policy.act(batch).tolist() == [0, 1]


def test_draws_from_torch_follow_the_seed(service):
    for _ in range(3):
        service.train(env="Torchy-v0", steps=100, hyperparameters=QUICK)
    assert len({version["sha256"] for version in service.versions("torchy-v0") if version["settled"]}) == 1


def test_arguments_may_nest_and_every_text_in_them_is_a_plain_word(service):
    kwargs = {"config": {"lanes": [3]}, "bounds": [10, 300], "nothing": None}
    job = service.train(env="Configured-v0", env_kwargs=kwargs, steps=20, hyperparameters=QUICK)
    assert (job["test_return"], job["env_kwargs"]) == (5 * 304, kwargs)
    for config, place in (({"maps": ["a", "/etc/passwd"]}, "config.maps[1]"), ({"../x": 1}, "a key of config")):
        refusal = service.post("/v1/jobs", {"env": "Configured-v0", "env_kwargs": {"config": config}}, status=422)
        assert f"{place} must be a plain word" in refusal["detail"]
