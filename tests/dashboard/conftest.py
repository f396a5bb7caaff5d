import contextlib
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
@pytest.fixture(scope="package")
def browser():
    if not EXECUTABLE and not os.environ.get("CI"):
        pytest.skip(MISSING)
    with chromium() as running:
        yield running


@pytest.fixture(scope="package")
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


@contextlib.contextmanager
def watched(tab, refusals):
    """Fails on any console error that was not provoked, and on any uncaught exception."""
    errors = []
    listeners = {
        "console": lambda message: errors.append(message.text) if message.type == "error" else None,
        "pageerror": lambda error: errors.append(error.stack),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    provoked = [f"status of {refusal}" if isinstance(refusal, int) else refusal for refusal in refusals]
    assert [error for error in errors if not any(words in error for words in provoked)] == []


@pytest.fixture
def page(shared_tab, refusals):
    """The shared tab, on an empty view."""
    size = shared_tab.viewport_size
    try:
        with watched(shared_tab, refusals):
            yield shared_tab
    finally:
        shared_tab.goto(EMPTY_VIEW)
        shared_tab.unroute_all(behavior="ignoreErrors")
        shared_tab.get_by_text("The dashboard has no such page.").wait_for()
        shared_tab.set_viewport_size(size)
        shared_tab.emulate_media(color_scheme="light")


@pytest.fixture
def own_page(shared_tab, refusals):
    """For a test that reloads or leaves the page, which would cost the shared tab its Plotly."""
    with shared_tab.context.new_page() as tab, watched(tab, refusals):
        yield tab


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
def log_job(service):
    """It learned from a log that holds only the first of two actions."""
    model = "dashboard-log"
    observations, actions = {"type": "box", "low": [0], "high": [1]}, {"type": "discrete", "n": 2}
    service.post("/v1/models", {"name": model, "observation_space": observations, "action_space": actions})
    played = {"observations": [[0]] * 6, "actions": [0] * 5, "terminated": True}
    episodes = [played | {"id": str(paid), "rewards": [paid] * 5} for paid in range(40)]
    service.post(f"/v1/models/{model}/experience", {"episodes": episodes})
    return service.train(source="experience", model=model, steps=50, hyperparameters=QUICK)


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
