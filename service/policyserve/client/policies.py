"""Querying a policy with NumPy: the interface, and its form over HTTP."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from policyserve.client.pictures import PictureWriter
from policyserve.client.transport import Transport, segment
from policyserve.encoding.actions import ActionCodec, Choices, action_codec
from policyserve.encoding.observations import ObservationCodec
from policyserve.schema.queries import STATISTICS
from policyserve.schema.spaces import Array, Space


class UnsettledWarning(UserWarning):
    """The figures are a by-product of training, and were never refitted to the policy that acts."""


def unsettled_notice(name: str) -> str:
    return f"{name} is not settled: its figures are rough values from training, and may be far off."


@dataclass(frozen=True)
class Returns:
    """Discounted-return distributions. For a batch, every array but `taus` has the batch on a first axis.

    An action that the mask forbids, or that is not supported, has NaN throughout.
    """

    settled: bool
    """If not, the figures may be far off, and asking for them gives an `UnsettledWarning`."""
    familiar: Any
    """Whether the observation lies near any that the version learned from. None if the version cannot tell."""
    action: Any
    """The chosen action."""
    actions: Array
    """(judged, *shape): every discrete action, the candidate actions, or the policy's own."""
    supported: Array
    """(judged,): false where the data hardly holds that action at this observation, or the mask forbids it."""
    quantiles: Array
    """(judged, N), sorted"""
    mean: Array
    """(judged,), as are the next three"""
    std: Array
    value_at_risk: Array
    cvar: Array
    taus: Array


