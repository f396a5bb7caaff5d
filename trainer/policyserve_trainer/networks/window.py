"""Features of an observation together with the steps before it."""

import numpy as np

from policyserve.encoding.actions import Choices
from policyserve.encoding.history import History
from policyserve.schema.spaces import Array
from policyserve_trainer.networks.encoders import CLIP, FixedEncoder, Normaliser
from policyserve_trainer.networks.graph import Graph


class Window(FixedEncoder):
    """Beside the newest observation, it gives each earlier step's action, and the change that followed it.

    A change is often tiny beside the value's own spread, and would go unnoticed, so it is standardised by itself.
    """

    persistent = ("normaliser", "squares", "count", "gain")

    def __init__(self, history: History, normaliser: Normaliser) -> None:
        self._history, self.normaliser, actions = history, normaliser, history.actions
        self._choices = np.arange(actions.count if isinstance(actions, Choices) else 0, dtype=np.float32)
        self._slot_features = normaliser.features + (len(self._choices) or actions.leaf.size) + 1
        self.features = normaliser.features + history.slots * self._slot_features
        self.squares, self.count = np.zeros(normaliser.numeric), 0
        self.gain = np.ones(normaliser.features, np.float32)

    def observe(self, rows: Array) -> None:
        normaliser, width = self.normaliser, self._history.width
        normaliser.observe(rows[:, :width])
        rows = rows[rows[:, width + self._history.slot_size - 1] > 0]
        if len(rows) and normaliser.enabled:
            changes = normaliser.numbers(rows[:, :width]) - normaliser.numbers(rows[:, width : 2 * width])
            self.squares += np.square(changes).sum(axis=0)
            self.count += len(rows)
            usual = np.sqrt(self.squares / self.count) * normaliser.factor
            self.gain[: len(usual)] = 1 / np.where(usual > 1e-6, usual, 1)

    def __call__(self, rows: Array) -> Array:
        width, slots = self._history.width, self._history.by_slot(rows)
        now, present = rows[:, None, :width], slots[..., -1:].astype(np.float32)
        features = np.zeros((len(rows), slots.shape[1] + 1, self.normaliser.features), np.float32)
        if features.size:
            frames = np.concatenate([now, np.where(present, slots[..., :width], now)], axis=1)
            features = self.normaliser(frames.reshape(-1, width)).reshape(features.shape)
        changes = ((features[:, :-1] - features[:, 1:]) * self.gain).clip(-CLIP, CLIP)
        actions = slots[..., width:-1] == self._choices if len(self._choices) else slots[..., width:-1]
        earlier = np.concatenate([changes, actions, present], axis=2, dtype=np.float32) * present
        return np.concatenate([features[:, 0], earlier.reshape(len(rows), -1)], axis=1)

    def export(self, graph: Graph) -> str:
        history, normaliser = self._history, self.normaliser
        slots = graph.reshape("memory", history.slots, history.slot_size)

        def part(start: int, stop: int, dtype: type[np.generic] | np.dtype[np.generic] = np.float32) -> str:
            return graph.cast(graph.slice(slots, start, stop, axis=2), history.dtype, dtype)

        actions, present = part(history.width, history.slot_size - 1), part(history.slot_size - 1, history.slot_size)
        if len(self._choices):
            actions = graph.cast(graph.op("Equal", actions, self._choices), bool, np.float32)
        newest, changes = [], []
        if normaliser.features:
            columns = history.observations.columns
            values = {
                leaf.name: graph.reshape(part(columns[leaf.name].start, columns[leaf.name].stop, leaf.dtype), leaf.size)
                for leaf in normaliser.leaves
            }
            newest = [normaliser.export(graph)]
            older = graph.reshape(normaliser.export(graph, values), history.slots, normaliser.features)
            newer = graph.op("Concat", graph.reshape(newest[0], 1, normaliser.features), older, axis=1)
            change = graph.op("Mul", graph.op("Sub", graph.slice(newer, 0, history.slots), older), self.gain)
            changes = [graph.op("Clip", change, np.array(-CLIP, np.float32), np.array(CLIP, np.float32))]
        earlier = graph.op("Mul", graph.op("Concat", *changes, actions, present, axis=2), present)
        return graph.op("Concat", *newest, graph.reshape(earlier, history.slots * self._slot_features), axis=1)
