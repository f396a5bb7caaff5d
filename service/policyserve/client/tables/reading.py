"""A table's cells as text in DuckDB, and the way back from a cell to its line.

No text of the user's is ever part of a statement: columns are renamed c0, c1 and so on, and values are parameters.
"""

import contextlib
import csv
import glob
import gzip
import itertools
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn, TextIO

import duckdb

from policyserve.client.tables.columns import is_file, plain
from policyserve.errors import InvalidInput, brief
from policyserve.schema.labels import listing

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": "400MB",
    # Each thread needs memory of its own, so the limit would not do for all the cores of a large machine.
    "threads": 2,
}
_MOST_TITLE_LINES, _SEPARATORS = 50, ",;\t|"


class Table:
    """`cells` has `place`, which counts the source's rows from 0, and the named columns. An empty cell is null."""

    def __init__(self, database: duckdb.DuckDBPyConnection, source: Any, names: Sequence[str]) -> None:
        self._database, self._names = database, list(names)
        self._text: _Text | None = None
        if not is_file(source):
            database.register("frame", _readable(source))
            self._load_typed("frame", {})
        elif (file := Path(source).absolute()).suffix.lower() == ".parquet":
            self._load_typed("read_parquet($file, hive_partitioning = false)", _parameter(file))
        else:
            self._text = _find_header(file, names)
            self._load_text(self._text)
        if not self.value("SELECT count(*) FROM cells"):
            raise InvalidInput("the table has no rows below its header")

    def run(self, statement: str, **parameters: Any) -> None:
        self.rows(statement, **parameters)

    def rows(self, query: str, **parameters: Any) -> list[tuple[Any, ...]]:
        return self._database.execute(query, parameters).fetchall()

    def value(self, query: str, **parameters: Any) -> Any:
        return self.rows(query, **parameters)[0][0]

    def arrays(self, query: str) -> dict[str, Any]:
        return self._database.execute(query).fetchnumpy()

    @property
    def has_semicolons(self) -> bool:
        return self._text is not None and self._text.separator == ";"

    def column(self, name: str) -> str:
        return f"c{self._names.index(name)}"

    def require(self, name: str, valid: str, expected: str, among: str = "cells") -> None:
        """Refuse the first of these rows for which the condition does not hold."""
        if (place := self.value(f"SELECT min(place) FROM {among} WHERE ({valid}) IS NOT true")) is not None:
            self.refuse(name, place, expected)

    def refuse(self, name: str, place: int, expected: str) -> NoReturn:
        cell = self.value(f"SELECT {self.column(name)} FROM cells WHERE place = $place", place=place)
        came = "nothing" if cell is None else brief(cell)
        raise InvalidInput(f"{self.line(place)}, column {brief(name)}: expected {expected}, got {came}")

    def line(self, place: int) -> str:
        """DuckDB counts neither blank lines nor those within quotes, and an editor does."""
        if text := self._text:
            with _open(text.file) as lines, contextlib.suppress(csv.Error):
                records = csv.reader(lines, delimiter=text.separator)
                for _ in itertools.islice(filter(None, itertools.islice(records, text.header_row, None)), place, None):
                    return f"line {records.line_num}"
        return f"row {place + 1}"

    def _load_typed(self, source: str, parameters: dict[str, str]) -> None:
        header, types = zip(*(row[:2] for row in self.rows(f"DESCRIBE FROM {source}", **parameters)), strict=True)
        positions = self._positions([plain(name) for name in header])
        for name, at in zip(self._names, positions, strict=True):
            if re.search(r"^(STRUCT|MAP|BLOB)|\]$", types[at]):
                raise InvalidInput(f"column {brief(name)} holds several values in a cell: give each its own column")
        self._load(source, parameters, positions)

    def _load_text(self, text: _Text) -> None:
        columns = {f"text{at}": "VARCHAR" for at in range(len(text.header))}
        source = (
            f"read_csv($file, auto_detect = false, header = false, skip = {text.header_row - 1}, columns = {columns}, "
            f"delim = '{text.separator}', quote = '\"', escape = '\"', hive_partitioning = false, "
            f"compression = '{'gzip' if _is_gzipped(text.file) else 'none'}')"
        )
        positions = self._positions(text.header)
        self._load(source, _parameter(text.file), positions, first=1)
        # Where a title's lines end in another way than the table's, DuckDB skips rows along with it.
        if [plain(cell or "") for (cell,) in self.rows("SELECT c0 FROM loaded LIMIT 1")] != [text.header[positions[0]]]:
            raise InvalidInput("the table cannot be read: remove the lines above its header")

    def _positions(self, header: list[str]) -> list[int]:
        """A name's case matters only where the header has it in several."""
        positions = []
        for name in map(plain, self._names):
            found = [at for at, text in enumerate(header) if text.lower() == name.lower()]
            found = [at for at in found if header[at] == name] or found
            if len(found) != 1:
                fault = f"{len(found)} columns called" if found else "no column"
                raise InvalidInput(f"the table has {fault} {brief(name)}: its header is {listing(header)}")
            positions += found
        return positions

    def _load(self, source: str, parameters: dict[str, str], positions: list[int], first: int = 0) -> None:
        cells = ", ".join(f"nullif(trim(#{at + 1}::VARCHAR), '') AS c{index}" for index, at in enumerate(positions))
        named = ", ".join(map(self.column, self._names))
        self.run(f"CREATE TABLE loaded AS SELECT {cells} FROM {source}", **parameters)
        self.run(
            f"CREATE VIEW cells AS SELECT rowid - {first} AS place, * FROM loaded "
            f"WHERE rowid >= {first} AND coalesce({named}) IS NOT NULL"
        )


