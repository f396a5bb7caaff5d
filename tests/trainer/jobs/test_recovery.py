"""Real processes that are killed, paused, starved of their database or left without a disk."""

import contextlib
import re
import shutil
import signal
import sqlite3
import subprocess
import time

import psutil
import pytest

from tests.support.service import COMMAND, QUICK, TEST_ENVIRONMENTS, Service, all_gone, eventually, variables

JOB = {"env": "CartPole-v1", "steps": 60_000, "hyperparameters": QUICK}
LONG_JOB = JOB | {"steps": 10**8}
QUERY = {"observation": [0, 0, 0, 0]}


@pytest.fixture
def own(tmp_path):
    settings = {"snapshot_seconds": 0.2, "lease_seconds": 4, "stall_seconds": 6, "max_restarts": 4}
    with Service(tmp_path / "home", "--env-module", TEST_ENVIRONMENTS, "--max-jobs", 2, **settings) as service:
        yield service


def advanced(service, job):
    """Wait until the job has trained past where it is now."""
    step = service.get(f"/v1/jobs/{job}")["step"]
    return service.wait(job, lambda job: job["step"] > step + 1000 and job["state"] == "running")


@contextlib.contextmanager
def locked(service):
    with contextlib.closing(sqlite3.connect(service.home / "registry.db", timeout=30)) as registry:
        registry.execute("BEGIN EXCLUSIVE")
        yield


def test_a_job_survives_every_kind_of_death_and_ends_with_the_same_file(own):
    spec = JOB | {"max_environment_steps": 72_000}
    job = own.submit(model="battered", **spec)
    advanced(own, job)
    own.job_processes()[0].kill()
    advanced(own, job)

    (paused,) = own.job_processes()
    paused.suspend()
    own.wait(job, lambda job: job["restarts"] == 2)
    advanced(own, job)
    assert all_gone([paused])

    orphans = own.job_processes()
    own.trainers()[0].kill()
    eventually(lambda: all_gone(orphans))
    own.wait(job, lambda job: job["restarts"] == 3)

    own.kill()
    own.start()
    own.train(model="unbroken", **spec)
    assert own.wait(job)["state"] == "succeeded"
    assert [v["sha256"] for v in own.versions("battered")] == [v["sha256"] for v in own.versions("unbroken")]
    assert [len(list(folder.iterdir())) for folder in own.home.glob("snapshots/*")] == [1, 1]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_everything_with_a_stream_open_and_a_restart_finds_all_as_it_was(own, how):
    done = own.train(model="kept", **JOB | {"steps": 200})
    own.call("PUT", "/v1/models/kept/aliases/production", {"version": 1})
    paths = [f"/v1/jobs/{done['id']}", "/v1/models/kept", "/v1/models/kept/versions"]
    before, job = [own.get(path) for path in paths], own.submit(**LONG_JOB)
    step = advanced(own, job)["step"]
    family = psutil.Process(own.process.pid).children(recursive=True)
    with own.http.stream("GET", f"/v1/jobs/{job}/events"):
        assert own.stop(how) == 0
    assert all_gone(family) and "Traceback" not in own.log()
    own.start()
    assert [own.get(path) for path in paths] == before
    assert own.get(f"/v1/jobs/{job}")["step"] >= step
    assert advanced(own, job)["restarts"] == 0


def test_a_locked_database_stops_neither_queries_nor_jobs(own):
    own.train(model="loaded", **JOB | {"steps": 200})
    answer, job = own.post("/v1/models/loaded/act", QUERY), own.submit(**LONG_JOB)
    advanced(own, job)
    (process,) = own.job_processes()
    with locked(own):
        used = process.cpu_times().user
        for method, path in (("GET", "/v1/jobs"), ("POST", f"/v1/jobs/{job}/stop")):
            refused = own.http.request(method, path)
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            for spelling in ("loaded", "loaded@best", f"loaded@{answer['version']}"):
                assert own.post(f"/v1/models/{spelling}/act", QUERY) == answer
        assert process.cpu_times().user > used + 0.5
    assert advanced(own, job)["restarts"] == 0 and own.job_processes() == [process]


