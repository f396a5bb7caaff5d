"""From the body of a decision to its reply: choosing a version and an action, and storing them before answering."""

import asyncio
import hashlib
import random
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import orjson

from policyserve.api.bodies import parse_json
from policyserve.api.live.group_commit import PATIENCE_SECONDS, GroupCommit, no_answer
from policyserve.api.problems import Reply
from policyserve.api.queries.policy_cache import Deployment, PolicyCache, Served
from policyserve.api.queries.rendering import JSON, listed, overflow
from policyserve.encoding.actions import Choices
from policyserve.errors import Conflict, InvalidInput, NotFound, TooLarge, brief
from policyserve.policy.answers import choose, remember
from policyserve.policy.exploration import Drawn, draw_near, draw_uniformly
from policyserve.policy.file import Signature
from policyserve.policy.query import Query, QueryLimits, field, parse_query
from policyserve.registry.decisions import Choice, Draw, Made, NewDecision
from policyserve.registry.references import PRODUCTION, Pointers, split_reference
from policyserve.schema.decisions import DecisionFields
from policyserve.schema.refusals import validated

# It is parsed on the event loop. This holds one picture with its memory.
_MOST_BYTES, _LONGEST_KEY = 2**22, 255
_OWN_FIELDS, _NO_FIELDS, _NO_LIMITS = tuple(DecisionFields.model_fields), DecisionFields(), QueryLimits()
_ACTION = field("action", single=True)


class _Request(NamedTuple):
    fields: DecisionFields
    query: dict[str, Any]
    """The rest of the body, which is that of an `act`."""
    key_digest: bytes | None
    request_digest: bytes | None

    @property
    def may_be_uniform(self) -> bool:
        return self.query.get("explore") == 1

    @property
    def is_own(self) -> bool:
        return self.fields.action is not None


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=16).digest()


def _read(reference: str, body: bytes, key: bytes | None) -> _Request:
    if len(body) > _MOST_BYTES:
        raise TooLarge(f"the body is larger than this route's limit of {_MOST_BYTES:,} bytes")
    if key and len(key) > _LONGEST_KEY:
        raise InvalidInput(f"Idempotency-Key: expected at most {_LONGEST_KEY} characters, got {len(key)}")
    document = parse_json(body)
    if type(document) is not dict:
        raise InvalidInput(f"body: expected an object, got {brief(document)}")
    if document.get("observation") is None:
        raise InvalidInput("observation: required, but missing; a decision is for one observation, never a batch")
    digests = (_digest(key), _digest(_canonical(reference, document))) if key else (None, None)
    own = {name: document.pop(name) for name in _OWN_FIELDS if name in document}
    fields = validated(DecisionFields, own) if own else _NO_FIELDS
    if fields.action is None and fields.probability is not None:
        raise InvalidInput('probability: it belongs to the caller\'s own "action", which is missing')
    if fields.action is not None and (document.get("explore") or document.get("risk")):
        raise InvalidInput('action: the caller has chosen, so "explore" and "risk" cannot apply')
    return _Request(fields, document, *digests)


