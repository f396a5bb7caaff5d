"""Observation and action spaces as plain data, in one canonical form so that equal spaces compare equal."""

import math
from collections import Counter
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from policyserve.errors import brief

type Array = NDArray[Any]
Dtype = Literal[
    "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"
]
MaskLayout = Literal["combinations", "dimensions"]
"""A flat MultiDiscrete mask has a flag for each combination, or the flags of one dimension after another."""

# No setting can admit a space this large. The check runs before a scalar bound is spread over the shape.
MOST_VALUES = 1_000_000
# Past this many values, a bound that is the same for all is one number. A picture's would outweigh its model.
_MOST_SPELT_OUT = 4096
_Size = Annotated[int, Field(ge=1, le=MOST_VALUES)]
_Shape = Annotated[list[_Size], Field(max_length=8)]

FLOAT32_MAX = float(np.finfo(np.float32).max)
LARGEST_COUNT = 2**31 - 1
Count = Annotated[int, Field(ge=1, le=LARGEST_COUNT)]
Share = Annotated[float, Field(ge=0, le=1)]


class Value(BaseModel):
    """Plain data that refuses unknown keys, and text or booleans where a number belongs."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True)


def _distinct(labels: list[str]) -> list[str]:
    for label, count in Counter(labels).most_common(1):
        if count > 1:
            raise ValueError(f"expected labels that all differ, got {brief(label)} {count} times")
    return labels


LabelList = Annotated[list[Annotated[str, Field(min_length=1, max_length=200)]], AfterValidator(_distinct)]
# Without labels the key is left out, since a space's JSON is part of policy files and so of their hashes.
_Labels = Annotated[LabelList | None, Field(exclude_if=lambda labels: labels is None)]


def label_count(space: Box | Discrete | MultiDiscrete | MultiBinary) -> int:
    """A Discrete has a label for each of its values, and an array has one for each of its elements."""
    if isinstance(space, Box):
        return math.prod(space.shape or ())
    return int(np.size(space.nvec) if isinstance(space, MultiDiscrete) else np.prod(space.n))


def _check_labels(space: Box | Discrete | MultiDiscrete | MultiBinary) -> None:
    if space.labels is not None and len(space.labels) != label_count(space):
        raise ValueError(f"expected {label_count(space):,} labels, got {len(space.labels):,}")


def _grid(name: str, value: Any, shape: list[int] | None = None) -> Array:
    """Read nested lists of numbers as float64, with NaN for each null."""
    if shape is not None and math.prod(shape) > MOST_VALUES:
        raise ValueError(f"shape {shape} holds more than the limit of {MOST_VALUES:,} values")
    try:
        array = np.array(value, dtype=np.float64)
        array = array if shape is None else np.broadcast_to(array, shape)
    except ValueError, TypeError, OverflowError:
        fitting = "" if shape is None else f" of shape {shape}"
        raise ValueError(f"{name} must be a number or nested lists of numbers{fitting}, got {brief(value)}") from None
    if array.size == 0 or array.ndim > 8:
        raise ValueError(f"{name} must hold at least one value, in at most 8 dimensions")
    return array


def _whole(name: str, value: Any, least: int, shape: list[int] | None = None) -> Array:
    array = _grid(name, value, shape)
    if not ((array == np.round(array)) & (array >= least) & (array <= 2**31)).all():
        raise ValueError(f"{name} must hold whole numbers from {least} to {2**31}, got {brief(value)}")
    return array.astype(np.int64)


class Box(Value):
    """Numbers of any shape."""

    type: Literal["box"] = "box"
    low: Any = None
    """A number or nested lists; null is unbounded."""
    high: Any = None
    shape: _Shape | None = None
    """Taken from the bounds when left out."""
    dtype: Dtype = "float32"
    labels: _Labels = None
    """A name for each element, the last dimension changing fastest."""

    @model_validator(mode="after")
    def _spread_bounds(self) -> Self:
        if self.shape is None:
            self.shape = list(_grid("low", self.low).shape or _grid("high", self.high).shape)
        low, high = _grid("low", self.low, self.shape), _grid("high", self.high, self.shape)
        if (low > high).any():
            raise ValueError("low must not be above high")
        self.low, self.high = self._canonical(low), self._canonical(high)
        _check_labels(self)
        return self

    def _canonical(self, bound: Array) -> Any:
        if self.dtype.startswith("float"):
            # A bound typed as 0.1 and Gymnasium's float32 0.1 are the same bound.
            with np.errstate(over="ignore"):
                bound = bound.astype(self.dtype).astype(np.float64)
        if bound.size > _MOST_SPELT_OUT and np.unique(bound).size == 1:
            bound = np.array(bound.flat[0])
        canonical = bound.astype(object)
        canonical[~np.isfinite(bound)] = None
        return canonical.tolist()

    def bounds(self) -> tuple[Array, Array]:
        """Flat float64 bounds, infinite where there is none."""
        low, high = _grid("low", self.low, self.shape).ravel(), _grid("high", self.high, self.shape).ravel()
        return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)


class Discrete(Value):
    """One of the integers from `start` to `start + n - 1`."""

    type: Literal["discrete"] = "discrete"
    n: int = Field(ge=1, le=2**31)
    start: int = Field(default=0, ge=-(2**31), le=2**31)
    labels: _Labels = None
    """A text for each value, in order. Queries and logs may give it in place of the number."""

    @model_validator(mode="after")
    def _one_label_each(self) -> Self:
        _check_labels(self)
        return self


class MultiDiscrete(Value):
    """Several discrete values."""

    type: Literal["multi_discrete"] = "multi_discrete"
    nvec: list[Any]
    start: Any = 0
    labels: _Labels = None
    """A name for each element."""

    @model_validator(mode="after")
    def _spread_start(self) -> Self:
        counts = _whole("nvec", self.nvec, 1)
        self.nvec, self.start = counts.tolist(), _whole("start", self.start, -(2**31), list(counts.shape)).tolist()
        _check_labels(self)
        return self


class MultiBinary(Value):
    """Zeros and ones."""

    type: Literal["multi_binary"] = "multi_binary"
    n: _Size | _Shape
    """How many, or a shape."""
    labels: _Labels = None
    """A name for each element."""

    @model_validator(mode="after")
    def _one_spelling(self) -> Self:
        if isinstance(self.n, list) and len(self.n) == 1:
            self.n = self.n[0]
        _check_labels(self)
        return self


class Dict(Value):
    """Named parts."""

    type: Literal["dict"] = "dict"
    spaces: dict[str, Space] = Field(min_length=1)

    @model_validator(mode="after")
    def _sort_keys(self) -> Self:
        # The order of the keys decides the order of the network's inputs, so it must not depend on who wrote them.
        self.spaces = dict(sorted(self.spaces.items()))
        return self


class Tuple(Value):
    """Numbered parts."""

    type: Literal["tuple"] = "tuple"
    spaces: list[Space] = Field(min_length=1)


Space = Annotated[Box | Discrete | MultiDiscrete | MultiBinary | Dict | Tuple, Field(discriminator="type")]


_ANY_SPACE: TypeAdapter[Space] = TypeAdapter(Space, config=ConfigDict(defer_build=True))


def parse_space(description: Any) -> Space:
    return _ANY_SPACE.validate_python(description)
