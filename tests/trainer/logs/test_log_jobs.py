"""Stopping and resuming jobs that learn from experience."""

import numpy as np

from tests.support.service import QUICK, Service

SPACES = {"observation_space": {"type": "box", "shape": [2]}, "action_space": {"type": "discrete", "n": 2}}


def post_log(service, model, first=0, count=20):
    rng = np.random.default_rng(first)
    episodes = [
        {
            "id": str(index),
            "observations": rng.normal(60, 1, (11, 2)).tolist(),
            "actions": rng.integers(2, size=10).tolist(),
            "rewards": rng.normal(size=10).tolist(),
            "terminated": True,
        }
        for index in range(first, first + count)
    ]
    service.post("/v1/models", {"name": model} | SPACES)
    service.post(f"/v1/models/{model}/experience", {"episodes": episodes})


def stopped(service, **spec):
    job = service.submit(source="experience", hyperparameters=QUICK, **spec)
    service.wait(job, lambda job: job["step"] > 0)
    service.post(f"/v1/jobs/{job}/stop")
    return service.wait(job, lambda job: job["state"] == "stopped")


def test_a_fine_tuning_job_that_is_resumed_ends_as_an_unbroken_one(service):
    post_log(service, "tuned")
    service.train(model="tuned", source="experience", steps=100, hyperparameters=QUICK)
    spec = {"model": "tuned", "init_from": "tuned@1", "steps": 20_000}
    unbroken, job = service.submit(source="experience", hyperparameters=QUICK, **spec), stopped(service, **spec)["id"]
    post_log(service, "tuned", first=100)
    service.post(f"/v1/jobs/{job}/resume")
    assert service.wait(job)["state"] == service.wait(unbroken)["state"] == "succeeded"
    assert service.versions("tuned", job=job)[-1]["sha256"] == service.versions("tuned", job=unbroken)[-1]["sha256"]


def test_a_job_whose_episodes_were_deleted_is_not_resumed_on_others(service):
    post_log(service, "thinned")
    job = stopped(service, model="thinned", steps=10**7)
    assert "stopped before this version was judged" in service.versions("thinned")[-1]["estimate"]["reason"]
    service.call("DELETE", "/v1/models/thinned/experience/episodes/3")
    post_log(service, "thinned", first=100, count=1)
    service.http.post(f"/v1/jobs/{job['id']}/resume", json={"steps": job["step"] + 10})
    refused = service.wait(job["id"])
    assert (refused["state"], refused["step"]) == ("stopped", job["step"])
    assert "episodes that this job learned from have been deleted" in refused["error"]


def test_a_log_that_would_not_fit_in_memory_fails_at_once(tmp_path):
    with Service(tmp_path / "home", max_job_memory=1_000_000) as service:
        post_log(service, "large", count=1000)
        failed = service.wait(service.submit(model="large", source="experience", steps=10, hyperparameters=QUICK))
        assert failed["state"] == "failed" and "lower the length of the log" in failed["error"]
