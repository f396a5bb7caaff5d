"""Query replies as JSON text.

Whole arrays are written by one call and then cut up, which is several times quicker than an object for each row.
"""

import functools
from itertools import compress, islice

import numpy as np
import orjson

from policyserve.errors import InvalidInput
from policyserve.policy.answers import Distributions
from policyserve.policy.statistics import midpoints
from policyserve.spaces import Array

_DISTRIBUTION = b'{"action":%b,"quantiles":[%b],"mean":%b,"std":%b,"value_at_risk":%b,"cvar":%b}'


def overflow() -> InvalidInput:
    return InvalidInput("observation: its values are so large that the policy's output is not finite")


def listed(array: Array) -> bytes:
    """The items along the first axis, with commas between them and no brackets around them."""
    text = orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)
    # orjson writes NaN and infinity as null.
    if b"n" in text:
        raise overflow()
    return text[1:-1]


def _items(array: Array) -> list[bytes]:
    opening, closing = b"[" * (array.ndim - 1), b"]" * (array.ndim - 1)
    return listed(array).replace(closing + b"," + opening, closing + b"|" + opening).split(b"|")


def distributions(found: Distributions) -> list[bytes]:
    """For each observation, its `action` and `distributions` without braces around them."""
    batch, judged, count = found.quantiles.shape
    statistics = listed(np.concatenate((found.mean, found.std, found.value_at_risk, found.cvar)).ravel()).split(b",")
    size = batch * judged
    columns = zip(
        _items(found.actions.reshape(size, *found.actions.shape[2:])),
        listed(found.quantiles.reshape(size, count))[1:-1].split(b"],["),
        *(statistics[start : start + size] for start in range(0, 4 * size, size)),
        strict=True,
    )
    entries = map(_DISTRIBUTION.__mod__, columns)
    if found.allowed is None:
        groups = [b",".join(islice(entries, judged)) for _ in range(batch)]
    else:
        groups = [b",".join(compress(islice(entries, judged), mask)) for mask in found.allowed.tolist()]
    return [b'"action":%b,"distributions":[%b]' % pair for pair in zip(_items(found.action), groups, strict=True)]


@functools.lru_cache(maxsize=256)
def preamble(gamma: float, alpha: float, quantiles: int, settled: bool) -> bytes:
    taus = midpoints(quantiles).tolist()
    return orjson.dumps({"gamma": gamma, "alpha": alpha, "taus": taus, "settled": settled})[1:-1]
