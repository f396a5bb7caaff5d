import contextlib
import json
import re

import psutil
import psycopg
import pytest

from tests.support.cluster import Cluster, kill_family
from tests.support.service import (
    INVENTORY,
    NATIVE_ENVIRONMENTS,
    QUICK,
    Service,
    eventually,
    living_helpers,
    run_command,
)

JOB = {"env": "Inventory-v0", "steps": 40_000, "max_environment_steps": 48_000, "hyperparameters": QUICK}
QUERY = {"observation": [0.0, 0.1, 0.0, -0.2]}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        running.start()
        yield running


@contextlib.contextmanager
def replicas(folder, database_url):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Service(folder / name, "--no-trainer", database_url=database_url)) for name in "ab"]


def snapshot_step(database_url, job):
    """The step of the job's committed snapshot, once its progress shows that step too."""
    with psycopg.connect(database_url) as connection:
        step, snapshot = connection.execute("SELECT step, snapshot FROM jobs WHERE id = %s", [job]).fetchone()
    saved = snapshot and int(re.search(r"step-(\d+)", snapshot["name"])[1])
    return saved if saved and step >= saved else None


def test_storage_that_nodes_cannot_share_is_refused(cluster, postgres):
    for name, settings, words in (
        ("sqlite", {}, "cannot share SQLite"),
        ("folder", {"database_url": postgres.new_database()}, "POLICYSERVE_SNAPSHOT_URL"),
    ):
        assert cluster.trainer(name, **settings).wait(120) == 2 and words in cluster.log(name)


def test_a_task_keeps_its_lease_while_its_interpreter_is_held_and_is_ended_when_paused(cluster, postgres, tmp_path):
    storage = {"database_url": postgres.new_database(), "snapshot_url": "s3://bucket/snapshots"}
    (helpers := tmp_path / "helpers").mkdir()
    module = tmp_path / "native.py"
    module.write_text(f"{NATIVE_ENVIRONMENTS.read_text()}start_helpers(Path({str(helpers)!r}))")
    trainer = cluster.trainer(
        "native", "--env-module", module, lease_seconds=2, max_restarts=0, max_job_memory=2**28, **storage
    )
    with Service(tmp_path / "api", "--no-trainer", database_url=storage["database_url"]) as api:
        job = api.submit(
            env="Native-v0", env_kwargs={"holds_in": "step", "seconds": 3}, steps=10**6, hyperparameters=QUICK
        )
        api.wait(job, lambda job: job["step"] > 100)
        assert len(living_helpers(helpers)) == 3
        family = [process for node in cluster.nodes for process in psutil.Process(node.pid).children(recursive=True)]
        forks = [process for process in family if process.name().startswith("ray::policy")]
        max(forks, key=lambda process: len(process.parents())).suspend()
        assert "silent for 2 s" in api.wait(job)["error"]
        eventually(lambda: not any(map(cluster.jobs_on, cluster.nodes)) and not living_helpers(helpers), seconds=10)
    kill_family(trainer)