def _canonical(reference: str, document: dict[str, Any]) -> bytes:
    try:
        return orjson.dumps([reference, document], option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        raise InvalidInput("body: it is nested more deeply than any observation") from None


def _callers_own(signature: Signature, query: Query, fields: DecisionFields) -> Drawn:
    codec, masks = signature.actions, query.feeds.get("action_mask")
    action = codec.leaf.decode([fields.action], _ACTION)
    if isinstance(codec, Choices) and (fields.probability or 0) > 1:
        raise InvalidInput(f"probability: expected a number above 0 and at most 1, got {fields.probability:g}")
    if masks is not None and not masks[0, codec.encode(action)[0, 0]]:
        raise InvalidInput(f"action: expected one that action_mask allows, got {brief(fields.action)}")
    return Drawn(action, fields.probability, explored=False)


def _reply(name: str, signature: Signature, query: Query, made: Made) -> Reply:
    leaf, (version, taken, probability, explored) = signature.actions.leaf, made.choice
    action = np.frombuffer(taken, leaf.dtype).reshape(1, *leaf.shape)
    decision: dict[str, Any] = {
        "id": made.id,
        "model": name,
        "version": version,
        "action": orjson.Fragment(listed(action)),
    }
    if leaf.labels:
        decision["action_label"] = leaf.labels[action[0] - leaf.low[0]]
    decision |= {"probability": probability, "explored": explored}
    if memories := remember(signature, query, action):
        decision["memory"] = memories[0]
    return Reply(200, orjson.dumps(decision), JSON)


class Decider:
    def __init__(self, policies: PolicyCache, commits: GroupCommit, seed: int | None = None) -> None:
        self._policies, self._commits = policies, commits
        self._random, self._rng = random.Random(seed), np.random.default_rng(seed)
        self._loading: dict[tuple[Callable[[str], Any], str], asyncio.Future[Any]] = {}

    async def decide(self, reference: str, body: bytes, key: bytes | None) -> tuple[Reply, Served | None]:
        """Also gives the version that chose.

        Only the registry knows whether an episode has begun, and with which version. The action is chosen as for a
        new one, and chosen again if the registry says otherwise, which it does only around canaries and promotions.
        """
        (name, selector), request = split_reference(reference), _read(reference, body, key)
        deployment = self._policies.peek_deployment(name)
        if deployment is None or not _can_answer(deployment.pointers, selector, request):
            deployment = await self._load(self._policies.load_deployment, name)
        draw = self._draw(deployment.pointers, selector, request)
        # The caller's own action needs nothing of a version, unless it asks for a memory.
        version, deleted = None if request.is_own and "memory" not in request.query else draw.version, None
        while True:
            try:
                served = await self._served(name, version)
            except NotFound:
                if version == draw.version:
                    raise
                version, deleted = draw.version, version
                continue
            given = (deployment, served, request, draw, deleted)
            # A picture takes milliseconds to decode and to run, which would hold up every other model.
            is_heavy = deployment.signature.observations.pictures
            signature, query, new = (
                await asyncio.to_thread(self._prepare, *given) if is_heavy else self._prepare(*given)
            )
            if isinstance(result := await self._commits.decide(name, new), Made):
                return _reply(name, signature, query, result), None if request.is_own else served
            if selector is not None and selector.isdigit():
                raise Conflict(
                    f"episode: {brief(request.fields.episode)} is not with version {selector}, and stays with the "
                    f"version that it began with: ask {name} without a number, or name a new episode"
                )
            version = result.version

    def _prepare(
        self, deployment: Deployment, served: Served | None, request: _Request, draw: Draw, deleted: int | None
    ) -> tuple[Signature, Query, NewDecision]:
        signature = deployment.signature if served is None else served.signature
        if served is None and request.query.get("risk"):
            raise Conflict("risk: there is no version yet that could judge it")
        query = parse_query(request.query, signature, False, _NO_LIMITS)
        choice, mask = self._choose(served, signature, query, request), query.feeds.get("action_mask")
        return (
            signature,
            query,
            NewDecision(
                deployment.created_at,
                choice,
                b"".join([query.feeds[leaf.name].tobytes() for leaf in signature.observations.leaves]),
                None if mask is None else mask.tobytes(),
                request.fields.episode,
                None if request.is_own else draw,
                None if served is None else served.version,
                "memory" in request.query,
                request.may_be_uniform,
                deleted,
                request.key_digest,
                request.request_digest,
            ),
        )

    def _draw(self, pointers: Pointers, selector: str | None, request: _Request) -> Draw:
        try:
            version = pointers.resolve(selector)
        except Conflict as error:
            if not _is_unserved(pointers, selector):
                raise
            if request.may_be_uniform or request.is_own:
                return Draw(None)
            raise Conflict(
                f'{error}. Until then, send "explore": 1 for a uniform action, or your own "action"'
            ) from None
        if (trial := pointers.trials.get(selector or PRODUCTION)) is None:
            return Draw(version)
        return Draw(trial.version if self._random.random() < trial.share else version, trial.id)

    async def _served(self, name: str, version: int | None) -> Served | None:
        if version is None:
            return None
        reference = f"{name}@{version}"
        served = self._policies.peek(reference) or await self._load(self._policies.load, reference)
        served.last_used = perf_counter()
        return served

    async def _load[Loaded](self, load: Callable[[str], Loaded], reference: str) -> Loaded:
        """Those who need the same thing wait for one thread, and no longer than for a commit."""
        if (loading := self._loading.get((load, reference))) is None:
            loading = self._loading[load, reference] = asyncio.ensure_future(asyncio.to_thread(load, reference))
            # Asking for its exception keeps one that comes after everybody has given up out of the log.
            loading.add_done_callback(lambda _: self._loading.pop((load, reference)).exception())
        done, _ = await asyncio.wait([loading], timeout=PATIENCE_SECONDS)
        if not done:
            raise no_answer()
        loaded: Loaded = loading.result()
        return loaded

    def _choose(self, served: Served | None, signature: Signature, query: Query, request: _Request) -> Choice:
        version = None
        if request.is_own:
            drawn = _callers_own(signature, query, request.fields)
        elif served is None:
            drawn = draw_uniformly(signature, query, self._random)
        else:
            version, explore, query.explore = served.version, query.explore, 0
            outputs = (served.policy.predict if query.risk_alpha else served.policy.act)(query.feeds)
            own = choose(served.policy, query, outputs, self._rng)
            if own.dtype.kind == "f" and not np.isfinite(own).all():
                raise overflow()
            drawn = draw_near(signature, query, own, explore, self._random)
        action = drawn.action.astype(signature.actions.leaf.dtype).tobytes()
        return Choice(version, action, drawn.probability, drawn.explored)


def _is_unserved(pointers: Pointers, selector: str | None) -> bool:
    """Whether the reference awaits its first version. Any other that does not resolve is likelier a misspelling."""
    if selector in (None, PRODUCTION):
        return (pointers.serving if selector is None else pointers.aliases.get(PRODUCTION)) is None
    return pointers.latest is None


def _can_answer(pointers: Pointers, selector: str | None, request: _Request) -> bool:
    """If not, another replica may know of a first version already, so the registry is asked before refusing."""
    return request.may_be_uniform or request.is_own or not _is_unserved(pointers, selector)
