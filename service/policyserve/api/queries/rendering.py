"""Replies to `act` and `quantiles` as JSON text.

Whole arrays are written by one call and then cut up, which is several times quicker than an object for each row.
"""

import functools

import numpy as np
import orjson

from policyserve.api.problems import Reply
from policyserve.api.queries.policy_cache import Served
from policyserve.errors import InvalidInput
from policyserve.policy.answers import Distributions, choose, describe, remember
from policyserve.policy.file import Prediction
from policyserve.policy.query import Query
from policyserve.policy.statistics import midpoints
from policyserve.schema.queries import STATISTICS
from policyserve.schema.spaces import Array

JSON = ((b"content-type", b"application/json"),)

# A place for its value follows each key. The first also closes the distribution before it.
_KEYS = (
    b'},{"action":',
    b',"supported":true,"quantiles":[',
    b'"mean":',
    *(b',"%b":' % name.encode() for name in STATISTICS[2:]),
)
_DISTRIBUTION = [piece for key in _KEYS for piece in (key, b"")]
_UNSUPPORTED = b',"supported":false' + b"".join(b',"%b":null' % name.encode() for name in STATISTICS)
_FAMILIAR = {True: b"true", False: b"false", None: b"null"}
_NEXT_RESULT = b"}]},{"
_RESULT = _NEXT_RESULT + b'"action":%b,"familiar":%b,"distributions":[{"action":'


def overflow() -> InvalidInput:
    return InvalidInput("observation: its values are so large that the policy's output is not finite")


def _text(array: Array) -> bytes:
    text = orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)
    # orjson writes NaN and infinity as null.
    if b"n" in text:
        raise overflow()
    return text


def listed(array: Array) -> bytes:
    """The items along the first axis, with commas between them and no brackets around them."""
    return _text(array)[1:-1]


def _items(array: Array) -> list[bytes]:
    if array.ndim == 1:
        return listed(array).split(b",")
    opening, closing = b"[" * (array.ndim - 1), b"]" * (array.ndim - 1)
    return listed(array).replace(closing + b"," + opening, closing + b"|" + opening).split(b"|")


def _actions(array: Array, labels: dict[bytes, bytes]) -> list[bytes]:
    """Each with its `action_label` after it, if there are labels."""
    actions = _items(array)
    return [b'%b,"action_label":%b' % (action, labels[action]) for action in actions] if labels else actions


def _results(found: Distributions, labels: dict[bytes, bytes]) -> bytes:
    """Each observation's `action` and `distributions`, led by the text that ends the result before it."""
    batch, judged = found.mean.shape
    columns = (found.actions, found.supported, *(getattr(found, name) for name in STATISTICS))
    if found.allowed is None:
        actions, supported, quantiles, *statistics = (column.reshape(-1, *column.shape[2:]) for column in columns)
        firsts = list(range(0, batch * judged, judged))
    else:
        actions, supported, quantiles, *statistics = (column[found.allowed] for column in columns)
        firsts = [0, *found.allowed.sum(axis=1).cumsum()[:-1].tolist()]

    width = len(_DISTRIBUTION)
    pieces = _DISTRIBUTION * len(actions)
    pieces[1::width] = _actions(actions, labels)
    # One byte is found far sooner than three. Each row keeps its closing bracket and its comma.
    rows = _text(quantiles).split(b"[")[2:]
    pieces[3::width] = [*rows[:-1], rows[-1][:-1] + b","]
    for index, statistic in enumerate(statistics):
        pieces[5 + 2 * index :: width] = _items(statistic)
    for index in np.flatnonzero(~supported).tolist():
        pieces[index * width + 2 : (index + 1) * width] = [_UNSUPPORTED, *[b""] * (width - 3)]
    familiar = [None] * batch if found.familiar is None else found.familiar.tolist()
    for first, action, known in zip(firsts, _actions(found.action, labels), familiar, strict=True):
        pieces[first * width] = _RESULT % (action, _FAMILIAR[known])
    return b"".join(pieces)


@functools.lru_cache(maxsize=256)
def _preamble(gamma: float, alpha: float, quantiles: int, settled: bool) -> bytes:
    taus = midpoints(quantiles).tolist()
    return orjson.dumps({"gamma": gamma, "alpha": alpha, "taus": taus, "settled": settled})[1:-1]


def _identity(served: Served, query: Query, memories: list[str]) -> bytes:
    if not memories:
        return served.identity
    key, value = (b"memory", memories[0]) if query.single else (b"memories", memories)
    return b'%b,"%b":%b' % (served.identity, key, orjson.dumps(value))


class ActAnswer:
    __slots__ = ("_memories", "_parts", "_rng", "_served", "predicts", "query")

    def __init__(self, served: Served, query: Query, rng: np.random.Generator) -> None:
        self._served, self.query, self._rng = served, query, rng
        self.predicts = query.risk_alpha is not None
        self._parts: list[bytes] = []
        self._memories: list[str] = []

    def add(self, part: Query, outputs: Array | Prediction) -> None:
        actions = choose(self._served.policy, part, outputs, self._rng)
        self._parts.append(listed(actions))
        self._memories += remember(self._served.policy, part, actions) or ()

    def finish(self) -> Reply:
        identity = _identity(self._served, self.query, self._memories)
        if labels := self._served.action_labels:
            return self._with_labels(identity, labels)
        template = b'{%b,"action":%b}' if self.query.single else b'{%b,"actions":[%b]}'
        return Reply(200, template % (identity, b",".join(self._parts)), JSON)

    def _with_labels(self, identity: bytes, labels: dict[bytes, bytes]) -> Reply:
        actions = b",".join(self._parts)
        texts = b",".join([labels[action] for action in actions.split(b",")])
        one, many = b'{%b,"action":%b,"action_label":%b}', b'{%b,"actions":[%b],"action_labels":[%b]}'
        return Reply(200, (one if self.query.single else many) % (identity, actions, texts), JSON)


class QuantilesAnswer:
    predicts = True

    def __init__(self, served: Served, query: Query, rng: np.random.Generator) -> None:
        self._served, self.query, self._rng = served, query, rng
        self._parts: list[bytes] = []
        self._memories: list[str] = []

    def add(self, part: Query, outputs: Array | Prediction) -> None:
        assert isinstance(outputs, Prediction)
        found = describe(self._served.policy, part, outputs, self._rng)
        self._parts.append(_results(found, self._served.action_labels))
        self._memories += remember(self._served.policy, part, found.action) or ()

    def finish(self) -> Reply:
        metadata, (first, *rest) = self._served.policy.metadata, self._parts
        preamble = _preamble(metadata.gamma, self.query.alpha, metadata.quantiles, metadata.settled)
        opening, closing = (b",", b"}]}") if self.query.single else (b',"results":[{', b"}]}]}")
        start = b"{%b,%b%b" % (_identity(self._served, self.query, self._memories), preamble, opening)
        return Reply(200, b"".join([start, first.removeprefix(_NEXT_RESULT), *rest, closing]), JSON)
