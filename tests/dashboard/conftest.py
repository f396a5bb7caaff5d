import os

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import EXECUTABLE, MISSING, chromium

PATIENCE_MILLISECONDS = 90_000
expect.set_options(timeout=PATIENCE_MILLISECONDS)


# Playwright keeps an event loop running in this thread, so it must be gone before other folders' tests begin.
@pytest.fixture(scope="module")
def browser():
    if not EXECUTABLE and not os.environ.get("CI"):
        pytest.skip(MISSING)
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def profile(browser, service):
    """Tabs share its cache, so Plotly is fetched once. They do not share sessionStorage."""
    with browser.new_context(base_url=service.url) as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        yield context


@pytest.fixture
def refusals():
    """The HTTP statuses that a test provokes on purpose. Chromium logs each as a console error."""
    return set()


@pytest.fixture
def page(profile, refusals):
    """A tab whose test fails on any other console error, and on any uncaught exception."""
    errors = []
    with profile.new_page() as tab:
        tab.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        tab.on("pageerror", lambda error: errors.append(error.stack))
        yield tab
    assert [error for error in errors if not any(f"status of {status}" in error for status in refusals)] == []
