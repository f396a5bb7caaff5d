"""A learner's whole policy as one ONNX file."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from policyserve.actions import Choices, Ranges
from policyserve.codec import ObservationCodec
from policyserve.policy.file import METADATA_KEY, PolicyMetadata, Signature
from policyserve.spaces import Array
from policyserve_trainer.learning.behaviour import SUPPORT_MARGIN
from policyserve_trainer.learning.critic import Critic
from policyserve_trainer.learning.ddpg import Ddpg
from policyserve_trainer.learning.learner import Learner
from policyserve_trainer.learning.network import NORM_EPSILON, Layer, Mlp
from policyserve_trainer.learning.normaliser import Normaliser

_OPSET, _IR_VERSION = 19, 9


def _element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class _Graph:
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


def _features(graph: _Graph, codec: ObservationCodec, normaliser: Normaliser) -> str:
    parts = []
    for leaf in codec.leaves:
        value = graph.input(leaf.name, leaf.dtype, ["batch", *leaf.shape])
        if len(leaf.shape) != 1:
            value = graph.reshape(value, leaf.size)
        if leaf.categorical:
            categories = [np.arange(low, high + 1) for low, high in zip(leaf.low, leaf.high, strict=True)]
            if leaf.size > 1:
                value = graph.op("Gather", value, np.repeat(np.arange(leaf.size), list(map(len, categories))), axis=1)
            parts.append(graph.cast(graph.op("Equal", value, np.concatenate(categories)), bool, np.float32))
            continue
        # Whatever float32 cannot hold exactly stays in float64 until it has been centred.
        working = np.promote_types(leaf.dtype, np.float32)
        value = graph.cast(value, leaf.dtype, working)
        if normaliser.enabled:
            mean, factor = (values[codec.columns[leaf.name]] for values in normaliser.in_own_units())
            value = graph.op("Sub", value, mean.astype(working))
            value = graph.op("Mul", value, factor.astype(working))
            value = graph.op("Clip", value, np.array(-normaliser.clip, working), np.array(normaliser.clip, working))
        parts.append(graph.cast(value, working, np.float32))
    return parts[0] if len(parts) == 1 else graph.op("Concat", *parts, axis=1)


def _head(critic: Critic, mean: bool, shift: float, scale: float) -> Layer:
    """The part of the last layer that gives the means or the quantiles, in the given units."""
    weight, bias = (critic.by_head(array).astype(np.float64) for array in critic.network.online.layers[-1])
    if mean:
        weight, bias = (array[..., critic.mean_from :].mean(axis=-1) for array in (weight, bias))
    else:
        weight, bias = (array[..., : critic.quantiles] for array in (weight, bias))
    return Layer(weight.reshape(len(weight), -1) * scale, bias.ravel() * scale + shift)


def _allowed(graph: _Graph, signature: Signature) -> str:
    everything = None if signature.metadata.requires_mask else np.ones((1, signature.heads), np.bool_)
    mask = graph.input("action_mask", np.bool_, ["masks", signature.heads], everything)
    if observed := signature.observed_mask:
        parts = [graph.reshape(graph.cast(leaf.name, leaf.dtype, np.float32), leaf.size) for leaf in observed.leaves]
        needed = graph.op("Gather", graph.op("Concat", *parts, axis=1), observed.flags_needed, axis=1)
        least = graph.op("ReduceMin", needed, np.array([2]), keepdims=0)
        mask = graph.op("And", mask, graph.op("Greater", least, np.array(0, np.float32)))
    return mask


def _choose(graph: _Graph, hidden: str, critic: Critic, actions: Choices, mask: str) -> None:
    values = graph.linear(hidden, _head(critic, True, 0, 1))
    best = graph.op("ArgMax", graph.op("Where", mask, values, np.array(-3e38, np.float32)), axis=1, keepdims=0)
    if not np.array_equal(actions.table, np.arange(actions.count)):
        graph.op("Gather", actions.table, best)
    graph.output("action", np.int64, actions.leaf.shape)


def _steer(graph: _Graph, features: str, actor: Mlp, actions: Ranges) -> str:
    """Publish the action, and give the encoded action for the critic to judge: the candidate, or else its own."""
    leaf = actions.leaf
    working = np.promote_types(leaf.dtype, np.float32)
    value = graph.op("Tanh", graph.linear(graph.hidden(features, actor), actor.layers[-1]))
    value = graph.op("Mul", graph.cast(value, np.float32, working), actions.radius.astype(working))
    value = graph.op("Add", value, actions.centre.astype(working))
    value = graph.op("Min", graph.op("Max", value, actions.low.astype(working)), actions.high.astype(working))
    value = graph.cast(graph.op("Round", value) if actions.whole else value, working, leaf.dtype)
    if len(leaf.shape) != 1:
        graph.reshape(value, *leaf.shape)
    own = graph.output("action", leaf.dtype, leaf.shape)

    nothing = np.zeros((0, *leaf.shape), leaf.dtype)
    candidate = graph.input("candidate_action", leaf.dtype, ["candidates", *leaf.shape], nothing)
    both = graph.op("Concat", candidate, own, axis=0)
    judged = graph.op("Slice", both, np.array([0]), graph.op("Shape", own, end=1))
    judged = graph.op(
        "Sub", graph.cast(graph.reshape(judged, leaf.size), leaf.dtype, working), actions.centre.astype(working)
    )
    return graph.cast(graph.op("Mul", judged, actions.inverse_radius.astype(working)), working, np.float32)


def export(learner: Learner, metadata: PolicyMetadata, critic: Critic, behaviour: Mlp | None = None) -> bytes:
    """`learner` acts, and `critic`, its own or a settled one, gives the returns. `behaviour` models a log."""
    graph, signature = _Graph(), Signature(metadata)
    actions, features = signature.actions, _features(graph, signature.observations, learner.normaliser)
    if isinstance(actions, Choices):
        hidden = graph.hidden(features, learner.critic.network.online)
        _choose(graph, hidden, learner.critic, actions, _allowed(graph, signature))
        if critic is not learner.critic:
            hidden = graph.hidden(features, critic.network.online)
    else:
        assert isinstance(learner, Ddpg)
        judged = _steer(graph, features, learner.actor.online, actions)
        hidden = graph.hidden(graph.op("Concat", features, judged, axis=1), critic.network.online)

    graph.linear(hidden, _head(critic, True, *critic.units.in_own_units()))
    graph.output("mean", np.float32, (critic.heads,))
    if critic.quantiles:
        quantiles = graph.linear(hidden, _head(critic, False, *critic.units.in_own_units()))
        graph.reshape(quantiles, critic.heads, critic.quantiles)
        graph.output("quantiles", np.float32, (critic.heads, critic.quantiles))
    if behaviour is not None:
        logits = graph.linear(graph.hidden(features, behaviour), behaviour.layers[-1])
        favourite = graph.op("ReduceMax", logits, np.array([1]))
        graph.op("Greater", graph.op("Sub", logits, favourite), np.array(SUPPORT_MARGIN, np.float32))
        graph.output("supported", np.bool_, (critic.heads,))

    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="policyserve",
    )
    helper.set_model_props(model, {METADATA_KEY: metadata.model_dump_json()})
    return bytes(model.SerializeToString(deterministic=True))
