import contextlib

import pytest

from tests.support.live import Replica


@pytest.fixture
def replica(database, registry_url):
    with contextlib.closing(Replica(database, registry_url)) as running:
        yield running


@pytest.fixture
def other_replica(database, registry_url):
    with contextlib.closing(Replica(database, registry_url, seed=1)) as running:
        yield running
