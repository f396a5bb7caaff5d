"""What a service that is left running keeps, and what a backup brings back."""

import json
import shutil

from tests.support.service import QUICK, ROOT, TEST_ENVIRONMENTS, Service, eventually, run_command

RELEASED = ROOT / "tests" / "released" / "format-1"
JOB = {"env": "CartPole-v1", "hyperparameters": QUICK}


def stopped(service, **spec):
    job = service.submit(steps=10**7, **JOB | spec)
    service.wait(job, lambda job: job["step"] > 0)
    service.post(f"/v1/jobs/{job}/stop")
    return service.wait(job)


def test_only_new_snapshots_of_finished_jobs_expire_and_deletes_give_room_back(tmp_path):
    home = shutil.copytree(RELEASED, tmp_path / "home")
    with Service(home, "--env-module", TEST_ENVIRONMENTS, keep_snapshot_days=0) as service:
        size, kept = (home / "registry.db").stat().st_size, stopped(service)
        finished = service.train(env="Wide-v0", steps=10, hyperparameters={"settle": False})["id"]
        eventually(lambda: len(list(home.glob("snapshots/*"))) == 3)
        jobs = {job["id"]: (job["snapshot_step"], job["snapshot_expired"]) for job in service.get("/v1/jobs")["items"]}
        assert jobs == {1: (100, False), 2: (100, False), kept["id"]: (kept["step"], False), finished: (None, True)}
        refusal = service.post(f"/v1/jobs/{finished}/resume", {"steps": 20}, status=409)["detail"]
        assert "removed by age" in refusal and '"init_from": "wide-v0@2"' in refusal

        assert (home / "registry.db").stat().st_size > size + 1_000_000
        service.call("DELETE", "/v1/models/wide-v0")
        assert (home / "registry.db").stat().st_size < size + 200_000


def test_a_backup_restores_a_stopped_job_so_that_it_resumes(service, tmp_path):
    job = stopped(service, model="backed-up")
    run_command("backup", tmp_path / "saved", "--home", service.home)
    run_command("restore", tmp_path / "saved", "--home", tmp_path / "new")
    with Service(tmp_path / "new") as restored:
        hashes = set()
        for each in (service, restored):
            each.post(f"/v1/jobs/{job['id']}/resume", {"steps": job["step"] + 100})
            assert each.wait(job["id"]).items() >= {"state": "succeeded", "step": job["step"] + 100}.items()
            hashes.add(each.versions("backed-up")[-1]["sha256"])
        assert len(hashes) == 1


def test_a_backup_holds_every_piece_of_a_large_snapshot(tmp_path):
    given = QUICK | {"settle": False, "train_every": 1000}
    with Service(tmp_path / "home", "--env-module", TEST_ENVIRONMENTS) as service:
        wide = {"inputs": 4096, "outputs": 1}
        job = service.train(
            env="Wide-v0", env_kwargs=wide, steps=4200, hyperparameters=given, evaluation={"episodes": 1}
        )
    assert len(list(tmp_path.glob("home/snapshots/*/*"))) > 1
    run_command("backup", tmp_path / "saved", "--home", tmp_path / "home")
    report = run_command("restore", tmp_path / "saved", "--home", tmp_path / "new").stdout
    assert ["snapshots", "1"] in [line.split() for line in report.splitlines()]
    with Service(tmp_path / "new", "--env-module", TEST_ENVIRONMENTS) as restored:
        restored.post(f"/v1/jobs/{job['id']}/resume", {"steps": 4210})
        assert restored.wait(job["id"]).items() >= {"state": "succeeded", "step": 4210}.items()


def test_a_home_and_a_backup_of_an_earlier_release_are_read_without_being_changed(tmp_path):
    home = shutil.copytree(RELEASED, tmp_path / "home")
    report = run_command("backup", tmp_path / "saved", "--home", home).stdout
    run_command("restore", home / "registry.db", "--home", tmp_path / "new")
    assert (home / "registry.db").read_bytes() == (RELEASED / "registry.db").read_bytes()
    assert ["snapshots", "2"] in [line.split() for line in report.splitlines()]
    with Service(tmp_path / "new", "--no-trainer") as restored:
        (models,) = (
            call for call in json.loads((RELEASED / "replies.json").read_text()) if call["path"] == "/v1/models"
        )
        expected = [model["best_version"] for model in models["reply"]["items"]]
        assert [model["best_version"] for model in restored.get("/v1/models")["items"]] == expected
