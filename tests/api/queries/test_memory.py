"""Versions that see more than the newest observation."""

import gymnasium
import numpy as np
import onnxruntime
import pytest

import tests.support.encoder_environments  # noqa: F401
from tests.support.service import QUICK

BLANK = {"sign": [0], "step": 2}


@pytest.fixture(scope="module", params=[False, True], ids=["discrete", "continuous"])
def recalling(request, service):
    name, given = f"recall-{int(request.param)}", {"hidden_sizes": [32], "settle_updates": 100, "settle_steps": 100}
    kwargs = {"continuous": request.param}
    service.train(env="Recall-v0", env_kwargs=kwargs, model=name, history=3, steps=1500, hyperparameters=given)
    return name, gymnasium.make("Recall-v0", **kwargs)


def plain(observation):
    return {"sign": observation["sign"].tolist(), "step": observation["step"]}


def test_memory_carries_an_episode_over_http_the_protocol_and_the_file(api, recalling):
    name, env = recalling
    assert api.versions(name)[0]["requires_memory"]
    version = api.get(f"/v1/models/{name}")["serving_version"]
    file = onnxruntime.InferenceSession(api.http.get(f"/v1/models/{name}/versions/{version}/policy.onnx").content)
    size = api.get(f"/v2/models/{name}")["inputs"][-1]["shape"][1]
    for seed in range(6):
        (seen, _), text, numbers, ended = env.reset(seed=seed), None, np.zeros((1, size), np.float32), False
        while not ended:
            reply = api.post(f"/v1/models/{name}/act", {"observation": plain(seen), "memory": text})
            feeds = {"observation.sign": seen["sign"][None], "observation.step": np.array([seen["step"]])}
            feeds["memory"] = numbers
            action, numbers = file.run(["action", "next_memory"], feeds)
            inputs = [{"name": n, "shape": a.shape, "datatype": "FP32", "data": a.tolist()} for n, a in feeds.items()]
            outputs = api.post(f"/v2/models/{name}/infer", {"inputs": inputs})["outputs"]
            np.testing.assert_allclose(reply["action"], action[0], atol=1e-6)
            np.testing.assert_allclose(outputs[-1]["data"], numbers[0], atol=1e-6)
            text, (seen, reward, ended, _, _) = reply["memory"], env.step(np.array(reply["action"]))
        assert reward > 0.9


def test_a_batch_has_memories_and_a_missing_or_foreign_one_is_refused(service, recalling):
    path = f"/v1/models/{recalling[0]}"
    first = service.post(f"{path}/quantiles", {"observations": [BLANK, BLANK | {"sign": [1]}], "memories": None})
    assert len(set(first["memories"])) == 2
    batch = service.post(f"{path}/act", {"observations": [BLANK] * 2, "memories": [None, first["memories"][1]]})
    assert batch["memories"][0] == first["memories"][0] != batch["memories"][1]
    for body, words in (
        ({"observation": BLANK}, "send null at an episode's first step"),
        ({"observation": BLANK, "memory": "AAAA"}, "this model's last reply"),
        ({"observation": BLANK, "memory": "é"}, "this model's last reply"),
        ({"observations": [BLANK], "memories": [None, None]}, "one for each of the 1"),
    ):
        assert words in service.post(f"{path}/act", body, status=422)["detail"]


def test_memory_outlives_a_change_of_version(service, recalling):
    name, env = recalling
    kwargs = env.spec.kwargs
    service.train(env="Recall-v0", env_kwargs=kwargs, model=f"{name}-2", history=2, steps=50, hyperparameters=QUICK)
    memory = None
    for model in (name, f"{name}-2", name):
        memory = service.post(f"/v1/models/{model}/act", {"observation": BLANK, "memory": memory})["memory"]
    assert len(memory) == len(service.post(f"/v1/models/{name}/act", {"observation": BLANK, "memory": None})["memory"])
