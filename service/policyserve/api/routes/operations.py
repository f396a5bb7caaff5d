"""Health and metrics."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from policyserve.api.live.gauges import live_metrics
from policyserve.api.problems import documented
from policyserve.api.service import ServiceDependency
from policyserve.errors import Unavailable
from policyserve.registry import jobs

router = APIRouter(tags=["operations"], responses=documented(401, 403, 503))


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
def readyz(service: ServiceDependency) -> dict[str, str]:
    """200 once queries can be served and, where this service runs a trainer, jobs can be submitted.

    On a full disk the status is `degraded`. It stays 200, or a load balancer would cut off policies that still serve.
    """
    if not service.is_ready():
        raise Unavailable("the trainer is starting")
    if service.disk().is_full:
        return {"status": "degraded", "detail": "the home's disk is full: make room, or delete jobs that have ended"}
    return {"status": "ready"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(service: ServiceDependency) -> Response:
    """For Prometheus, summed over this service's workers."""
    try:
        states, live = jobs.count_by_state(service.database), live_metrics(service.database)
        text = service.metrics.exposition(states, service.disk(), live)
    except Unavailable:
        text = service.metrics.exposition(None, service.disk())
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
