"""Which actions a log has evidence for, by a model of whatever chose its actions."""

import math
from typing import NamedTuple

import numpy as np

from policyserve.schema.spaces import Array
from policyserve_trainer.networks.graph import Graph
from policyserve_trainer.networks.mlp import Mlp

_MARGIN = math.log(0.02)


class ChoiceSupport(NamedTuple):
    """What keeps a discrete policy to its log (after Fujimoto et al., arXiv 1910.01708)."""

    behaviour: Mlp
    """It gives the logits of the log's actions."""
    caution: float
    """The weight of an action's log-probability beside its value, which is in standard deviations of the returns."""

    @staticmethod
    def holds(logits: Array) -> Array:
        """An action is supported where the log took it at least 2% as often as its favourite."""
        return np.asarray(logits - logits.max(axis=1, keepdims=True) > _MARGIN)

    def export(self, graph: Graph, features: str, values: str) -> str:
        """Publish `supported`, and give the values by which to choose."""
        logits = graph.network(features, self.behaviour)
        below_favourite = graph.op("Sub", logits, graph.op("ReduceMax", logits, np.array([1])))
        graph.op("Greater", below_favourite, np.array(_MARGIN, np.float32))
        supported = graph.output("supported", np.bool_, (self.behaviour.sizes[-1],))
        cautious = graph.op("Add", values, graph.op("Mul", below_favourite, np.array(self.caution, np.float32)))
        # Where a mask allows no supported action, the likeliest of the others is taken.
        return graph.op("Where", supported, cautious, graph.op("Mul", below_favourite, np.array(1e30, np.float32)))


class RangeSupport(NamedTuple):
    """A continuous action is supported if the log has such values, and strayed as far from its usual action."""

    behaviour: Mlp
    """It gives the log's usual action, encoded."""
    values: Array
    strays: Array
    """Each is (2, dimensions): the least and the most."""

    def export(self, graph: Graph, features: str, action: str) -> None:
        stray = graph.op("Sub", action, graph.network(features, self.behaviour))
        beyond = graph.op("Max", graph.beyond(action, *self.values), graph.beyond(stray, *self.strays))
        graph.op("LessOrEqual", beyond, np.array(0, np.float32))
        graph.output("supported", np.bool_, (1,))


type Support = ChoiceSupport | RangeSupport
