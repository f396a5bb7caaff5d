"""Aliases, and the history by which they roll back."""

from collections.abc import Collection

import sqlalchemy as sa

from policyserve.errors import Conflict, InvalidInput, NotFound
from policyserve.registry import canary_state, models, versions
from policyserve.registry import tables as t
from policyserve.registry.database import Database
from policyserve.registry.references import PRODUCTION
from policyserve.schema.responses import Alias, AliasMove
from policyserve.schema.times import timestamp

_REMEMBERED_MOVES = 100


def require_settable(alias: str) -> None:
    if alias in ("best", "latest") or alias.isdigit():
        raise InvalidInput(f"alias: {alias} already has a meaning; choose a name such as {PRODUCTION} or staging")


def _trail(connection: sa.Connection, model: str, alias: str) -> list[int]:
    """The versions that rollbacks would pass through, then the present one. Deleted versions are skipped."""
    models.require(connection, model)
    row = connection.execute(t.aliases.select().filter_by(model=model, alias=alias)).first()
    if row is None:
        return []
    kept = versions.existing(connection, model, row.earlier)
    return [*(version for version in row.earlier if version in kept), row.version]


def _move(
    connection: sa.Connection, model: str, alias: str, action: str, trail: list[int], reason: str | None = None
) -> None:
    """Any move ends the alias's canary, whose baseline is then no longer served."""
    key, version, evidence = {"model": model, "alias": alias}, trail[-1] if trail else None, None
    if (canary := canary_state.running(connection, model, alias)) is not None:
        if canary["version"] == version:
            evidence = canary_state.evidence_of(canary).model_dump()
            canary_state.end(connection, canary, "promoted", reason or f"{alias} was moved to it by hand.")
        else:
            canary_state.end(connection, canary, "stopped", f"{alias} was moved away from its baseline.")
    connection.execute(t.aliases.delete().filter_by(**key))
    if trail:
        connection.execute(t.aliases.insert().values(version=version, earlier=trail[-_REMEMBERED_MOVES:-1], **key))
    move = {"action": action, "version": version, "at": timestamp(), "reason": reason, "evidence": evidence}
    connection.execute(t.alias_moves.insert().values(**move, **key))
    models.touch(connection, model, **({"promoted": True} if alias == PRODUCTION else {}))


def _view(connection: sa.Connection, model: str, alias: str) -> Alias:
    trail = _trail(connection, model, alias)
    moves = t.alias_moves.select().filter_by(model=model, alias=alias).order_by(t.alias_moves.c.id.desc())
    history = [AliasMove.model_validate(row) for row in connection.execute(moves.limit(_REMEMBERED_MOVES)).mappings()]
    if not history:
        raise NotFound(f"{model} has no alias {alias}")
    previous, version = [None, None, *trail][-2:]
    return Alias(model=model, alias=alias, version=version, previous_version=previous, history=history)


def get(database: Database, model: str, alias: str) -> Alias:
    with database.read() as connection:
        return _view(connection, model, alias)


def move_to(connection: sa.Connection, model: str, alias: str, version: int, reason: str | None = None) -> None:
    trail, served = _trail(connection, model, alias), models.pointers_of(connection, model).served_by(alias)
    if trail[-1:] != [version]:
        earlier = trail or ([] if served is None or served == version else [served])
        _move(connection, model, alias, "set", [*earlier, version], reason)


def point(database: Database, model: str, alias: str, version: int, believed: Collection[int | None] = ()) -> Alias:
    """`believed` may hold what the caller takes to be served now, which is None for nothing."""
    with database.write() as connection:
        versions.require(connection, model, str(version))
        pointers = models.pointers_of(connection, model)
        served = pointers.served_by(alias)
        if believed and served not in believed and pointers.aliases.get(alias) != version:
            now = "nothing" if served is None else f"version {served}"
            raise Conflict(f"{model}@{alias} was not moved, because it would replace {now}, which is not from_version")
        move_to(connection, model, alias, version)
        return _view(connection, model, alias)


def roll_back(database: Database, model: str, alias: str, from_version: int, to_version: int | None = None) -> Alias:
    with database.write() as connection:
        trail = _trail(connection, model, alias)
        if trail[-1:] != [from_version]:
            now = f"at version {trail[-1]}" if trail else "not set"
            raise Conflict(f"{model}@{alias} is {now}, not at {from_version}, so nothing was rolled back")
        if len(trail) == 1:
            raise Conflict(f"{model}@{alias} has no earlier version to roll back to: set it to another one")
        if to_version not in (None, trail[-2]):
            raise Conflict(f"{model}@{alias} would go back to {trail[-2]}, not {to_version}, so it was not moved")
        _move(connection, model, alias, "rollback", trail[:-1])
        return _view(connection, model, alias)


def delete(database: Database, model: str, alias: str) -> None:
    with database.write() as connection:
        if not _trail(connection, model, alias):
            raise NotFound(f"{model} has no alias {alias}")
        _move(connection, model, alias, "delete", [])
