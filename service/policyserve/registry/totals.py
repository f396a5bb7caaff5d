"""Sums over logged episodes, kept so that a summary costs about the same however long the log is.

They are kept for blocks of serials. A deletion counts its block again, since subtracting would leave the rounding error
of an outlier behind. A period takes the sums of the blocks that it holds whole, and reads those at its edges.
"""

import importlib
from typing import Any, NamedTuple

import sqlalchemy as sa

from policyserve.policy.drift import Sums
from policyserve.registry import tables as t
from policyserve.schema.job_spec import Period

_BLOCK = 2**14
_KEY = ("model", "block", "version", "day")
_Condition = sa.ColumnElement[bool]
_Select = sa.Select[Any, *tuple[Any, ...]]


def block_of(serial: int) -> int:
    return serial // _BLOCK


def in_block(block: int) -> _Condition:
    return t.episodes.c.serial.between(block * _BLOCK, (block + 1) * _BLOCK - 1)


def _between(earliest: Any, latest: Any, since: str | None, until: str | None) -> _Condition:
    return sa.and_(sa.true() if since is None else earliest >= since, sa.true() if until is None else latest < until)


def within(model: str, since: str | None, until: str | None) -> _Condition:
    """The episodes of a period."""
    c = t.episodes.c
    return (c.model == model) & _between(c.ended_at, c.ended_at, since, until)


def _overlapping(model: str, since: str | None, until: str | None) -> _Condition:
    c = t.episode_totals.c
    return (c.model == model) & _between(c.latest, c.earliest, since, until)


def _square(value: Any) -> Any:
    # PostgreSQL takes an underflow for an error.
    return sa.case((sa.func.abs(value) > 1e-100, value * value), else_=0.0)


