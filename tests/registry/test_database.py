import shutil
import subprocess
import sys
from importlib import resources

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from policyserve.errors import Conflict, Unavailable
from policyserve.registry import aliases, jobs, models, tables, versions
from policyserve.registry.backups import back_up
from policyserve.registry.copying import copy
from policyserve.registry.database import Database
from policyserve.runtime.settings import sqlite_url
from policyserve.runtime.snapshots import SnapshotStore
from tests.support.pgbouncer import pooled
from tests.support.programs import require_program
from tests.support.registry import finished, submit
from tests.support.service import QUICK, Service, free_port

REBUILD = """
import sqlalchemy as sa
from alembic import op
revision, down_revision = "rebuild", "{head}"
def upgrade():
    with op.batch_alter_table("versions", recreate="always") as table:
        table.add_column(sa.Column("note", sa.Text))
"""


def test_migrations_equal_the_tables(database):
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts={"compare_type": True})
        assert compare_metadata(context, tables.metadata) == []


def test_four_processes_start_on_an_empty_database(registry_url):
    script = "import sys; from policyserve.registry.database import Database; Database(sys.argv[1]).migrate()"
    processes = [subprocess.Popen([sys.executable, "-c", script, registry_url]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert submit(Database(registry_url)) == 1


def test_a_migration_that_rebuilds_a_sqlite_table_loses_no_child_row(tmp_path):
    database = Database(sqlite_url(tmp_path / "registry.db"))
    database.migrate()
    finished(database, [1, 2])
    scripts = shutil.copytree(str(resources.files("policyserve_migrations")), tmp_path / "scripts")
    with database.read() as connection:
        head = MigrationContext.configure(connection).get_current_revision()
    (scripts / "versions" / "rebuild.py").write_text(REBUILD.format(head=head))
    database.migrate(str(scripts))
    assert versions.read_file(database, "m", "2", "weights") == (2, b"weights")
    with database.read() as connection:
        assert "note" in [column["name"] for column in sa.inspect(connection).get_columns("versions")]
        assert connection.exec_driver_sql("PRAGMA foreign_keys").scalar() == 1
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "delete"


def test_a_registry_from_a_newer_release_is_refused(database):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Conflict, match="newer release: upgrade"):
        database.migrate()


def test_a_file_that_is_no_registry_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes").write_text("not a database" * 100)
    with pytest.raises(Conflict, match="cannot be opened"):
        Database(sqlite_url(tmp_path / "notes")).migrate()
    assert (tmp_path / "notes").read_text() == "not a database" * 100


def test_an_absent_database_is_reported_without_its_password():
    with pytest.raises(Unavailable) as raised:
        Database(f"postgresql://user:hunter2@127.0.0.1:{free_port()}/db").migrate()
    assert "hunter2" not in str(raised.value)


def test_a_backup_restores_whole_and_used_ids_stay_used(database, tmp_path, request):
    finished(database, [1, -0.0, 3])
    aliases.point(database, "m", "production", 2)
    jobs.stop(database, submit(database))
    jobs.delete(database, 2)
    store = SnapshotStore(str(tmp_path))
    back_up(database, store, tmp_path / "backup")
    url = sqlite_url(tmp_path / "new.db") if database.is_sqlite else request.getfixturevalue("postgres").new_database()
    restored = Database(url)
    copy(Database(sqlite_url(tmp_path / "backup")), restored)
    for read in (models.get, lambda db, name: versions.page(db, name, None, None, 10, False)):
        assert read(restored, "m") == read(database, "m")
    assert (jobs.get(restored, 1), submit(restored)) == (jobs.get(database, 1), 3)
    assert aliases.point(restored, "m", "production", 3).previous_version == 2
    with pytest.raises(Conflict, match="not empty"):
        copy(database, restored)
    with pytest.raises(Conflict, match="exists"):
        back_up(database, store, tmp_path / "backup")


def test_no_statement_needs_a_sqlite_newer_than_3_34(tmp_path):
    database, statements = Database(sqlite_url(tmp_path / "registry.db")), []
    database.engine.dialect.insert_returning = database.engine.dialect.use_insertmanyvalues = False
    sa.event.listen(database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    database.migrate()
    finished(database, [1])
    jobs.resume(database, 1, 10**6, most_queued=1)
    assert jobs.stop(database, 1).state == "stopped"
    assert [statement for statement in statements if "RETURNING" in statement or "DROP COLUMN" in statement] == []


def test_the_options_in_a_url_are_kept(postgres):
    url = postgres.new_database()
    with Database(url).write() as connection:
        connection.exec_driver_sql("CREATE SCHEMA own")
    database = Database(f"{url}?options=-csearch_path=own")
    database.migrate()
    finished(database, [1])
    with database.read() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM own.versions").scalar() == 1
        assert connection.exec_driver_sql("SHOW lock_timeout").scalar() == "3s"
        assert sa.inspect(connection).get_table_names("public") == []


def test_a_service_works_through_pgbouncer_in_transaction_mode(postgres, tmp_path):
    program = require_program("pgbouncer")
    with pooled(program, postgres.new_database()) as url, Service(tmp_path / "home", database_url=url) as service:
        service.train(env="CartPole-v1", steps=2000, hyperparameters=QUICK)
        for _ in range(20):
            assert service.call("PUT", "/v1/models/cartpole-v1/aliases/production", {"version": 1})["version"] == 1
        assert service.post("/v1/models/cartpole-v1/act", {"observation": [0, 0, 0, 0]})["version"] == 1
        assert "WARNING" not in service.log()
