"""A real Chromium, for the dashboard's tests and its benchmark."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

EXECUTABLE = shutil.which("chromium") or shutil.which("chromium-browser")
MISSING = "neither chromium nor chromium-browser is on the PATH"
REMOTE_HOST = "dashboard.test"
"""It leads to this machine, but the browser treats it as any host on plain HTTP."""
_ARGUMENTS = [
    f"--host-resolver-rules=MAP {REMOTE_HOST} 127.0.0.1",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def chromium():
    assert EXECUTABLE, MISSING
    as_root = os.geteuid() == 0
    with sync_playwright() as playwright:
        arguments = _ARGUMENTS + ["--no-sandbox"] * as_root
        with playwright.chromium.launch(executable_path=EXECUTABLE, args=arguments) as browser:
            yield browser
