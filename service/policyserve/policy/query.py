"""Validating a query against a policy's signature."""

import sys
from dataclasses import dataclass
from typing import Any

from policyserve.encoding.masks import require_some_action
from policyserve.encoding.observations import Feeds, Place
from policyserve.errors import Conflict, InvalidInput, TooLarge, brief
from policyserve.policy.file import Signature
from policyserve.schema.queries import ActRequest, QuantilesRequest
from policyserve.schema.refusals import validated
from policyserve.schema.spaces import Array

DEFAULT_ALPHA = 0.1
RISK_CANDIDATES = 25
"""The continuous actions that `risk` judges at a time."""


@dataclass(frozen=True)
class QueryLimits:
    observations: float = float("inf")
    reply_numbers: float = float("inf")
    body_bytes: int = sys.maxsize
    """For a body once it is decompressed."""

    def require(self, count: int, numbers_each: int) -> None:
        if count > self.observations:
            raise TooLarge(
                f"observations: expected at most {self.observations:,} (POLICYSERVE_MAX_OBSERVATIONS), got {count:,}"
            )
        if count * numbers_each > self.reply_numbers:
            raise TooLarge(
                f"the reply would hold {count * numbers_each:,} numbers, and the limit is {self.reply_numbers:,} "
                "(POLICYSERVE_MAX_REPLY_NUMBERS): send fewer observations or candidate actions at a time"
            )


@dataclass(slots=True)
class Query:
    feeds: Feeds
    count: int
    single: bool
    """Whether the reply is for one observation, not for a batch."""
    numbers_each: int
    """The size of the reply for one observation."""
    explore: float = 0.0
    risk_alpha: float | None = None
    alpha: float = DEFAULT_ALPHA
    candidates: Array | None = None

    def part(self, start: int, stop: int) -> Query:
        feeds = {name: array[start:stop] for name, array in self.feeds.items()}
        count = min(stop, self.count) - start
        return Query(
            feeds, count, self.single, self.numbers_each, self.explore, self.risk_alpha, self.alpha, self.candidates
        )


def field(name: str, single: bool) -> Place:
    return (lambda _: name) if single else (lambda index: f"{name}s[{index}]")


_OBSERVATION, _OBSERVATIONS = field("observation", True), field("observation", False)


def parse_query(document: Any, policy: Signature, quantiles: bool, limits: QueryLimits) -> Query:
    """`document` is a request's JSON body. A key whose value is null counts as left out, except for a memory."""
    query = Query({}, 1, True, policy.actions.leaf.size)
    # The commonest query has nothing for the request's class to check.
    plain = type(document) is dict and len(document) == 1 and document.get("observation") is not None
    if plain and not (quantiles or policy.metadata.requires_mask or policy.observed_mask or policy.history.slots):
        query.feeds = policy.observations.decode([document["observation"]], _OBSERVATION)
        return query
    request = validated(QuantilesRequest if quantiles else ActRequest, document)
    query.single = request.observations is None
    if query.single == (request.observation is None):
        came = "neither" if query.single else "both"
        raise InvalidInput(f'body: expected either "observation" or "observations", got {came}')
    values = [request.observation] if query.single else _batch("observations", request.observations)
    query.count, query.explore = len(values), request.explore or 0.0
    if isinstance(request, QuantilesRequest):
        _read_distribution_options(request, policy, query)
    query.numbers_each += policy.history.size
    limits.require(query.count, query.numbers_each)
    query.feeds = policy.observations.decode(values, _OBSERVATION if query.single else _OBSERVATIONS)
    _read_choice_options(request, policy, query)
    if policy.metadata.requires_memory:
        query.feeds["memory"] = _memory(request, policy, query)
    return query


def _memory(request: ActRequest, policy: Signature, query: Query) -> Array:
    name = "memory" if query.single else "memories"
    if name not in request.model_fields_set:
        raise InvalidInput(
            f"{name}: this version sees the last {policy.metadata.history} observations, so send null at an episode's "
            f'first step, and after that the "{name}" of the last reply'
        )
    texts = [request.memory] if query.single else [None] * query.count if request.memories is None else request.memories
    if len(texts) != query.count:
        raise InvalidInput(f"memories: expected one for each of the {query.count} observations, got {len(texts)}")
    return policy.history.from_texts(texts, lambda index: name if query.single else f"memories[{index}]")


def _batch(name: str, values: list[Any] | None) -> list[Any]:
    if not values:
        raise InvalidInput(f"{name}: expected a list of at least one, got {brief(values)}")
    return values


def _alpha(name: str, value: float, policy: Signature) -> float:
    count = policy.metadata.quantiles
    if value < 1 / count - 1e-12:
        raise InvalidInput(
            f"{name}: expected a number from {1 / count:g} to 1 ({count} quantiles cannot describe a thinner tail), "
            f"got {value:g}"
        )
    return max(value, 1 / count)


def require_distributions(policy: Signature) -> None:
    if policy.metadata.imported:
        raise Conflict("this version was imported, and gives only actions: train one from its experience instead")
    if not policy.metadata.quantiles:
        raise Conflict(
            "this version has a scalar critic, which learns only the mean: "
            'train with "critic": "quantile" to get distributions'
        )


def _read_distribution_options(request: QuantilesRequest, policy: Signature, query: Query) -> None:
    require_distributions(policy)
    alpha, candidates, heads = request.alpha, request.candidate_actions, policy.heads
    query.alpha = max(DEFAULT_ALPHA, 1 / policy.metadata.quantiles) if alpha is None else _alpha("alpha", alpha, policy)
    if candidates is not None:
        if policy.masks:
            raise InvalidInput("candidate_actions: this model has discrete actions, so use action_mask to pick some")
        heads = len(_batch("candidate_actions", candidates))
        query.candidates = policy.actions.leaf.decode(candidates, field("candidate_action", single=False))
    query.numbers_each += heads * (policy.metadata.quantiles + policy.actions.leaf.size + 4)


def _read_choice_options(request: ActRequest, policy: Signature, query: Query) -> None:
    name, other = ("action_mask", "action_masks") if query.single else ("action_masks", "action_mask")
    masks = getattr(request, name)
    if getattr(request, other) is not None:
        raise InvalidInput(f'{other}: expected "{name}" with "{name.replace("action_mask", "observation")}"')
    if request.risk:
        require_distributions(policy)
        query.risk_alpha = _alpha("risk.alpha", request.risk.alpha, policy)
    if policy.masks is None:
        if masks is not None:
            raise InvalidInput(f"{name}: it applies to discrete actions only; compare candidate_actions instead")
        return
    place = field("action_mask", query.single)
    if masks is not None:
        masks = policy.masks.decode([masks] if query.single else _batch(name, masks), place)
    attach_masks(query, policy, masks, place)


def attach_masks(query: Query, policy: Signature, masks: Array | None, place: Place) -> None:
    name = place(0).partition("[")[0]
    if masks is None and policy.masks and policy.metadata.requires_mask:
        count = policy.masks.leaf.size
        raise InvalidInput(
            f"{name}: this version was trained with masks, so send {count} booleans for each observation"
        )
    if masks is not None and len(masks) != query.count:
        raise InvalidInput(f"{name}: expected one for each of the {query.count} observations, got {len(masks)}")
    if policy.observed_mask:
        masks = policy.observed_mask.narrow(masks, policy.observations.to_rows(query.feeds))
    if masks is not None:
        query.feeds["action_mask"] = require_some_action(masks, place)
