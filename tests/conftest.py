import os

# Before anything imports them: no telemetry, and no thread pools fighting over the cores.
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "RAY_USAGE_STATS_ENABLED": "0", "OMP_NUM_THREADS": "1"}

import pytest
from hypothesis import settings

from policyserve import Client
from policyserve.registry.database import Database
from policyserve.runtime.settings import sqlite_url
from tests.support.postgres import Postgres, programs
from tests.support.programs import require_installed
from tests.support.service import ALL_TEST_ENVIRONMENTS, INVENTORY, QUICK, ROOT, Service

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")
AWKWARD = ROOT / "tests" / "support" / "awkward.py"


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no process is left alone with one at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_recovery.py", "test_known_answers.py"))


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One service that tests share. Each test trains models under names of its own, and breaks nothing."""
    modules = (*ALL_TEST_ENVIRONMENTS, "--env-module", INVENTORY, "--env-module", AWKWARD)
    with Service(tmp_path_factory.mktemp("shared") / "home", *modules, "--max-jobs", 2) as running:
        yield running


@pytest.fixture(scope="session")
def service_without_fast_path(service):
    """A second API on the shared home."""
    with Service(service.home, "--no-trainer", fast_path=False) as running:
        yield running


@pytest.fixture(params=["service", "service_without_fast_path"])
def api(request):
    """The shared service, so that a test runs once with the fast path and once without."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def client(service):
    with Client(service.url) as connected:
        yield connected


@pytest.fixture(scope="session")
def trained(service):
    """Gives the name of a quickly trained model of an environment, which tests must not change."""
    models = {}

    def train(env, **hyperparameters):
        key = (env, *hyperparameters.items())
        if key not in models:
            name = f"shared-{len(models)}"
            service.train(env=env, model=name, steps=600, hyperparameters=QUICK | hyperparameters)
            models[key] = name
        return models[key]

    return train


@pytest.fixture(scope="session")
def postgres():
    require_installed(programs(), "PostgreSQL")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def registry_url(request, tmp_path):
    if request.param == "sqlite":
        return sqlite_url(tmp_path / "100% a?registry.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def database(registry_url):
    database = Database(registry_url)
    database.migrate()
    yield database
    database.close()
