"""The one encoding of observations and actions, shared by training, serving and logged experience."""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import orjson

from policyserve.encoding.pictures import MOST_DECODED_BYTES, Picture
from policyserve.errors import InvalidInput, TooLarge, brief
from policyserve.schema.labels import listing
from policyserve.schema.spaces import FLOAT32_MAX, Array, Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

type Feeds = dict[str, Array]
"""A batch as the policy file takes it: one array for each input, with the batch on the first axis."""
type Place = Callable[[int], str]
"""Names the field that item i of a batch came from. It is called only to word an error."""

_NUMBERS = frozenset((float, int))
_NUMBERS_AND_BOOLEANS = frozenset((float, int, bool))


def compact_dtype(*dtypes: Any) -> np.dtype[Any]:
    """The smallest that holds all of these exactly, among the types that every library here can work with."""
    return np.dtype(
        next(kind for kind in ("uint8", "float32", "float64") if np.can_cast(np.result_type(*dtypes), kind))
    )


def _unnest(values: Sequence[Any], shape: tuple[int, ...], place: Place) -> Sequence[Any]:
    """Flatten a batch of nested lists, each of which must have this shape."""
    for depth, size in enumerate(shape):
        # For a batch, two passes in C take half the time of the loop that finds the culprit.
        sound = len(values) > 8 and set(map(type, values)) == {list} and set(map(len, values)) == {size}
        for value in () if sound else values:
            if type(value) is not list or len(value) != size:
                where = _element(place, shape[:depth], next(i for i, item in enumerate(values) if item is value))
                came = f"a list of {len(value)}" if type(value) is list else brief(value)
                raise InvalidInput(f"{where}: expected a list of {size} values (shape {list(shape)}), got {came}")
        values = values[0] if len(values) == 1 else list(chain.from_iterable(values))
    return values


def _element(place: Place, shape: tuple[int, ...], flat_index: int) -> str:
    item, within = divmod(flat_index, math.prod(shape))
    return place(item) + "".join(f"[{axis}]" for axis in (np.unravel_index(within, shape) if shape else ()))


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array within a space. `low` and `high` are flat, and bound what a request may hold."""

    name: str
    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    low: Array
    high: Array
    categorical: bool = False
    labels: list[str] | None = None
    """A Discrete's texts, which may stand for its numbers."""

    @classmethod
    def of_type(cls, name: str, shape: Sequence[int], dtype: str, path: tuple[str | int, ...] = ()) -> Leaf:
        """A leaf that admits whatever its type can hold. Networks are float32, so that bounds float64 too."""
        kind = np.dtype(dtype)
        if kind.kind == "f":
            high = min(float(np.finfo(kind).max), FLOAT32_MAX)
            low = -high
        elif kind.kind == "b":
            low, high = 0, 1
        else:
            low, high = max(np.iinfo(kind).min, -(2**53)), min(np.iinfo(kind).max, 2**53)
        size = math.prod(shape)
        return cls(name, path, tuple(shape), kind, np.broadcast_to(low, size), np.broadcast_to(high, size))

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def picture(self) -> Picture | None:
        return None if self.categorical else Picture.of(self.shape, self.dtype)

    def find_in(self, observation: Any) -> Any:
        """This leaf's part of an environment's observation, whose Dicts may have integer keys."""
        for key in self.path:
            integer = type(key) is str and key not in observation and key.lstrip("-").isdecimal()
            observation = observation[int(key) if integer else key]
        return observation

    @cached_property
    def _float_limit(self) -> float:
        return float(min(self.high.min(), -self.low.max())) if self.dtype.kind == "f" else -1.0

    def decode(self, values: Sequence[Any], place: Place) -> Array:
        """Turn a batch of JSON values into an array of shape (batch, *shape)."""
        if self.picture and self.picture.fits_a_file and str in map(type, values):
            return self._read_files(self.picture, values, place)
        flat = _unnest(values, self.shape, place)
        allowed = _NUMBERS_AND_BOOLEANS if self.dtype.itemsize == 1 else _NUMBERS
        if not allowed.issuperset(map(type, flat)):
            if self.labels:
                return self.decode([self._number(value, at, place) for at, value in enumerate(flat)], place)
            index = next(i for i, value in enumerate(flat) if type(value) not in allowed)
            raise InvalidInput(f"{_element(place, self.shape, index)}: expected a number, got {brief(flat[index])}")
        # For one small observation, a norm in plain Python is several times quicker than NumPy's comparisons.
        if len(flat) < 64 and math.hypot(*flat) <= self._float_limit:
            return np.array(values, self.dtype)
        return self.check(np.frombuffer(struct.pack(f"{len(flat)}d", *flat)).copy(), place)

    def _read_files(self, picture: Picture, values: Sequence[Any], place: Place) -> Array:
        if len(values) * self.size > MOST_DECODED_BYTES:
            most = MOST_DECODED_BYTES // self.size
            raise TooLarge(f"{place(most)}: expected at most {most:,} such pictures at a time, got {len(values):,}")
        pictures = np.empty((len(values), self.size), np.uint8)
        for index, value in enumerate(values):
            if type(value) is not str:
                pictures[index] = self.decode([value], lambda _, index=index: place(index)).ravel()  # type: ignore[misc]
                continue
            try:
                pictures[index] = picture.from_file(value)
            except ValueError as error:
                size = f"{picture.height} pixels high and {picture.width} wide"
                raise InvalidInput(f"{place(index)}: expected a base64 PNG or JPEG, {size}, got {error}") from None
        return pictures.reshape(-1, *self.shape)

    @cached_property
    def numbers(self) -> dict[str, int]:
        """What each label stands for."""
        return {label: number for number, label in enumerate(self.labels or (), int(self.low[0]))}

    def _number(self, value: Any, at: int, place: Place) -> Any:
        number = self.numbers.get(value) if type(value) is str else value
        if type(number) not in _NUMBERS:
            raise InvalidInput(f"{place(at)}: expected one of {listing(list(self.numbers))}, got {brief(value)}")
        return number

    def check(self, array: Array, place: Place) -> Array:
        """Refuse values that this leaf cannot hold, and give the rest in its type and shape."""
        rows = array.reshape(-1, self.size)
        valid = (rows >= self.low) & (rows <= self.high)
        if self.dtype.kind != "f" and rows.dtype.kind == "f":
            valid &= rows == np.floor(rows)
        if not valid.all():
            index = int(np.argmin(valid))
            low, high = self.low[index % self.size], self.high[index % self.size]
            expected = f"a number from {low:g} to {high:g}"
            if self.dtype.kind != "f":
                expected = f"an integer from {low:.0f} to {high:.0f}"
            came = f"{float(rows.flat[index]):.10g}"
            raise InvalidInput(f"{_element(place, self.shape, index)}: expected {expected}, got {came}")
        return rows.astype(self.dtype, copy=False).reshape(-1, *self.shape)


