"""Logging episodes while a policy, or the user's own controller, acts."""

import time
import uuid
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

import orjson

from policyserve.client.policies import QueryablePolicy
from policyserve.client.transport import Transport, to_json
from policyserve.client.uploads import post_episodes
from policyserve.errors import InvalidInput, Unavailable

_PIECE_STEPS, _SEND_SECONDS = 1000, 2.0


def _frozen(value: Any) -> orjson.Fragment:
    """Written out at once, because the caller may change its array in place."""
    return orjson.Fragment(to_json(value))


@dataclass
class _Piece:
    version: int | None
    observations: list[orjson.Fragment]
    masks: list[orjson.Fragment | None]
    actions: list[orjson.Fragment] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    explored: bool = False


class Recorder:
    """For each step call `act` (or `log`), then `observe`. Episodes are kept until a background send succeeds."""

    def __init__(self, transport: Transport, model: str, policy: QueryablePolicy) -> None:
        self._transport, self._model, self._policy = transport, model, policy
        self._piece: _Piece | None = None
        self._unsent: deque[tuple[str, bytes]] = deque()
        self._sender = ThreadPoolExecutor(1)
        self._sending: Future[None] | None = None
        self._sent_at = time.monotonic()

    def act(
        self, observation: Any, *, action_mask: Any = None, explore: float | None = None, risk: float | None = None
    ) -> Any:
        action = self._policy.act(observation, action_mask=action_mask, explore=explore, risk=risk)
        self._begin_step(observation, action, action_mask, self._policy.version).explored |= bool(explore or risk)
        return action

    def log(self, observation: Any, action: Any, *, action_mask: Any = None) -> None:
        """Record an action that something else chose."""
        self._begin_step(observation, action, action_mask, None)

    def _begin_step(self, observation: Any, action: Any, mask: Any, version: int | None) -> _Piece:
        piece = self._piece
        if piece and len(piece.actions) > len(piece.rewards):
            raise InvalidInput("call observe() with the outcome of one action before recording the next")
        frozen_mask = None if mask is None else _frozen(mask)
        if piece:
            piece.masks[-1] = frozen_mask or piece.masks[-1]
        # An episode names the one version that acted, so a promotion starts a new piece.
        if piece is None or piece.version != version or len(piece.rewards) >= _PIECE_STEPS:
            self._end_piece(terminated=False)
            piece = self._piece = _Piece(version, [_frozen(observation)], [frozen_mask])
        piece.actions.append(_frozen(action))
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
        piece.observations.append(_frozen(observation))
        piece.masks.append(None if action_mask is None else _frozen(action_mask))
        piece.rewards.append(float(reward))
        if terminated or truncated:
            self._end_piece(bool(terminated))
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
        if piece is None or not piece.rewards:
            return
        episode = {
            "id": uuid.uuid4().hex,
            "observations": piece.observations,
            "actions": piece.actions[: len(piece.rewards)],
            "rewards": piece.rewards,
            "terminated": terminated,
            "version": piece.version,
            "explored": piece.explored,
            "ended_at": datetime.now(UTC).isoformat(),
        }
        if any(piece.masks):
            episode["action_masks"] = [mask or self._policy.unrestricted_mask() for mask in piece.masks]
        self._unsent.append(("a recorded episode", to_json(episode)))

    def _send(self) -> None:
        batch = self._unsent.copy()
        refusals = []
        try:
            post_episodes(self._transport, self._model, batch)
        except InvalidInput:
            # One bad episode must not take the good ones with it.
            for episode in batch:
                try:
                    post_episodes(self._transport, self._model, [episode])
                except InvalidInput as error:
                    refusals.append(error)
        for _ in batch:
            self._unsent.popleft()
        if refusals:
            raise refusals[0]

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