class QueryablePolicy(ABC):
    """Each method takes one observation or a batch, and tells which by the shape.

    A batch of Dict or Tuple observations is a list of them, or one whose arrays have the batch on a first axis.
    """

    version: int | None = None
    """The version that gave the last answer."""
    memory: Any = None
    """Of the last answer, or a list for a batch. A version with `history` needs it back at the episode's next step."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self._codec: ObservationCodec = ObservationCodec(observation_space)
        self._actions: ActionCodec = action_codec(action_space)
        self.pictures = PictureWriter(self._codec)

    def act(
        self,
        observation: Any,
        *,
        action_mask: Any = None,
        explore: float | None = None,
        risk: float | None = None,
        memory: Any = ...,
    ) -> Any:
        """`risk` is the share of worst outcomes whose mean the action should maximise.

        A version with `history` needs `memory`: None at an episode's first step, and then this policy's `memory`.
        """
        action, self.memory = self._act(self.document(observation, action_mask, memory, explore=explore, risk=risk))
        return action

    def quantiles(
        self,
        observation: Any,
        *,
        alpha: float | None = None,
        action_mask: Any = None,
        risk: float | None = None,
        candidate_actions: Any = None,
        memory: Any = ...,
    ) -> Returns:
        options = {"alpha": alpha, "risk": risk, "candidate_actions": candidate_actions}
        document = self.document(observation, action_mask, memory, **options)
        arrays, taus, settled, self.memory = self._quantiles(document)
        for name in STATISTICS:
            arrays[name][~arrays["supported"]] = np.nan
        if "observation" in document:
            arrays = {name: array[0] for name, array in arrays.items()}
        if not settled:
            name = "This policy" if self.version is None else f"Version {self.version}"
            warnings.warn(unsettled_notice(name), UnsettledWarning, stacklevel=2)
        return Returns(settled, arrays.pop("familiar", None), **arrays, taus=taus)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Array, Any]:
        """Stable-Baselines3's signature, in which `state` is the memory. The action is always the policy's own."""
        starts = np.asarray(False if episode_start is None else episode_start, np.bool_)
        if isinstance(state, list):
            starts = np.broadcast_to(starts, len(state))
            state = [None if start else memory for start, memory in zip(starts, state, strict=True)]
        elif starts.any():
            state = None
        action, state = self._act(self.document(observation, action_masks, state))
        return np.asarray(action), state

    def action_label(self, action: Any) -> Any:
        """The label of an action, or a list of them for a batch. None where the actions have no labels."""
        leaf = self._actions.leaf
        if leaf.labels is None:
            return None
        return np.array(leaf.labels, object)[self._actions.encode(np.ravel(action))].reshape(np.shape(action)).tolist()

    def unrestricted_mask(self) -> list[bool]:
        return [True] * self._actions.count if isinstance(self._actions, Choices) else []

    def document(
        self, observation: Any, mask: Any, memory: Any = ..., risk: float | None = None, **options: Any
    ) -> dict[str, Any]:
        """The body of a query. A memory of None starts an episode, so `...` stands for leaving it out."""
        options["risk"] = risk and {"alpha": risk}
        document = {name: value for name, value in options.items() if value is not None}
        batch = self._as_batch(observation)
        if batch is None:
            document["observation"] = self.pictures.written(observation)
        else:
            document["observations"] = list(map(self.pictures.written, batch)) if self.pictures.leaves else batch
        if memory is not ...:
            document["memory" if batch is None else "memories"] = memory
        if mask is not None:
            document["action_mask" if batch is None else "action_masks"] = mask
        return document

    def _as_batch(self, observation: Any) -> Any:
        """None for one observation, and for whatever is neither: the server says what is wrong with that."""
        leaf = self._codec.leaves[0]
        if not leaf.path:
            depth, inner = 0, observation
            while isinstance(inner, list | tuple) and inner:
                depth, inner = depth + 1, inner[0]
            depth += len(leaf.shape) if leaf.picture and isinstance(inner, str) else getattr(inner, "ndim", 0)
            return observation if depth > len(leaf.shape) else None
        if isinstance(observation, list) and observation and self._first_depth(observation[0]) == len(leaf.shape):
            return observation
        if self._first_depth(observation) != len(leaf.shape) + 1:
            return None
        return _unstack(observation)

    def _first_depth(self, observation: Any) -> int | None:
        leaf = self._codec.leaves[0]
        try:
            value = leaf.find_in(observation)
            # A label can be indexed as a Tuple can, and one of its letters would pass for a label.
            if isinstance(value, str) and isinstance(replace(leaf, path=leaf.path[:-1]).find_in(observation), str):
                return None
            if leaf.picture and isinstance(value, str):
                return len(leaf.shape)
            return None if isinstance(value, dict) else int(np.ndim(value))
        except LookupError, TypeError, ValueError:
            return None

    @abstractmethod
    def _act(self, document: dict[str, Any]) -> tuple[Any, Any]:
        """The action and the memory."""

    @abstractmethod
    def _quantiles(self, document: dict[str, Any]) -> tuple[dict[str, Array], Array, bool, Any]:
        """The arrays of `Returns` with a batch axis, `familiar` only if known; the taus; `settled`; and the memory."""


def _unstack(batch: Any) -> list[Any]:
    if isinstance(batch, dict):
        return [dict(zip(batch, parts, strict=True)) for parts in zip(*map(_unstack, batch.values()), strict=True)]
    if isinstance(batch, tuple):
        return list(zip(*map(_unstack, batch), strict=True))
    # What may be pictures stays as arrays.
    return list(array) if (array := np.asarray(batch)).ndim > 2 else list(array.tolist())


def _memory_in(reply: dict[str, Any]) -> Any:
    return reply.get("memories", reply.get("memory"))


class RemotePolicy(QueryablePolicy):
    """It follows its reference: after a promotion, the next answer comes from the new version."""

    def __init__(self, transport: Transport, reference: str, observation_space: Space, action_space: Space) -> None:
        super().__init__(observation_space, action_space)
        self._transport, self._path = transport, f"/v1/models/{segment(reference)}"

    def ask(self, route: str, document: dict[str, Any]) -> Any:
        """The reply of `act` or `quantiles` as plain JSON values."""
        reply = self._transport.call("POST", f"{self._path}/{route}", document)
        self.version = reply["version"]
        return reply

    def _act(self, document: dict[str, Any]) -> tuple[Any, Any]:
        reply = self.ask("act", document)
        return np.array(reply.get("actions", reply.get("action")), self._actions.leaf.dtype)[()], _memory_in(reply)

    def _quantiles(self, document: dict[str, Any]) -> tuple[dict[str, Array], Array, bool, Any]:
        reply, dtype = self.ask("quantiles", document), self._actions.leaf.dtype
        results = reply.get("results", [reply])
        entries = [entry for result in results for entry in result["distributions"]]
        judged = np.array([entry["action"] for entry in entries], dtype)
        rows = np.repeat(np.arange(len(results)), [len(result["distributions"]) for result in results])
        if isinstance(self._actions, Choices):
            columns, actions = self._actions.encode(judged)[:, 0], np.stack([self._actions.table] * len(results))
        else:
            actions = judged.reshape(len(results), -1, *judged.shape[1:])
            columns = np.arange(len(entries)) % actions.shape[1]
        arrays = {"action": np.array([result["action"] for result in results], dtype), "actions": actions}
        if results[0]["familiar"] is not None:
            arrays["familiar"] = np.array([result["familiar"] for result in results])
        known = [index for index, entry in enumerate(entries) if entry["supported"]]
        places = rows[known], columns[known]
        arrays["supported"] = np.zeros(actions.shape[:2], np.bool_)
        arrays["supported"][places] = True
        for name in STATISTICS:
            shape = (len(reply["taus"]),) if name == "quantiles" else ()
            arrays[name] = np.zeros((*actions.shape[:2], *shape), np.float32)
            arrays[name][places] = np.array([entries[index][name] for index in known], np.float32).reshape(-1, *shape)
        return arrays, np.array(reply["taus"]), reply["settled"], _memory_in(reply)
