"""A real Chromium, for the dashboard's tests and its benchmark."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

from tests.support.service import eventually

EXECUTABLE = shutil.which("chromium") or shutil.which("chromium-browser")
MISSING = "neither chromium nor chromium-browser is on the PATH"
_ARGUMENTS = [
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


def traces(page, chart):
    """The x and y of each named trace in the chart with this label, once it is drawn."""
    drawn = page.get_by_role("img", name=chart).filter(has=page.locator(".scatterlayer .trace"))
    # The chart may be replaced between being found and being read.
    found = eventually(lambda: drawn.evaluate("plot => plot.data?.map(({name, x, y}) => ({name, x, y}))"))
    return {trace["name"]: trace for trace in found if trace["name"]}


def trace_named(page, chart, name):
    return eventually(lambda: traces(page, chart).get(name))
