"""Decisions and their outcomes. The fast path answers small decisions in the same way, before they get here."""

from typing import Annotated

from fastapi import Header, Request, Response

from policyserve.api.routes import parameters
from policyserve.api.routes.parameters import ModelName, Reference, documented_body
from policyserve.api.service import ServiceDependency
from policyserve.schema.decisions import Decision, DecisionRequest, OutcomesPost, Recorded

router = parameters.router("/v1/models", "decisions")

_EXAMPLES = {
    "a step of an episode": {"observation": [0.3], "explore": 0.1, "episode": "visitor-17"},
    "uniform, before any version": {"observation": [0.3], "explore": 1},
    "the caller's own action": {"observation": [0.3], "action": 2, "probability": 0.5},
}


@router.post("/{ref}/decisions", response_model=Decision, openapi_extra=documented_body(DecisionRequest, _EXAMPLES))
async def decisions(
    ref: Reference, request: Request, service: ServiceDependency, idempotency_key: Annotated[str, Header()] = ""
) -> Response:
    """An `act` that is on disk before it is answered. A repeat with the same `Idempotency-Key` gets the same reply."""
    reply, served = await service.decider.decide(ref, await request.body(), idempotency_key.encode("latin-1"))
    if served is not None:
        request.scope["policyserve.labels"] = served.labels
    return reply.as_response()


@router.post("/{name}/outcomes")
async def outcomes(name: ModelName, body: OutcomesPost, service: ServiceDependency) -> Recorded:
    """Rewards for earlier decisions, in any order. The reply comes once they are on disk, and lists any refusals."""
    return await service.commits.record(name, body.outcomes)
