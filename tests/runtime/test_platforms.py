"""Kubernetes and Windows, as far as they can be imitated here."""

import subprocess
import sys

import pytest

from policyserve.errors import InvalidInput
from policyserve.runtime.settings import Settings
from tests.support.service import variables

# The libraries are imported first, since they would look for Windows' own modules.
AS_ON_WINDOWS = """
import os, signal, sys
import ctypes, filelock, httpx, multiprocessing, onnxruntime, platformdirs, psutil, pydantic_settings, sqlalchemy, typer
import rich.progress, uuid, zoneinfo
httpx.Client()
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios", "uvloop"]))
del os.fork, os.getuid, os.killpg, signal.SIGHUP, signal.SIGKILL
sys.platform = "win32"
from policyserve import Client, load_policy
from policyserve.cli.main import main
main()
"""


def on_windows(*arguments, **settings):
    command = [sys.executable, "-c", AS_ON_WINDOWS, *arguments]
    return subprocess.run(command, env=variables(**settings), capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("command", ["serve", "trainer"])
def test_on_windows_the_service_says_what_it_needs(command, tmp_path):
    done = on_windows(command, home=tmp_path)
    assert done.returncode == 1 and done.stderr.startswith(f"Error: `policyserve {command}` needs Linux")


def test_on_windows_the_client_commands_work(service, trained):
    model = trained("CartPole-v1")
    done = on_windows("models", url=service.url)
    assert model in done.stdout, done.stderr


def test_the_variables_of_kubernetes_services_are_not_settings(monkeypatch):
    expected = Settings.load()
    for service in ("POLICYSERVE", *(f"POLICYSERVE_{name.upper()}" for name in ("database", *Settings.model_fields))):
        for name in ("PORT", "PORT_80_TCP"):
            monkeypatch.setenv(f"{service}_{name}", "tcp://127.0.0.1:80")
        monkeypatch.setenv(f"{service}_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv(f"{service}_SERVICE_PORT", "80")
    monkeypatch.setenv("POLICYSERVE_PORT", "tcp://127.0.0.1:80")
    assert Settings.load() == expected and Settings.load(port=81).port == 81
    monkeypatch.setenv("POLICYSERVE_PORT", "eighty")
    with pytest.raises(InvalidInput, match="POLICYSERVE_PORT"):
        Settings.load()
