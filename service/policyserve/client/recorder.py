"""Logging episodes while a policy, or the user's own controller, acts."""

import time
import uuid
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Self

import orjson

from policyserve.client.policies import QueryablePolicy
from policyserve.client.transport import Transport, to_json
from policyserve.client.uploads import post_episodes
from policyserve.errors import Conflict, InvalidInput, PolicyServeError, TooLarge, Unavailable

_PIECE_STEPS, _PIECE_BYTES, _SEND_SECONDS = 1000, 800_000, 2.0


def _frozen(value: Any) -> bytes:
    """Written out at once, because the caller may change its array in place."""
    return to_json(value)


def _listed(parts: list[bytes]) -> orjson.Fragment:
    return orjson.Fragment(b"[%b]" % b",".join(parts))


@dataclass
class _Piece:
    """Consecutive steps, which are stored as one episode."""

    version: int | None
    observations: list[bytes]
    masks: list[bytes | None]
    actions: list[bytes] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    probabilities: list[float] = field(default_factory=list)
    """One for each action, or none."""
    explored: bool = False
    terminated: bool = False
    ended_at: str = ""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    size: int = 0
    """Of its observations' text."""

    def halves(self) -> list[_Piece]:
        """Their ids follow from this one's, so sending them again stores nothing twice."""
        steps = len(self.rewards)
        return [
            replace(
                self,
                observations=self.observations[start : stop + 1],
                masks=self.masks[start : stop + 1],
                actions=self.actions[start:stop],
                rewards=self.rewards[start:stop],
                probabilities=self.probabilities[start:stop],
                terminated=self.terminated and stop == steps,
                id=self.id + suffix,
            )
            for suffix, start, stop in (("a", 0, steps // 2), ("b", steps // 2, steps))
        ]

    def to_json(self, unrestricted_mask: bytes) -> bytes:
        episode = {
            name: getattr(self, name) for name in ("id", "rewards", "terminated", "version", "explored", "ended_at")
        }
        episode |= {"observations": _listed(self.observations), "actions": _listed(self.actions[: len(self.rewards)])}
        if self.probabilities:
            episode["probabilities"] = self.probabilities[: len(self.rewards)]
        if any(self.masks):
            episode["action_masks"] = _listed([mask or unrestricted_mask for mask in self.masks])
        return to_json(episode)


class Recorder:
    """For each step call `act` (or `log`), then `observe`. Episodes are kept until a background send succeeds."""

    def __init__(self, transport: Transport, model: str, policy: QueryablePolicy) -> None:
        self._transport, self._model, self._policy = transport, model, policy
        self._piece: _Piece | None = None
        self._memory: str | None = None
        self._unsent: deque[_Piece] = deque()
        self._sender = ThreadPoolExecutor(1)
        self._sending: Future[None] | None = None
        self._sent_at = time.monotonic()

    def act(
        self, observation: Any, *, action_mask: Any = None, explore: float | None = None, risk: float | None = None
    ) -> Any:
        policy = self._policy
        action = policy.act(observation, action_mask=action_mask, explore=explore, risk=risk, memory=self._memory)
        self._begin_step(observation, action, action_mask, policy.version).explored |= bool(explore or risk)
        self._memory = policy.memory
        return action

    def log(self, observation: Any, action: Any, *, action_mask: Any = None, probability: float | None = None) -> None:
        """Record an action that something else chose, with the chance that it had, or its density if continuous."""
        self._begin_step(observation, action, action_mask, None, None if probability is None else float(probability))
        # The policy has missed this step, so what it remembers no longer leads up to the next.
        self._memory = None

    def _begin_step(
        self, observation: Any, action: Any, mask: Any, version: int | None, probability: float | None = None
    ) -> _Piece:
        piece = self._piece
        if piece and len(piece.actions) > len(piece.rewards):
            raise InvalidInput("call observe() with the outcome of one action before recording the next")
        frozen_mask = None if mask is None else _frozen(mask)
        if piece:
            piece.masks[-1] = frozen_mask or piece.masks[-1]
        # An episode names the one version that acted, so a promotion starts a new piece.
        if (
            piece is None
            or piece.version != version
            or len(piece.rewards) >= _PIECE_STEPS
            or piece.size >= _PIECE_BYTES
        ):
            self._end_piece(terminated=False)
            piece = self._piece = _Piece(version, [_frozen(self._policy.pictures.written(observation))], [frozen_mask])
        elif bool(piece.probabilities) != (probability is not None):
            raise InvalidInput("probability: give one for every step of an episode, or for none")
        piece.actions.append(_frozen(action))
        piece.probabilities += [] if probability is None else [probability]
        return piece

    def observe(
        self,
        observation: Any,
        reward: float,
        terminated: bool = False,
        truncated: bool = False,
        *,
        action_mask: Any = None,
    ) -> None:
        """What followed the action, in the order in which Gymnasium's `step` gives it."""
        piece = self._piece
        if piece is None or len(piece.actions) == len(piece.rewards):
            raise InvalidInput("call act() or log() before observe()")
        piece.observations.append(_frozen(self._policy.pictures.written(observation)))
        piece.masks.append(None if action_mask is None else _frozen(action_mask))
        piece.rewards.append(float(reward))
        piece.size += len(piece.observations[-1])
        if terminated or truncated:
            self._end_piece(bool(terminated))
            self._memory = None
        if (
            self._unsent
            and time.monotonic() > self._sent_at + _SEND_SECONDS
            and (not self._sending or self._sending.done())
        ):
            previous, self._sending, self._sent_at = self._sending, self._sender.submit(self._send), time.monotonic()
            if previous and (error := previous.exception()) and not isinstance(error, Unavailable):
                raise error

    def _end_piece(self, terminated: bool) -> None:
        piece, self._piece = self._piece, None
        if piece is not None and piece.rewards:
            piece.terminated, piece.ended_at = terminated, datetime.now(UTC).isoformat()
            self._unsent.append(piece)

    def _send(self) -> None:
        batch = list(self._unsent.copy())
        refusals = self._post(batch)
        for _ in batch:
            self._unsent.popleft()
        if refusals:
            raise refusals[0]

    def _post(self, pieces: list[_Piece]) -> list[PolicyServeError]:
        """Gives the refusals. One bad piece must neither take the good ones with it, nor hold them up."""
        mask = _frozen(self._policy.unrestricted_mask())
        try:
            post_episodes(
                self._transport, self._model, (("a recorded episode", piece.to_json(mask)) for piece in pieces)
            )
        except (InvalidInput, Conflict, TooLarge) as error:
            if len(pieces) == 1 and not (isinstance(error, TooLarge) and len(pieces[0].rewards) > 1):
                return [error]
            parts = pieces if len(pieces) > 1 else pieces[0].halves()
            return [refusal for part in parts for refusal in self._post([part])]
        return []

    def flush(self) -> None:
        """Store all that has been recorded. An episode that is under way is cut here, and goes on as a new piece."""
        self._end_piece(terminated=False)
        previous, self._sending = self._sending, None
        self._sender.submit(self._send).result()
        if previous and (error := previous.exception()) and not isinstance(error, Unavailable):
            raise error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()
