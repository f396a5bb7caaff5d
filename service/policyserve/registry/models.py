"""Models: names bound to spaces, and the pointers that say what each one serves."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from policyserve.encoding.actions import action_codec
from policyserve.encoding.observations import ObservationCodec
from policyserve.errors import Conflict, NotFound
from policyserve.registry import ledgers
from policyserve.registry import tables as t
from policyserve.registry.database import Database, paged
from policyserve.registry.references import Pointers, Trial
from policyserve.schema.decisions import DEFAULT_WINDOW_SECONDS
from policyserve.schema.labels import Labels, Spaces
from policyserve.schema.responses import Model, Page
from policyserve.schema.spaces import Space, parse_space
from policyserve.schema.times import timestamp

LIVE_JOB = t.jobs.c.state.in_(("queued", "running", "stopping"))
_NEWEST_REVISION = sa.select(sa.func.coalesce(sa.func.max(t.models.c.revision), 0))
_CHANGED_SINCE = sa.select(*t.models.c["name", "revision"]).where(t.models.c.revision > sa.bindparam("revision"))
_POINTER_COLUMNS = t.models.c["name", "deleted", "promoted", "best_version", "latest_version"]


def find(connection: sa.Connection, name: str) -> sa.RowMapping | None:
    return connection.execute(t.models.select().where(t.models.c.name == name, ~t.models.c.deleted)).mappings().first()


def require(connection: sa.Connection, name: str) -> sa.RowMapping:
    if (row := find(connection, name)) is None:
        raise missing(name)
    return row


def require_same(connection: sa.Connection, model: Model) -> sa.RowMapping:
    """`model` is as it was when a request was validated against its spaces."""
    if (row := require(connection, model.name))["created_at"] != model.created_at:
        raise declared_again(model.name)
    return row


def declared_again(name: str) -> Conflict:
    return Conflict(f"{name} was deleted and declared again during this request: send it again")


def missing(name: str) -> NotFound:
    return NotFound(f"there is no model named {name}: GET /v1/models lists them, and POST /v1/jobs trains one")


def touch(connection: sa.Connection, name: str, **values: Any) -> None:
    """Change a model's row, and tell every API process that it changed. It needs an exclusive transaction."""
    revision = connection.execute(_NEWEST_REVISION).scalar_one() + 1
    connection.execute(t.models.update().where(t.models.c.name == name).values(revision=revision, **values))


def bind(connection: sa.Connection, name: str, observations: Space, actions: Space, declared: bool) -> bool:
    """Make sure that the model exists with these spaces, which have no labels. Gives whether it is new."""
    spaces = {"observation_space": observations.model_dump(), "action_space": actions.model_dump()}
    if (row := find(connection, name)) is not None:
        for field, space in spaces.items():
            if parse_space(row[field]).model_dump() != space:
                raise Conflict(
                    f"the model {name} has another {field} ({row[field]!s:.300}, against {space!s:.300}): "
                    "choose another model name, or delete that model"
                )
        if declared and not row["declared"]:
            touch(connection, name, declared=True)
        return False
    fresh = spaces | {"deleted": False, "declared": declared, "promoted": False, "created_at": timestamp()}
    if connection.execute(sa.select(t.models.c.name).where(t.models.c.name == name)).first() is None:
        connection.execute(t.models.insert().values(name=name, revision=0, last_version=0, **fresh))
        connection.execute(t.ledgers.insert().values(model=name))
    touch(connection, name, **fresh)
    return True


def _pointers(connection: sa.Connection, rows: Sequence[sa.RowMapping]) -> dict[str, Pointers]:
    aliases: dict[str, dict[str, int]] = {row["name"]: {} for row in rows if not row["deleted"]}
    named = sa.select(*t.aliases.c["model", "alias", "version"]).order_by(t.aliases.c.alias)
    for model, alias, version in connection.execute(named.where(t.aliases.c.model.in_(aliases))):
        aliases[model][alias] = version
    trials: dict[str, dict[str, Trial]] = {name: {} for name in aliases}
    running = sa.select(*t.canaries.c[("model", "alias", *Trial._fields)]).filter_by(state="running")
    for model, alias, *trial in connection.execute(running.where(t.canaries.c.model.in_(aliases))):
        trials[model][alias] = Trial(*trial)
    return {
        name: Pointers(name, aliases[name], row["best_version"], row["latest_version"], row["promoted"], trials[name])
        for row in rows
        if (name := row["name"]) in aliases
    }


def pointers_of(connection: sa.Connection, name: str) -> Pointers:
    rows = connection.execute(sa.select(*_POINTER_COLUMNS).where(t.models.c.name == name)).mappings().all()
    if found := _pointers(connection, rows):
        return found[name]
    if connection.execute(sa.select(t.jobs.c.id).where(t.jobs.c.model == name, LIVE_JOB)).first():
        return Pointers(name, {}, None, None, promoted=False)
    raise missing(name)


def labels_of(connection: sa.Connection, name: str) -> Labels:
    return connection.scalar(sa.select(t.models.c.labels).where(t.models.c.name == name)) or {}


