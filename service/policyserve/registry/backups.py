"""A backup: one SQLite file that holds a registry and its jobs' snapshots."""

import contextlib
import tempfile
from pathlib import Path

import sqlalchemy as sa

from policyserve.errors import Conflict, NotFound
from policyserve.registry import tables as t
from policyserve.registry.copying import COPIED, copy, open_existing, require_empty
from policyserve.registry.database import Database
from policyserve.runtime.settings import sqlite_url
from policyserve.runtime.snapshots import SnapshotStore, files_of

# SQLite holds at most a gigabyte in one value.
_PART_BYTES = 2**26
_TRIES = 3
_SNAPSHOTS = sa.Table(
    "snapshot_parts",
    sa.MetaData(),
    sa.Column("folder", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)


def back_up(source: Database, store: SnapshotStore, file: Path) -> dict[str, int]:
    """The file appears whole or not at all. Gives how much of each kind it holds."""
    if file.exists():
        raise Conflict(f"{file} exists: choose another name, or remove it first")
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        partial = Path(folder, "registry.db")
        with contextlib.closing(Database(sqlite_url(partial))) as target:
            counts = _duplicate(source, target, partial) if source.is_sqlite else copy(source, target)
            with target.write() as writing:
                _SNAPSHOTS.create(writing)
                jobs = writing.execute(t.jobs.select().where(t.jobs.c.snapshot.is_not(None))).mappings().all()
                saved = sum(_save_snapshot(source, store, job, writing) for job in jobs)
        partial.chmod(0o600)
        partial.rename(file)
    return counts | {"snapshots": saved} | ({"snapshots that are missing": len(jobs) - saved} if jobs[saved:] else {})


def _duplicate(source: Database, target: Database, file: Path) -> dict[str, int]:
    """Decisions wait while SQLite is read, and its own copy is many times quicker than one row by row."""
    source.is_outdated()  # Refuses a file that is no registry, or is from a newer release.
    source.duplicate(file)
    target.migrate()
    with target.write() as writing:
        writing.execute(t.trainers.delete())
        return {
            table.name: writing.execute(sa.select(sa.func.count()).select_from(table)).scalar_one() for table in COPIED
        }


def _save_snapshot(source: Database, store: SnapshotStore, job: sa.RowMapping, writing: sa.Connection) -> bool:
    folder, pointer = job["snapshot_folder"], job["snapshot"]
    for _ in range(_TRIES):
        try:
            for name in files_of(pointer):
                _save_file(folder, name, store.read(folder, name), writing)
        except NotFound:
            # A job that is running has replaced its snapshot since the registry was copied.
            writing.execute(_SNAPSHOTS.delete().filter_by(folder=folder))
            with source.read() as reading:
                pointer = reading.scalar(sa.select(t.jobs.c.snapshot).filter_by(id=job["id"])) or pointer
            continue
        writing.execute(t.jobs.update().filter_by(id=job["id"]).values(snapshot=pointer))
        return True
    return False


def _save_file(folder: str, name: str, content: bytes, writing: sa.Connection) -> None:
    for start in range(0, len(content), _PART_BYTES):
        part = content[start : start + _PART_BYTES]
        writing.execute(_SNAPSHOTS.insert().values(folder=folder, name=name, start=start, content=part))


def restore(file: Path, target: Database, store: SnapshotStore) -> dict[str, int]:
    """Snapshots go first, so that after a failure the target is still empty and the same command can be run again."""
    source, c, names = open_existing(sqlite_url(file)), _SNAPSHOTS.c, []
    source.is_outdated()  # Refuses a file that is no registry, or is from a newer release.
    target.migrate()
    with target.read() as connection:
        require_empty(connection)
    with contextlib.closing(source):
        with source.read() as reading:
            # A backup from release 0.1.0 has none.
            if sa.inspect(reading).has_table(_SNAPSHOTS.name):
                names = list(reading.execute(sa.select(c.folder, c.name).distinct()))
            for folder, name in names:
                parts = reading.scalars(sa.select(c.content).filter_by(folder=folder, name=name).order_by(c.start))
                store.write(folder, name, b"".join(parts))
        return copy(source, target) | {"snapshots": len({folder for folder, _ in names})}
