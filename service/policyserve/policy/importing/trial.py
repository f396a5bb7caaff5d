"""Running an imported graph on made-up observations, to find out now what would otherwise fail at a query."""

import time
from typing import Any

import numpy as np

from policyserve.encoding.observations import Feeds, Leaf
from policyserve.errors import InvalidInput
from policyserve.policy.file import Signature
from policyserve.policy.runtime import open_session
from policyserve.schema.spaces import Array, Box

MAX_SECONDS_PER_OBSERVATION = 0.05
"""Of processor time. A worker answers nothing else meanwhile."""

_ROWS = 37
# Beyond this a bound only stands for "any number".
_LARGEST_REAL_BOUND = 1e6


def _sample(space: Any, leaf: Leaf, rng: np.random.Generator) -> Array:
    for key in leaf.path:
        space = space.spaces[key]
    low, high = space.bounds() if isinstance(space, Box) else (leaf.low, leaf.high)
    low, high = np.maximum(low, leaf.low), np.minimum(high, leaf.high)
    near_zero, wide = np.clip(0, low, high), high - low > _LARGEST_REAL_BOUND
    low, high = (np.where(wide, np.clip(near_zero + side, low, high), end) for side, end in ((-3, low), (3, high)))
    values = rng.uniform(low, high, (_ROWS, leaf.size))
    return (values if leaf.dtype.kind == "f" else np.rint(values)).astype(leaf.dtype).reshape(_ROWS, *leaf.shape)


def sample_feeds(signature: Signature) -> Feeds:
    rng, codec = np.random.default_rng(0), signature.observations
    feeds = {leaf.name: _sample(codec.space, leaf, rng) for leaf in codec.leaves}
    for leaf in signature.observed_mask.leaves if signature.observed_mask else ():
        feeds[leaf.name][:] = 1
    if signature.masks:
        feeds["action_mask"] = np.ones((_ROWS, signature.heads), np.bool_)
    return feeds


def try_out(file: bytes, feeds: Feeds) -> Array:
    """The one output of `file` for these observations, which must be the same together as one by one."""
    session, rows, seconds = open_session(file), [], list[float]()
    for row in range(_ROWS):
        started = time.process_time()
        rows.append(np.ravel(session.run(None, {name: array[row : row + 1] for name, array in feeds.items()})[0]))
        seconds.append(time.process_time() - started)
        if row and min(seconds) > MAX_SECONDS_PER_OBSERVATION:
            raise InvalidInput(
                f"the file takes {min(seconds) * 1000:,.0f} ms for one observation, "
                f"and the limit is {MAX_SECONDS_PER_OBSERVATION * 1000:g} ms"
            )
    alone = np.array(rows, np.float64)
    if np.isnan(alone).any():
        raise InvalidInput("the file gives NaN for observations within the model's observation space")
    advice = "export it with the batch as a dynamic first axis, and with no arithmetic across that axis"
    try:
        together: Array = session.run(None, feeds)[0]
    except Exception as error:
        raise InvalidInput(f"the file fails on a batch of observations: {advice} ({error!s:.300})") from None
    if together.shape[:1] != (_ROWS,) or together.size != alone.size:
        raise InvalidInput(f"the file gives the shape {list(together.shape)} for {_ROWS} observations: {advice}")
    tolerance = 1e-3 * np.abs(alone[np.isfinite(alone)]).max(initial=0)
    agreeing = np.isclose(together.reshape(alone.shape), alone, rtol=0, atol=tolerance).all(axis=1)
    # Rounding differs with the batch's size, and may tip one near tie.
    if agreeing.sum() < _ROWS - 1:
        raise InvalidInput(f"the file's answer to an observation depends on the others in its batch: {advice}")
    return together
