"""The Open Inference Protocol (v2 REST) with Triton's binary tensors: its requests, replies and model metadata."""

import math
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, Field

from policyserve.api.bodies import parse_json, too_large
from policyserve.api.problems import Reply
from policyserve.api.queries import rendering
from policyserve.api.queries.policy_cache import Served
from policyserve.encoding.observations import Leaf
from policyserve.errors import InvalidInput, brief
from policyserve.policy.answers import next_memory
from policyserve.policy.file import Prediction, Signature
from policyserve.policy.query import Query, QueryLimits, attach_masks, require_distributions
from policyserve.schema.refusals import validated
from policyserve.schema.spaces import Array

_HEADER_LENGTH = b"inference-header-content-length"
_DTYPES: dict[str, np.dtype[Any]] = {"BOOL": np.dtype(np.bool_)} | {
    f"{name}{bits}": np.dtype(f"<{kind}{bits // 8}")
    for name, kind, sizes in (("UINT", "u", (8, 16, 32, 64)), ("INT", "i", (8, 16, 32, 64)), ("FP", "f", (16, 32, 64)))
    for bits in sizes
}
_DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    parameters: dict[str, Any] | None = None

    def parameter(self, name: str, default: Any = None) -> Any:
        return (self.parameters or {}).get(name, default)


class RequestInput(_Part):
    name: str
    shape: list[int] = Field(max_length=9)
    datatype: str
    data: Any = None


class RequestOutput(_Part):
    name: str


class InferenceRequest(_Part):
    id: str | None = Field(default=None, max_length=1000)
    model_name: str | None = None
    inputs: list[RequestInput]
    outputs: list[RequestOutput] | None = None


@dataclass(frozen=True)
class Parsed:
    id: str | None
    query: Query
    binary: dict[str, bool]
    """The outputs that are wanted, and whether each goes as bytes."""


def _row_leaves(policy: Signature) -> list[Leaf]:
    return policy.observations.leaves + [policy.history.leaf] * policy.metadata.requires_memory


def input_leaves(policy: Signature) -> list[Leaf]:
    return _row_leaves(policy) + ([policy.masks.leaf] if policy.masks else [])


def required_leaves(policy: Signature) -> list[Leaf]:
    return input_leaves(policy) if policy.metadata.requires_mask else _row_leaves(policy)


def output_leaves(policy: Signature) -> list[Leaf]:
    quantiles = Leaf.of_type("quantiles", (policy.heads, policy.metadata.quantiles or 1), "float32")
    flags = [Leaf.of_type(name, shape, "bool") for name, shape in (("supported", (policy.heads,)), ("familiar", ()))]
    described = [quantiles, *(leaf for leaf in flags if leaf.name in policy.metadata.flags)]
    memory = [replace(policy.history.leaf, name="next_memory")] * policy.metadata.requires_memory
    return [policy.actions.leaf, *(described if policy.metadata.quantiles else ()), *memory]


def tensor_metadata(leaf: Leaf, batch: int = -1) -> dict[str, Any]:
    return {"name": leaf.name, "datatype": _DATATYPES[leaf.dtype], "shape": [batch, *leaf.shape]}


def text_size(body: bytes, headers: dict[bytes, bytes]) -> float:
    """How much JSON there may be to parse."""
    if b"content-encoding" in headers:
        return len(body) * 100
    stated = headers.get(_HEADER_LENGTH)
    if stated is not None and not (stated.isdigit() and len(stated) < 12):
        raise InvalidInput(f"Inference-Header-Content-Length: expected a number of bytes, got {brief(stated)}")
    return len(body) if stated is None else int(stated)


def _inflate(body: bytes, limit: int) -> bytes:
    try:
        # These window bits accept both gzip and deflate.
        inflated = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, limit + 1)
    except zlib.error:
        raise InvalidInput("Content-Encoding: expected a body in gzip or deflate, and it is neither") from None
    if len(inflated) > limit:
        raise too_large(limit)
    return inflated


