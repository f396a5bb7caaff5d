"""The few best policies that a job's evaluations have seen, which are compared when it ends."""

from collections.abc import Sequence
from typing import NamedTuple

from policyserve.encoding.episodes import Episode
from policyserve_trainer.state import State, Stateful, under, within

_KEPT = 3


class Contender(NamedTuple):
    score: float
    step: int
    weights: State
    played: Sequence[Episode] = ()
    """The episodes of its evaluation, which a snapshot does not keep."""


class Contenders(Stateful):
    def __init__(self) -> None:
        self.ranked: list[Contender] = []
        """The best first, and the later of equals."""

    def offer(self, contender: Contender) -> bool:
        """Gives whether its score is the highest so far."""
        improves = not self.ranked or contender.score > self.ranked[0].score
        self.ranked = sorted([*self.ranked, contender], key=lambda entry: entry[:2], reverse=True)[:_KEPT]
        return improves

    def state(self) -> State:
        state: State = {"ranked": [contender[:2] for contender in self.ranked]}
        for place, contender in enumerate(self.ranked):
            state |= under(str(place), contender.weights)
        return state

    def restore(self, state: State) -> None:
        ranked = enumerate(state["ranked"])
        self.ranked = [Contender(score, step, within(state, str(place))) for place, (score, step) in ranked]
