"""What the route files share: parameter types, and the making of a router."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request
from pydantic import BaseModel

from policyserve.api.bodies import JsonRoute
from policyserve.api.problems import documented
from policyserve.errors import InvalidInput, brief
from policyserve.schema.refusals import NAME_PATTERN

LARGEST_ID = 2**63 - 1
ModelName = Annotated[str, Path(pattern=NAME_PATTERN, examples=["cartpole-v1"])]
Selector = Annotated[
    str, Path(pattern=NAME_PATTERN, description="A number, best, latest or an alias", examples=["best"])
]
Reference = Annotated[
    str, Path(description="name, name@7, name@best, name@latest or name@ALIAS", examples=["cartpole-v1"])
]
AliasName = Annotated[str, Path(pattern=NAME_PATTERN, examples=["production"])]
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[int | None, Query(ge=0, le=LARGEST_ID, description="`next` from the page before")]


async def _refuse_unknown_parameters(request: Request) -> None:
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    if unknown := sorted(request.query_params.keys() - set(known)):
        raise InvalidInput(f"{brief(unknown[0])}: unknown query parameter; expected some of {known}")


def router(prefix: str, tag: str) -> APIRouter:
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=JsonRoute,
        responses=documented(401, 403, 404, 409, 413, 422, 503, 507),
        dependencies=[Depends(_refuse_unknown_parameters)],
    )


def documented_body(schema: type[BaseModel], examples: dict[str, Any]) -> dict[str, Any]:
    """For a route that reads its own body. `app` adds the named schema to the document."""
    media = {
        "schema": {"$ref": f"#/components/schemas/{schema.__name__}"},
        "examples": {k: {"value": v} for k, v in examples.items()},
    }
    return {"requestBody": {"required": True, "content": {"application/json": media}}}
