"""Jobs as users see them: submitting, reading, stopping, resuming and deleting."""

import hashlib
import json
import secrets
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from policyserve.encoding.actions import action_codec
from policyserve.errors import Conflict, InvalidInput, NotFound
from policyserve.registry import aliases, models, totals, versions
from policyserve.registry import tables as t
from policyserve.registry.database import Database, paged
from policyserve.registry.references import split_reference
from policyserve.runtime.snapshots import step_of
from policyserve.schema.hyperparameters import given_for
from policyserve.schema.job_spec import JobSpec
from policyserve.schema.responses import ENDED, Job, Metric, Page
from policyserve.schema.spaces import parse_space
from policyserve.schema.times import timestamp


def _view(row: sa.RowMapping) -> Job:
    spec = row["spec"]
    shown = {name: spec.get(name) or row[name] for name in ("time_limit", "max_environment_steps")}
    shown["steps"] = spec["steps"] or JobSpec.model_validate(spec).planned_steps
    shown["hyperparameters"] = {name: value for name, value in spec["hyperparameters"].items() if value is not None}
    shown["error"] = row["error"] or row["resume_refusal"]
    shown["snapshot_step"] = row["snapshot"] and step_of(row["snapshot"]["name"])
    return Job.model_validate(dict(row) | spec | shown)


def _require(connection: sa.Connection, job: int, lock: bool = False) -> sa.RowMapping:
    query = t.jobs.select().filter_by(id=job)
    row = connection.execute(query.with_for_update() if lock else query).mappings().first()
    if row is None:
        raise NotFound(f"there is no job {job}: GET /v1/jobs lists them")
    return row


def _change(connection: sa.Connection, job: int, **values: Any) -> Job:
    connection.execute(t.jobs.update().filter_by(id=job).values(values))
    return _view(_require(connection, job))


def _require_room(connection: sa.Connection, most_queued: int) -> None:
    if connection.execute(sa.select(sa.func.count()).where(t.jobs.c.state == "queued")).scalar_one() >= most_queued:
        raise Conflict(
            f"the queue holds its limit of {most_queued:,} jobs (POLICYSERVE_MAX_QUEUED_JOBS): wait, or stop some"
        )


def submit(database: Database, spec: JobSpec, most_queued: int, idempotency_key: str | None = None) -> Job:
    request = hashlib.sha256(json.dumps(spec.model_dump(exclude_defaults=True), sort_keys=True).encode()).hexdigest()
    with database.write() as connection:
        if idempotency_key is not None:
            earlier = connection.execute(t.jobs.select().filter_by(idempotency_key=idempotency_key)).mappings().first()
            if earlier is not None and earlier["request_sha256"] != request:
                raise Conflict(f"this Idempotency-Key created job {earlier['id']} from another request: use a new key")
            if earlier is not None:
                return _view(earlier)
        _require_room(connection, most_queued)
        spec = _complete(connection, spec)
        insert = t.jobs.insert().values(
            state="queued",
            spec=spec.model_dump(),
            requested_spec=spec.model_dump(),
            idempotency_key=idempotency_key,
            request_sha256=request,
            # Random, so that two registries, or one restored from a backup, can share a snapshot store.
            snapshot_folder=secrets.token_hex(12),
            created_at=timestamp(),
            **spec.model_dump(include={"model", "env", "init_from"}),
        )
        key = connection.execute(insert).inserted_primary_key
        assert key is not None
        return _view(_require(connection, key[0]))


def _complete(connection: sa.Connection, spec: JobSpec) -> JobSpec:
    """Fix all that could differ by the time the job runs, and refuse what is already known to fail."""
    assert spec.model is not None
    filled = spec.model_dump()
    if spec.seed is None:
        filled["seed"] = secrets.randbelow(2**31)
    if spec.canary is not None:
        aliases.require_settable(spec.canary.alias)
    if spec.init_from is not None:
        start = versions.require(connection, *split_reference(spec.init_from))
        if start["job"] is None:
            raise Conflict(f"init_from: {spec.init_from} was imported, so it has no weights that a job could train on")
        filled["init_from"] = f"{start['model']}@{start['version']}"
    if spec.source == "experience":
        model = models.require(connection, spec.model)
        if not models.has_experience(connection, spec.model):
            raise Conflict(
                f"{spec.model} has no experience: POST /v1/models/{spec.model}/experience first, "
                "or wait until the reward window of its decisions has ended"
            )
        if spec.experience and not totals.extent(connection, spec.model, spec.experience).episodes:
            raise Conflict(f"experience: no episode of {spec.model} ended in that period")
        algorithm = action_codec(parse_space(model["action_space"])).algorithm
        if spec.algorithm not in (None, algorithm):
            raise InvalidInput(f'algorithm: the actions of {spec.model} need "{algorithm}", got "{spec.algorithm}"')
        filled["algorithm"] = algorithm
        if spec.env is None and (known := model["environment"]):
            evaluation = filled["evaluation"] | known["evaluation"] | spec.evaluation.model_dump(exclude_none=True)
            filled |= known | {"evaluation": evaluation}
        if filled["env"] is None and spec.target_return is not None:
            raise InvalidInput(f"target_return needs an environment to evaluate on, and {spec.model} has none")
    if filled["algorithm"] is not None:
        given_for(filled["algorithm"], spec.hyperparameters)
    return JobSpec.model_validate(filled)


