"""The application: FastAPI's routes behind the gate."""

import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from policyserve.api.http.middleware import Middleware
from policyserve.api.live.intake import ExperiencePost
from policyserve.api.problems import explain, problem, reply_to
from policyserve.api.queries.open_inference import InferenceRequest
from policyserve.api.routes import experience, jobs, models, operations, queries
from policyserve.api.routes.pages import add_pages
from policyserve.api.service import Service
from policyserve.errors import PolicyServeError

_SELF_READ_BODIES = (queries.ActRequest, queries.QuantilesRequest, InferenceRequest, ExperiencePost)


class _Routes(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        components = document["components"]
        bodies = [(body, "validation") for body in _SELF_READ_BODIES]
        _, schemas = models_json_schema(bodies, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]
        components["schemas"] |= schemas["$defs"]
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"token": []}, {}]}


async def _error_reply(request: Request, error: Exception) -> Response:
    path, headers = request.scope["path"], {}
    match error:
        case PolicyServeError():
            reply = reply_to(path, error)
        case RequestValidationError():
            reply = problem(path, 422, explain(error.errors()))
        case HTTPException():
            reply = problem(path, error.status_code, f"{error.detail}: /docs lists the routes and their methods")
            headers = dict(error.headers or {})
    return Response(
        reply.body, reply.status, headers | {name.decode(): value.decode() for name, value in reply.headers}
    )


def create_app(service: Service) -> ASGIApp:
    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with service.running():
            yield

    routes = _Routes(
        title="policyserve",
        summary="Train reinforcement-learning policies, and query their actions and return distributions.",
        version=version("policyserve"),
        # Relative to the document, so that /docs calls the right address under a proxy's path prefix.
        servers=[{"url": "./"}],
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        exception_handlers=dict.fromkeys((PolicyServeError, RequestValidationError, HTTPException), _error_reply),
    )
    routes.state.service = service
    for router in (jobs.router, queries.router, models.router, experience.router, queries.protocol, operations.router):
        routes.include_router(router)
    add_pages(routes)
    gate = Middleware(routes, service)
    if origins := service.settings.cors_origins:
        return CORSMiddleware(gate, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["retry-after"])
    return gate