def parse(body: bytes, headers: dict[bytes, bytes], policy: Signature, limits: QueryLimits) -> Parsed:
    if headers.pop(b"content-encoding", b"identity") != b"identity":
        body = _inflate(body, limits.body_bytes)
    split = int(text_size(body, headers))
    request = validated(InferenceRequest, parse_json(body[:split]))

    offered = {leaf.name: leaf for leaf in output_leaves(policy)}
    by_default = bool(request.parameter("binary_data_output"))
    binary = {output.name: bool(output.parameter("binary_data", by_default)) for output in request.outputs or ()}
    for name in binary.keys() - offered.keys():
        if name == "quantiles":
            require_distributions(policy)
        raise InvalidInput(f"outputs: expected some of {list(offered)}, got {brief(name)}")
    binary = binary or {name: by_default for name in offered if name not in policy.metadata.flags}
    numbers_each = sum(offered[name].size for name in binary)

    leaves, feeds, rest = {leaf.name: leaf for leaf in input_leaves(policy)}, {}, memoryview(body)[split:]
    for tensor in request.inputs:
        if tensor.name not in leaves or tensor.name in feeds:
            raise InvalidInput(f"inputs: expected each of {list(leaves)} at most once, got {brief(tensor.name)}")
        limits.require(_rows(tensor, leaves[tensor.name]), numbers_each)
        feeds[tensor.name], rest = _read_tensor(tensor, leaves[tensor.name], rest)
    masks = policy.masks.from_flat(feeds.pop("action_mask")) if policy.masks and "action_mask" in feeds else None
    counts = {leaf.name: len(feeds.get(leaf.name, ())) for leaf in _row_leaves(policy)}
    if 0 in counts.values() or len(set(counts.values())) > 1:
        raise InvalidInput(f"inputs: expected the same number of rows, at least one, in each; got {counts}")
    query = Query(feeds, max(counts.values()), False, numbers_each)
    attach_masks(query, policy, masks, lambda index: f"action_mask[{index}]")
    return Parsed(request.id, query, binary)


def _rows(tensor: RequestInput, leaf: Leaf) -> int:
    shape = tuple(tensor.shape)
    if shape == leaf.shape:
        return 1
    if not shape or shape[0] < 1 or shape[1:] not in (leaf.shape, leaf.shape or (1,)):
        raise InvalidInput(f"{leaf.name}: expected the shape {[-1, *leaf.shape]}, got {brief(tensor.shape)}")
    return shape[0]


def _read_tensor(tensor: RequestInput, leaf: Leaf, rest: memoryview) -> tuple[Array, memoryview]:
    def place(index: int) -> str:
        return f"{leaf.name}[{index}]"

    if (dtype := _DTYPES.get(tensor.datatype)) is None:
        raise InvalidInput(f"{leaf.name}: expected the datatype {_DATATYPES[leaf.dtype]}, got {brief(tensor.datatype)}")
    count = math.prod(tensor.shape)
    if (size := tensor.parameter("binary_data_size")) is not None:
        if type(size) is not int or size != count * dtype.itemsize or size > len(rest):
            raise InvalidInput(
                f"{leaf.name}: its shape needs {count * dtype.itemsize} bytes, but binary_data_size is {brief(size)} "
                f"and {len(rest)} are left"
            )
        values = np.frombuffer(rest[:size], np.uint8 if dtype.kind == "b" else dtype)
        # A copy, because the bytes follow text of any length and may not be aligned.
        return leaf.check(values.copy(), place), rest[size:]
    data = tensor.data
    nested = type(data) is list and data and type(data[0]) is list
    shape = tensor.shape if nested else [count]
    whole = Leaf.of_type(leaf.name, shape, "uint8" if dtype.kind == "b" else "float64")
    return leaf.check(whole.decode([data], lambda _: f"{leaf.name}.data"), place), rest


class InferenceAnswer:
    def __init__(self, served: Served, request: Parsed) -> None:
        self._served, self._request = served, request
        self.query, self.predicts = request.query, not request.binary.keys() <= {"action", "next_memory"}
        self._parts: dict[str, list[bytes]] = {name: [] for name in request.binary}

    def add(self, part: Query, outputs: Array | Prediction) -> None:
        arrays = outputs._asdict() if isinstance(outputs, Prediction) else {"action": outputs}
        if "next_memory" in self._parts:
            arrays["next_memory"] = next_memory(self._served.policy, part, arrays["action"])
        for name, parts in self._parts.items():
            array = arrays[name]
            if not np.isfinite(array).all():
                raise rendering.overflow()
            parts.append(array.tobytes() if self._request.binary[name] else rendering.listed(array.ravel()))

    def finish(self) -> Reply:
        request, (name, version) = self._request, self._served.labels
        leaves = {leaf.name: leaf for leaf in output_leaves(self._served.policy)}
        outputs, tails = [], []
        for output, parts in self._parts.items():
            outputs.append(tensor_metadata(leaves[output], request.query.count))
            if request.binary[output]:
                tails += parts
                outputs[-1]["parameters"] = {"binary_data_size": sum(map(len, parts))}
            else:
                outputs[-1]["data"] = orjson.Fragment(b"[%b]" % b",".join(parts))
        identity = {"model_name": name, "model_version": version} | ({} if request.id is None else {"id": request.id})
        text = orjson.dumps(identity | {"outputs": outputs})
        if not tails:
            return Reply(200, text, rendering.JSON)
        headers = [(b"content-type", b"application/octet-stream"), (_HEADER_LENGTH, b"%d" % len(text))]
        return Reply(200, b"".join([text, *tails]), headers)
