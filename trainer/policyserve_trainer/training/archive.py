"""A state as one safetensors file: arrays as tensors, and the rest as JSON. Snapshots and weights use it."""

import json
import re

import numpy as np
import safetensors.numpy

from policyserve.errors import Conflict
from policyserve_trainer.state import State

FORMAT = 2
_VALUES = "values.json"


def pack(state: State) -> bytes:
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {name: np.ascontiguousarray(value) for name, value in state.items() if isinstance(value, np.ndarray)}
    values = {name: value for name, value in state.items() if name not in arrays} | {"format": FORMAT}
    return safetensors.numpy.save(arrays | {_VALUES: np.frombuffer(json.dumps(values).encode(), np.uint8)})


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
