"""The nodes around an imported graph that give it a policy file's inputs, and keep its actions to the space."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper
from onnx.utils import Extractor

from policyserve.encoding.actions import Choices, Ranges
from policyserve.encoding.masks import MASK_KEY
from policyserve.encoding.observations import Leaf
from policyserve.errors import InvalidInput, brief
from policyserve.policy.file import METADATA_KEY, Policy, PolicyMetadata, Signature
from policyserve.policy.graph import Graph, allowed_actions, publish_best, publish_within_bounds
from policyserve.policy.importing.screening import opset_of
from policyserve.policy.importing.trial import sample_feeds, try_out
from policyserve.schema.spaces import Array

_PREFIX = "imported/"
# From here on, a constant need not be listed as an input.
_OLDEST_IR_VERSION = 7
# Below every real score, and above that of a forbidden action.
_LOWEST_SCORE = np.array(-1e38, np.float32)


def adapt(model: onnx.ModelProto, metadata: PolicyMetadata) -> tuple[bytes, PolicyMetadata]:
    defaults = {tensor.name for tensor in model.graph.initializer}
    inputs = {value.name: value for value in model.graph.input if value.name not in defaults - {MASK_KEY}}
    sources = _match_inputs(list(inputs), Signature(metadata))
    metadata = metadata.model_copy(update={"requires_mask": None in sources.values() and MASK_KEY not in defaults})
    signature, graph = Signature(metadata), Graph(opset_of(model), max(model.ir_version, _OLDEST_IR_VERSION))

    for leaf in signature.observations.leaves:
        graph.input(leaf.name, leaf.dtype, ["batch", *leaf.shape])
    mask = allowed_actions(graph, signature) if signature.masks else ""
    for name, source in sources.items():
        _connect(graph, source or Leaf.of_type(mask, (signature.heads,), "bool"), inputs[name])
    output = _embed(graph, model, list(sources))

    feeds = sample_feeds(signature)
    graph.outputs = [helper.make_empty_tensor_value_info(output)]
    tried = try_out(graph.serialise({}), feeds)
    graph.outputs = []
    if isinstance(signature.actions, Choices):
        publish_best(graph, _scores(graph, output, tried, signature.actions), signature.actions, mask)
    else:
        _publish_amounts(graph, output, tried, signature.actions)
    file = graph.serialise({METADATA_KEY: metadata.model_dump_json()})
    Policy(file).act(feeds)
    return file, metadata


def _match_inputs(names: list[str], signature: Signature) -> dict[str, Leaf | None]:
    """For each of the file's inputs, the part of the observation that feeds it, or None for the mask."""
    leaves = signature.observations.leaves
    known: dict[str, Leaf | None] = {MASK_KEY: None} if signature.masks else {}
    known |= {leaf.name.removeprefix("observation."): leaf for leaf in leaves} | {leaf.name: leaf for leaf in leaves}
    if len(leaves) == 1 and len(others := set(names) - {MASK_KEY}) == 1:
        known[others.pop()] = leaves[0]
    if not any(map(known.get, names)) or not set(names) <= known.keys():
        expected = [leaf.name for leaf in leaves]
        raise InvalidInput(f"the file has the inputs {brief(names)}, but this model's observation is {brief(expected)}")
    return {name: known[name] for name in names}


def _same_but_for_ones(first: Any, second: Any) -> bool:
    """Axes of length 1 change no value's place, so (batch,) and (batch, 1) are as good as each other."""
    return [size for size in first if size != 1] == [size for size in second if size != 1]


def _connect(graph: Graph, source: Leaf, target: onnx.ValueInfoProto) -> None:
    tensor = target.type.tensor_type
    dtype, declared = helper.tensor_dtype_to_np_dtype(tensor.elem_type), [axis.dim_value for axis in tensor.shape.dim]
    shape = declared[1:]
    # An axis without a length, which reads as 0, takes the model's.
    if len(shape) == len(source.shape):
        shape = [size or own for size, own in zip(shape, source.shape, strict=True)]
    if not declared or not _same_but_for_ones(shape, source.shape):
        raise InvalidInput(
            f"the input {brief(target.name)} has the shape {[size or 'any' for size in declared]}, "
            f"but this model needs {['batch', *source.shape]}"
        )
    if dtype.kind != "f" and not _holds(dtype, source):
        raise InvalidInput(f"the input {brief(target.name)} is {dtype}, which cannot hold this model's {source.dtype}")
    graph.reshape(graph.cast(source.name, source.dtype, dtype), *shape)
    graph.named(_PREFIX + target.name)


def _holds(dtype: np.dtype[Any], leaf: Leaf) -> bool:
    if dtype.kind not in "biu" or leaf.dtype.kind == "f":
        return False
    room = Leaf.of_type(leaf.name, (), dtype.name)
    return bool(room.low <= leaf.low.min() and leaf.high.max() <= room.high)


def _embed(graph: Graph, model: onnx.ModelProto, inputs: list[str]) -> str:
    """Add the nodes that lead to the file's action, and give its name."""
    outputs = [value.name for value in model.graph.output]
    if "action" not in outputs and len(outputs) > 1:
        raise InvalidInput(f'the file has the outputs {brief(outputs)}: name the one that holds the action "action"')
    output = "action" if "action" in outputs else outputs[0]
    needed = compose.add_prefix_graph(Extractor(model).extract_model(inputs, [output]).graph, _PREFIX)
    fed = {value.name for value in needed.input}
    graph.nodes += needed.node
    graph.constants += [tensor for tensor in needed.initializer if tensor.name not in fed]
    return _PREFIX + output


def _require_shape(tried: Array, leaf: Leaf, alternative: str = "") -> None:
    if not _same_but_for_ones(tried.shape[1:], leaf.shape):
        raise InvalidInput(
            f"the file gives the shape {['batch', *tried.shape[1:]]}, "
            f"but this model's action has the shape {['batch', *leaf.shape]}{alternative}"
        )


def _scores(graph: Graph, output: str, tried: Array, actions: Choices) -> str:
    """A score for each action: the file's own, or else how near that action is to the one that the file gives."""
    leaf = actions.leaf
    if tried.dtype.kind == "f" and math.prod(tried.shape[1:]) == actions.count != leaf.size:
        scores = graph.cast(graph.reshape(output, actions.count), tried.dtype, np.float32)
    else:
        _require_shape(tried, leaf, f", and scores for its actions would have {['batch', actions.count]}")
        leaf.check(tried, lambda _: "the file's action")
        given = graph.cast(graph.reshape(output, 1, leaf.size), tried.dtype, np.float64)
        gaps = graph.op("Abs", graph.op("Sub", given, actions.table.reshape(-1, leaf.size).astype(np.float64)))
        distances = graph.op("ReduceSum", graph.cast(gaps, np.float64, np.float32), np.array([2]), keepdims=0)
        scores = graph.op("Neg", distances)
    # False for NaN too, which would otherwise let a forbidden action win.
    return graph.op("Where", graph.op("Greater", scores, _LOWEST_SCORE), scores, _LOWEST_SCORE)


def _publish_amounts(graph: Graph, output: str, tried: Array, actions: Ranges) -> None:
    _require_shape(tried, actions.leaf)
    working = np.promote_types(actions.leaf.dtype, np.float32)
    value = graph.cast(graph.reshape(output, actions.leaf.size), tried.dtype, working)
    if actions.whole:
        # A float stays NaN, which a query refuses. An integer cannot, and would become any number at all.
        value = graph.op("Where", graph.op("IsNaN", value), actions.centre.astype(working), value)
    publish_within_bounds(graph, value, working, actions)
