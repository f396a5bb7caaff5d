"""Actions and return distributions. The fast path answers most queries in the same way, before they get here."""

from fastapi import APIRouter, Request, Response

from policyserve.api.problems import documented
from policyserve.api.routes.parameters import Reference, documented_body
from policyserve.api.service import Service
from policyserve.schema.queries import ActReply, ActRequest, QuantilesReply, QuantilesRequest

router = APIRouter(prefix="/v1/models", tags=["queries"], responses=documented(401, 403, 404, 409, 413, 422, 503))

OBSERVATION = [0.0, 0.1, 0.0, -0.2]
_EXAMPLES = {"one": {"observation": OBSERVATION}, "a batch": {"observations": [OBSERVATION, OBSERVATION]}}


async def answer(route: str, reference: str, request: Request) -> Response:
    service: Service = request.app.state.service
    served = await service.policies.use(reference)
    request.scope["policyserve.labels"] = served.labels
    reply = await service.queries.answer(route, served, await request.body(), dict(request.scope["headers"]))
    return reply.as_response()


@router.post("/{ref}/act", response_model=ActReply, openapi_extra=documented_body(ActRequest, _EXAMPLES))
async def act(ref: Reference, request: Request) -> Response:
    return await answer("act", ref, request)


@router.post(
    "/{ref}/quantiles", response_model=QuantilesReply, openapi_extra=documented_body(QuantilesRequest, _EXAMPLES)
)
async def quantiles(ref: Reference, request: Request) -> Response:
    return await answer("quantiles", ref, request)