def test_jobs_spread_over_nodes_outlive_one_and_end_as_they_do_locally(cluster, postgres, service, tmp_path):
    storage = {"database_url": postgres.new_database(), "snapshot_url": "s3://bucket/snapshots"}
    cluster.trainer("trainer", "--env-module", INVENTORY, snapshot_seconds=0.5, max_job_memory=2**28, **storage)
    with replicas(tmp_path, storage["database_url"]) as (first, second):
        jobs = [first.submit(model=f"seed-{seed}", seed=seed, **JOB) for seed in range(2)]
        eventually(lambda: all(map(cluster.jobs_on, cluster.nodes)), seconds=120)
        (moved,) = set(cluster.jobs_on(cluster.nodes[0]))
        saved = eventually(lambda: snapshot_step(storage["database_url"], moved))
        kill_family(cluster.nodes[0])
        with second.http.stream("GET", f"/v1/jobs/{moved}/events", headers={"last-event-id": "60000"}) as events:
            seen = [json.loads(line[6:]) for line in events.iter_lines() if line.startswith("data: ")]
        assert seen[-1]["restarts"] == 1 and min(job["step"] for job in seen) >= saved, "it went on from a snapshot"

        for seed, job in enumerate(jobs):
            local = service.train(model=f"local-{seed}", seed=seed, **JOB)
            assert first.wait(job)["state"] == "succeeded"
            hashes = [version["sha256"] for version in first.versions(f"seed-{seed}")]
            assert hashes == [version["sha256"] for version in service.versions(local["model"])]

        job = first.submit(**JOB | {"steps": 10**6, "max_environment_steps": None})
        first.wait(job, lambda job: job["step"])
        second.post(f"/v1/jobs/{job}/stop")
        stopped = first.wait(job)
        second.post(f"/v1/jobs/{job}/resume", {"steps": stopped["step"] + 100})
        assert (stopped["state"], first.wait(job)["state"]) == ("stopped", "succeeded")


def test_replicas_follow_a_promotion_and_outlast_a_restart_of_postgresql(postgres, tmp_path):
    url, spec = postgres.new_database(), {"env": "CartPole-v1", "hyperparameters": QUICK}
    with (
        Service(tmp_path / "a", database_url=url) as first,
        Service(tmp_path / "b", "--no-trainer", database_url=url) as second,
    ):
        first.train(model="m", steps=100, **spec)
        for version in (1, 2, 1):
            first.call("PUT", "/v1/models/m/aliases/production", {"version": version})
            eventually(lambda version=version: second.post("/v1/models/m/act", QUERY)["version"] == version)
        answer, job = first.post("/v1/models/m/act", QUERY), second.submit(steps=10**6, **spec)
        second.wait(job, lambda job: job["step"])
        postgres.stop()
        try:
            for replica in (first, second):
                replica.get("/v1/jobs", status=503)
                assert replica.post("/v1/models/m/act", QUERY) == answer
            eventually(lambda: "keeps its results" in first.log())
        finally:
            postgres.start()
        step = second.get(f"/v1/jobs/{job}")["step"]
        assert second.wait(job, lambda job: job["step"] > step + 2000)["restarts"] == 0
        assert "s3cret" not in first.log() + second.log()


def test_a_copied_registry_gives_the_same_replies_and_its_stopped_jobs_resume(postgres, tmp_path):
    home, url = tmp_path / "home", postgres.new_database()
    episode = {
        "id": "a",
        "observations": [[0] * 4] * 2,
        "actions": [0],
        "rewards": [0.1],
        "terminated": True,
        "version": 1,
    }
    parts = ("", "/versions", "/versions/1/episode", "/aliases/production", "/experience", "/experience/episodes/a")

    def replies(service):
        paths = ["/v1/jobs", "/v1/jobs/1/metrics", "/v1/models", *(f"/v1/models/m{part}" for part in parts)]
        return [*map(service.get, paths), service.post("/v1/models/m/quantiles", QUERY)]

    with Service(home) as before:
        job = before.submit(env="CartPole-v1", model="m", steps=10**6, hyperparameters=QUICK)
        before.wait(job, lambda job: job["best_version"])
        before.post(f"/v1/jobs/{job}/stop")
        step = before.wait(job)["step"]
        before.call("PUT", "/v1/models/m/aliases/production", {"version": 1})
        before.post("/v1/models/m/experience", {"episodes": [episode]})
        expected = replies(before)
    assert "Copied and checked" in run_command("registry", "copy", "--home", home, database_url=url).stdout
    assert "not empty" in run_command("registry", "copy", "--home", home, database_url=url, code=1).stderr
    with Service(home, database_url=url) as after:
        assert replies(after) == expected
        after.post(f"/v1/jobs/{job}/resume", {"steps": step + 100})
        assert after.wait(job)["state"] == "succeeded"
        assert after.submit(env="CartPole-v1", steps=1) == job + 1