def as_written(array: Array) -> Any:
    """Nested lists in which a float32 has its shortest spelling: 0.1, not 0.10000000149011612."""
    if array.dtype != np.float32:
        return array.tolist()
    return orjson.loads(orjson.dumps(array.copy(), option=orjson.OPT_SERIALIZE_NUMPY))


def _leaves(space: Space, name: str, path: tuple[str | int, ...]) -> Iterator[Leaf]:
    match space:
        case Dict() | Tuple():
            for key, part in _parts(space):
                yield from _leaves(part, f"{name}.{key}", (*path, key))
        case Box():
            yield Leaf.of_type(name, space.shape or (), space.dtype, path)
        case MultiBinary():
            shape = (space.n,) if isinstance(space.n, int) else tuple(space.n)
            size = math.prod(shape)
            yield Leaf(name, path, shape, np.dtype(np.int8), np.broadcast_to(0, size), np.broadcast_to(1, size))
        case Discrete() | MultiDiscrete():
            counts = np.array(space.n if isinstance(space, Discrete) else space.nvec)
            low = np.ravel(space.start)
            high, labels = low + counts.ravel() - 1, space.labels if isinstance(space, Discrete) else None
            yield Leaf(name, path, counts.shape, np.dtype(np.int64), low, high, categorical=True, labels=labels)


def _parts(space: Dict | Tuple) -> list[tuple[Any, Space]]:
    return list(space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces))


