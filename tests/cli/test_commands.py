import hashlib
import importlib.metadata
import json
import signal
import subprocess
import sys

import pytest

from tests.dashboard.copies import copy_versions
from tests.support.service import COMMAND, QUICK, free_port, run_command, variables

SMALL = [f"--set={name}={json.dumps(value)}" for name, value in QUICK.items()]


@pytest.fixture
def run(service):
    return lambda *arguments, **options: run_command(*arguments, url=service.url, **options)


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from policyserve.cli.main import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "rollback" in output and not {"numpy", "httpx", "pydantic", "rich"} & set(output)


def test_version(run):
    assert run("--version").stdout == f"policyserve {importlib.metadata.version('policyserve')}\n"


def test_from_training_to_an_exported_file(service, run, tmp_path):
    job = json.loads(run("train", "CartPole-v1", "--model=cli", "--steps=100", "--seed=0", "--json", *SMALL).stdout)
    assert job == service.get(f"/v1/jobs/{job['id']}") and job["state"] == "succeeded"
    assert run("jobs", "--model=cli").stdout.splitlines()[1].split()[:3] == [str(job["id"]), "succeeded", "cli"]
    assert run("promote", "cli@1").stdout == "cli@production is now version 1.\n"
    assert json.loads(run("promote", "cli", "2", "--json").stdout)["previous_version"] == 1
    assert run("rollback", "cli").stdout == "cli@production is now version 1.\n"
    assert [line.split()[-1] for line in run("models", "cli").stdout.splitlines()] == ["ALIASES", "production", "best"]
    assert all(" ± " in run(*command).stdout for command in (("models", "cli"), ("jobs", job["id"])))
    assert "production=1" in run("models").stdout

    reply = service.post("/v1/models/cli/act", {"observation": [-1, 0, 0, 0]})
    assert json.loads(run("act", "cli", "[-1,0,0,0]", "--json").stdout) == reply
    assert json.loads(run("act", "cli", "-", stdin="[[-1,0,0,0],[-1,0,0,0]]").stdout) == [reply["action"]] * 2
    reply = service.post("/v1/models/cli/quantiles", {"observation": [-1, 0, 0, 0], "alpha": 0.5})
    assert json.loads(run("quantiles", "cli", "[-1,0,0,0]", "--alpha=0.5", "--json").stdout) == reply
    unsettled = run("quantiles", "cli", "[-1,0,0,0]", "--action-mask=[0,1]")
    shown = dict(zip(*map(str.split, unsettled.stdout.splitlines()), strict=False))
    assert (shown["ACTION"], shown["CHOSEN"], shown["NOTE"].rstrip(",")) == ("1", "yes", "unsettled")
    assert shown["MEAN"][0] == "~" and "cli@1 is not settled" in unsettled.stderr
    assert float(shown["MEAN"][1:]) == pytest.approx(reply["distributions"][1]["mean"], rel=1e-4)
    run("export", "cli", tmp_path / "cli.onnx")
    assert hashlib.sha256((tmp_path / "cli.onnx").read_bytes()).hexdigest() == service.versions("cli")[0]["sha256"]


def test_from_a_period_of_a_labelled_log_to_a_verdict(service, run):
    sky, move = ({"type": "discrete", "n": 2, "labels": labels} for labels in (["sun", "rain"], ["stay", "go\x1b[2J"]))
    service.post("/v1/models", {"name": "cli-log", "observation_space": sky, "action_space": move})
    played = {"observations": ["sun", "rain"], "actions": ["stay"], "terminated": True}
    days = [(f"2026-03-0{day}", paid) for day, paid in ((1, 9), (2, 4), (3, 9))] * 20
    episodes = [played | {"id": str(i), "ended_at": day, "rewards": [paid]} for i, (day, paid) in enumerate(days)]
    service.post("/v1/models/cli-log/experience", {"episodes": episodes})

    period = ("--from=2026-03-02", "--to=2026-03-03")
    trained = run("train", "--model=cli-log", "--source=experience", "--steps=20", "--seed=0", *period, *SMALL).stdout
    estimate = service.versions("cli-log")[-1]["estimate"]
    assert estimate["logged_return"] == 4
    for shown in (trained, run("promote", "cli-log@latest").stdout):
        assert f"against the log: {estimate['verdict']}.\n{estimate['reason']}" in shown

    acted = run("act", "cli-log", "sun", "--action-mask=[1,0]")
    assert (acted.stdout, acted.stderr) == ("0\n", '"stay"\n')
    judged = run("quantiles", "cli-log", "sun")
    taken, untried = judged.stdout.splitlines()[1:]
    assert taken.startswith("0 (stay)  ") and taken.endswith("yes")
    assert untried.split() == ["1", "(go", "[2J)", *"----", "no", "unsupported"] and "has no figures" in judged.stderr
    assert "unfamiliar" in run("quantiles", "cli-log", "rain").stdout


def test_only_an_estimate_with_a_verdict_is_shown(service, run, trained):
    released = {"predicted_return": 7777.0, "logged_return": 1.0, "episodes": 40}
    worse = released | {"predicted_return": 0.5, "interval": [-0.75, -0.25], "verdict": "worse", "reason": "Less."}
    copy_versions(service, trained("Shifted-v0"), "cli-judged", [{"estimate": released}, {"estimate": worse}])
    service.call("PATCH", "/v1/models/cli-judged", {"description": "A pump"})
    description, _, _, first, second, _, *verdict = run("models", "cli-judged").stdout.splitlines()
    assert description == "A pump" and "not judged" in first and "7777" not in first
    assert "worse (-0.75 to -0.25)" in second
    assert verdict == [
        "Verdict on cli-judged@2, against the log: worse.",
        "Less.",
        "Estimated return 0.5, logged return 1, 95% interval of the difference -0.75 to -0.25.",
    ]


def test_ctrl_c_leaves_the_job_running_and_says_how_to_stop_it(service, run):
    command = [COMMAND, "train", "CartPole-v1", "--model=left", "--steps=1000000", "--seed=0", *SMALL]
    # A suite that was started in the background ignores Ctrl-C, and its children would inherit that.
    options = {"stderr": subprocess.PIPE, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, env=variables(url=service.url), text=True, **options) as process:
        job = int(process.stderr.readline().split()[2].rstrip(","))
        service.wait(job, lambda job: job["step"])
        process.send_signal(signal.SIGINT)
        assert f"policyserve stop {job}" in process.stderr.read() and process.wait() == 130
    stopped = json.loads(run("stop", job, "--json").stdout)
    assert stopped["state"] == "stopped"
    assert f"Job {job} has succeeded, at step" in run("resume", job, "--steps", stopped["step"] + 100).stdout


def test_failures_have_a_plain_message_and_an_exit_code(run):
    faulty = ("train", "Faulty-v0", "--model=cli-faulty", "--env-kwarg=fault=raise", "--env-kwarg=at=5")
    for arguments, code, words in (
        (faulty, 1, "RuntimeError: the pump"),
        (("train", "CartPole-v1", "--set=gama=0.9"), 1, "hyperparameters.gama: unknown key"),
        (("act", "nothing", "[0]"), 1, "there is no model named nothing"),
        (("act", "nothing", "[0,"), 2, "the observation is not JSON"),
        (("jobs", f"--url=127.0.0.1:{free_port()}"), 1, "start `policyserve serve`"),
    ):
        errors = run(*arguments, code=code).stderr
        assert words in errors and "Traceback" not in errors
