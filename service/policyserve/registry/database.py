"""Connections, transactions and migrations, with one meaning on SQLite and PostgreSQL."""

import contextlib
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from filelock import FileLock

from policyserve.errors import Conflict, InvalidInput, StorageFailure, Unavailable
from policyserve.schema.responses import Page

if TYPE_CHECKING:
    from alembic.config import Config


BUSY_SECONDS = 3
RESERVE_BYTES = 4 * 2**20
"""SQLite needs room for its journal even to delete a row, so a file beside it holds this much for a full disk."""
_FIRST_PAUSE_SECONDS, _GAP_SECONDS = 0.0005, 0.02
_WRITER_LOCK = 0x706F6C69
# A paused process must not hold the writers' lock for ever.
_TIMEOUTS = f"SET LOCAL lock_timeout = '{BUSY_SECONDS}s'; SET LOCAL idle_in_transaction_session_timeout = '60s'"
# The beginnings of SQLite's error names and of PostgreSQL's SQLSTATE codes.
_BUSY = ("SQLITE_BUSY", "SQLITE_LOCKED", "55P03", "40")
_FULL = ("SQLITE_FULL", "53100")
_BROKEN = ("SQLITE_", "58", "XX")


class Database:
    def __init__(self, url: str) -> None:
        try:
            self._url = sa.make_url(url)
        except sa.exc.ArgumentError, ValueError:
            raise InvalidInput(
                "the database URL cannot be read; expected postgresql://USER:PASSWORD@HOST/NAME"
            ) from None
        backend = self._url.get_backend_name()
        if backend not in ("sqlite", "postgresql", "postgres"):
            raise InvalidInput(f"the registry runs on sqlite or postgresql, not {backend}")
        self.is_sqlite = backend == "sqlite"
        self.engine = self._sqlite() if self.is_sqlite else self._postgresql()

    def _sqlite(self) -> sa.Engine:
        # The default rollback journal stays: before SQLite 3.51.3, WAL has a race when several processes write.
        arguments = {"timeout": BUSY_SECONDS, "isolation_level": None}
        engine = sa.create_engine(self._url, connect_args=arguments, max_overflow=-1, hide_parameters=True)

        @sa.event.listens_for(engine, "connect")
        def configure(connection: Any, _record: Any) -> None:
            connection.executescript("PRAGMA foreign_keys=ON; PRAGMA synchronous=FULL")

        return engine

    def _postgresql(self) -> sa.Engine:
        # A pooler in transaction mode shares connections, so nothing may outlive a transaction: no prepared
        # statements, and no settings for the session.
        arguments = {"connect_timeout": BUSY_SECONDS, "tcp_user_timeout": 10_000}
        try:
            return sa.create_engine(
                self._url.set(drivername="postgresql+psycopg"),
                connect_args={name: value for name, value in arguments.items() if name not in self._url.query}
                | {"prepare_threshold": None},
                pool_pre_ping=True,
                pool_timeout=BUSY_SECONDS,
                hide_parameters=True,
            )
        except ImportError:
            raise InvalidInput("PostgreSQL needs its driver: install policyserve[postgres]") from None

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError, sa.exc.TimeoutError) as error:
            raise self._explain(getattr(error, "orig", None)) from None

    def _explain(self, error: Exception | None) -> Unavailable:
        cause = str(error or "no connection is free").partition("\n")[0]
        if self._url.password:
            cause = cause.replace(self._url.password, "***")
        code = getattr(error, "sqlite_errorname", None) or getattr(error, "sqlstate", None) or ""
        if error is None or code.startswith(_BUSY):
            return Unavailable(f"the registry is busy ({cause}); try again")
        if code.startswith(_FULL):
            return StorageFailure(
                "the registry's disk is full: make room, for example by deleting jobs that have ended"
            )
        if code.startswith(_BROKEN):
            return StorageFailure(f"the registry cannot be used ({cause})")
        return Unavailable(f"the registry is away ({cause})")

    @contextlib.contextmanager
    def read(self, isolated: bool = False) -> Iterator[sa.Connection]:
        """On SQLite, and when `isolated`, every statement sees one moment."""
        with self._connection() as connection:
            if isolated and not self.is_sqlite:
                connection.execution_options(isolation_level="REPEATABLE READ")
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else _TIMEOUTS)
            if self.is_sqlite:
                self._take_lock(connection, "PRAGMA schema_version")
            yield connection

    @contextlib.contextmanager
    def write(self, exclusive: bool = True, essential: bool = False) -> Iterator[sa.Connection]:
        """Exclusive writers take turns, so what one has read stays true until it commits.

        An essential write ends a job or frees room, and works on a full disk too.
        """
        with self._connection() as connection:
            self._begin(connection, exclusive)
            with self.using_reserve() if essential else contextlib.nullcontext():
                yield connection
                connection.commit()

    def give_way(self) -> None:
        """Between the transactions of a long task. SQLite keeps no queue, so those who wait need a gap to get in."""
        if self.is_sqlite:
            time.sleep(_GAP_SECONDS)

    @property
    def _reserve(self) -> Path:
        return Path(f"{self._url.database}.reserve")

    def lent_from_reserve(self) -> int:
        """Bytes that seem free only until they are taken back."""
        return RESERVE_BYTES - self._reserve.stat().st_size if self.is_sqlite and self._reserve.exists() else 0

    def fill_reserve(self) -> None:
        """As far as there is room."""
        if self.is_sqlite:
            with contextlib.suppress(OSError):
                self._reserve.touch()
                # Appending would let two processes add it twice. Zeros would take no room on a disk that compresses.
                with self._reserve.open("r+b") as file:
                    file.write(os.urandom(max(RESERVE_BYTES - file.seek(0, os.SEEK_END), 0)))

    @contextlib.contextmanager
    def using_reserve(self) -> Iterator[None]:
        """The room is taken back afterwards, or other writers would use it up."""
        if not (self.is_sqlite and self._reserve.exists()):
            yield
            return
        if shutil.disk_usage(self._reserve).free < RESERVE_BYTES:
            with contextlib.suppress(OSError):
                os.truncate(self._reserve, 0)
        try:
            yield
        finally:
            self.fill_reserve()

    def _begin(self, connection: sa.Connection, exclusive: bool, timeouts: str = _TIMEOUTS) -> None:
        if self.is_sqlite:
            self._take_lock(connection, "BEGIN IMMEDIATE")
            return
        connection.exec_driver_sql(timeouts)
        if exclusive:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_WRITER_LOCK)))

    def _take_lock(self, connection: sa.Connection, statement: str) -> None:
        """SQLite soon tries only ten times a second, and would miss the short gaps between commits of decisions."""
        driver: Any = connection.connection.driver_connection
        started = time.monotonic()
        # SQLAlchemy commits or rolls back only a transaction that it knows of.
        connection.exec_driver_sql("PRAGMA busy_timeout=0")
        try:
            while True:
                try:
                    driver.execute(statement).fetchall()
                    return
                except sqlite3.OperationalError as error:
                    waited = time.monotonic() - started
                    if waited > BUSY_SECONDS or not error.sqlite_errorname.startswith(_BUSY):
                        raise self._explain(error) from None
                    time.sleep(_FIRST_PAUSE_SECONDS + waited / 20)
        finally:
            driver.execute(f"PRAGMA busy_timeout={BUSY_SECONDS * 1000}")

    def is_outdated(self, scripts: str | None = None) -> bool:
        # Alembic is slow to import, and API workers never need it.
        from alembic.runtime.migration import MigrationContext
        from alembic.script import ScriptDirectory

        known = [script.revision for script in ScriptDirectory.from_config(_alembic_config(scripts)).walk_revisions()]
        with _opening(), self._connection() as connection:
            current = MigrationContext.configure(connection).get_current_revision()
        if current is not None and current not in known:
            raise Conflict(f"the registry has format {current}, from a newer release: upgrade policyserve")
        return current != known[0]

    def migrate(self, scripts: str | None = None) -> None:
        """Create or upgrade the tables. Processes that start together take turns."""
        from alembic import command

        turn = FileLock(f"{self._url.database}.lock") if self.is_sqlite else contextlib.nullcontext()
        with contextlib.closing(self), turn, _opening():
            if self.is_outdated(scripts):
                with self._connection() as connection:
                    if self.is_sqlite:
                        # Rebuilding a SQLite table drops the old one, which would cascade into its children.
                        connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
                    self._begin(connection, exclusive=True, timeouts="SET LOCAL lock_timeout = 0")
                    config = _alembic_config(scripts)
                    config.attributes["connection"] = connection
                    command.upgrade(config, "head")
                    connection.commit()
            if self.is_sqlite:
                self._shrink_on_deletes()

    def _shrink_on_deletes(self) -> None:
        """Turning that on rewrites the file once. If there is no room for that now, the next start tries again."""
        with contextlib.suppress(Unavailable), self._connection() as connection:
            if not connection.exec_driver_sql("PRAGMA auto_vacuum").scalar():
                connection.exec_driver_sql("PRAGMA auto_vacuum=FULL")
                connection.exec_driver_sql("VACUUM")

    def duplicate(self, file: Path) -> None:
        """Write one moment of a SQLite registry to a new file."""
        with self._connection() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(file),))

    def close(self) -> None:
        """Close idle connections. The next transaction opens a new one."""
        self.engine.dispose()


