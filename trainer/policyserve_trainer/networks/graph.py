"""Writing networks as an ONNX graph."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from policyserve.schema.spaces import Array
from policyserve_trainer.networks.layers import NORM_EPSILON
from policyserve_trainer.networks.mlp import Layer, Mlp

_OPSET, _IR_VERSION = 19, 9


def _element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    def __init__(self) -> None:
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

    def output(self, name: str, dtype: Any, shape: tuple[int, ...]) -> str:
        """Publish the newest node's result."""
        self.nodes[-1].output[0] = name
        self.outputs.append(helper.make_tensor_value_info(name, _element_type(dtype), ["batch", *shape]))
        return name

    def linear(self, value: str, layer: Layer) -> str:
        return self.op("Gemm", value, layer.weight.astype(np.float32), layer.bias.astype(np.float32))

    def hidden(self, value: str, network: Mlp) -> str:
        for layer in network.layers[:-1]:
            value = self.linear(value, layer)
            if network.layer_norm:
                value = self.op("LayerNormalization", value, np.ones_like(layer.bias), epsilon=NORM_EPSILON)
            value = self.op("Relu", value)
        return value

    def serialise(self, metadata: dict[str, str]) -> bytes:
        graph = helper.make_graph(self.nodes, "policy", self.inputs, self.outputs, self.constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="policyserve")
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString(deterministic=True))
