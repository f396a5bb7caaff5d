"""A table's numbers as posts of episodes, a bounded part at a time."""

import base64
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from policyserve.client.tables.columns import Columns
from policyserve.client.tables.numbers import Field
from policyserve.client.tables.reading import Table
from policyserve.schema.spaces import Array

# This decides where a long episode is cut, and so the ids of its pieces.
_VALUES_PER_PIECE = 40_000
# Three mostly take under a megabyte in base64, and a post costs the service some milliseconds whatever it holds.
_PIECES_PER_POST, _PIECES_PER_READ = 3, 24


@dataclass(frozen=True)
class Rows:
    """Consecutive rows, of which the last ends an episode or a piece of one."""

    values: Array
    """(rows, values), with the moment last."""
    episode: Array
    terminated: Array
    is_last: Array
    is_step: Array

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))

    @property
    def stops(self) -> Array:
        return np.flatnonzero(self.is_last) + 1


def parts(table: Table, fields: list[Field]) -> Iterator[Rows]:
    """Whole episodes, or one piece of an episode that is too long for a post. Episodes without a step are left out."""
    width, count = sum(len(field.names) for field in fields), table.value("SELECT count(*) FROM numbers")
    most, start = max(_VALUES_PER_PIECE // width, 2), 0
    while start < count:
        block = _read(table, width, start, start + most * _PIECES_PER_READ)
        is_final = start + len(block) == count
        while len(block) >= (1 if is_final else most):
            stops = block[: most * _PIECES_PER_POST].stops
            stops = stops[np.logical_and.accumulate(np.diff(stops, prepend=0) <= most)]
            if len(stops):
                used = int(stops[-1])
                rows = block[:used]
            else:
                # The row at which a piece is cut is its final observation, and the next piece's first step.
                used, cut = most - 1, np.arange(most) == most - 1
                rows = replace(block[:most], is_last=cut, is_step=~cut)
            block, start = block[used:], start + used
            if rows.is_step.any():
                yield rows[rows.is_step | np.r_[False, ~rows.is_last[:-1]]]


def _read(table: Table, width: int, start: int, stop: int) -> Rows:
    arrays = table.arrays(f"SELECT * EXCLUDE (place) FROM numbers WHERE rowid >= {start} AND rowid < {stop}")
    values = np.column_stack([*(arrays[f"v{index}"] for index in range(width)), arrays["moment"]])
    return Rows(values, *(arrays[name] for name in ("episode", "terminated", "is_last", "is_step")))


class Ids:
    """Names episodes by their content, so that one which is stored already is known again in any file.

    A time or an episode's name tells next week's rows from this week's where they are the same. Without either, only
    the whole table can.
    """

    def __init__(self, table: Table, fields: list[Field], columns: Columns, is_dated: bool) -> None:
        self._is_dated, digest = is_dated, hashlib.sha256()
        self._previous, self._repeats = "", 0
        self._table: str | None = None
        if not (is_dated or columns.episode):
            for rows in parts(table, fields):
                digest.update(rows.values.tobytes() + rows.terminated.tobytes())
            self._table = digest.hexdigest()[:24]

    def of(self, rows: Rows, times: list[str] | None) -> list[str]:
        stops = rows.stops
        if self._table:
            first, self._repeats = self._repeats, self._repeats + len(stops)
            return [f"{self._table}-{number}" for number in range(first, self._repeats)]
        content = np.column_stack([rows.values, rows.terminated])
        data, bounds = content.tobytes(), [0, *(stops * content[0].nbytes).tolist()]
        ids = []
        for index, name in enumerate(rows.episode[stops - 1].tolist()):
            digest = hashlib.sha256(name.encode() + data[bounds[index] : bounds[index + 1]]).hexdigest()[:16]
            # Episodes with the same content are all kept. They follow each other in time, or else share a name.
            key = digest if self._is_dated else name
            self._previous, self._repeats = key, self._repeats + 1 if key == self._previous else 0
            title = re.sub(r"[\x00-\x1f\x7f]", " ", name[:100]) if name or not times else times[index]
            ids.append(f"{title}-{digest}-{self._repeats}")
        return ids


def ended_at(rows: Rows) -> list[str]:
    microseconds = rows.values[rows.is_last, -1].astype(np.int64).astype("datetime64[us]")
    times: list[str] = np.datetime_as_string(microseconds, "ms", "UTC").tolist()
    return times


@dataclass(frozen=True)
class Post:
    """A post of columns."""

    ids: list[str]
    steps: Array
    terminated: Array
    ended_at: list[str] | None
    observations: dict[str, Array]
    actions: Array
    rewards: Array
    probabilities: Array | None = None

    def document(self) -> dict[str, Any]:
        def text(values: Array) -> str:
            return base64.b64encode(values.astype(values.dtype.newbyteorder("<")).tobytes()).decode()

        outcome = {"actions": self.actions, "rewards": self.rewards, "probabilities": self.probabilities}
        texts = {name: text(values) for name, values in outcome.items() if values is not None}
        return vars(self) | texts | {"observations": {name: text(values) for name, values in self.observations.items()}}

    def halves(self) -> Iterator[Post]:
        count = len(self.ids) // 2
        cuts = [count, int(self.steps[:count].sum()), int(self.steps[:count].sum()) + count]
        for episodes, steps, seen in ([slice(cut) for cut in cuts], [slice(cut, None) for cut in cuts]):
            yield Post(
                self.ids[episodes],
                self.steps[episodes],
                self.terminated[episodes],
                self.ended_at and self.ended_at[episodes],
                {name: values[seen] for name, values in self.observations.items()},
                self.actions[steps],
                self.rewards[steps],
                None if self.probabilities is None else self.probabilities[steps],
            )


def to_post(rows: Rows, fields: list[Field], columns: Columns, ids: list[str], times: list[str] | None) -> Post:
    # No row shows what followed a step that terminated. Nothing is learned from that, so its observation is repeated.
    seen, steps = np.repeat(rows.values, 1 + (rows.is_last & rows.is_step), axis=0), rows.values[rows.is_step]
    observations, outcome, start = {}, [], 0
    for leaf, names in fields:
        is_observed = names[0] in columns.observation
        values = (
            (seen if is_observed else steps)[:, start : start + leaf.size].astype(leaf.dtype).reshape(-1, *leaf.shape)
        )
        start += leaf.size
        if is_observed:
            observations[leaf.name] = values
        else:
            outcome.append(values)
    lengths = np.diff(np.cumsum(rows.is_step)[rows.is_last], prepend=0)
    return Post(ids, lengths, rows.terminated[rows.is_last], times, observations, *outcome)
