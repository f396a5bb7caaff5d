"""The query routes as the OpenAPI document shows them, and the inference protocol's other routes.

The gate answers every POST here before FastAPI's routing sees it.
"""

from importlib.metadata import version as package_version
from typing import Annotated, Any

from fastapi import APIRouter, Path
from pydantic import BaseModel, Field

from policyserve.api.queries import open_inference
from policyserve.api.queries.policy_cache import Served
from policyserve.api.routes import parameters
from policyserve.api.routes.parameters import Selector, documented_body
from policyserve.api.service import Service, ServiceDependency
from policyserve.errors import STATUS_CODES, Unavailable
from policyserve.registry import version_numbers
from policyserve.schema.responses import View
from policyserve.schema.spaces import Share, Value

router = parameters.router("/v1/models", "queries")


class ProtocolError(BaseModel):
    error: str


protocol = APIRouter(
    prefix="/v2",
    tags=["open inference protocol"],
    responses={status: {"model": ProtocolError} for status in STATUS_CODES.values()},
)

Reference = Annotated[
    str, Path(description="name, name@7, name@best, name@latest or name@ALIAS", examples=["cartpole-v1"])
]
_OBSERVATION = [0.0, 0.1, 0.0, -0.2]


class Risk(Value):
    alpha: Share
    """Choose the action with the best mean over this worst share of its outcomes."""


class ActRequest(Value):
    observation: Any = None
    """In the environment's own units and shapes. Send this or `observations`."""
    observations: list[Any] | None = Field(default=None, min_length=1)
    action_mask: list[Any] | None = None
    """QR-DQN: true or 1 for each allowed action."""
    action_masks: list[list[Any]] | None = None
    explore: Share | None = None
    """QR-DQN: the chance of a random action. DDPG: noise, as a share of the action range."""
    risk: Risk | None = None


class QuantilesRequest(ActRequest):
    alpha: Share | None = None
    """The tail for `value_at_risk` and `cvar`: 0.1 by default, and at least 1/N."""
    candidate_actions: list[Any] | None = Field(default=None, min_length=1)
    """DDPG: actions to judge at every observation, instead of the policy's own."""


class ActReply(View):
    model: str
    version: int
    action: Any = None
    actions: list[Any] | None = None


class Distribution(View):
    action: Any
    quantiles: list[float]
    """Sorted locations of the discounted return, at `taus`."""
    mean: float
    std: float
    value_at_risk: float
    """The lower `alpha`-quantile: higher is better."""
    cvar: float


class Result(View):
    action: Any
    distributions: list[Distribution]


class QuantilesReply(View):
    model: str
    version: int
    gamma: float
    alpha: float
    taus: list[float]
    settled: bool
    action: Any = None
    distributions: list[Distribution] | None = None
    results: list[Result] | None = None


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


def _answered_by_the_gate(ref: Reference) -> None:
    raise AssertionError("the gate answers queries")


def _versioned(ref: Reference, n: Selector) -> None:
    _answered_by_the_gate(ref)


_EXAMPLES = {"one": {"observation": _OBSERVATION}, "a batch": {"observations": [_OBSERVATION, _OBSERVATION]}}
for _route, _request, _reply in (("act", "ActRequest", ActReply), ("quantiles", "QuantilesRequest", QuantilesReply)):
    _body = documented_body(_request, _EXAMPLES)
    router.post(f"/{{ref}}/{_route}", name=_route, response_model=_reply, openapi_extra=_body)(_answered_by_the_gate)

_INPUTS = [{"name": "observation", "shape": [1, 4], "datatype": "FP32", "data": _OBSERVATION}]
_INFER: dict[str, Any] = {
    "name": "infer",
    "response_model": InferenceReply,
    "openapi_extra": documented_body("InferenceRequest", {"one": {"inputs": _INPUTS}}),
}
protocol.post("/models/{ref}/infer", **_INFER)(_answered_by_the_gate)
protocol.post("/models/{ref}/versions/{n}/infer", **_INFER)(_versioned)


@protocol.get("")
def server_metadata() -> dict[str, Any]:
    return {"name": "policyserve", "version": package_version("policyserve"), "extensions": ["binary_tensor_data"]}


@protocol.get("/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@protocol.get("/health/ready")
def server_ready(service: ServiceDependency) -> dict[str, bool]:
    if not service.is_ready():
        raise Unavailable("the service is starting")
    return {"ready": True}


def _served(service: Service, reference: str) -> Served:
    return service.policies.peek(reference) or service.policies.load(reference)


def _metadata(service: Service, reference: str) -> ModelMetadata:
    served = _served(service, reference)
    try:
        numbers = version_numbers.of_model(service.database, served.labels[0])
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


@protocol.get("/models/{ref}")
def model_metadata(ref: Reference, service: ServiceDependency) -> ModelMetadata:
    return _metadata(service, ref)


@protocol.get("/models/{ref}/versions/{n}")
def version_metadata(ref: Reference, n: Selector, service: ServiceDependency) -> ModelMetadata:
    return _metadata(service, f"{ref}@{n}")


@protocol.get("/models/{ref}/ready")
def model_ready(ref: Reference, service: ServiceDependency) -> dict[str, Any]:
    return {"name": _served(service, ref).labels[0], "ready": True}


@protocol.get("/models/{ref}/versions/{n}/ready")
def version_ready(ref: Reference, n: Selector, service: ServiceDependency) -> dict[str, Any]:
    return model_ready(f"{ref}@{n}", service)
