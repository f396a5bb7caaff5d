"""Storing decisions: numbering them, recognising retries, and keeping each episode with one version."""

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from policyserve.errors import Conflict, PolicyServeError
from policyserve.registry import ledgers, models
from policyserve.registry import tables as t
from policyserve.registry.database import execute_plain, in_parts, marks
from policyserve.registry.ledgers import Ledger

MOST_STEPS = 10_000
"""A longer episode is cut there, or a task that never ends would never become experience or meet a newer version."""
# An episode is stored as one value, so one of pictures is cut sooner.
_MOST_OBSERVED_BYTES = 2**26
_ROWS_AT_ONCE = 1000
# The number finds the row. The random rest tells it from another model's, and from one that a restored backup lacks.
_ID, _RANDOM_DIGITS = re.compile(r"([0-9a-f]{10,15})[0-9a-f]{12}"), 12


class Choice(NamedTuple):
    """What the caller is told."""

    version: int | None
    action: bytes
    probability: float | None
    explored: bool


class Draw(NamedTuple):
    """The version for an episode that has none yet, and the canary that drew it."""

    version: int | None
    canary: int | None = None


class NewDecision(NamedTuple):
    model_created_at: str
    choice: Choice
    observation: bytes
    mask: bytes | None
    episode: str | None
    draw: Draw | None
    """None for the caller's own action."""
    prepared_for: int | None
    """The version that chose, or that will write the reply's memory."""
    has_memory: bool
    may_be_uniform: bool
    deleted_version: int | None
    """An episode that is with this version cannot go on, and is cut."""
    key_digest: bytes | None
    request_digest: bytes | None


class Made(NamedTuple):
    id: str
    choice: Choice


class Redo(NamedTuple):
    """Nothing was stored, because the episode is with this other version."""

    version: int | None


type Result = Made | Redo | PolicyServeError


class _Position(NamedTuple):
    """Where the next decision of an episode stands."""

    step: int = 0
    version: int | None = None


_COLUMNS = (
    *("model", "number", "id", "made_at", *Choice._fields, "key_digest", "request_digest"),
    *("episode", "step", "episode_version", "canary", "mask", "observation"),
)
_KEYED = sa.select(*t.decisions.c[("key_digest", "request_digest", "episode_version", "id", *Choice._fields)]).where(
    ledgers.by_index(sa.bindparam("model"), t.decisions.c.key_digest.in_(sa.bindparam("keys", expanding=True)))
)
# SQLite and PostgreSQL both name the first column of VALUES so.
_NEWEST_OF_EPISODES = """
    SELECT episode, number, made_at, terminated, step, episode_version FROM (VALUES {}) AS named
    CROSS JOIN decisions WHERE model = ?
    AND number = (SELECT max(number) FROM decisions WHERE model = ? AND episode = named.column1)
"""


def number_in(decision: str) -> int | None:
    found = _ID.fullmatch(decision)
    return int(found[1], 16) if found else None


def store(connection: sa.Connection, ledger: Ledger, decisions: Sequence[NewDecision]) -> list[Result]:
    earlier, positions = _by_key(connection, ledger, decisions), _positions(connection, ledger, decisions)
    random = os.urandom(len(decisions) * _RANDOM_DIGITS // 2).hex()
    rows: list[tuple[Any, ...]] = []

    def place(new: NewDecision) -> Result:
        if new.model_created_at != ledger.created_at:
            return models.declared_again(ledger.model)
        if new.key_digest in earlier:
            request_digest, version, made = earlier[new.key_digest]
            if request_digest != new.request_digest:
                return Conflict(f"this Idempotency-Key made the decision {made.id} from another request: use a new key")
            return Redo(version) if _needs_memory_of(version, new) else made
        position = _continuing(positions.get(new.episode), new)
        version, canary = _version_for(position, new)
        if (new.draw is not None and version != new.prepared_for) or _needs_memory_of(version, new):
            return Redo(version)
        number, digits = ledger.last_number + len(rows) + 1, len(rows) * _RANDOM_DIGITS
        made = Made(f"{number:010x}{random[digits : digits + _RANDOM_DIGITS]}", new.choice)
        rows.append(
            (
                *(ledger.model, number, made.id, ledger.now, *new.choice, new.key_digest, new.request_digest),
                *(new.episode, position.step, version, canary, new.mask, new.observation),
            )
        )
        if new.key_digest is not None:
            earlier[new.key_digest] = new.request_digest, version, made
        if new.episode is not None:
            positions[new.episode] = _Position(position.step + 1, version)
        return made

    results = [place(new) for new in decisions]
    for part in in_parts(rows, _ROWS_AT_ONCE):
        # One statement, since the driver gives up the interpreter's lock for each, and has to wait to get it back.
        values = ", ".join([f"({marks(len(_COLUMNS))})"] * len(part))
        statement = f"INSERT INTO decisions ({', '.join(_COLUMNS)}) VALUES {values}"
        execute_plain(connection, statement, tuple([value for row in part for value in row]))
    if rows:
        ledgers.add(connection, ledger.model, last_number=len(rows), made=len(rows), pending=len(rows))
    return results


def _needs_memory_of(version: int | None, new: NewDecision) -> bool:
    """Memories are not stored, so even a retry or the caller's own action needs the episode's version to write one."""
    return new.has_memory and version not in (None, new.prepared_for, new.deleted_version)


def _continuing(position: _Position | None, new: NewDecision) -> _Position:
    if position is None or position.step >= min(MOST_STEPS, _MOST_OBSERVED_BYTES // len(new.observation)):
        return _Position()
    return _Position() if position.version is not None and position.version == new.deleted_version else position


def _version_for(position: _Position, new: NewDecision) -> Draw:
    stays = position.version is not None or (position.step > 0 and new.may_be_uniform)
    return Draw(position.version) if stays or new.draw is None else new.draw


def _by_key(
    connection: sa.Connection, ledger: Ledger, decisions: Sequence[NewDecision]
) -> dict[bytes | None, tuple[bytes | None, int | None, Made]]:
    return {
        key: (request, version, Made(id, Choice(*choice)))
        for keys in in_parts([new.key_digest for new in decisions if new.key_digest is not None])
        for key, request, version, id, *choice in connection.execute(_KEYED, {"model": ledger.model, "keys": keys})
    }


def _positions(
    connection: sa.Connection, ledger: Ledger, decisions: Sequence[NewDecision]
) -> dict[str | None, _Position]:
    """Of those episodes that are still going on."""
    positions: dict[str | None, _Position] = {}
    for names in in_parts(list({new.episode for new in decisions} - {None})):
        query = _NEWEST_OF_EPISODES.format(", ".join(["(?)"] * len(names)))
        for row in execute_plain(connection, query, (*names, ledger.model, ledger.model)):
            if not row.terminated and ledger.is_open(row.number, row.made_at):
                positions[row.episode] = _Position(row.step + 1, row.episode_version)
    return positions
