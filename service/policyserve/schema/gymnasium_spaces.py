"""Gymnasium's spaces as plain data, and what to do about those that a network cannot take."""

import math
from typing import Any

import numpy as np

from policyserve.errors import InvalidInput
from policyserve.schema import spaces


class _Unsupported(InvalidInput):
    def __init__(self, name: str, space: Any) -> None:
        super().__init__(
            f"{name} is a {type(space).__name__} space, which is not supported, because a network needs a fixed "
            "number of values: use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or a Tuple of those"
        )
        self.cause = f"{name} is a {type(space).__name__} space, which a network cannot take"


def _kind(space: Any) -> str | None:
    """By name, because the client and the API run without Gymnasium."""
    kinds = (kind.__name__ for kind in type(space).__mro__ if kind.__module__.startswith("gymnasium.spaces."))
    return next(kinds, None)


def is_gymnasium_space(space: Any) -> bool:
    return _kind(space) is not None


def _parts(space: Any) -> dict[Any, Any]:
    if _kind(space) == "Tuple":
        return dict(enumerate(space.spaces))
    return dict(space.spaces) if _kind(space) == "Dict" else {}


def describe_space(space: Any, name: str) -> spaces.Space:
    parts = {key: describe_space(part, f"{name}.{key}") for key, part in _parts(space).items()}
    if math.prod(getattr(space, "shape", None) or ()) > spaces.MOST_VALUES:
        raise InvalidInput(
            f"{name} has the shape {list(space.shape)}, and the limit is {spaces.MOST_VALUES:,} values: "
            "make a picture smaller, as gymnasium.wrappers.ResizeObservation does"
        )
    match _kind(space):
        case "Box":
            dtype: Any = np.dtype(space.dtype).name
            return spaces.Box(low=space.low, high=space.high, shape=list(space.shape), dtype=dtype)
        case "Discrete":
            return spaces.Discrete(n=int(space.n), start=int(space.start))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(nvec=space.nvec.tolist(), start=space.start.tolist())
        case "MultiBinary":
            return spaces.MultiBinary(n=list(space.shape))
        case "Tuple" if parts:
            return spaces.Tuple(spaces=list(parts.values()))
        case "Dict" if parts:
            return spaces.Dict(spaces=_with_text_keys(parts, name))
    raise _Unsupported(name, space)


def _with_text_keys(parts: dict[Any, spaces.Space], name: str) -> dict[str, spaces.Space]:
    """JSON's keys are text, so the key 7 is sent as "7"."""
    keys = [key for key in parts if isinstance(key, str | int | np.integer)]
    named = {key if isinstance(key, str) else str(int(key)): parts[key] for key in keys}
    if len(named) < len(parts):
        raise InvalidInput(f"{name} has the keys {list(parts)!s:.200}: expected text or integers that read differently")
    return named


def describe_observations(space: Any) -> spaces.Space:
    """Where only some parts are at fault, the refusal names the wrapper that leaves them out."""
    usable, causes = [], []
    for key, part in _parts(space).items():
        try:
            describe_space(part, f"observation.{key}")
            usable.append(key)
        except _Unsupported as error:
            causes.append(error.cause)
    if usable and causes:
        raise InvalidInput(
            f"{', and '.join(causes)}: register the environment in an --env-module, "
            f"wrapped in gymnasium.wrappers.FilterObservation(env, {usable})"
        )
    return describe_space(space, "observation")
