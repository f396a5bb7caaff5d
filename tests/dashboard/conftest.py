import itertools
import os

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import EXECUTABLE, MISSING, chromium
from tests.dashboard.copies import copy_versions
from tests.support.service import ENDED, QUICK

PATIENCE_MILLISECONDS = 90_000
EMPTY_VIEW = "/#/nowhere"
_numbers = itertools.count()
expect.set_options(timeout=PATIENCE_MILLISECONDS)


# Playwright keeps an event loop running in this thread, so it must be gone before other folders' tests begin.
@pytest.fixture(scope="module")
def browser():
    if not EXECUTABLE and not os.environ.get("CI"):
        pytest.skip(MISSING)
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def shared_tab(browser, service):
    """Loading Plotly takes longer than most tests do, and a change of view within one tab keeps it."""
    with browser.new_context(base_url=service.url) as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        tab = context.new_page()
        tab.goto(EMPTY_VIEW)
        yield tab


@pytest.fixture
def refusals():
    """The HTTP statuses and network errors that a test provokes on purpose. Chromium logs each as a console error."""
    return set()


@pytest.fixture
def page(shared_tab, refusals):
    """A tab whose test fails on any other console error, and on any uncaught exception. It starts on an empty view."""
    errors, size = [], shared_tab.viewport_size
    listeners = {
        "console": lambda message: errors.append(message.text) if message.type == "error" else None,
        "pageerror": lambda error: errors.append(error.stack),
    }
    for event, listener in listeners.items():
        shared_tab.on(event, listener)
    yield shared_tab
    for event, listener in listeners.items():
        shared_tab.remove_listener(event, listener)
    shared_tab.evaluate("sessionStorage.clear()")
    shared_tab.goto(EMPTY_VIEW)
    shared_tab.unroute_all(behavior="ignoreErrors")
    expect(shared_tab.get_by_text("The dashboard has no such page.")).to_be_visible()
    shared_tab.set_viewport_size(size)
    shared_tab.emulate_media(color_scheme="light")
    provoked = [f"status of {refusal}" if isinstance(refusal, int) else refusal for refusal in refusals]
    assert [error for error in errors if not any(words in error for words in provoked)] == []


@pytest.fixture
def clocked_page(browser, service):
    """A tab whose time the test moves. A clock belongs to a whole profile, so this tab has its own."""
    with browser.new_context(base_url=service.url) as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        context.clock.install()
        yield context.new_page()


@pytest.fixture
def model_name(service, request):
    """A name of the test's own. Its jobs are stopped afterwards, since the service is shared."""
    name = request.node.name[:60]
    yield name
    for job in service.get("/v1/jobs", model=name)["items"]:
        if job["state"] not in ENDED:
            service.post(f"/v1/jobs/{job['id']}/stop")


@pytest.fixture(scope="session")
def cut_job(service):
    """It has the longest name, misses its target, and earns 1 a step in episodes that are all cut after five."""
    spec = {"env": "Unlimited-v0", "steps": 300, "target_return": 1000, "evaluation": {"max_steps": 5, "every": 100}}
    return service.train(model="cut".ljust(100, "w"), hyperparameters=QUICK, **spec)


@pytest.fixture(scope="session")
def failed_job(service):
    """It failed before its first snapshot, with markup in its error."""
    faulty = {"env": "Faulty-v0", "env_kwargs": {"fault": "raise"}}
    return service.wait(service.submit(**faulty, model="dashboard-failure", steps=1000, hyperparameters=QUICK))


@pytest.fixture
def copy_model(service):
    """Gives a model that the test may change, without training one. Its name is as long as a name may be."""

    def copy(source, *versions):
        name = f"copy{next(_numbers)}".ljust(100, "w")
        copy_versions(service, source, name, versions)
        return name

    return copy
