"""An agent's whole policy as one ONNX file."""

import math
from typing import NamedTuple

import numpy as np

from policyserve.encoding.actions import Choices, Ranges
from policyserve.policy.file import METADATA_KEY, PolicyMetadata, Signature
from policyserve.schema.spaces import Array
from policyserve_trainer.agents.agent import Agent
from policyserve_trainer.agents.critic import Critic
from policyserve_trainer.networks.graph import Graph
from policyserve_trainer.networks.mlp import Layer, Mlp

_SUPPORT_MARGIN = math.log(0.02)


class Support(NamedTuple):
    """What keeps a discrete policy to its log (after Fujimoto et al., arXiv 1910.01708)."""

    behaviour: Mlp
    """It gives the logits of the log's actions."""
    caution: float
    """The weight of an action's log-probability beside its value, which is in standard deviations of the returns."""

    @staticmethod
    def holds(logits: Array) -> Array:
        """An action is supported where the log took it at least 2% as often as its favourite."""
        return np.asarray(logits - logits.max(axis=1, keepdims=True) > _SUPPORT_MARGIN)


def _head(critic: Critic, mean: bool, shift: float, scale: float) -> Layer:
    """The part of the last layer that gives the means or the quantiles, in the given units."""
    weight, bias = (critic.by_head(array).astype(np.float64) for array in critic.network.online.layers[-1])
    if mean:
        weight, bias = (array[..., critic.mean_from :].mean(axis=-1) for array in (weight, bias))
    else:
        weight, bias = (array[..., : critic.quantiles] for array in (weight, bias))
    return Layer(weight.reshape(len(weight), -1) * scale, bias.ravel() * scale + shift)


def _allowed(graph: Graph, signature: Signature) -> str:
    everything = None if signature.metadata.requires_mask else np.ones((1, signature.heads), np.bool_)
    mask = graph.input("action_mask", np.bool_, ["masks", signature.heads], everything)
    if observed := signature.observed_mask:
        parts = [graph.reshape(graph.cast(leaf.name, leaf.dtype, np.float32), leaf.size) for leaf in observed.leaves]
        needed = graph.op("Gather", graph.op("Concat", *parts, axis=1), observed.flags_needed, axis=1)
        least = graph.op("ReduceMin", needed, np.array([2]), keepdims=0)
        mask = graph.op("And", mask, graph.op("Greater", least, np.array(0, np.float32)))
    return mask


def _kept_to_log(graph: Graph, features: str, values: str, support: Support) -> str:
    logits = graph.linear(graph.hidden(features, support.behaviour), support.behaviour.layers[-1])
    below_favourite = graph.op("Sub", logits, graph.op("ReduceMax", logits, np.array([1])))
    graph.op("Greater", below_favourite, np.array(_SUPPORT_MARGIN, np.float32))
    supported = graph.output("supported", np.bool_, (support.behaviour.sizes[-1],))
    cautious = graph.op("Add", values, graph.op("Mul", below_favourite, np.array(support.caution, np.float32)))
    # Where a mask allows no supported action, the likeliest of the others is taken.
    return graph.op("Where", supported, cautious, graph.op("Mul", below_favourite, np.array(1e30, np.float32)))


def _choose(graph: Graph, values: str, actions: Choices, mask: str) -> None:
    best = graph.op("ArgMax", graph.op("Where", mask, values, np.array(-3e38, np.float32)), axis=1, keepdims=0)
    if not np.array_equal(actions.table, np.arange(actions.count)):
        graph.op("Gather", actions.table, best)
    graph.output("action", np.int64, actions.leaf.shape)


def _steer(graph: Graph, features: str, actor: Mlp, actions: Ranges) -> str:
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


def export(agent: Agent, metadata: PolicyMetadata, critic: Critic, support: Support | None = None) -> bytes:
    """`agent` acts, and `critic`, its own or a settled one, gives the returns."""
    graph, signature = Graph(), Signature(metadata)
    actions, features = signature.actions, agent.encoder.export(graph)
    if isinstance(actions, Choices):
        hidden = graph.hidden(features, agent.policy.online)
        values = graph.linear(hidden, _head(agent.critic, True, 0, 1))
        _choose(
            graph,
            _kept_to_log(graph, features, values, support) if support else values,
            actions,
            _allowed(graph, signature),
        )
        if critic is not agent.critic:
            hidden = graph.hidden(features, critic.network.online)
    else:
        judged = _steer(graph, features, agent.policy.online, actions)
        hidden = graph.hidden(graph.op("Concat", features, judged, axis=1), critic.network.online)

    graph.linear(hidden, _head(critic, True, *critic.units.in_own_units()))
    graph.output("mean", np.float32, (critic.heads,))
    if critic.quantiles:
        quantiles = graph.linear(hidden, _head(critic, False, *critic.units.in_own_units()))
        graph.reshape(quantiles, critic.heads, critic.quantiles)
        graph.output("quantiles", np.float32, (critic.heads, critic.quantiles))
    return graph.serialise({METADATA_KEY: metadata.model_dump_json()})