def changed_since(database: Database, revision: int | None) -> tuple[int, list[str]]:
    """The newest revision, and the models that changed after the given one."""
    with database.read() as connection:
        if revision is None:
            return connection.execute(_NEWEST_REVISION).scalar_one(), []
        rows = connection.execute(_CHANGED_SINCE, {"revision": revision}).all()
    return max((row.revision for row in rows), default=revision), [row.name for row in rows]


def _spaces(row: sa.RowMapping) -> Spaces:
    spaces = Spaces(parse_space(row["observation_space"]), parse_space(row["action_space"]))
    return spaces.labelled(row["labels"]) if row["labels"] else spaces


def _view(row: sa.RowMapping, pointers: Pointers) -> Model:
    observations, actions = _spaces(row)
    return Model.model_validate(
        dict(row)
        | {
            "algorithm": action_codec(actions).algorithm,
            "observation_space": observations,
            "action_space": actions,
            "example_observation": ObservationCodec(observations).example(),
            "env": (row["environment"] or {}).get("env"),
            "aliases": pointers.aliases,
            "serving_version": pointers.serving,
            "canaries": {alias: trial.version for alias, trial in pointers.trials.items()},
        }
    )


def view_of(connection: sa.Connection, name: str) -> Model:
    row = require(connection, name)
    return _view(row, _pointers(connection, [row])[name])


def get(database: Database, name: str) -> Model:
    with database.read() as connection:
        return view_of(connection, name)


def page(database: Database, cursor: str | None, limit: int) -> Page[Model]:
    with database.read() as connection:
        rows = paged(
            connection, t.models.select().where(~t.models.c.deleted), t.models.c.name, cursor, limit, lambda r: r
        )
        pointers = _pointers(connection, rows.items)
    return Page(items=[_view(row, pointers[row["name"]]) for row in rows.items], next=rows.next)


def declare(database: Database, name: str, observations: Space, actions: Space, **settings: float) -> bool:
    """Labels that the model has already stay, since its log and its callers go by them."""
    spaces = Spaces(observations, actions)
    plain = spaces.unlabelled()
    with database.write() as connection:
        is_new = bind(connection, name, plain.observations, plain.actions, declared=True)
        known = labels_of(connection, name)
        if spaces.labels.keys() - known.keys():
            touch(connection, name, labels=spaces.labels | known)
        if settings:
            touch(connection, name, **settings)
        return is_new


def describe(database: Database, name: str, labels: Mapping[str, list[str] | None], **values: Any) -> None:
    """Parts that `labels` does not name keep theirs, and None removes a part's."""
    with database.write() as connection:
        spaces = _spaces(require(connection, name))
        touch(connection, name, labels=spaces.labelled({**spaces.labels, **labels}).labels or None, **values)


def has_experience(connection: sa.Connection, name: str) -> bool:
    return (
        connection.execute(sa.select(t.episodes.c.serial).where(t.episodes.c.model == name).limit(1)).first()
        is not None
    )


def _has_log(connection: sa.Connection, name: str) -> bool:
    """Pending decisions are experience to be."""
    return has_experience(connection, name) or ledgers.lock(connection, name).pending > 0


def _user_of(connection: sa.Connection, name: str) -> int | None:
    """A live job that trains this model or starts from it."""
    uses = (t.jobs.c.model == name) | t.jobs.c.init_from.startswith(f"{name}@", autoescape=True)
    return connection.execute(sa.select(t.jobs.c.id).where(LIVE_JOB, uses).limit(1)).scalar()


def _require_unused(connection: sa.Connection, name: str) -> None:
    if aliases := _pointers(connection, [require(connection, name)])[name].aliases:
        raise Conflict(f"{name} still has the alias {next(iter(aliases))}: delete its aliases first")
    if job := _user_of(connection, name):
        raise Conflict(f"job {job} needs {name}: stop it first")


def require_deletable(database: Database, name: str) -> None:
    with database.read() as connection:
        _require_unused(connection, name)


def delete(database: Database, name: str, with_experience: bool) -> None:
    with database.write(essential=True) as connection:
        _require_unused(connection, name)
        if not with_experience and _has_log(connection, name):
            raise Conflict(f"{name} has logged experience: add ?delete_experience=true to delete that too")
        _erase(connection, name)


def discard_if_unused(connection: sa.Connection, name: str) -> None:
    """A job that ends with nothing to show leaves no empty model behind."""
    row = find(connection, name)
    if row is None or row["declared"] or row["latest_version"] is not None:
        return
    if not _user_of(connection, name) and not _has_log(connection, name):
        _erase(connection, name)


def _erase(connection: sa.Connection, name: str) -> None:
    ledgers.reset(connection, name)
    for table in (t.decisions, t.canaries, t.episode_totals, t.episodes, t.alias_moves, t.versions):
        connection.execute(table.delete().where(table.c.model == name))
    forgotten = ("latest_version", "best_version", "environment", "mask_layout", "description", "labels")
    defaults = {"reward_window_seconds": DEFAULT_WINDOW_SECONDS, "default_reward": 0}
    touch(connection, name, deleted=True, **dict.fromkeys(forgotten), **defaults)
