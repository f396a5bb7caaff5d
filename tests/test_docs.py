"""Runs each page's blocks in order, as a reader would, in a folder and on a port of its own."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from policyserve.runtime.settings import Settings
from policyserve.schema.hyperparameters import Hyperparameters
from tests.support.service import ENDED, ROOT, eventually, free_port, variables

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = Path(sys.executable).parent
# Nothing is installed again, and the targets that would run this very test are only planned.
MAKE = f"""make() {{
    case $1 in run) plan= ;; *) plan=--dry-run ;; esac
    command make $plan -C {shlex.quote(str(ROOT))} -o .venv/run.installed BIN={shlex.quote(str(PROGRAMS))} "$@"
}}
"""


def blocks(page):
    return re.findall(r"^```(sh|console|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


class Reader(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self._names, self._exports = {}, ""

    def run(self, language, text):
        text = text.replace("localhost:8000", os.environ["POLICYSERVE_URL"])
        if language == "python":
            exec(text, self._names)
        elif language == "sh":
            for command in text.splitlines():
                self._command(command)
        else:
            # A command goes on in lines that are indented by four.
            for command, shown in re.findall(r"^\$ (.*\n(?:    .*\n)*)((?:[^$].*\n)*)", text, re.MULTILINE):
                output = self._command(command)
                assert [key for key in re.findall(r'"\w+":', shown) if key not in output] == [], (command, output)

    def _command(self, command):
        shell = ["bash", "-ec", MAKE + self._exports + command]
        if command.startswith("export "):
            self._exports += command + "\n"
        elif command.startswith(("make run", "policyserve serve")):
            self._serve(shell, waits_for_demo=command.startswith("make"))
        # There is no Docker engine to count on.
        elif not command.startswith("docker "):
            done = subprocess.run(shell, capture_output=True, text=True, timeout=300)
            assert done.returncode == 0, (command, done.stderr)
            return done.stdout
        return ""

    def _serve(self, shell, waits_for_demo):
        server = self.enter_context(subprocess.Popen(shell, process_group=0))
        self.callback(os.killpg, server.pid, signal.SIGTERM)
        http = self.enter_context(httpx.Client(base_url=f"http://{os.environ['POLICYSERVE_URL']}", trust_env=False))

        def ready():
            assert server.poll() is None
            with contextlib.suppress(httpx.TransportError):
                return http.get("/readyz").is_success

        eventually(ready, seconds=180)
        if waits_for_demo:
            eventually(lambda: all(job["state"] in ENDED for job in http.get("/v1/jobs").json()["items"]), 300, 0.5)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_every_block_runs(page, tmp_path, monkeypatch):
    port, path = free_port(), f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    own = variables(home=tmp_path / "home", port=port, url=f"127.0.0.1:{port}") | {
        "PATH": path,
        "NO_PROXY": "127.0.0.1",
    }
    for name in os.environ.keys() - own.keys():
        monkeypatch.delenv(name)
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with Reader() as reader:
        for block in blocks(page):
            reader.run(*block)


def test_links_lead_somewhere_and_every_setting_is_described():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
    operations, algorithms = (Path(ROOT, "docs", name).read_text() for name in ("operations.md", "algorithms.md"))
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in operations] == []
    assert [name for name in Hyperparameters.model_fields if f"`{name}`" not in algorithms] == []
