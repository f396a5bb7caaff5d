"""Jobs as trainers see them. Every write that a job makes is conditional on still holding its lease."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from policyserve.policy.file import Checkpoint
from policyserve.registry import job_canaries, models, versions
from policyserve.registry import tables as t
from policyserve.registry.database import Database
from policyserve.schema.job_spec import JobSpec
from policyserve.schema.reports import Mean
from policyserve.schema.spaces import Space
from policyserve.schema.times import timestamp

_MOST_TEXT = 20_000
_NO_PROGRESS = dict.fromkeys(
    ("step", "updates", "train_seconds", "evaluation_seconds", "settling_seconds", "cut_episodes"), 0
)


class LeaseLost(Exception):
    """The job was stopped before it began, or has been given to someone else."""


@dataclass(frozen=True)
class Lease:
    job: int
    attempt: int


@dataclass(frozen=True)
class Claim:
    lease: Lease
    spec: JobSpec
    task: str | None
    snapshot_folder: str
    snapshot: dict[str, Any] | None
    environment_steps: int
    """What earlier attempts have used."""


@dataclass(frozen=True)
class Ending:
    state: Literal["succeeded", "stopped", "failed", "released", "refused"]
    """`released` goes back to the queue, and `refused` undoes a resume."""
    error: str | None = None
    traceback: str | None = None
    test_return: Mean | None = None
    tested_score: float | None = None
    """Where given, `test_return` is kept only if the job's best version is the one that had this score."""
    target_reached: bool = False


def _hold(connection: sa.Connection, lease: Lease, **values: Any) -> sa.Row[Any, *tuple[Any, ...]]:
    c = t.jobs.c
    held = t.jobs.update().where(c.id == lease.job, c.attempt == lease.attempt, c.owner.is_not(None))
    returned = c["state", "releasing", "model", "task", "best_return", "before_resume", "restarts", "snapshot"]
    # Two statements, because SQLite has RETURNING only from 3.35 on, and RHEL 9 ships 3.34.
    if not connection.execute(held.values({"heartbeat": c.heartbeat + 1} | values)).rowcount:
        raise LeaseLost
    return connection.execute(sa.select(*returned).where(c.id == lease.job)).one()


def claim(
    database: Database, owner: str, skipped_envs: Collection[str] = (), busy_devices: Collection[str] = ()
) -> Claim | None:
    """Take the oldest free job. It stays `queued` until its process begins, since a cluster may keep it waiting."""
    c = t.jobs.c
    free = (c.state == "queued") & c.owner.is_(None)
    queue = sa.select(c.id, c.spec).where(free, c.env.is_(None) | c.env.not_in(skipped_envs)).order_by(c.id)

    def oldest(connection: sa.Connection) -> int | None:
        # Not in SQL, because PostgreSQL cannot look into JSON that has a NUL character anywhere.
        waiting = connection.execute(queue if busy_devices else queue.limit(1)).all()
        return next((job for job, spec in waiting if spec["hyperparameters"].get("device") not in busy_devices), None)

    with database.read() as connection:
        if oldest(connection) is None:
            return None
    with database.write() as connection:
        job = oldest(connection)
        taking = t.jobs.update().where(free, c.id == job).values(owner=owner, attempt=c.attempt + 1, releasing=False)
        if not connection.execute(taking).rowcount:
            return None
        row = connection.execute(t.jobs.select().filter_by(id=job)).one()
    # The defaults that an earlier run filled in may be those of an environment that has been edited since.
    spec = JobSpec.model_validate(row.spec if row.snapshot else row.requested_spec or row.spec)
    lease = Lease(row.id, row.attempt)
    return Claim(lease, spec, row.task, row.snapshot_folder, row.snapshot, row.environment_steps or 0)


def renew(
    database: Database, lease: Lease, progress: dict[str, Any], points: Sequence[dict[str, Any]] = ()
) -> Literal["continue", "stop", "release"]:
    """Store progress, and learn what is wanted of the job. The first call makes it `running`."""
    state = sa.case((t.jobs.c.state == "queued", "running"), else_=t.jobs.c.state)
    with database.write(exclusive=False) as connection:
        row = _hold(connection, lease, state=state, **progress)
        if points:
            # Points from here on are from before a crash, or from a commit whose reply was lost.
            connection.execute(
                t.metrics.delete().where(t.metrics.c.job == lease.job, t.metrics.c.step >= points[0]["step"])
            )
            connection.execute(t.metrics.insert(), [point | {"job": lease.job} for point in points])
    return "stop" if row.state == "stopping" else "release" if row.releasing else "continue"


