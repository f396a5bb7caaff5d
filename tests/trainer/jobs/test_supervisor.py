"""Environments that hold the interpreter or start processes, edits between runs, and trainers in other namespaces."""

import contextlib
import sqlite3
import subprocess
import time
from functools import partial

import pytest

from policyserve import Client
from tests.support.service import (
    COMMAND,
    NATIVE_ENVIRONMENTS,
    QUICK,
    Service,
    all_gone,
    eventually,
    living_helpers,
    unshare,
    variables,
)

JOB = {"env": "Native-v0", "steps": 50, "hyperparameters": QUICK}
LEASE_SECONDS, STALL_SECONDS = 2, 5


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    file = tmp_path_factory.mktemp("supervision") / "native.py"
    file.write_text(NATIVE_ENVIRONMENTS.read_text())
    return file


@pytest.fixture(scope="module")
def strict(module):
    settings = {"lease_seconds": LEASE_SECONDS, "stall_seconds": STALL_SECONDS, "max_restarts": 0}
    with Service(module.parent / "home", "--env-module", module, "--max-jobs", 3, **settings) as service:
        yield service


@pytest.fixture
def edit(module):
    def set_constants(reward=1.0, limit=5, breaks_at=None):
        constants = f"= {reward}, {limit}, {breaks_at}"
        module.with_suffix(".new").write_text(NATIVE_ENVIRONMENTS.read_text().replace("= 1.0, 5, None", constants))
        module.with_suffix(".new").replace(module)

    yield set_constants
    set_constants()


def test_native_code_may_hold_the_interpreter_past_the_lease_and_until_the_stall_limit(strict):
    slow_start, slow_step, frozen = (
        strict.submit(model=f"{place}-{seconds}", env_kwargs={"holds_in": place, "seconds": seconds}, **JOB)
        for place, seconds in (("construction", 3), ("step", 3), ("step", 600))
    )
    assert [strict.wait(job)["state"] for job in (slow_start, slow_step)] == ["succeeded"] * 2
    failed = strict.wait(frozen)
    assert "no progress for 5 s (POLICYSERVE_STALL_SECONDS)" in failed["error"]
    assert "in hold_interpreter" in failed["traceback"]
    eventually(lambda: not strict.job_processes())


def test_a_job_that_failed_before_any_snapshot_starts_over_on_the_edited_task(strict, edit):
    edit(breaks_at=5000)
    spec = JOB | {"model": "edited", "steps": 6000, "evaluation": {"every": 500, "episodes": 2}}
    failed = strict.wait(strict.submit(**spec))
    assert (failed["state"], failed["best_return"]) == ("failed", 5)
    edit(reward=0.25, limit=8)
    strict.post(f"/v1/jobs/{failed['id']}/resume")
    done = strict.wait(failed["id"])
    assert (done["state"], done["best_return"], done["evaluation"]["max_steps"]) == ("succeeded", 2, 8)
    assert done["best_version"] == strict.get("/v1/models/edited")["best_version"] > failed["best_version"]
    curve = strict.get(f"/v1/jobs/{done['id']}/metrics")["items"]
    assert {point["evaluation_return"] for point in curve} == {None, 2}


def test_a_refused_resume_is_a_409_and_leaves_a_failed_job_as_it_was(strict, edit):
    edit(breaks_at=5000)
    job = strict.train(model="refused", evaluation={"episodes": 2}, **JOB)["id"]
    strict.post(f"/v1/jobs/{job}/resume", {"steps": 10_000})
    failed = strict.wait(job)
    assert "the pump broke" in failed["error"]
    edit()
    reply = strict.http.post(f"/v1/jobs/{job}/resume")
    after = strict.wait(job)
    assert after | {"resume_refusal": None} == failed and "has changed" in after["resume_refusal"]
    # A trainer that is slow to claim the job looks only after the reply has gone.
    assert reply.json().get("detail") == after["resume_refusal"] or reply.json()["owner"] is None


def test_environments_come_in_pages_and_without_stubs(strict):
    whole = strict.get("/v1/environments", limit=1000)["items"]
    assert {"Ant-v5", "CartPole-v1", "Native-v0"} <= set(whole)
    assert not {"Ant-v2", "Hopper-v3", "GymV26Environment-v0"} & set(whole)
    with Client(strict.url) as client:
        assert client.environments() == whole
    first = strict.get("/v1/environments", limit=30)
    assert first["items"] == whole[:30]
    assert strict.get("/v1/environments", cursor=first["next"]) == {"items": whole[30:], "next": None}


def test_a_trainer_in_another_pid_namespace_leaves_running_jobs_alone(strict):
    if not (prefix := unshare("--pid", "--fork", "--kill-child", "--mount-proc")):
        pytest.skip("this machine does not allow PID namespaces")

    def trainers():
        with contextlib.closing(sqlite3.connect(strict.home / "registry.db", timeout=30)) as registry:
            return [pid for (pid,) in registry.execute("SELECT pid FROM trainers")]

    job = strict.submit(**JOB | {"model": "kept", "steps": 10**7})
    owner = strict.wait(job, lambda job: job["step"])["owner"]
    other = subprocess.Popen([*prefix, COMMAND, "trainer", "--home", strict.home], env=variables())
    try:
        eventually(lambda: 1 in trainers())
        time.sleep(LEASE_SECONDS / 2)
        found = strict.get(f"/v1/jobs/{job}")
        assert (found["state"], found["owner"], len(trainers())) == ("running", owner, 2)
    finally:
        other.kill()
        other.wait()
        strict.post(f"/v1/jobs/{job}/stop")
        strict.wait(job)


def test_the_processes_of_an_environment_end_with_its_import_its_job_and_the_service(tmp_path, monkeypatch):
    (folder := tmp_path / "helpers").mkdir()
    monkeypatch.setenv("HELPERS_FOLDER", str(folder))
    living = partial(living_helpers, folder)
    try:
        with Service(tmp_path / "home", "--env-module", NATIVE_ENVIRONMENTS) as service:
            assert len(list(folder.iterdir())) == 3
            eventually(lambda: not living(), seconds=5)
            job = service.submit(env_kwargs={"holds_in": "step", "seconds": 600}, **JOB)
            eventually(lambda: len(living()) == 3)
            first = living()
            service.job_processes()[0].kill()
            service.wait(job, lambda job: job["restarts"] == 1)
            eventually(lambda: all_gone(first) and len(living()) == 3, seconds=10)
            service.process.kill()
            eventually(lambda: not living(), seconds=5)
    finally:
        for process in living():
            process.kill()