def _summed(chosen: _Condition) -> _Select:
    """Rows of `episode_totals` for these episodes."""
    c = t.episodes.c
    compared = c.predicted_return.is_not(None)
    terms = {
        "episodes": sa.literal(1),
        "steps": c.steps,
        "explored": sa.case((c.explored, 1), else_=0),
        "compared": sa.case((compared, 1), else_=0),
        "cut": sa.case((compared & ~c.terminated, 1), else_=0),
        "judged_steps": sa.case((c.unfamiliar_steps.is_not(None), c.steps), else_=0),
        "unfamiliar_steps": sa.func.coalesce(c.unfamiliar_steps, 0),
        "predicted": sa.func.coalesce(c.predicted_return, 0.0),
        "realised": sa.func.coalesce(c.realised_return, 0.0),
        "realised_squares": _square(c.realised_return),
        "gap_squares": _square(c.realised_return - c.predicted_return),
    }
    key = (c.model, c.serial // _BLOCK, sa.func.coalesce(c.version, 0), sa.func.substr(c.ended_at, 1, 10))
    columns = dict(zip(_KEY, key, strict=True)) | terms
    each = (
        sa.select(c.serial, c.ended_at, *(term.label(name) for name, term in columns.items())).where(chosen).subquery()
    )
    return sa.select(
        *each.c[_KEY],
        sa.func.min(each.c.ended_at).label("earliest"),
        sa.func.max(each.c.ended_at).label("latest"),
        sa.func.max(each.c.serial).label("last_serial"),
        *(sa.func.sum(each.c[name]).label(name) for name in terms),
    ).group_by(*each.c[_KEY])


def include(connection: sa.Connection, model: str, new: _Condition) -> None:
    """Add episodes whose serials are higher than any that has been counted in their blocks."""
    summed, c = _summed((t.episodes.c.model == model) & new), t.episode_totals.c
    dialect = importlib.import_module(f"sqlalchemy.dialects.{connection.dialect.name}")
    insert = dialect.insert(t.episode_totals).from_select(summed.selected_columns.keys(), summed)
    added = insert.excluded
    merged = {name: c[name] + added[name] for name in Sums._fields} | {
        "earliest": sa.case((added.earliest < c.earliest, added.earliest), else_=c.earliest),
        "latest": sa.case((added.latest > c.latest, added.latest), else_=c.latest),
        "last_serial": added.last_serial,
    }
    connection.execute(insert.on_conflict_do_update(index_elements=_KEY, set_=merged))


def recount(connection: sa.Connection, model: str, block: int) -> None:
    connection.execute(t.episode_totals.delete().filter_by(model=model, block=block))
    include(connection, model, in_block(block))


def _blocks(connection: sa.Connection, chosen: _Condition) -> list[int]:
    return sorted(connection.scalars(sa.select(t.episode_totals.c.block).where(chosen).distinct()))


def blocks(connection: sa.Connection, model: str, since: str | None, until: str | None) -> list[int]:
    """Those that may hold episodes of the period."""
    return _blocks(connection, _overlapping(model, since, until))


def span(connection: sa.Connection, model: str, since: str | None, until: str | None) -> tuple[int, int]:
    """The period's episodes have serials above the first of these, and up to the second."""
    c = t.episode_totals.c
    bounds = sa.select(sa.func.min(c.block) * _BLOCK - 1, sa.func.max(c.last_serial))
    before, last = connection.execute(bounds.where(_overlapping(model, since, until))).one()
    return before or 0, last or 0


def _rows(
    connection: sa.Connection, model: str, since: str | None, until: str | None, last_serial: int | None = None
) -> list[sa.Row[Any, *tuple[Any, ...]]]:
    """Sums that together hold each episode of the period once."""
    c, e = t.episode_totals.c, t.episodes.c
    touched, whole = _overlapping(model, since, until), _between(c.earliest, c.latest, since, until)
    chosen = within(model, since, until)
    if last_serial is not None:
        touched &= c.block <= block_of(last_serial)
        whole, chosen = whole & (c.last_serial <= last_serial), chosen & (e.serial <= last_serial)
    edges = [] if (since, until, last_serial) == (None, None, None) else _blocks(connection, touched & ~whole)
    sums = (
        sa.func.max(c.last_serial).label("last_serial"),
        *(sa.func.sum(c[name]).label(name) for name in Sums._fields),
    )
    inner = sa.select(c.version, c.day, *sums).where(touched, c.block.not_in(edges)).group_by(c.version, c.day)
    queries = [inner, *(_summed(chosen & in_block(block)) for block in edges)]
    return [row for query in queries for row in connection.execute(query)]


def by_day(connection: sa.Connection, model: str, since: str | None, until: str | None) -> dict[tuple[int, str], Sums]:
    """By version, which is 0 for none, and day."""
    days: dict[tuple[int, str], Sums] = {}
    for row in _rows(connection, model, since, until):
        sums = Sums(*map(float, row[-len(Sums._fields) :]))
        days[row.version, row.day] = sums.plus(days.get((row.version, row.day), Sums()))
    return days


class Extent(NamedTuple):
    episodes: int
    steps: int
    last_serial: int


def extent(connection: sa.Connection, model: str, period: Period | None, last_serial: int | None = None) -> Extent:
    """How much is stored, up to this episode. Serials are never reused, so only a deletion changes the answer."""
    period = period or Period()
    rows = _rows(connection, model, period.since, period.until, last_serial)
    episodes, steps = sum(int(row.episodes) for row in rows), sum(int(row.steps) for row in rows)
    return Extent(episodes, steps, max((row.last_serial for row in rows), default=0))


def familiarity(connection: sa.Connection) -> dict[str, tuple[int, int]]:
    """For each model that has any, the steps that a version could judge, and the unfamiliar ones among them."""
    c = t.episode_totals.c
    query = sa.select(c.model, sa.func.sum(c.judged_steps), sa.func.sum(c.unfamiliar_steps)).where(c.judged_steps > 0)
    return {model: (int(judged), int(far)) for model, judged, far in connection.execute(query.group_by(c.model))}
