"""Versions: registered once, never changed, and ranked within the newest task."""

import hashlib
from collections.abc import Mapping
from typing import Any, Literal

import sqlalchemy as sa

from policyserve.errors import Conflict, NotFound
from policyserve.policy.file import Checkpoint, PolicyMetadata
from policyserve.registry import models
from policyserve.registry import tables as t
from policyserve.registry.database import Database, paged
from policyserve.schema.responses import Model, Page, Version
from policyserve.schema.times import timestamp

_RANKED = (
    sa.select(t.versions.c.version)
    .where(t.versions.c.ranking_return.is_not(None))
    .order_by(*(column.desc() for column in t.versions.c["leads_job", "ranking_return", "version"]))
    .limit(1)
)


def add(connection: sa.Connection, model: str, job: int, task: str | None, new: Checkpoint, leads_job: bool) -> int:
    """Gives the version's number. A job that repeats itself, after a restart or a lost commit, gets the same one."""
    number = _insert(connection, model, job, task, new)
    if leads_job:
        _lead(connection, model, job, task, number)
    models.touch(connection, model, mask_layout=new.metadata.mask_layout, **_ranking(connection, model))
    return number


def add_imported(database: Database, model: Model, file: bytes, metadata: PolicyMetadata) -> tuple[Version, bool]:
    """Also gives whether the version is new: the same file again is the same version."""
    with database.write() as connection:
        before = models.require_same(connection, model)["last_version"]
        number = _insert(connection, model.name, None, None, Checkpoint(0, file, metadata, b"", None, None, None))
        models.touch(connection, model.name, **_ranking(connection, model.name))
        return _view(require(connection, model.name, str(number))), number > before


def _view(row: Mapping[Any, Any]) -> Version:
    return Version.model_validate({**row, "imported": row["job"] is None})


def _insert(connection: sa.Connection, model: str, job: int | None, task: str | None, new: Checkpoint) -> int:
    sha256 = hashlib.sha256(new.file).hexdigest()
    mean_return = new.evaluation.mean_return if new.evaluation else None
    same = sa.select(t.versions.c.version).filter_by(model=model, job=job, task=task, step=new.step, sha256=sha256)
    if number := connection.execute(same.filter_by(mean_return=mean_return)).scalar():
        return int(number)
    number = models.require(connection, model)["last_version"] + 1
    connection.execute(
        t.versions.insert().values(
            model=model,
            version=number,
            job=job,
            step=new.step,
            task=task,
            sha256=sha256,
            mean_return=mean_return,
            ranking_return=new.evaluation and new.evaluation.cautious_return,
            evaluation=new.evaluation and new.evaluation.model_dump(),
            estimate=new.estimate and new.estimate.model_dump(),
            created_at=timestamp(),
            **new.metadata.model_dump(include={"gamma", "quantiles", "requires_mask", "requires_memory", "settled"}),
        )
    )
    files = {"policy": new.file, "weights": new.weights, "episode": new.episode}
    connection.execute(t.version_files.insert().values(model=model, version=number, **files))
    models.touch(connection, model, last_version=number)
    return int(number)


def _lead(connection: sa.Connection, model: str, job: int, task: str | None, number: int) -> None:
    c = t.versions.c
    own = t.versions.update().filter_by(model=model, job=job, task=task)
    connection.execute(own.where(c.leads_job | (c.version == number)).values(leads_job=c.version == number))


def _ranking(connection: sa.Connection, model: str) -> dict[str, int | None]:
    """Each job has chosen one of its own versions, and those compete."""
    c = t.versions.c
    scored = (c.model == model) & c.ranking_return.is_not(None)
    # By job, not by version: two jobs that run side by side must not take turns at being the newest task.
    task = connection.scalar(sa.select(c.task).where(scored).order_by(c.job.desc(), c.version.desc()).limit(1))
    best = _RANKED.filter_by(model=model, task=task)
    latest = sa.select(sa.func.max(c.version)).where(c.model == model)
    return {"best_version": connection.scalar(best), "latest_version": connection.scalar(latest)}


