"""Each model's ledger: how far its decisions have been numbered and closed, and their counts.

Its lock puts a model's decisions, outcomes and closing in one order, whichever process they come from.
"""

import time
from typing import Any, NamedTuple

import sqlalchemy as sa

from policyserve.registry import tables as t
from policyserve.schema.responses import DecisionCounts


class Ledger(NamedTuple):
    model: str
    last_number: int
    sealed: int
    swept: int
    claimed_at: float | None
    pending: int
    deleted: bool
    created_at: str
    reward_window_seconds: float
    default_reward: float
    now: float

    @property
    def cutoff(self) -> float:
        """The window has ended for a decision that was made by then."""
        return self.now - self.reward_window_seconds

    def is_open(self, number: int, made_at: float) -> bool:
        return number > self.sealed and made_at > self.cutoff


_COUNTS = tuple(DecisionCounts.model_fields)
_LEDGERS = sa.select(
    *t.ledgers.c["model", "last_number", "sealed", "swept", "claimed_at", "pending"],
    *t.models.c["deleted", "created_at", "reward_window_seconds", "default_reward"],
).join_from(t.ledgers, t.models)
_OF_MODEL = t.ledgers.c.model == sa.bindparam("name")
_ONE, _LOCK = _LEDGERS.where(_OF_MODEL), sa.select(t.ledgers.c.model).where(_OF_MODEL).with_for_update()
_ADDING = t.ledgers.update().where(_OF_MODEL)
_ADDING = _ADDING.values({name: t.ledgers.c[name] + sa.bindparam(f"more_{name}") for name in ("last_number", *_COUNTS)})
_NOTHING_MORE = {f"more_{name}": 0 for name in ("last_number", *_COUNTS)}


def _now(connection: sa.Connection) -> float:
    """Replicas' clocks differ, so they all go by PostgreSQL's. Processes that share a SQLite file share a clock."""
    if connection.dialect.name == "sqlite":
        return time.time()
    return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())


def find_and_lock(connection: sa.Connection, model: str) -> Ledger | None:
    """It needs a writing transaction, which on SQLite is lock enough."""
    if connection.dialect.name != "sqlite":
        # By a statement of its own, so that the model's row is read as it is after any wait.
        connection.execute(_LOCK, {"name": model})
    row = connection.execute(_ONE, {"name": model}).first()
    return None if row is None else Ledger._make((*row, _now(connection)))


def lock(connection: sa.Connection, model: str) -> Ledger:
    """For a model that is known to exist."""
    ledger = find_and_lock(connection, model)
    assert ledger is not None
    return ledger


def unswept(connection: sa.Connection) -> list[tuple[Ledger, float]]:
    """Those with decisions that closing has not passed, each with the time at which the oldest was made."""
    c, d = t.ledgers.c, t.decisions.c
    oldest = sa.select(d.made_at).where(d.model == c.model, d.number == c.swept + 1).scalar_subquery()
    rows = connection.execute(_LEDGERS.add_columns(oldest).where(c.swept < c.last_number)).all()
    now = _now(connection) if rows else 0
    return [(Ledger._make((*row[:-1], now)), row[-1]) for row in rows]


def add(connection: sa.Connection, model: str, **amounts: int) -> None:
    more = {f"more_{name}": amount for name, amount in amounts.items()}
    connection.execute(_ADDING, {"name": model} | _NOTHING_MORE | more)


def change(connection: sa.Connection, model: str, **values: Any) -> None:
    connection.execute(t.ledgers.update().filter_by(model=model).values(values))


def by_index(model: str | sa.BindParameter[str], *conditions: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """The model's decisions that an index finds. Asked for whole rows, SQLite would rather scan by the primary key."""
    c = t.decisions.c
    return (c.model == model) & c.number.in_(sa.select(c.number).where(c.model == model, *conditions).correlate(None))


def drop_pending(connection: sa.Connection, model: str) -> None:
    ledger, c = lock(connection, model), t.decisions.c
    for pending in (c.number > ledger.swept, c.episode.is_not(None)):
        connection.execute(t.decisions.delete().where(c.model == model, pending))
    change(connection, model, sealed=ledger.last_number, swept=ledger.last_number, claimed_at=None, pending=0)


def reset(connection: sa.Connection, model: str) -> None:
    """Numbers go on from where they were, so that whoever is closing the earlier decisions sees that they are gone."""
    drop_pending(connection, model)
    change(connection, model, **dict.fromkeys(_COUNTS, 0))


def counts(connection: sa.Connection, model: str | None = None) -> dict[str, DecisionCounts]:
    """Of one model or of all, where there is anything to count."""
    c = t.ledgers.c
    query = t.ledgers.select().where(c.made + c.unknown_outcomes > 0, sa.true() if model is None else c.model == model)
    return {row["model"]: DecisionCounts.model_validate(row) for row in connection.execute(query).mappings()}