def test_a_hung_environment_is_ended_on_stop_and_after_a_time_without_progress(own):
    spec = {"env": "Faulty-v0", "hyperparameters": QUICK}
    left = own.submit(env_kwargs={"fault": "hang"}, **spec)
    for fault in ("hang", "freeze"):
        job = own.submit(env_kwargs={"fault": fault, "at": 5}, **spec)
        own.wait(job, lambda job: job["started_at"])
        own.post(f"/v1/jobs/{job}/stop")
        assert own.wait(job)["state"] == "stopped"
    failed = own.wait(left)
    assert failed["state"] == "failed" and "no progress for 6 s" in failed["error"] and "in pay" in failed["traceback"]
    eventually(lambda: not own.job_processes())


def test_a_damaged_or_unwritable_snapshot_is_reported_and_harms_nothing(own):
    job = own.submit(**LONG_JOB)
    advanced(own, job)
    own.post(f"/v1/jobs/{job}/stop")
    own.wait(job)
    (snapshot,), versions = own.home.glob("snapshots/*/*"), own.versions("cartpole-v1")
    whole = snapshot.read_bytes()
    snapshot.write_bytes(whole[:-9] + b"\xff" * 9)
    own.http.post(f"/v1/jobs/{job}/resume")
    assert "snapshot is damaged" in own.wait(job)["error"] and own.versions("cartpole-v1") == versions

    snapshot.write_bytes(whole)
    # A limit on file size fails a write as a full disk does, and needs no mount.
    own.trainers()[0].rlimit(psutil.RLIMIT_FSIZE, (len(whole) + 2**20,) * 2)
    own.post(f"/v1/jobs/{job}/resume")
    failed = own.wait(job)
    assert failed["state"] == "failed" and "was not written (File too large)" in failed["error"]
    assert len(list(snapshot.parent.iterdir())) == 1 and own.versions("cartpole-v1")[: len(versions)] == versions


def test_an_edited_module_takes_effect_and_refuses_a_resume(tmp_path):
    module = tmp_path / "my_tasks.py"
    shutil.copy(TEST_ENVIRONMENTS, module)
    with Service(tmp_path / "home", "--env-module", module) as service:
        spec = {"env": "Endless-v0", "steps": 100, "hyperparameters": QUICK}
        first = service.train(**spec)
        module.write_text(
            module.read_text().replace("return 1.0", "return 0.5") + "\ngymnasium.register('New-v0', Endless)\n"
        )
        eventually(lambda: "New-v0" in service.get("/v1/environments")["items"])
        service.http.post(f"/v1/jobs/{first['id']}/resume", json={"steps": 200})
        refused = service.wait(first["id"])
        assert "init_from" in refused["error"] and refused | {"error": None, "resume_refusal": None} == first
        second = service.train(**spec)
        assert (second["best_return"], service.get("/v1/models/endless-v0")["best_version"]) == (
            2.5,
            second["best_version"],
        )


def test_a_backup_taken_while_training_restores(own, tmp_path):
    own.train(model="kept", **JOB | {"steps": 200})
    answer = own.post("/v1/models/kept/quantiles", QUERY)
    advanced(own, own.submit(**LONG_JOB))
    for command, home in (("backup", own.home), ("restore", tmp_path / "new")):
        subprocess.run([COMMAND, command, tmp_path / "saved", "--home", home], env=variables(), check=True)
    with Service(tmp_path / "new", "--no-trainer") as restored:
        assert restored.post("/v1/models/kept/quantiles", QUERY) == answer
        assert restored.versions("kept") == own.versions("kept")


def test_the_api_loads_no_training_library_and_nothing_leaves_the_machine(tmp_path):
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    trace = tmp_path / "trace"
    prefix = [
        "env",
        "-u",
        "ORT_DISABLE_TELEMETRY",
        "strace",
        "-D",
        "-f",
        "--seccomp-bpf",
        "-o",
        trace,
        "-e",
        "connect,sendto,sendmmsg,listen",
    ]
    with Service(tmp_path / "home", prefix=prefix) as service:
        service.train(**JOB | {"steps": 200})
        service.post("/v1/models/cartpole-v1/quantiles", QUERY)
        service.get("/v1/models/cartpole-v1/versions/best/episode")
        mapped = " ".join(region.path for region in service.api_workers()[0].memory_maps())
        assert "onnxruntime" in mapped and not re.search("torch|llvmlite", mapped)
        # ONNX Runtime's telemetry starts a few seconds after its first session.
        time.sleep(10)
    assert "listen(" in trace.read_text() and "sa_family=AF_INET" not in trace.read_text()