def require(connection: sa.Connection, model: str, selector: str | None) -> sa.RowMapping:
    number = models.pointers_of(connection, model).resolve(selector)
    row = connection.execute(t.versions.select().filter_by(model=model, version=number)).mappings().first()
    if row is None:
        raise NotFound(f"{model} has no version {number}: GET /v1/models/{model}/versions lists them")
    return row


def get(database: Database, model: str, selector: str) -> Version:
    with database.read() as connection:
        return _view(require(connection, model, selector))


def existing(connection: sa.Connection, model: str, numbers: list[int]) -> set[int]:
    c = t.versions.c
    return set(connection.scalars(sa.select(c.version).where(c.model == model, c.version.in_(numbers))))


def numbers(database: Database, model: str) -> list[int]:
    with database.read() as connection:
        return sorted(connection.scalars(sa.select(t.versions.c.version).filter_by(model=model)))


def existing_of(database: Database, versions: set[tuple[str, int]]) -> set[tuple[str, int]]:
    c, models, numbers = t.versions.c, {model for model, _ in versions}, {number for _, number in versions}
    with database.read() as connection:
        rows = connection.execute(sa.select(c.model, c.version).where(c.model.in_(models), c.version.in_(numbers)))
        return versions & {(row.model, row.version) for row in rows}


def page(
    database: Database, model: str, job: int | None, cursor: int | None, limit: int, descending: bool
) -> Page[Version]:
    query = t.versions.select().filter_by(model=model, **({} if job is None else {"job": job}))
    with database.read() as connection:
        models.pointers_of(connection, model)
        return paged(connection, query, t.versions.c.version, cursor, limit, _view, descending)


def read_file(
    database: Database, model: str, selector: str | None, part: Literal["policy", "weights", "episode"]
) -> tuple[int, bytes]:
    """Gives the version's number too, since an alias may move at any time."""
    with database.read(isolated=True) as connection:
        row = require(connection, model, selector)
        number = row["version"]
        content = connection.scalar(sa.select(t.version_files.c[part]).filter_by(model=model, version=number))
    if part != "policy" and row["job"] is None:
        raise Conflict(f"{model}@{number} has no stored {part}, because it was imported")
    if content is None:
        raise Conflict(f"{model}@{number} has no stored {part}, because no environment evaluated it")
    if part == "policy" and hashlib.sha256(content).hexdigest() != row["sha256"]:
        raise Conflict(f"the stored file of {model}@{number} is damaged: use another version, or restore a backup")
    return number, bytes(content)


def delete(database: Database, model: str, selector: str) -> None:
    with database.write(essential=True) as connection:
        row = require(connection, model, selector)
        number = row["version"]
        for alias in connection.execute(t.aliases.select().filter_by(model=model)):
            if number == alias.version:
                raise Conflict(f"the alias {alias.alias} points at {model}@{number}: move or delete it first")
            if [number] == alias.earlier[-1:]:
                raise Conflict(f"the alias {alias.alias} would roll back to {model}@{number}: move or delete it first")
        for alias_name, trial in models.pointers_of(connection, model).trials.items():
            if number == trial.version:
                raise Conflict(f"{model}@{number} is the canary of {alias_name}: end that first")
        needs = (t.jobs.c.init_from == f"{model}@{number}") | (
            (t.jobs.c.model == model) & (t.jobs.c.best_version == number)
        )
        if job := connection.scalar(sa.select(t.jobs.c.id).where(models.LIVE_JOB, needs).limit(1)):
            raise Conflict(f"job {job} needs {model}@{number}: stop it first")
        connection.execute(t.versions.delete().filter_by(model=model, version=number))
        if heir := connection.scalar(_RANKED.filter_by(model=model, job=row["job"], task=row["task"])):
            _lead(connection, model, row["job"], row["task"], heir)
        models.touch(connection, model, **_ranking(connection, model))
