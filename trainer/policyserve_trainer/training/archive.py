"""A state as safetensors: arrays as tensors, and the rest as JSON. Snapshots and weights use it."""

import json
import re
from collections.abc import Iterable, Iterator

import numpy as np
import safetensors.numpy

from policyserve.errors import Conflict
from policyserve_trainer.state import State

FORMAT = 2
_VALUES = "values.json"
_PIECE_BYTES = 2**26


def pack(state: State) -> bytes:
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {name: np.ascontiguousarray(value) for name, value in state.items() if isinstance(value, np.ndarray)}
    values = {name: value for name, value in state.items() if name not in arrays} | {"format": FORMAT}
    return safetensors.numpy.save(arrays | {_VALUES: np.frombuffer(json.dumps(values).encode(), np.uint8)})


def pack_in_pieces(state: State) -> Iterator[bytes]:
    """The first file has all but the large arrays, and the others have their rows, so no second copy is ever held."""
    large = {name: value for name, value in state.items() if getattr(value, "nbytes", 0) > _PIECE_BYTES}
    yield pack({name: value for name, value in state.items() if name not in large})
    for name, array in large.items():
        rows = max(_PIECE_BYTES // array[0].nbytes, 1)
        for start in range(0, len(array), rows):
            yield pack({"name": name, "length": len(array), "start": start, "rows": array[start : start + rows]})


def unpack_pieces(first: bytes, others: Iterable[bytes]) -> State:
    state = unpack(first)
    for piece in map(unpack, others):
        name, start, rows = piece["name"], piece["start"], piece["rows"]
        if start == 0:
            state[name] = np.empty((piece["length"], *rows.shape[1:]), rows.dtype)
        state[name][start : start + len(rows)] = rows
    return state


def unpack(content: bytes) -> State:
    arrays = safetensors.numpy.load(content)
    values: State = json.loads(arrays.pop(_VALUES).tobytes())
    if values["format"] > FORMAT:
        raise Conflict("the stored training state is from a newer release: upgrade the trainer")
    if values["format"] > 1:
        return values | arrays
    return {
        re.sub(r"^learner\b", "agent", name).replace("normaliser", "encoder"): v
        for name, v in (values | arrays).items()
    }
