"""The application: FastAPI's routes behind the middleware."""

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
from policyserve.api.problems import problem, reply_to
from policyserve.api.queries.open_inference import InferenceRequest
from policyserve.api.routes import canaries, decisions, experience, jobs, models, open_inference, operations, queries
from policyserve.api.routes.pages import add_pages
from policyserve.api.service import Service
from policyserve.errors import PolicyServeError
from policyserve.schema.decisions import DecisionRequest
from policyserve.schema.queries import ActRequest, QuantilesRequest
from policyserve.schema.refusals import explain

_SELF_READ_BODIES = (ActRequest, QuantilesRequest, DecisionRequest, InferenceRequest, ExperiencePost)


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
    path = request.scope["path"]
    if isinstance(error, RequestValidationError):
        return problem(path, 422, explain(error.errors())).as_response()
    if not isinstance(error, HTTPException):
        return reply_to(path, error).as_response()
    response = problem(
        path, error.status_code, f"{error.detail}: /docs lists the routes and their methods"
    ).as_response()
    response.headers.update(error.headers or {})
    return response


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
        docs=None,
        lifespan=lifespan,
        exception_handlers=dict.fromkeys(
            (Exception, PolicyServeError, RequestValidationError, HTTPException), _error_reply
        ),
    )
    routes.state.service = service
    for module in (queries, decisions, jobs, models, canaries, experience, open_inference, operations):
        routes.include_router(module.router)
    add_pages(routes)
    app = Middleware(routes, service)
    if origins := service.settings.cors_origins:
        return CORSMiddleware(app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["retry-after"])
    return app
