"""Starting, watching, stopping and resuming jobs."""

import difflib
import logging
import time
from typing import Annotated

from fastapi import BackgroundTasks, Header, Path, Query, Response
from fastapi.sse import EventSourceResponse

from policyserve.api.live.job_events import EventId
from policyserve.api.routes import parameters
from policyserve.api.routes.parameters import LARGEST_ID, Cursor, Limit
from policyserve.api.service import Service, ServiceDependency
from policyserve.errors import Conflict, InvalidInput, StorageFailure, brief
from policyserve.registry import jobs, trainers
from policyserve.runtime.snapshots import SnapshotStore
from policyserve.schema.job_spec import EnvironmentSteps, JobSpec, JobState
from policyserve.schema.refusals import NAME_PATTERN
from policyserve.schema.responses import ENDED, Job, Metric, Page
from policyserve.schema.spaces import Count, Value

router = parameters.router("/v1", "jobs")
_log = logging.getLogger(__name__)

JobId = Annotated[int, Path(ge=0, le=LARGEST_ID)]
_POLL_SECONDS, _VERDICT_SECONDS = 0.05, 3


class Resume(Value):
    steps: Count | None = None
    """A new total."""
    max_environment_steps: EnvironmentSteps | None = None
    """A new bound, which includes what the job has used."""


@router.get("/environments")
def list_environments(
    service: ServiceDependency,
    cursor: Annotated[str, Query(description="`next` from the page before")] = "",
    limit: Limit = 100,
) -> Page[str]:
    """The ids that the trainers can run."""
    ids = [env for env in trainers.environments(service.database) if env > cursor]
    return Page(items=ids[:limit], next=ids[limit - 1] if ids[limit:] else None)


def _require_known(service: Service, env: str) -> None:
    known = trainers.environments(service.database)
    # Before any trainer has announced itself a job can only be queued. The trainer takes exact ids alone.
    if env in known or (not known and ":" not in env and env.isprintable()):
        return
    by_lower_case = {name.lower(): name for name in known}
    near = [by_lower_case[name] for name in difflib.get_close_matches(env.lower(), by_lower_case)]
    hint = f"did you mean {' or '.join(near)}?" if near else "register your own with --env-module."
    raise InvalidInput(f"env: no trainer has the environment {brief(env)}; {hint} GET /v1/environments lists them")


@router.post("/jobs", status_code=201)
def create_job(
    spec: JobSpec, service: ServiceDependency, idempotency_key: Annotated[str | None, Header(max_length=255)] = None
) -> Job:
    """Queue a job. Repeating a request with the same `Idempotency-Key` gives the same job."""
    if spec.env is not None:
        _require_known(service, spec.env)
    return jobs.submit(service.database, spec, service.settings.max_queued_jobs, idempotency_key or None)


@router.get("/jobs")
def list_jobs(
    service: ServiceDependency,
    state: JobState | None = None,
    model: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[Job]:
    """Newest first."""
    page = jobs.page(service.database, state, model, cursor, limit)
    service.policies.refresh()
    return page


@router.get("/jobs/{id}")
def get_job(id: JobId, service: ServiceDependency) -> Job:
    job = jobs.get(service.database, id)
    service.policies.refresh()
    return job


@router.post("/jobs/{id}/stop")
def stop_job(id: JobId, service: ServiceDependency) -> Job:
    """Keeps the work, as a version and a snapshot. Safe to repeat."""
    return jobs.stop(service.database, id)


@router.post("/jobs/{id}/resume")
def resume_job(id: JobId, service: ServiceDependency, body: Resume | None = None) -> Job:
    """Continue a stopped or failed job, or a finished one with a new total of steps."""
    body = body or Resume()
    job = jobs.resume(service.database, id, body.steps, service.settings.max_queued_jobs, body.max_environment_steps)
    # Only a trainer can tell whether the environment has changed. If none is free, `resume_refusal` says so later.
    started = time.monotonic()
    while time.monotonic() - started < (_VERDICT_SECONDS if job.owner else _VERDICT_SECONDS / 6):
        time.sleep(_POLL_SECONDS)
        decided, job = jobs.resume_verdict(service.database, id)
        if job.resume_refusal:
            raise Conflict(job.resume_refusal)
        if decided:
            break
    return job


@router.delete("/jobs/{id}", status_code=204)
def delete_job(id: JobId, service: ServiceDependency, after_reply: BackgroundTasks) -> None:
    """Remove an ended job and its snapshot. Its versions stay."""
    folder = jobs.delete(service.database, id)

    def remove_snapshots() -> None:
        try:
            SnapshotStore(service.settings.snapshots_url).remove(folder)
        except StorageFailure as error:
            _log.warning("the snapshot folder %s of job %d is left behind: %s", folder, id, error)

    if service.settings.snapshot_url is None:
        remove_snapshots()
    else:
        # A store that is away takes longer to fail than a caller waits.
        after_reply.add_task(remove_snapshots)


@router.get("/jobs/{id}/metrics")
def job_metrics(id: JobId, service: ServiceDependency, cursor: Cursor = None, limit: Limit = 1000) -> Page[Metric]:
    """The learning curves, by step."""
    return jobs.metrics(service.database, id, cursor, limit)[1]


@router.get(
    "/jobs/{id}/events",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}, 204: {"description": "The watcher has seen the job's end"}},
)
def job_events(id: JobId, service: ServiceDependency, last_event_id: Annotated[str, Header()] = "") -> Response:
    """`metric` events, whose id is their step, and a `job` event whenever the job changes, until it has ended."""
    seen = EventId.parse(last_event_id)
    job, unseen = jobs.metrics(service.database, id, seen.step, 1)
    if seen.ended and job.state in ENDED and not unseen.items:
        # An EventSource reconnects after every stream, until it gets this status.
        return Response(status_code=204, headers={"cache-control": "no-store"})
    unbuffered = {"cache-control": "no-store, no-transform", "x-accel-buffering": "no"}
    return EventSourceResponse(service.job_events.stream(id, seen.step), headers=unbuffered)
