"""What an imported graph may hold: arithmetic that reads no file, repeats its answers, and always costs the same."""

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import checker, inliner, version_converter

from policyserve.errors import InvalidInput, brief

OLDEST_OPSET = 13
"""Older files are converted to it, since the nodes that are added around a graph are written for it and later ones."""

_OPERATOR_NAMES = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast CastLike Ceil Celu
    Clip Concat Constant ConstantOfShape Conv Cos Cosh CumSum Div Einsum Elu Equal Erf Exp Expand Flatten Floor Gather
    GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GroupNormalization
    HardSigmoid HardSwish Hardmax Identity InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu Less
    LessOrEqual Log LogSoftmax LpNormalization MatMul Max MaxPool Mean Min Mish Mod Mul Neg Not OneHot Or PRelu Pad Pow
    RMSNormalization Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare Relu Reshape Round Selu Shape Sigmoid Sign Sin Sinh Size Slice Softmax Softplus
    Softsign Split Sqrt Squeeze Sub Sum Tan Tanh Tile TopK Transpose Trilu Unsqueeze Where Xor
"""
OPERATORS = frozenset(_OPERATOR_NAMES.split())

_STANDARD_DOMAINS = ("", "ai.onnx")
_RANDOM = ("Random", "Multinomial", "Bernoulli", "Dropout")
# The inputs whose values decide how large an operator's result is.
_SIZING_INPUTS = (
    dict.fromkeys(("ConstantOfShape", "Range"), slice(None))
    | dict.fromkeys(("Expand", "Reshape", "Slice", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze"), slice(1, None))
    | dict.fromkeys((name for name in OPERATORS if name.startswith("Reduce")), slice(1, None))
    | {"OneHot": slice(1, 2), "Pad": slice(1, None, 2)}
)


def screened(file: bytes) -> onnx.ModelProto:
    """The file as one flat graph of allowed operators, without the exporter's notes, which hold its paths."""
    model = onnx.load_from_string(file)
    if not model.graph.output:
        raise InvalidInput("the body is not an ONNX model with an output: send the file's own bytes")
    _check_parts(model)
    checker.check_model(model)
    model = inliner.inline_local_functions(model)
    del model.functions[:]
    if opset_of(model) < OLDEST_OPSET:
        model = version_converter.convert_version(model, OLDEST_OPSET)
    _check_parts(model)
    _require_fixed_sizes(model.graph)
    for part in _parts(model):
        for notes in {"doc_string", "metadata_props"} & set(part.DESCRIPTOR.fields_by_name):
            part.ClearField(notes)
    return model


def opset_of(model: onnx.ModelProto) -> int:
    versions = (int(opset.version) for opset in model.opset_import if opset.domain in _STANDARD_DOMAINS)
    return max(versions, default=OLDEST_OPSET)


def _parts(message: Any) -> Iterator[Any]:
    """Every message within one, so that nothing can hide in a subgraph, a function or an attribute."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _parts(inner)


def _check_parts(model: onnx.ModelProto) -> None:
    functions, refused = {(function.domain, function.name) for function in model.functions}, set()
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location == part.EXTERNAL):
            raise InvalidInput(
                f"the tensor {brief(part.name)} is external data, which is not allowed: "
                "save the model as one file, with external_data=False in torch.onnx.export"
            )
        if isinstance(part, onnx.NodeProto) and (part.domain, part.op_type) not in functions:
            if part.domain not in _STANDARD_DOMAINS:
                refused.add(f"{part.domain}.{part.op_type}")
            elif part.op_type not in OPERATORS:
                refused.add(part.op_type)
    if refused:
        random = any(name.startswith(_RANDOM) for name in refused)
        hint = ": export the policy's deterministic action, in evaluation mode" if random else ""
        raise InvalidInput(f"the file uses operators that are not allowed, {brief(sorted(refused))}{hint}")


def _require_fixed_sizes(graph: onnx.GraphProto) -> None:
    """Otherwise a file could pass its trial, and then fill a server's memory at some other observation."""
    observed = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer} | {"action_mask"}
    for node in graph.node:
        if observed.intersection(node.input[_SIZING_INPUTS.get(node.op_type, slice(0))]):
            raise InvalidInput(
                f"the size of what {node.op_type} gives depends on the observation's values, which is not allowed"
            )
        if node.op_type not in ("Shape", "Size") and observed.intersection(node.input):
            observed.update(filter(None, node.output))
