import numpy as np
import pytest
import torch

from policyserve_trainer.networks import towers
from tests.support.service import QUICK
from tests.support.training import build, needs_gpu, train, train_with_a_stop

pytestmark = needs_gpu
ON_GPU = QUICK | {"device": "cuda"}


@pytest.mark.parametrize("layout", ["last", "first", "grid", "large"])
def test_replayed_graphs_learn_as_the_cpu_does(layout, monkeypatch):
    monkeypatch.setattr(towers, "has_bfloat16", lambda _: False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    spec = {"env_kwargs": {"layout": layout, "mixed": True}, "history": 2}
    replay = train("Spot-v0", steps=100, hyperparameters=QUICK | {"settle": False}, **spec).run.source.replay
    features = {}
    for device in ("cpu", "cuda"):
        # A large epsilon keeps Adam from magnifying the rounding of gradients that are nearly zero.
        given = QUICK | {"device": device, "adam_epsilon": 0.1, "target_every": 1, "tau": 0.5}
        encoder, rng = build("Spot-v0", hyperparameters=given, **spec).run.agent.encoder, np.random.default_rng(0)
        features[device] = seen = []
        for _ in range(6):
            encoder.observe(rows := replay.observed(rng.integers(100, size=QUICK["batch_size"])))
            seen += [encoder(rows[:1]), encoder.served(rows[:5]), encoder.target(rows), encoder(rows)]
            encoder.descend(lambda rng=rng, shape=seen[-1].shape: rng.standard_normal(shape, np.float32))
    np.testing.assert_allclose(np.concatenate(features["cuda"]), np.concatenate(features["cpu"]), atol=2e-3)


@pytest.mark.parametrize("continuous", [False, True])
def test_a_resumed_job_ends_with_the_same_file(continuous):
    spec = {"env_kwargs": {"continuous": continuous}, "history": 2, "steps": 1200, "hyperparameters": ON_GPU}
    assert train_with_a_stop("Spot-v0", 500, **spec).last.file == train("Spot-v0", **spec).last.file


def test_a_second_job_waits_for_the_gpu_without_holding_a_slot(service):
    first = service.submit(env="Spot-v0", model="gpu-first", steps=10**6, hyperparameters=ON_GPU)
    service.wait(first, until=lambda job: job["step"] > 600)
    second = service.submit(env="Spot-v0", model="gpu-second", steps=300, hyperparameters=ON_GPU)
    service.train(env="CartPole-v1", model="beside-gpu", steps=100, hyperparameters=QUICK)
    later = service.get(f"/v1/jobs/{first}")["step"] + 2000
    service.wait(first, until=lambda job: job["step"] > later)
    assert service.get(f"/v1/jobs/{second}")["state"] == "queued"
    service.post(f"/v1/jobs/{first}/stop")
    assert (service.wait(first)["state"], service.wait(second)["state"]) == ("stopped", "succeeded")
    for model in ("gpu-first", "gpu-second"):
        reply = service.post(f"/v1/models/{model}/act", {"observation": np.zeros((24, 24, 3), int).tolist()})
        assert reply["action"] in range(3)
