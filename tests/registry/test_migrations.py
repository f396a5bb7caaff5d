"""Rows that release 0.1.0 wrote, beyond those in its stored home."""

import contextlib
import shutil
import sqlite3

import numpy as np
import pytest

from policyserve.encoding.episodes import Episode
from policyserve.registry import experience, jobs, leases, models, versions
from policyserve.registry.database import Database
from policyserve.runtime.settings import sqlite_url
from tests.support.registry import begin, version
from tests.support.service import ROOT


def migrated(tmp_path, *statements):
    file = shutil.copy(ROOT / "tests" / "released" / "format-1" / "registry.db", tmp_path)
    with contextlib.closing(sqlite3.connect(file)) as connection, connection:
        for statement in statements:
            connection.execute(*statement)
    database = Database(sqlite_url(tmp_path / "registry.db"))
    database.migrate()
    return database


def test_a_cut_episode_loses_the_prediction_in_its_realised_return_and_keeps_its_gap(tmp_path):
    arrays = Episode(np.zeros((3, 4)), np.zeros(2, np.int64), np.array([1.0, 2.0]), terminated=False).pack()
    cut = "UPDATE episodes SET terminated = 0, arrays = ?, predicted_return = 100, realised_return = 95"
    (drift,) = experience.summarise(migrated(tmp_path, (cut, [arrays])), "cartpole-v1", None, None).versions
    assert (drift.realised_return, drift.predicted_return) == pytest.approx((2.98, 7.98))


def test_stored_versions_get_standard_errors_and_keep_their_order(tmp_path):
    scored = (
        "UPDATE versions SET job = ?, mean_return = ?, evaluation = json_set(evaluation, '$.episodes', 5, "
        "'$.std_return', ?) WHERE model = 'cartpole-v1' AND version = ?"
    )
    database = migrated(tmp_path, (scored, [0, 9, 0, 1]), (scored, [1, 10, 6, 2]))
    best = versions.get(database, "cartpole-v1", "best")
    assert (best.version, best.evaluation.standard_error, jobs.get(database, 1).best_return_standard_error) == (2, 3, 3)
    model = models.get(database, "cartpole-v1")
    lease = begin(database, model.name, best.task, (model.observation_space, model.action_space))
    leases.register(database, lease, version(0, 1))
    assert models.get(database, model.name).best_version == 2
