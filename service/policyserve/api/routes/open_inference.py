"""The Open Inference Protocol's routes."""

from importlib.metadata import version as package_version
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from policyserve.api.queries import open_inference
from policyserve.api.queries.policy_cache import Served
from policyserve.api.routes.parameters import Reference, Selector, documented_body
from policyserve.api.routes.queries import OBSERVATION, answer
from policyserve.api.service import Service, ServiceDependency
from policyserve.errors import STATUS_CODES, Unavailable
from policyserve.registry import versions


class ProtocolError(BaseModel):
    error: str


router = APIRouter(
    prefix="/v2",
    tags=["open inference protocol"],
    responses={status: {"model": ProtocolError} for status in STATUS_CODES.values()},
)


class Tensor(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class OutputTensor(Tensor):
    data: list[Any] | None = None


class InferenceReply(BaseModel):
    model_name: str
    model_version: str
    outputs: list[OutputTensor]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str = "onnx_onnxv1"
    inputs: list[Tensor]
    """Those that are required. A discrete policy also takes an `action_mask` where it needs none."""
    outputs: list[Tensor]


_INPUTS = [{"name": "observation", "shape": [1, 4], "datatype": "FP32", "data": OBSERVATION}]
_BODY = documented_body(open_inference.InferenceRequest, {"one": {"inputs": _INPUTS}})


@router.post("/models/{ref}/infer", response_model=InferenceReply, openapi_extra=_BODY)
async def infer(ref: Reference, request: Request) -> Response:
    return await answer("infer", ref, request)


@router.post("/models/{ref}/versions/{n}/infer", name="infer", response_model=InferenceReply, openapi_extra=_BODY)
async def infer_version(ref: Reference, n: str, request: Request) -> Response:
    return await answer("infer", f"{ref}@{n}", request)


@router.get("")
def server_metadata() -> dict[str, Any]:
    return {"name": "policyserve", "version": package_version("policyserve"), "extensions": ["binary_tensor_data"]}


@router.get("/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/health/ready")
def server_ready(service: ServiceDependency) -> dict[str, bool]:
    if not service.is_ready():
        raise Unavailable("the service is starting")
    return {"ready": True}


def _served(service: Service, reference: str) -> Served:
    return service.policies.peek(reference) or service.policies.load(reference)


def _metadata(service: Service, reference: str) -> ModelMetadata:
    served = _served(service, reference)
    try:
        numbers = versions.numbers(service.database, served.labels[0])
    except Unavailable:
        # Clients read this before they query, and a loaded policy answers without the registry.
        numbers = [served.version]
    return ModelMetadata.model_validate(
        {
            "name": served.labels[0],
            "versions": [str(number) for number in numbers],
            "inputs": [open_inference.tensor_metadata(leaf) for leaf in open_inference.required_leaves(served.policy)],
            "outputs": [open_inference.tensor_metadata(leaf) for leaf in open_inference.output_leaves(served.policy)],
        }
    )


@router.get("/models/{ref}")
def model_metadata(ref: Reference, service: ServiceDependency) -> ModelMetadata:
    return _metadata(service, ref)


@router.get("/models/{ref}/versions/{n}")
def version_metadata(ref: Reference, n: Selector, service: ServiceDependency) -> ModelMetadata:
    return _metadata(service, f"{ref}@{n}")


@router.get("/models/{ref}/ready")
def model_ready(ref: Reference, service: ServiceDependency) -> dict[str, Any]:
    return {"name": _served(service, ref).labels[0], "ready": True}


@router.get("/models/{ref}/versions/{n}/ready")
def version_ready(ref: Reference, n: Selector, service: ServiceDependency) -> dict[str, Any]:
    return model_ready(f"{ref}@{n}", service)
