"""Trying a version on a share of an alias's episodes."""

from typing import Annotated

from fastapi import Query

from policyserve.api.routes import parameters
from policyserve.api.routes.parameters import AliasName, Cursor, Limit, ModelName
from policyserve.api.service import ServiceDependency
from policyserve.registry import aliases, canaries
from policyserve.schema.canaries import Canary, CanaryRequest
from policyserve.schema.responses import Page

router = parameters.router("/v1/models/{name}", "canaries")
CanaryId = Annotated[int | None, Query(ge=1, description="Gives a 409 if this canary has been replaced or promoted")]


@router.put("/aliases/{alias}/canary")
def start_canary(name: ModelName, alias: AliasName, body: CanaryRequest, service: ServiceDependency) -> Canary:
    """With the running canary's version and share, it changes only `promote`. Otherwise the evidence starts afresh."""
    aliases.require_settable(alias)
    service.policies.require_sound(name, body.version)
    canary = canaries.put(service.database, name, alias, body.version, body)
    service.follow_own_change()
    return canary


@router.get("/aliases/{alias}/canary")
def get_canary(name: ModelName, alias: AliasName, service: ServiceDependency) -> Canary:
    """The alias's newest canary, which may have ended."""
    canary = canaries.get(service.database, name, alias)
    service.policies.refresh()
    return canary


@router.delete("/aliases/{alias}/canary", status_code=204)
def stop_canary(name: ModelName, alias: AliasName, service: ServiceDependency, id: CanaryId = None) -> None:
    """Episodes that have begun stay with their version. Safe to repeat."""
    canaries.stop(service.database, name, alias, id)
    service.follow_own_change()


@router.get("/canaries")
def list_canaries(
    name: ModelName, service: ServiceDependency, cursor: Cursor = None, limit: Limit = 20
) -> Page[Canary]:
    """Of all the model's aliases, newest first."""
    return canaries.page(service.database, name, cursor, limit)
