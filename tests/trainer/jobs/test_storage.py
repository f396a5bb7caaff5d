"""A disk that fills, and a snapshot store that does not work."""

import contextlib
import os
import sqlite3
from pathlib import Path

import pytest

from policyserve.errors import PolicyServeError, Unavailable
from policyserve.registry.database import Database
from policyserve.runtime.settings import sqlite_url
from policyserve.runtime.snapshots import SnapshotStore
from tests.support.service import QUICK, Service, eventually, free_port, unshare

JOB = {"env": "CartPole-v1", "steps": 200, "hyperparameters": QUICK}
QUERY = {"observation": [0, 0, 0, 0]}


def fill(file):
    with contextlib.suppress(OSError), file.open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(2**16))


def test_a_full_disk_fails_the_job_shows_in_monitoring_and_is_freed_by_a_delete(tmp_path):
    if not (prefix := unshare()):
        pytest.skip("this machine does not allow mounting a small disk")
    (home := tmp_path / "home").mkdir()
    prefix += ["sh", "-c", 'mount -t tmpfs -o size=24m tmpfs "$0" && exec "$@"', home]
    with Service(home, prefix=prefix) as service:
        disk = Path(f"/proc/{service.process.pid}/root{home}")
        old = service.train(model="old", **JOB | {"hyperparameters": QUICK | {"hidden_sizes": [128, 128]}})
        answer, job = service.post("/v1/models/old/act", QUERY), service.submit(**JOB | {"steps": 10**7})
        service.wait(job, lambda job: job["step"])
        assert "policyserve_disk_full 1.0" not in service.http.get("/metrics").text
        database = Database(sqlite_url(disk / "registry.db"))

        def fill_until_failed():
            fill(filler := disk / "filler")
            # If the filler kept the reserve that the failing job has just released, the job could not store its end.
            os.truncate(filler, max(filler.stat().st_size - database.lent_from_reserve(), 0))
            return service.get(f"/v1/jobs/{job}")["state"] == "failed"

        eventually(fill_until_failed, seconds=20)
        failed = service.get(f"/v1/jobs/{job}")
        assert "disk is full" in failed["error"] and failed["restarts"] == 0
        eventually(lambda: not service.job_processes())
        # The filler may have taken the reserve in the moment when the failing job released it.
        (disk / "filler").unlink()
        database.fill_reserve()
        fill(disk / "filler")
        with database.using_reserve():
            assert "policyserve_disk_full 1.0" in service.http.get("/metrics").text
        assert service.get("/readyz")["status"] == "degraded"
        assert service.post("/v1/models/old/act", QUERY) == answer
        assert "disk is full" in service.post("/v1/jobs", JOB, status=507)["detail"]

        service.call("DELETE", f"/v1/jobs/{old['id']}")
        assert not list(disk.glob("snapshots/*/*"))
        service.call("DELETE", f"/v1/jobs/{job}")
        assert service.submit(**JOB) == job + 1
        assert service.log().count("disk is full") <= 4 and "busy" not in service.log()
        (disk / "filler").unlink()
        assert service.get("/readyz") == {"status": "ready"}


def test_only_a_lock_is_called_busy(tmp_path, monkeypatch):
    monkeypatch.setattr("policyserve.registry.database.BUSY_SECONDS", 0.01)
    database = Database(sqlite_url(tmp_path / "registry.db"))
    with pytest.raises(Unavailable) as raised, database.write() as connection:
        connection.exec_driver_sql("SELECT * FROM absent")
    assert str(raised.value) == "the registry cannot be used (no such table: absent)"
    with contextlib.closing(sqlite3.connect(tmp_path / "registry.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(Unavailable, match="is busy"), database.write():
            pass


@pytest.fixture
def absent_s3(monkeypatch):
    """Nothing listens at the endpoint, and there are no credentials nor any place to look for them."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}/hunter2")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")


def test_an_unreachable_store_gives_its_cause_and_no_address(absent_s3, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    monkeypatch.setattr("s3fs.S3FileSystem.cachable", False)
    store = SnapshotStore("s3://bucket/snapshots")
    for call, *arguments in ((store.write, "a", b"x"), (store.read, "a"), (store.prune, bool), (store.remove,)):
        with pytest.raises(PolicyServeError, match=r"^EndpointConnectionError$"):
            call("folder", *arguments)


def test_a_store_without_credentials_fails_the_job_keeps_its_work_and_lets_it_be_deleted(absent_s3, tmp_path):
    with Service(tmp_path / "home", snapshot_url="s3://bucket/snapshots", snapshot_seconds=0.2) as service:
        failed = service.wait(service.submit(**JOB | {"steps": 10**7}))
        assert "was not written (NoCredentialsError)" in failed["error"] and failed["restarts"] == 0
        assert service.versions("cartpole-v1")[-1]["step"] == failed["step"]
        service.call("DELETE", f"/v1/jobs/{failed['id']}", status=204)
        eventually(lambda: "is left behind: NoCredentialsError" in service.log())
        assert "hunter2" not in service.log() and "Traceback" not in service.log()
