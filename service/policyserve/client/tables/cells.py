"""What the text in a cell means: a number, a label or a time. Each is read by a piece of SQL."""

import re
from collections.abc import Iterator

from policyserve.client.tables.columns import plain
from policyserve.client.tables.reading import Table
from policyserve.errors import InvalidInput, brief

MOST_LABELS = 4096
# The first rows decide how a column is read. A later cell that does not fit is refused.
_SAMPLE_ROWS = 50_000
_DECIMAL = r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?"
_LIKE_A_NUMBER = r"[^\pL\d]{0,3}\d[\d\pZ.,\x27\x{2019}]*([eE][-+]?\d+)?[^\pL\d]{0,3}"
_GAPS = ("na", "n/a", "null", "none", "-", "?")
_MAYBE_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_DATES = [
    ["%d/%m/%y", "%d/%m/%Y", "%d.%m.%y", "%d.%m.%Y", "%d-%m-%Y"],
    ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y"],
    ["%d-%b-%y", "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"],
]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
# From 2001 to 2096. A number outside is a count of something else, and only orders the rows.
_UNIX_SECONDS = 1e9, 4e9


def flag(column: str) -> str:
    return f"CASE WHEN lower({column}) IN ('true', 'yes') THEN 1 WHEN lower({column}) IN ('false', 'no') THEN 0 END"


def number(column: str, decimal_comma: bool = False) -> str:
    """Null where the cell holds none. Beside decimal commas, a point may mark thousands, so it is not read."""
    text = f"replace(replace({column}, '.', '?'), ',', '.')" if decimal_comma else column
    return f"coalesce(try_cast({text} AS DOUBLE), {flag(column)})"


def has_decimal_comma(table: Table, names: list[str]) -> bool:
    """1,234 may be a thousand or one, so it takes cells that are beyond doubt. Among semicolons, so may 1.234."""

    def rows_with(mark: str, is_doubtful: bool = False) -> int:
        cells = (
            f"(contains({column}, '{mark}') AND regexp_full_match({column}, '{_DECIMAL}') "
            f"AND regexp_full_match({column}, '{_MAYBE_THOUSANDS}') = {is_doubtful})"
            for column in map(table.column, names)
        )
        return int(table.value(f"SELECT count(*) FROM (FROM cells LIMIT {_SAMPLE_ROWS}) WHERE {' OR '.join(cells)}"))

    commas = rows_with(",")
    if not (commas or table.has_semicolons):
        return False
    # One slip among decimal points is refused itself, and does not put the blame on all the other cells.
    points = rows_with(".")
    return commas > points or (not points and rows_with(".", is_doubtful=True) > 0)


def is_text(table: Table, name: str, among: str) -> bool:
    """A slip or a currency sign in a column of numbers must be refused, and not turn every number into a label."""
    column = table.column(name)
    votes, only_gaps = table.rows(f"""
        SELECT sum(vote), bool_and(vote = 0) FROM (
            SELECT CASE
                WHEN try_cast({column} AS DOUBLE) IS NOT NULL THEN -1
                WHEN regexp_full_match({column}, '{_LIKE_A_NUMBER}') THEN -1
                WHEN lower({column}) IN {_GAPS} OR starts_with({column}, '#') THEN 0
                ELSE 1
            END AS vote FROM (FROM {among} WHERE {column} IS NOT NULL LIMIT {_SAMPLE_ROWS})
        )""")[0]
    return bool(only_gaps or (votes or 0) > 0)


def lookalikes(table: Table, name: str) -> Iterator[str]:
    """A warning of the first texts that may be one, typed in two ways."""
    for first, second in table.rows(
        "SELECT min(text), max(text) FROM (SELECT DISTINCT nfc_normalize(cell) AS text FROM "
        f"(SELECT DISTINCT {table.column(name)} AS cell FROM cells)) "
        "WHERE lower(text) NOT IN ('true', 'false') GROUP BY lower(rtrim(text, '.')) HAVING count(*) > 1 "
        "ORDER BY 1 LIMIT 1"
    ):
        yield f"The column {brief(name)} holds both {brief(first)} and {brief(second)}, which count as different."


def distinct(table: Table, name: str, among: str) -> list[str]:
    column = table.column(name)
    found = table.rows(f"SELECT DISTINCT {column} FROM {among} WHERE {column} IS NOT NULL LIMIT {MOST_LABELS + 1}")
    if len(found) > MOST_LABELS:
        raise InvalidInput(
            f"column {brief(name)} holds more than {MOST_LABELS:,} different texts, which is too many to learn from: "
            "group them, or leave the column out"
        )
    return [cell for (cell,) in found]


def label(cell: str) -> str:
    """One spelling of what spreadsheets and data frames spell in several ways: TRUE and True, 10 and 10.0."""
    text = plain(cell)
    if text.lower() in ("true", "false"):
        return text.lower()
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)[.,]00?", text)) else text


def moment(table: Table, name: str) -> tuple[str, bool]:
    """A number by which to order rows, and whether it is a real time, in microseconds since 1970."""
    column = table.column(name)
    table.require(name, f"{column} IS NOT NULL", "a time")
    if table.value(f"SELECT coalesce({number(column)}, {number(column, True)}) FROM cells LIMIT 1") is not None:
        count = number(column, has_decimal_comma(table, [name]))
        table.require(name, f"isfinite({count})", "a number, like the times in the other rows")
        least, most = table.rows(f"SELECT min({count}), max({count}) FROM cells")[0]
        for per_second in (1, 1e3, 1e6, 1e9):
            if _UNIX_SECONDS[0] <= least / per_second and most / per_second <= _UNIX_SECONDS[1]:
                return f"{count} * {1e6 / per_second}", True
        return count, False
    return f"epoch_us({_time(table, name)})::DOUBLE", True


def _time(table: Table, name: str) -> str:
    column = table.column(name)
    readings = [f"CASE WHEN regexp_matches({column}, '^\\d{{4}}') THEN try_cast({column} AS TIMESTAMPTZ) END"]
    readings += [f"try_strptime({column}, {[day + clock for day in days for clock in _CLOCKS]})" for days in _DATES]

    def first_misfit(reading: str, among: str) -> int | None:
        fits = f"year({reading}::TIMESTAMP) BETWEEN 1000 AND 9999"
        place: int | None = table.value(f"SELECT min(place) FROM {among} WHERE ({fits}) IS NOT true")
        return place

    # Failing to read a time is slow, so most ways are ruled out on a few rows.
    misfits = {reading: first_misfit(reading, "(FROM cells LIMIT 100)") for reading in readings}
    misfits |= {reading: first_misfit(reading, "cells") for reading, place in misfits.items() if place is None}
    fitting = [reading for reading, place in misfits.items() if place is None]
    if not fitting:
        expected = "a time such as 2027-01-31 or 2027-01-31 12:00, written alike in all rows"
        table.refuse(name, max(place or 0 for place in misfits.values()), expected)
    if len(fitting) > 1:
        expected = "a date whose day and month cannot be swapped, such as 2027-01-31"
        table.require(name, f"{fitting[0]} = {fitting[1]}", expected)
    return fitting[0]