def start(
    database: Database, lease: Lease, spec: JobSpec, task: str | None, observations: Space, actions: Space
) -> None:
    """Record the values that the job runs with, and bind its model to its spaces."""
    started_at = sa.func.coalesce(t.jobs.c.started_at, timestamp())
    with database.write() as connection:
        values: dict[str, Any] = {
            "spec": spec.model_dump(),
            "task": task,
            "started_at": started_at,
            "before_resume": None,
        }
        before = _hold(connection, lease)
        if before.task != task:
            values |= _best(None, None)
        if before.snapshot is None:
            values |= _NO_PROGRESS | _columns("test_return", None)
            connection.execute(t.metrics.delete().filter_by(job=lease.job))
        model = _hold(connection, lease, **values).model
        models.bind(connection, model, observations, actions, declared=False)
        if spec.canary is not None:
            job_canaries.hold_baseline(connection, lease.job, model, spec.canary)
        if spec.env is not None:
            known = spec.model_dump(include={"env": True, "env_kwargs": True, "evaluation": {"episodes", "max_steps"}})
            models.touch(connection, model, environment=known)


def register(database: Database, lease: Lease, new: Checkpoint) -> int:
    with database.write() as connection:
        row = _hold(connection, lease)
        score = Mean(new.evaluation.mean_return, new.evaluation.standard_error) if new.evaluation else None
        highest = score is not None and (row.best_return is None or score.value >= row.best_return)
        leads = score is not None and (new.standing == "winner" or (new.standing == "contender" and highest))
        number = versions.add(connection, row.model, lease.job, row.task, new, leads)
        if leads:
            _hold(connection, lease, **_best(number, score))
        return number


def _columns(name: str, mean: Mean | None) -> dict[str, Any]:
    return {name: mean and mean.value, f"{name}_standard_error": mean and mean.standard_error}


def _best(version: int | None, score: Mean | None) -> dict[str, Any]:
    return {"best_version": version} | _columns("best_return", score) | _columns("test_return", None)


def point_at_snapshot(database: Database, lease: Lease, snapshot: dict[str, Any]) -> None:
    with database.write(exclusive=False) as connection:
        _hold(connection, lease, snapshot=snapshot)


def end(database: Database, lease: Lease, ending: Ending) -> None:
    with database.write(essential=True) as connection:
        _end(connection, lease, ending)


def storable(text: str | None) -> str | None:
    """An exception's text can be anything, and PostgreSQL stores neither NUL nor a lone surrogate."""
    return text and text[-_MOST_TEXT:].replace("\0", "").encode(errors="replace").decode()


def _end(connection: sa.Connection, lease: Lease, ending: Ending) -> None:
    row = _hold(connection, lease)
    values: dict[str, Any] = {"state": ending.state, "ended_at": timestamp(), "before_resume": None}
    values |= {"error": storable(ending.error), "traceback": storable(ending.traceback)}
    if ending.state == "refused" and row.before_resume:
        values |= {"resume_refusal": values["error"], "error": None} | row.before_resume
    elif ending.state == "refused":
        values["state"] = "failed"
    elif ending.state == "released" and row.state == "stopping":
        values["state"] = "stopped"
    elif ending.state == "released":
        values |= {"state": "queued", "ended_at": None, "before_resume": row.before_resume}
    elif ending.state == "succeeded":
        values |= {"target_reached": ending.target_reached, "snapshot_kept_since": values["ended_at"]}
        values["canary_result"] = job_canaries.try_result(connection, lease.job)
    if ending.test_return is not None and ending.tested_score in (None, row.best_return):
        values |= _columns("test_return", ending.test_return)
    _hold(connection, lease, owner=None, phase=None, **values)
    models.discard_if_unused(connection, row.model)


def recover(database: Database, lease: Lease, cause: str, most_restarts: int, heartbeat: int | None = None) -> None:
    """Take a job from an owner that is gone, unless it has renewed since `heartbeat` was read."""
    with database.write(essential=True) as connection:
        if heartbeat is not None:
            now = connection.scalar(sa.select(t.jobs.c.heartbeat).filter_by(id=lease.job).with_for_update())
            if now != heartbeat:
                return
        row = _hold(connection, lease)
        if row.state == "stopping":
            ending = Ending("stopped", f"{cause} while it was stopping; its last snapshot is kept")
        elif row.restarts >= most_restarts:
            ending = Ending(
                "failed", f"{cause}, and it has used its {most_restarts} restarts (POLICYSERVE_MAX_RESTARTS)"
            )
        else:
            _hold(connection, lease, restarts=row.restarts + 1)
            ending = Ending("released")
        _end(connection, lease, ending)


def held(database: Database) -> dict[Lease, tuple[str, int]]:
    """The owner and heartbeat of every job that has an owner."""
    query = sa.select(*t.jobs.c["id", "attempt", "owner", "heartbeat"]).where(
        models.LIVE_JOB, t.jobs.c.owner.is_not(None)
    )
    with database.read() as connection:
        return {Lease(row.id, row.attempt): (row.owner, row.heartbeat) for row in connection.execute(query)}


def keep_waiting(database: Database, owner: str) -> None:
    """Renew the leases of claimed jobs whose process has yet to begin."""
    with database.write(exclusive=False) as connection:
        connection.execute(
            t.jobs.update().filter_by(owner=owner, state="queued").values(heartbeat=t.jobs.c.heartbeat + 1)
        )


def ask_to_release(database: Database, owner: str) -> None:
    with database.write() as connection:
        connection.execute(t.jobs.update().filter_by(owner=owner, state="queued").values(owner=None))
        connection.execute(t.jobs.update().filter_by(owner=owner).values(releasing=True))
