"""An agent's whole policy as one ONNX file."""

import numpy as np

from policyserve.encoding.actions import Choices, Ranges
from policyserve.encoding.history import History
from policyserve.policy.file import METADATA_KEY, PolicyMetadata, Signature
from policyserve.policy.graph import allowed_actions, publish_best, publish_within_bounds
from policyserve_trainer.agents.agent import Agent
from policyserve_trainer.agents.coverage import Coverage
from policyserve_trainer.agents.critic import Critic
from policyserve_trainer.agents.support import ChoiceSupport, RangeSupport, Support
from policyserve_trainer.networks.graph import Graph
from policyserve_trainer.networks.mlp import Layer, Mlp


def _head(critic: Critic, mean: bool, shift: float, scale: float) -> Layer:
    """The part of the last layer that gives the means or the quantiles, in the given units."""
    weight, bias = (critic.by_head(array).astype(np.float64) for array in critic.network.average.layers[-1])
    if mean:
        weight, bias = (array[..., critic.mean_from :].mean(axis=-1) for array in (weight, bias))
    else:
        weight, bias = (array[..., : critic.quantiles] for array in (weight, bias))
    return Layer(weight.reshape(len(weight), -1) * scale, bias.ravel() * scale + shift)


def _steer(graph: Graph, features: str, actor: Mlp, actions: Ranges) -> tuple[str, str]:
    """Publish the action. Give it, and the one for the critic to judge: the candidate, or else the same."""
    leaf = actions.leaf
    working = np.promote_types(leaf.dtype, np.float32)
    value = graph.op("Tanh", graph.network(features, actor))
    value = graph.op("Mul", graph.cast(value, np.float32, working), actions.radius.astype(working))
    value = graph.op("Add", value, actions.centre.astype(working))
    own = publish_within_bounds(graph, value, working, actions)

    nothing = np.zeros((0, *leaf.shape), leaf.dtype)
    candidate = graph.input("candidate_action", leaf.dtype, ["candidates", *leaf.shape], nothing)
    both = graph.op("Concat", candidate, own, axis=0)
    return own, graph.op("Slice", both, np.array([0]), graph.op("Shape", own, end=1))


def _encoded(graph: Graph, action: str, actions: Ranges) -> str:
    leaf = actions.leaf
    working = np.promote_types(leaf.dtype, np.float32)
    action = graph.cast(graph.reshape(action, leaf.size), leaf.dtype, working)
    action = graph.op("Sub", action, actions.centre.astype(working))
    return graph.cast(graph.op("Mul", action, actions.inverse_radius.astype(working)), working, np.float32)


def _remember(graph: Graph, history: History, action: str) -> None:
    """Publish the memory for the next step, as `History.advance` makes it. A discrete action comes as its number."""
    dtype = history.dtype
    row = [graph.cast(graph.reshape(leaf.name, leaf.size), leaf.dtype, dtype) for leaf in history.observations.leaves]
    if isinstance(history.actions, Choices):
        action = graph.cast(graph.reshape(action, 1), np.int64, dtype)
    else:
        action = graph.cast(_encoded(graph, action, history.actions), np.float32, dtype)
    one = graph.op("Expand", np.ones((1, 1), dtype), graph.op("Shape", graph.slice(action, 0, 1)))
    graph.slice(graph.op("Concat", *row, action, one, "memory", axis=1), 0, history.size)
    graph.output("next_memory", dtype, (history.size,))


def _predict(graph: Graph, hidden: str, critic: Critic, coverage: Coverage | None, best: str | None) -> None:
    """Publish the returns. Where `best` names an action, any that seems better is lowered to a tie with it."""
    units, excess = critic.units.in_own_units(), None

    def publish(name: str, value: str, *shape: int) -> None:
        if coverage:
            graph.op("Clip", value, *(np.array(bound, np.float32) for bound in coverage.returns))
        else:
            graph.op("Identity", value)
        graph.output(name, np.float32, shape)

    mean = graph.linear(hidden, _head(critic, True, *units))
    if best:
        tied = graph.op("Min", mean, graph.op("GatherElements", mean, graph.reshape(best, 1), axis=1))
        mean, excess = tied, graph.op("Sub", mean, tied)
    publish("mean", mean, critic.heads)
    if critic.quantiles:
        quantiles = graph.reshape(graph.linear(hidden, _head(critic, False, *units)), critic.heads, critic.quantiles)
        if excess:
            quantiles = graph.op("Sub", quantiles, graph.reshape(excess, critic.heads, 1))
        publish("quantiles", quantiles, critic.heads, critic.quantiles)


def export(
    agent: Agent, metadata: PolicyMetadata, critic: Critic, coverage: Coverage | None, support: Support | None
) -> bytes:
    """`agent` acts, and `critic`, its own or a settled one, gives the returns."""
    graph, signature, best = Graph(), Signature(metadata), None
    actions, history = signature.actions, signature.history
    for leaf in (*signature.observations.leaves, *[history.leaf] * metadata.requires_memory):
        graph.input(leaf.name, leaf.dtype, ["batch", *leaf.shape])
    features = agent.encoder.export(graph)
    if isinstance(actions, Choices):
        hidden = graph.hidden(features, agent.policy.average)
        values = graph.linear(hidden, _head(agent.critic, True, 0, 1))
        if isinstance(support, ChoiceSupport):
            values = support.export(graph, features, values)
        elif coverage and coverage.tried is not None:
            graph.op("Expand", coverage.tried, graph.op("Shape", values))
            tried = graph.output("supported", np.bool_, (actions.count,))
            values = graph.op("Where", tried, values, np.array(-1e30, np.float32))
        chosen = publish_best(graph, values, actions, allowed_actions(graph, signature))
        if critic is not agent.critic:
            hidden = graph.hidden(features, critic.network.average)
            # No other action has been shown to do better. A log's policy holds back for another reason.
            best = None if support else chosen
    else:
        chosen, candidate = _steer(graph, features, agent.policy.average, actions)
        judged = _encoded(graph, candidate, actions)
        hidden = graph.hidden(graph.op("Concat", features, judged, axis=1), critic.network.average)
        if isinstance(support, RangeSupport):
            support.export(graph, features, judged)
    _predict(graph, hidden, critic, coverage, best)
    if coverage:
        coverage.familiarity.export(graph, signature.observations, features)
    if metadata.requires_memory:
        _remember(graph, history, chosen)
    flags = [output.name for output in graph.outputs if output.name in ("supported", "familiar")]
    return graph.serialise({METADATA_KEY: metadata.model_copy(update={"flags": flags}).model_dump_json()})
