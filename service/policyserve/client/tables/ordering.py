"""Putting a table's rows in order, and finding where its episodes end."""

from policyserve.client.tables import cells
from policyserve.client.tables.columns import Columns
from policyserve.client.tables.reading import Table
from policyserve.errors import InvalidInput, brief

STEPS = "(FROM ordered WHERE is_step)"
"""The rows whose action and reward count."""


def order_rows(table: Table, columns: Columns) -> bool:
    """Make `ordered`: the cells, with `episode`, `moment`, `terminated`, `is_last` and `is_step`.

    Gives whether the moments are real times.
    """
    moment, is_dated = cells.moment(table, columns.time) if columns.time else ("0.0::DOUBLE", False)
    episode, terminated, keys = "''", str(columns.one_step), ["moment"] if columns.time else []
    values = ", ".join(map(table.column, (*columns.observation, *columns.outcome)))
    if columns.episode:
        table.require(columns.episode, f"{table.column(columns.episode)} IS NOT NULL", "the name of an episode")
        episode, keys = f"nfc_normalize({table.column(columns.episode)})", ["length(episode)", "episode", *keys]
    if columns.terminated:
        column = table.column(columns.terminated)
        table.require(
            columns.terminated, f"{column} IS NULL OR {cells.number(column)} IN (0, 1)", "true, false, 1 or 0"
        )
        terminated = f"coalesce({cells.number(column)} = 1, false)"
    # Among single steps at one time the file's order means nothing, so it must not change what is stored.
    keys.append(values if columns.one_step and columns.time else "place")
    outcome = ", ".join(map(table.column, columns.outcome))
    rows = f"SELECT *, {episode} AS episode, {moment} AS moment, {terminated} AS terminated FROM cells"
    is_sorted = not (columns.one_step and columns.time) and _is_in_order(table, rows)
    table.run(f"""
        CREATE {"VIEW" if is_sorted else "TABLE"} ordered AS
        SELECT *,
            terminated OR lead(episode) OVER () IS DISTINCT FROM episode AS is_last,
            {columns.one_step} OR NOT is_last OR (terminated AND coalesce({outcome}) IS NOT NULL) AS is_step,
            lead(episode) OVER () = episode AND lead(place) OVER () < place AS was_moved
        FROM ({rows} {"" if is_sorted else "ORDER BY " + ", ".join(keys)})""")
    if not table.value(f"SELECT count(*) FROM (FROM {STEPS} LIMIT 1)"):
        raise InvalidInput(
            "every episode has a single row, which gives only its final observation: "
            "give --one-step if each row is a whole episode"
        )
    if columns.time and not (columns.one_step or is_sorted) and table.value("SELECT bool_or(was_moved) FROM ordered"):
        _refuse_ties(table, columns.time, values)
    return is_dated


def _is_in_order(table: Table, rows: str) -> bool:
    """Most logs are, and sorting one would take longer than reading it."""
    neighbours = f"""
        SELECT episode, moment, lag(episode) OVER () AS earlier, lag(moment) OVER () AS before FROM ({rows})"""
    return bool(
        table.value(f"""
        SELECT count(*) = count(DISTINCT episode) FROM ({neighbours})
        WHERE episode IS DISTINCT FROM earlier OR moment < before""")
    )


def _refuse_ties(table: Table, time: str, values: str) -> None:
    """Rows at one time keep the file's order, but that says nothing in a file which is out of order elsewhere."""
    for first, last in table.rows(
        "SELECT min(place), max(place) FROM ordered GROUP BY episode, moment "
        f"HAVING min(hash({values})) < max(hash({values})) ORDER BY 1 LIMIT 1"
    ):
        raise InvalidInput(
            f"{table.line(last)}, column {brief(time)}: {table.line(first)} has the same time in the same episode, "
            "and the rows are not in order, so nothing says which came first: sort the rows, or give a finer time"
        )