class ObservationCodec:
    """Converts observations between JSON, the policy file's inputs, and flat rows.

    A row holds the numeric leaves first and the categorical ones after them, each in the space's order.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.leaves = sorted(_leaves(space, "observation", ()), key=lambda leaf: leaf.categorical)
        self._leaf_at = {leaf.path: leaf for leaf in self.leaves}
        if len({leaf.name for leaf in self.leaves}) < len(self.leaves):
            raise InvalidInput("observation_space: two parts have the same dotted name; rename the key that has a dot")
        self.pictures = [leaf for leaf in self.leaves if leaf.picture]
        self.columns: dict[str, slice] = {}
        self.width = 0
        for leaf in self.leaves:
            self.columns[leaf.name] = slice(self.width, self.width + leaf.size)
            self.width += leaf.size

    @cached_property
    def row_dtype(self) -> np.dtype[Any]:
        """The smallest type that holds a row exactly."""
        bounds = [bound for leaf in self.leaves if leaf.categorical for bound in (leaf.low.min(), leaf.high.max())]
        return np.result_type(*map(np.min_scalar_type, bounds), *(x.dtype for x in self.leaves if not x.categorical))

    @cached_property
    def working_dtype(self) -> np.dtype[Any]:
        """The type of the rows of an episode. Pictures would be eight times their size in float64."""
        return compact_dtype(self.row_dtype) if self.pictures else np.dtype(np.float64)

    def require_trainable(self, most_values: int) -> None:
        others = [leaf for leaf in self.leaves if not leaf.picture]
        inputs = sum(int((leaf.high - leaf.low + 1).sum()) if leaf.categorical else leaf.size for leaf in others)
        if inputs > most_values:
            raise InvalidInput(
                f"an observation has {inputs:,} values (a Discrete counts one for each category, and a picture none), "
                f"and the limit is {most_values:,} (POLICYSERVE_MAX_OBSERVATION_VALUES)"
            )

    def decode(self, values: Sequence[Any], place: Place) -> Feeds:
        """Validate a batch of JSON observations."""
        feeds: Feeds = {}
        self._decode(self.space, (), values, place, feeds)
        return feeds

    def _decode(self, space: Any, path: tuple[str | int, ...], values: Sequence[Any], place: Place, out: Feeds) -> None:
        if leaf := self._leaf_at.get(path):
            out[leaf.name] = leaf.decode(values, place)
            return
        named = type(space) is Dict
        if named:
            for index, value in enumerate(values):
                if type(value) is not dict or value.keys() != space.spaces.keys():
                    came = f"the keys {brief(list(value))}" if type(value) is dict else brief(value)
                    raise InvalidInput(f"{place(index)}: expected an object with {list(space.spaces)}, got {came}")
        else:
            _unnest(values, (len(space.spaces),), place)
        for key, part in _parts(space):

            def inner(index: int, key: Any = key) -> str:
                return f"{place(index)}.{key}" if named else f"{place(index)}[{key}]"

            self._decode(part, (*path, key), [value[key] for value in values], inner, out)

    def write_row(self, observation: Any, row: Array) -> None:
        """Copy an environment's own observation into a row."""
        for leaf in self.leaves:
            part = np.asarray(leaf.find_in(observation), leaf.dtype)
            if part.size != leaf.size:
                raise InvalidInput(f"{leaf.name} has shape {part.shape}, but its space has shape {leaf.shape}")
            row[self.columns[leaf.name]] = part.ravel()

    def to_rows(self, feeds: Feeds) -> Array:
        return np.concatenate(
            [feeds[leaf.name].reshape(-1, leaf.size) for leaf in self.leaves],
            1,
            dtype=self.working_dtype,
            casting="unsafe",
        )

    def to_feeds(self, rows: Array) -> Feeds:
        return {
            leaf.name: rows[:, self.columns[leaf.name]].astype(leaf.dtype).reshape(-1, *leaf.shape)
            for leaf in self.leaves
        }

    def to_json(self, rows: Array) -> list[Any]:
        feeds = self.to_feeds(rows)

        def nest(space: Any, path: tuple[str | int, ...]) -> Any:
            if leaf := self._leaf_at.get(path):
                return as_written(feeds[leaf.name])
            parts = zip(*(nest(part, (*path, key)) for key, part in _parts(space)), strict=True)
            return [dict(zip(space.spaces, part, strict=True)) if type(space) is Dict else list(part) for part in parts]

        return list(nest(self.space, ()))

    def example(self) -> Any:
        """A valid observation: the first category, and the number nearest to zero within each bound."""
        row = np.zeros((1, self.width))
        for leaf in self.leaves:
            part: Any = self.space
            for key in leaf.path:
                part = part.spaces[key]
            row[0, self.columns[leaf.name]] = np.clip(0, *part.bounds()) if type(part) is Box else leaf.low
        return self.to_json(row)[0]
