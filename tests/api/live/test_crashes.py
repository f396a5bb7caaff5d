"""The short form of `python -m benchmarks.decisions decision_kills`."""

import contextlib

from policyserve.registry.database import Database
from tests.support.crashes import decide_through_kills
from tests.support.service import Service


def test_no_acknowledged_decision_or_outcome_is_lost_or_doubled_when_replicas_are_killed(postgres, tmp_path):
    url = postgres.new_database()
    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(Service(tmp_path / name, "--no-trainer", database_url=url)) for name in "ab"]
        database = stack.enter_context(contextlib.closing(Database(url)))
        counts = decide_through_kills(database, replicas, kills=2, callers=4, window_seconds=600, longest_pause=0.5)
    assert (counts["versions"], counts["retries"] > 0) == (2, True)
