"""Copying a whole registry: to PostgreSQL, to a backup file, and back."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import sqlalchemy as sa

from policyserve.errors import Conflict, NotFound
from policyserve.registry import tables as t
from policyserve.registry.database import Database
from policyserve.runtime.settings import sqlite_url

_ROWS_AT_ONCE = 200
# Trainers announce themselves, so their rows belong to the database that they are connected to.
COPIED = [table for table in t.metadata.sorted_tables if table is not t.trainers]
_SERIALS = {t.jobs: "id", t.alias_moves: "id", t.episodes: "serial", t.canaries: "id"}


def open_existing(url: str) -> Database:
    """SQLite would create a missing file, and the copy of an empty registry would look like a success."""
    database = Database(url)
    if database.is_sqlite and not Path(file := str(database.engine.url.database)).is_file():
        raise NotFound(f"there is no registry at {file}")
    return database


def _chunks(connection: sa.Connection, table: sa.Table) -> Iterator[Sequence[sa.RowMapping]]:
    query = table.select().order_by(*table.primary_key).execution_options(yield_per=_ROWS_AT_ONCE)
    return connection.execute(query).mappings().partitions()


def _digest(rows: Sequence[sa.RowMapping]) -> int:
    """A sum, because the two databases sort text differently."""
    total = 0
    for row in rows:
        digest = hashlib.sha256()
        for value in row.values():
            digest.update(
                value if isinstance(value, bytes) else ascii(value + 0 if isinstance(value, float) else value).encode()
            )
        total += int.from_bytes(digest.digest())
    return total


def _last_serial(connection: sa.Connection, table: sa.Table) -> int | None:
    if connection.dialect.name == "sqlite":
        query = "SELECT seq FROM sqlite_sequence WHERE name = :table"
    else:
        query = "SELECT pg_sequence_last_value(pg_get_serial_sequence(:table, :column)::regclass)"
    last: int | None = connection.scalar(sa.text(query), {"table": table.name, "column": _SERIALS[table]})
    return last


def _set_serial(connection: sa.Connection, table: sa.Table, last: int) -> None:
    statements = ["SELECT setval(pg_get_serial_sequence(:table, :column), :last)"]
    if connection.dialect.name == "sqlite":
        statements = [
            "DELETE FROM sqlite_sequence WHERE name = :table",
            "INSERT INTO sqlite_sequence VALUES (:table, :last)",
        ]
    for statement in statements:
        connection.execute(sa.text(statement), {"table": table.name, "column": _SERIALS[table], "last": last})


def require_empty(connection: sa.Connection) -> None:
    if any(connection.execute(sa.select(*table.primary_key).limit(1)).first() for table in COPIED):
        raise Conflict("the target registry is not empty, so nothing was copied")


@contextlib.contextmanager
def _up_to_date(source: Database) -> Iterator[Database]:
    """An earlier release may still need its registry or backup, so only a duplicate of that is migrated."""
    if not source.is_outdated():
        yield source
        return
    if not source.is_sqlite:
        raise Conflict("the registry is from an earlier release: back it up with that one, or start this one first")
    with tempfile.TemporaryDirectory() as folder:
        source.duplicate(file := Path(folder, "registry.db"))
        with contextlib.closing(Database(sqlite_url(file))) as duplicate:
            duplicate.migrate()
            yield duplicate


def copy(source: Database, target: Database) -> dict[str, int]:
    """Copy one moment of `source` into an empty `target`, and read it all back before committing. Gives row counts."""
    target.migrate()
    counts = {}
    with _up_to_date(source) as current, current.read(isolated=True) as reading, target.write() as writing:
        require_empty(writing)
        for table in COPIED:
            counts[table.name] = sent = 0
            for rows in _chunks(reading, table):
                writing.execute(table.insert(), [dict(row) for row in rows])
                counts[table.name] += len(rows)
                sent += _digest(rows)
            if sum(map(_digest, _chunks(writing, table))) != sent:
                raise Conflict(f"the copy of {table.name} differs from the original, so nothing was kept")
            # The ids of deleted rows must stay used.
            if table in _SERIALS and (last := _last_serial(reading, table)):
                _set_serial(writing, table, last)
    return counts
