"""Writing a policy file's ONNX graph, and the parts of it that keep actions to their space and to the mask."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from policyserve.encoding.actions import Choices, Ranges
from policyserve.policy.file import Signature
from policyserve.schema.spaces import Array

_OPSET, _IR_VERSION = 19, 9


def _element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    def __init__(self, opset: int = _OPSET, ir_version: int = _IR_VERSION) -> None:
        self._opset, self._ir_version = opset, ir_version
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def constant(self, array: Array, name: str | None = None) -> str:
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise FloatingPointError("the policy's weights are not finite: lower the learning rate")
        self.constants.append(numpy_helper.from_array(array, name or f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def op(self, kind: str, *operands: str | Array, **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        self.nodes.append(helper.make_node(kind, names, [f"value{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def cast(self, value: str, source: Any, target: Any) -> str:
        return value if np.dtype(source) == target else self.op("Cast", value, to=_element_type(target))

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, np.array([-1, *shape]))

    def input(self, name: str, dtype: Any, shape: list[Any], default: Array | None = None) -> str:
        """An input with a default may be left out of a call."""
        self.inputs.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))
        return name if default is None else self.constant(default, name)

    def named(self, name: str) -> str:
        """Rename the newest node's result."""
        self.nodes[-1].output[0] = name
        return name

    def output(self, name: str, dtype: Any, shape: tuple[int, ...]) -> str:
        """Publish the newest node's result."""
        self.outputs.append(helper.make_tensor_value_info(name, _element_type(dtype), ["batch", *shape]))
        return self.named(name)

    def serialise(self, metadata: dict[str, str]) -> bytes:
        graph = helper.make_graph(self.nodes, "policy", self.inputs, self.outputs, self.constants)
        opsets = [helper.make_opsetid("", self._opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=self._ir_version, producer_name="policyserve")
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString(deterministic=True))


def allowed_actions(graph: Graph, signature: Signature) -> str:
    """Add the input `action_mask`, and give it narrowed by the mask that the observation holds, if any."""
    everything = None if signature.metadata.requires_mask else np.ones((1, signature.heads), np.bool_)
    mask = graph.input("action_mask", np.bool_, ["masks", signature.heads], everything)
    if observed := signature.observed_mask:
        parts = [graph.reshape(graph.cast(leaf.name, leaf.dtype, np.float32), leaf.size) for leaf in observed.leaves]
        flags = graph.op("Greater", graph.op("Concat", *parts, axis=1), np.array(0, np.float32))
        for columns in observed.flags_needed.T:
            mask = graph.op("And", mask, graph.op("Gather", flags, columns, axis=1))
    return mask


def publish_best(graph: Graph, values: str, actions: Choices, mask: str) -> str:
    """Publish as `action` the allowed one with the highest of these float32 values, and give its number."""
    best = graph.op("ArgMax", graph.op("Where", mask, values, np.array(-3e38, np.float32)), axis=1, keepdims=0)
    if np.array_equal(actions.table, np.arange(actions.count)):
        return graph.output("action", np.int64, actions.leaf.shape)
    graph.op("Gather", actions.table, best)
    graph.output("action", np.int64, actions.leaf.shape)
    return best


def publish_within_bounds(graph: Graph, value: str, dtype: Any, actions: Ranges) -> str:
    """Publish as `action` these flat values in the environment's units, kept to the space."""
    value = graph.op("Min", graph.op("Max", value, actions.low.astype(dtype)), actions.high.astype(dtype))
    value = graph.cast(graph.op("Round", value) if actions.whole else value, dtype, actions.leaf.dtype)
    if len(actions.leaf.shape) != 1:
        graph.reshape(value, *actions.leaf.shape)
    return graph.output("action", actions.leaf.dtype, actions.leaf.shape)
