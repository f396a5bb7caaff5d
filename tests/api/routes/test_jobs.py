import json

import numpy as np
import pytest

from tests.support.service import QUICK

LONG = {"env": "CartPole-v1", "steps": 10**7, "hyperparameters": QUICK}


def test_a_job_shows_every_value_that_it_ran_with(service):
    created = service.post("/v1/jobs", {"env": "Endless-v0", "steps": 300, "hyperparameters": QUICK}, status=201)
    assert (created["state"], created["model"], created["step"], created["best_version"]) == (
        "queued",
        "endless-v0",
        0,
        None,
    )
    job = service.wait(created["id"])
    assert (job["state"], job["algorithm"], job["seed"], job["step"]) == ("succeeded", "qrdqn", created["seed"], 300)
    assert job["hyperparameters"].items() >= (QUICK | {"gamma": 0.99, "threads": 1}).items()
    assert (job["best_return"], job["test_return"], job["evaluation"]["max_steps"]) == (5, 5, 5)
    last = service.versions("endless-v0", job=job["id"])[-1]
    assert (last["version"], last["settled"], last["task"]) == (job["best_version"], True, job["task"])
    again = service.train(**{name: job[name] for name in ("env", "steps", "seed", "hyperparameters", "evaluation")})
    assert service.versions("endless-v0", job=again["id"])[-1]["sha256"] == last["sha256"]


def test_a_job_that_is_stopped_and_resumed_ends_as_an_unbroken_one(service):
    spec = {"env": "CartPole-v1", "steps": 16_000, "hyperparameters": QUICK}
    unbroken, job = service.submit(model="unbroken", **spec), service.submit(model="broken", **spec)
    service.wait(job, lambda job: job["step"] > 0)
    assert service.post(f"/v1/jobs/{job}/stop")["state"] == "stopping"
    stopped = service.wait(job)
    assert (stopped["state"], stopped["cut_episodes"]) == ("stopped", 0)
    assert service.post(f"/v1/jobs/{job}/stop") == stopped
    assert service.versions("broken")[-1]["step"] == stopped["step"] < 16_000
    assert service.post("/v1/models/broken/act", {"observation": [0, 0, 0, 0]})["action"] in (0, 1)
    service.post(f"/v1/jobs/{job}/resume")
    assert service.wait(job)["state"] == service.wait(unbroken)["state"] == "succeeded"
    assert service.versions("broken")[-1]["sha256"] == service.versions("unbroken")[-1]["sha256"]


def test_a_finished_job_resumes_only_with_a_higher_total(service):
    job = service.train(env="CartPole-v1", model="longer", steps=300, hyperparameters=QUICK)["id"]
    assert "higher total" in service.post(f"/v1/jobs/{job}/resume", status=409)["detail"]
    service.post(f"/v1/jobs/{job}/resume", {"steps": 200}, status=422)
    service.post(f"/v1/jobs/{job}/resume", {"steps": 700})
    assert service.wait(job).items() >= {"state": "succeeded", "step": 700, "steps": 700}.items()


def test_init_from_starts_with_that_versions_policy(service, trained):
    source = trained("CartPole-v1")
    start = service.get(f"/v1/models/{source}/versions/best")
    job = service.train(env="CartPole-v1", model="heir", init_from=source, steps=100, hyperparameters={"settle": False})
    first = service.versions("heir")[0]
    assert (job["init_from"], job["hyperparameters"]["hidden_sizes"]) == (f"{source}@{start['version']}", [16])
    query = {"observations": np.random.default_rng(0).normal(0, 0.2, (200, 4)).tolist()}
    inherited, original = (service.post(f"/v1/models/{name}/act", query)["actions"] for name in ("heir@1", source))
    assert (first["step"], inherited) == (0, original)
    assert "other spaces" in service.wait(service.submit(env="Acrobot-v1", init_from=source))["error"]


def test_events_stream_the_curve_and_honour_last_event_id(service):
    job = service.submit(env="CartPole-v1", model="streamed", steps=2500, hyperparameters=QUICK)

    def stream(**headers):
        blocks = service.http.get(f"/v1/jobs/{job}/events", headers=headers).text.strip().split("\n\n")
        return [dict(line.split(": ", 1) for line in block.splitlines()) for block in blocks if block[0] != ":"]

    events = stream()
    metrics = [event for event in events if event["event"] == "metric"]
    assert [json.loads(event["data"]) for event in metrics] == service.get(f"/v1/jobs/{job}/metrics")["items"]
    assert json.loads(events[-1]["data"])["state"] == "succeeded"
    assert stream(**{"last-event-id": metrics[2]["id"]})[:-1] == metrics[3:]