def _alembic_config(scripts: str | None) -> Config:
    from alembic.config import Config

    config = Config()
    location = scripts or str(resources.files("policyserve_migrations"))
    config.set_main_option("script_location", location.replace("%", "%%"))
    return config


@contextlib.contextmanager
def _opening() -> Iterator[None]:
    try:
        yield
    except sa.exc.DatabaseError as error:
        raise Conflict(f"the registry cannot be opened: {error.orig}") from None


def execute_plain(
    connection: sa.Connection, statement: str, parameters: tuple[Any, ...] | list[tuple[Any, ...]]
) -> sa.CursorResult[Any]:
    """SQL with a ? for each parameter, run once for each tuple in a list.

    SQLAlchemy would take longer over each row's parameters than SQLite takes to store it.
    """
    is_sqlite = connection.dialect.name == "sqlite"
    return connection.exec_driver_sql(statement if is_sqlite else statement.replace("?", "%s"), parameters)


def marks(count: int) -> str:
    return ", ".join("?" * count)


def in_parts[Item](items: Sequence[Item], size: int = 5000) -> Iterator[Sequence[Item]]:
    """A statement takes a limited number of parameters."""
    return (items[start : start + size] for start in range(0, len(items), size))


def paged[Item](
    connection: sa.Connection,
    query: sa.Select[Any, *tuple[Any, ...]],
    key: sa.ColumnElement[Any],
    cursor: int | str | None,
    limit: int,
    view: Callable[[sa.RowMapping], Item],
    descending: bool = False,
) -> Page[Item]:
    """One page by an indexed key, so that the last page costs what the first does."""
    if cursor is not None:
        query = query.where(key < cursor if descending else key > cursor)
    rows = connection.execute(query.order_by(key.desc() if descending else key).limit(limit + 1)).mappings().all()
    return Page(items=[view(row) for row in rows[:limit]], next=str(rows[limit - 1][key]) if rows[limit:] else None)