def get(database: Database, job: int) -> Job:
    with database.read() as connection:
        return _view(_require(connection, job))


def page(database: Database, state: str | None, model: str | None, cursor: int | None, limit: int) -> Page[Job]:
    wanted = {name: value for name, value in (("state", state), ("model", model)) if value is not None}
    with database.read() as connection:
        return paged(
            connection, t.jobs.select().filter_by(**wanted), t.jobs.c.id, cursor, limit, _view, descending=True
        )


def count_by_state(database: Database) -> dict[str, int]:
    with database.read() as connection:
        return dict(connection.execute(sa.select(t.jobs.c.state, sa.func.count()).group_by(t.jobs.c.state)).all())


def metrics(database: Database, job: int, after_step: int | None, limit: int) -> tuple[Job, Page[Metric]]:
    """The job is read first, so if it has ended the curve is whole."""
    with database.read() as connection:
        view, query = _view(_require(connection, job)), t.metrics.select().filter_by(job=job)
        return view, paged(connection, query, t.metrics.c.step, after_step, limit, Metric.model_validate)


def stop(database: Database, job: int) -> Job:
    with database.write(essential=True) as connection:
        row = _require(connection, job, lock=True)
        if row["state"] == "running":
            return _change(connection, job, state="stopping")
        if row["state"] == "queued":
            return _change(connection, job, state="stopped", owner=None, before_resume=None, ended_at=timestamp())
        return _view(row)


def resume(
    database: Database, job: int, steps: int | None, most_queued: int, max_environment_steps: int | None = None
) -> Job:
    with database.write() as connection:
        row = _require(connection, job, lock=True)
        state, spec = row["state"], row["spec"]
        if state not in ENDED:
            raise Conflict(f"job {job} is {state}; only a job that has ended can be resumed")
        if row["snapshot_expired"]:
            raise Conflict(
                f"the snapshot of job {job} was removed by age (POLICYSERVE_KEEP_SNAPSHOT_DAYS): "
                f'start a new job with "init_from": "{row["model"]}@{row["best_version"] or "latest"}"'
            )
        if state == "succeeded" and steps is None:
            raise Conflict(f'job {job} has finished: send {{"steps": N}} with a higher total to train it further')
        kept = row["step"] if row["snapshot"] else 0
        if steps is not None and steps <= kept:
            raise InvalidInput(f"steps: expected a new total above the job's {kept:,} steps, got {steps:,}")
        _require_room(connection, most_queued)
        changes = {"steps": steps, "max_environment_steps": max_environment_steps}
        changes = {name: value for name, value in changes.items() if value is not None}
        if changes:
            _require_environment_steps(spec | changes, kept, row["environment_steps"] or row["step"])
        if state == "succeeded" and row["target_reached"]:
            changes["target_return"] = None
        values = {"state": "queued", "error": None, "traceback": None, "ended_at": None, "restarts": 0}
        values["snapshot_kept_since"] = None
        values |= {name: row[name] and row[name] | changes for name in ("spec", "requested_spec")}
        before = {name: row[name] for name in values}
        return _change(connection, job, before_resume=before, resume_refusal=None, **values)


def _require_environment_steps(spec: dict[str, Any], kept_steps: int, used: int) -> None:
    training = (spec["steps"] or 0) - kept_steps if spec["source"] == "environment" else 0
    needed, bound = used + training, spec.get("max_environment_steps")
    if bound is not None and bound <= needed:
        raise InvalidInput(
            f"max_environment_steps: what the job has used and has yet to train comes to {needed:,}, "
            f"and its bound is {bound:,}: send a higher one"
        )


def resume_verdict(database: Database, job: int) -> tuple[bool, Job]:
    """Whether a trainer has yet compared the job's task with what it was."""
    with database.read() as connection:
        row = _require(connection, job)
        return row["before_resume"] is None, _view(row)


def expire_snapshots(database: Database, age: timedelta) -> dict[int, str]:
    """Give up the snapshots of jobs that succeeded this long ago. Gives the folders that are yet to be removed."""
    old = t.jobs.c.snapshot_kept_since < timestamp(datetime.now(UTC) - age)
    with database.read() as connection:
        folders = dict(connection.execute(sa.select(t.jobs.c.id, t.jobs.c.snapshot_folder).where(old).limit(100)).all())
    if not folders:
        return {}
    # A job that has been resumed in the meantime no longer counts as old.
    chosen = old & t.jobs.c.id.in_(folders)
    with database.write(essential=True) as connection:
        connection.execute(t.jobs.update().where(chosen).values(snapshot=None, snapshot_expired=True))
        return {job: folders[job] for job in connection.scalars(sa.select(t.jobs.c.id).where(chosen))}


def forget_snapshot(database: Database, job: int) -> None:
    """Its folder has been removed."""
    with database.write(essential=True) as connection:
        connection.execute(t.jobs.update().filter_by(id=job).values(snapshot_kept_since=None))


def delete(database: Database, job: int) -> str:
    """Gives the folder of the job's snapshots, which the caller removes."""
    with database.write(essential=True) as connection:
        row = _require(connection, job, lock=True)
        if row["state"] not in ENDED:
            raise Conflict(f"job {job} is {row['state']}: stop it first")
        connection.execute(t.jobs.delete().filter_by(id=job))
        return str(row["snapshot_folder"])