def test_deleting_a_job_removes_its_snapshot_and_keeps_its_versions(service):
    job = service.submit(model="deleted-job", **LONG)
    service.wait(job, lambda job: job["step"] > 0)
    service.call("DELETE", f"/v1/jobs/{job}", status=409)
    service.post(f"/v1/jobs/{job}/stop")
    stopped = service.wait(job)
    (snapshot,) = service.home.glob(f"snapshots/*/*-step-{stopped['step']}.safetensors")
    service.call("DELETE", f"/v1/jobs/{job}", status=204)
    service.get(f"/v1/jobs/{job}", status=404)
    assert not snapshot.parent.exists() and service.versions("deleted-job")


def test_a_stop_works_during_an_evaluation_that_would_take_hours(service):
    spec = {"steps": 10, "evaluation": {"max_steps": 10**7}, "hyperparameters": QUICK}
    job = service.submit(env="Unlimited-v0", env_kwargs={"pause": 0.01}, **spec)
    service.wait(job, lambda job: job["phase"] == "evaluating")
    assert "no version yet" in service.post("/v1/models/unlimited-v0/act", {"observation": [0]}, status=409)["detail"]
    service.post(f"/v1/jobs/{job}/stop")
    assert service.wait(job).items() >= {"state": "stopped", "step": 10, "error": None}.items()
    assert service.post("/v1/models/unlimited-v0@latest/quantiles", {"observation": [0]})["settled"]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"env": "CartPole-v1", "algorithm": "ddpg"}, 'set algorithm to "qrdqn"'),
        ({"env": "CartPole-v1", "env_kwargs": {"colour": "red"}}, "colour"),
        ({"env": "Faulty-v0", "env_kwargs": {"fault": "nan"}}, "at step 200: the environment gave a reward of nan"),
        ({"env": "Faulty-v0", "env_kwargs": {"fault": "raise"}}, "at step 200: RuntimeError: the pump"),
        ({"env": "Faulty-v0", "env_kwargs": {"fault": "crash"}}, "exited (3), and it has used its 3 restarts"),
    ],
)
def test_a_job_that_fails_says_why_and_leaves_no_empty_model(service, spec, words):
    job = service.wait(service.submit(model="doomed", hyperparameters=QUICK, **spec))
    assert job["state"] == "failed" and words in job["error"]
    assert ("in pay" in (job["traceback"] or "")) == ("pump" in words)
    service.get("/v1/models/doomed", status=404)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "env is required"),
        ({"env": "cartpole"}, "did you mean CartPole-v"),
        ({"env": "os:Foo-v0"}, "no trainer has the environment"),
        ({"env": "CartPole-v1", "step": 5}, "step: unknown key"),
        ({"env": "CartPole-v1", "steps": 0}, "steps: Input should be greater than or equal to 1, got 0"),
        ({"env": "CartPole-v1", "hyperparameters": {"lr": 1}}, "hyperparameters.lr: unknown key"),
        ({"env": "CartPole-v1", "env_kwargs": {"xml_file": "/etc/passwd"}}, "plain word"),
        ({"env": "CartPole-v1", "env_kwargs": {"render_mode": "human"}}, "never renders"),
        *(({"env": "CartPole-v1", "model": name}, "model: ") for name in ("../x", "a\n", "a\0", "<script>", "a@b")),
    ],
)
def test_a_bad_request_for_a_job_says_what_to_change(service, body, words):
    assert words in service.post("/v1/jobs", body, status=422)["detail"]


@pytest.mark.parametrize(
    "body", [b'{"env": NaN}', b'{"env": "\\ud800"}', b"\xff\xfe", b"[" * 500 + b"]" * 500, b"{", b""]
)
def test_a_body_that_is_not_json_is_a_422_on_control_routes_too(service, body):
    reply = service.http.post("/v1/jobs", content=body)
    assert (reply.status_code, reply.json()["status"]) == (422, 422)


def test_lists_filter_and_refuse_unknown_parameters(service, trained):
    model = trained("CartPole-v1")
    assert [job["model"] for job in service.get("/v1/jobs", model=model, state="succeeded")["items"]] == [model]
    assert "unknown query parameter" in service.get("/v1/jobs", stat="queued", status=422)["detail"]
    assert {"CartPole-v1", "Inventory-v0"} <= set(service.get("/v1/environments")["items"])


def test_a_job_makes_one_instance_of_its_environment_and_closes_it(service):
    service.train(env="Tidy-v0", steps=10, hyperparameters=QUICK)
    assert service.log().count("Tidy opened") == service.log().count("Tidy closed") == 1
