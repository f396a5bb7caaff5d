"""Homes that earlier releases wrote, with the replies that they gave. They are never written again."""

import json
import shutil

import pytest

from tests.support.service import ALL_TEST_ENVIRONMENTS, ROOT, Service


def assert_kept(stored, now):
    """A later release may add keys, and another processor may round differently."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_kept(value, now[key])
    elif isinstance(stored, list):
        for pair in zip(stored, now, strict=True):
            assert_kept(*pair)
    else:
        assert now == (pytest.approx(stored, rel=1e-3, abs=1e-4) if isinstance(stored, float) else stored)


@pytest.mark.parametrize("released", sorted(ROOT.glob("tests/released/*")), ids=lambda folder: folder.name)
def test_it_answers_as_it_did_and_its_snapshots_and_weights_train_on(released, tmp_path):
    home = shutil.copytree(released, tmp_path / "home")
    with Service(home, *ALL_TEST_ENVIRONMENTS, keep_snapshot_days=36_500) as service:
        for call in json.loads((released / "replies.json").read_text()):
            assert_kept(call["reply"], service.call("POST" if call["body"] else "GET", call["path"], call["body"]))
        # A resume is refused once the file that defines its environment has changed, so add new ones elsewhere.
        for job in service.get("/v1/jobs")["items"]:
            service.post(f"/v1/jobs/{job['id']}/resume", {"steps": 200})
            resumed = service.wait(job["id"])
            assert resumed["state"] == "succeeded" and resumed["updates"] == job["updates"] + 50
            task = {"env": job["env"], "env_kwargs": job["env_kwargs"], "evaluation": job["evaluation"]}
            service.train(**task, init_from=job["model"], steps=10, hyperparameters={"settle": False})