class _Text(NamedTuple):
    file: Path
    separator: str
    header: list[str]
    header_row: int


def _is_gzipped(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


def _open(file: Path) -> TextIO:
    """DuckDB reports bytes that are not UTF-8, with their line."""
    opener: Any = gzip.open if _is_gzipped(file) else open
    lines: TextIO = opener(file, "rt", encoding="utf-8-sig", errors="replace", newline="")
    return lines


def _find_header(file: Path, names: Sequence[str]) -> _Text:
    """The line that holds the names. DuckDB's own guess is misled by a title, or by one row with a cell too many."""
    with _open(file) as lines:
        top = list(itertools.islice(lines, _MOST_TITLE_LINES))
    if not "".join(top).strip():
        raise InvalidInput(f"{file.name} is empty: expected a header and a row for each step")
    if {"\0", "\ufffd"}.intersection("".join(top)):
        raise InvalidInput(f"{file.name} is not UTF-8 text: save it as CSV in UTF-8")
    wanted, candidates = {plain(name).lower() for name in names}, []
    for separator in _SEPARATORS:
        records = csv.reader(top, delimiter=separator, skipinitialspace=True)
        candidates += [_Text(file, separator, list(map(plain, record)), row) for row, record in enumerate(records, 1)]
    return max(
        candidates,
        key=lambda text: (len(wanted.intersection(map(str.lower, text.header))), sum(map(bool, text.header))),
    )


def _readable(frame: Any) -> Any:
    """DuckDB reads a polars frame through pyarrow, which may be missing, unless it sees nothing but the stream."""
    if not hasattr(frame, "columns") and not hasattr(frame, "__arrow_c_stream__"):
        raise InvalidInput(f"expected a file's path or a data frame, got {type(frame).__name__}")
    is_polars = type(frame).__module__.startswith("polars") and hasattr(frame, "__arrow_c_stream__")
    return SimpleNamespace(__arrow_c_stream__=frame.__arrow_c_stream__) if is_polars else frame


def _parameter(file: Path) -> dict[str, str]:
    """DuckDB takes a file's name as a pattern."""
    file.stat()
    return {"file": glob.escape(str(file))}


@contextlib.contextmanager
def read_table(source: Any, names: Sequence[str]) -> Iterator[Table]:
    """What does not fit in DuckDB's memory lies in a temporary folder until the block ends."""
    with (
        tempfile.TemporaryDirectory(prefix="policyserve-") as folder,
        duckdb.connect(config=_SETTINGS | {"temp_directory": folder}) as database,
    ):
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false").fetchall()
        try:
            yield Table(database, source, names)
        except (duckdb.Error, csv.Error, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InvalidInput(_explain(error)) from None


def _explain(error: Exception) -> str:
    """DuckDB goes on to suggest options that our users cannot give."""
    if found := re.search(r"Line: (\d+).*Expected Number of Columns: (\d+) Found: (\d+)", str(error), re.DOTALL):
        return f"line {found[1]}: expected {found[2]} cells, as the header has, got {found[3]}"
    if found := re.search(r"Line: (\d+).*unterminated quote", str(error), re.DOTALL):
        return f"line {found[1]}: a double quote is not closed where its cell ends"
    if "state machine" in str(error):
        return "the table cannot be read: its lines end in different ways, or a quote is out of place. Save it again"
    cause = " ".join(re.split(r"Possible (?:fixes|Solution)|The search space|\n\n", str(error))[0].split())
    cause = cause.removeprefix("Invalid Input Error: ").replace("CSV Error on Line:", "line")
    advice = ". Save it as CSV in UTF-8" if "unicode" in cause.lower() or "encod" in cause.lower() else ""
    return f"the table cannot be read: {cause.rstrip('.'):.500}{advice}"
