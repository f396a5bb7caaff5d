"""Packing many episodes at once, into the very bytes that `Episode.pack` gives for each."""

from collections.abc import Sequence

import numpy as np
import orjson

from policyserve.encoding.episodes import Episode
from policyserve.schema.spaces import Array


def pack_all(arrays: dict[str, Array], steps: Array, terminated: Array) -> list[bytes]:
    """`arrays` holds fields of `Episode`, with the episodes laid end to end."""
    starts, kinds, packed = np.cumsum(steps) - steps, 2 * steps + terminated, [b""] * len(steps)
    for kind in np.unique(kinds).tolist():
        alike, (length, ended) = np.flatnonzero(kinds == kind), divmod(kind, 2)
        stacked = {name: array[starts[alike, None] + np.arange(length)] for name, array in arrays.items()}
        stacked["observations"] = arrays["observations"][(starts[alike] + alike)[:, None] + np.arange(length + 1)]
        for index, content in zip(alike.tolist(), _pack_alike(stacked, bool(ended)), strict=True):
            packed[index] = content
    return packed


def pack_each(episodes: Sequence[Episode]) -> list[bytes]:
    """For logged episodes of one model."""
    kinds: dict[tuple[int, bool, bool, bool], list[int]] = {}
    for index, each in enumerate(episodes):
        kinds.setdefault((each.steps, each.terminated, each.masks is None, each.probabilities is None), []).append(
            index
        )
    packed = [b""] * len(episodes)
    for alike in kinds.values():
        first = episodes[alike[0]]
        names = [name for name, value in vars(first).items() if isinstance(value, np.ndarray)]
        stacked = {name: np.array([getattr(episodes[index], name) for index in alike]) for name in names}
        for index, content in zip(alike, _pack_alike(stacked, first.terminated), strict=True):
            packed[index] = content
    return packed


def _pack_alike(stacked: dict[str, Array], terminated: bool) -> list[bytes]:
    """Episodes of one length and ending share their safetensors header, so the first is a template for the rest."""
    template = Episode(terminated=terminated, **{name: array[0] for name, array in stacked.items()}).pack()
    if (count := len(stacked["rewards"])) == 1:
        return [template]
    header_end = 8 + int.from_bytes(template[:8], "little")
    header, files = orjson.loads(template[8:header_end]), np.tile(np.frombuffer(template, np.uint8), (count, 1))
    for name, array in stacked.items():
        start, stop = header[name]["data_offsets"]
        files[:, header_end + start : header_end + stop] = array.reshape(count, -1).view(np.uint8)
    return [file.tobytes() for file in files]
