import json

import onnx
import pytest
from typer.testing import CliRunner

from policyserve.cli.main import app
from tests.support.live import constant_policy
from tests.support.service import QUICK, eventually


@pytest.fixture
def run(service):
    """In this process, which saves half a second a command. test_commands.py starts the real one."""

    def invoke(*arguments, code=0, stdin=None):
        done = CliRunner().invoke(app, [*map(str, arguments), f"--url={service.url}"], stdin, catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done

    return invoke


def test_from_imported_policies_to_a_promotion_by_canary(run, client, tmp_path):
    spaces = '--observation-space={"type": "box", "shape": [1]}', '--action-space={"type": "discrete", "n": 2}'
    assert "waits 900 s" in run("declare", "cli-live", *spaces, "--reward-window=900").stdout
    for action in (0, 1):
        onnx.save(constant_policy(action), tmp_path / "a.onnx")
        assert f"as cli-live@{action + 1}." in run("import", "cli-live", tmp_path / "a.onnx").stdout
    run("promote", "cli-live@1")
    assert "2 against 1, on 10% of cli-live@production: running" in run("canary", "start", "cli-live").stdout
    assert json.loads(run("canary", "end", "cli-live", "--json").stdout)["state"] == "stopped"
    run("canary", "start", "cli-live@2", "--share=0.5", "--promote=when_better")
    listed = run("models", "cli-live").stdout.splitlines()[-1]
    assert "imported" in listed and listed.endswith("(canary of production)")

    decision, action = run("decide", "cli-live@1", "[-1]").stdout.split()
    assert action == "0" and run("outcome", "cli-live", decision, -2.5).stdout == "Stored the outcome.\n"
    eventually(lambda: client.decide("cli-live", [0]).version == 2)
    decisions = [client.decide("cli-live", [0]) for _ in range(150)]
    outcomes = [{"decision": "nothing", "reward": 1}] + [{"decision": d.id, "reward": d.action} for d in decisions]
    posted = run("outcomes", "cli-live", "-", stdin="\n" + "\n".join(map(json.dumps, outcomes)), code=1)
    assert posted.stdout == "Outcomes stored: 150. Already there: 0. Refused: 1.\n" and "line 2: " in posted.stderr

    assert "waits 0.001 s" in run("configure", "cli-live", "--reward-window=0.001").stdout
    eventually(lambda: client.canary("cli-live").state != "running")
    shown = run("canary", "show", "cli-live").stdout
    assert "promoted, with the verdict better" in shown and "95% interval of the difference +0." in shown
    assert [row.split()[4] for row in run("canary", "list", "cli-live").stdout.splitlines()[1:]] == [
        "promoted",
        "stopped",
    ]
    assert "Rewarded: 151." in run("experience", "show", "cli-live").stdout


def test_a_job_opens_a_canary_and_drift_is_shown_with_intervals(run, service, client):
    small = [f"--set={name}={json.dumps(value)}" for name, value in QUICK.items()]
    train = ("train", "CartPole-v1", "--model=cli-drift", "--steps=100", "--seed=0", *small)
    assert "give --canary SHARE too" in run(*train, "--promote=when_better", code=2).stderr
    printed = run(*train, "--canary=0.25", "--promote=when_better").stdout
    (job,) = client.jobs(model="cli-drift")
    assert (job.canary.share, job.canary.promote) == (0.25, "when_better") and job.canary_result in printed

    played = {"actions": [0], "terminated": True, "version": job.best_version, "ended_at": "2026-03-01"}
    episodes = [played | {"id": str(i), "observations": [[0] * 4] * 2, "rewards": [i % 2]} for i in range(40)]
    client.post_experience("cli-drift", episodes)
    low, high = client.experience("cli-drift").versions[0].gap_interval
    assert f"{low:+.4g} to {high:+.4g}" in run("experience", "show", "cli-drift").stdout
    row = run("experience", "show", "cli-drift", "--by-day").stdout.splitlines()[-1]
    assert row.split()[:3] == [str(job.best_version), "2026-03-01", "40"]
