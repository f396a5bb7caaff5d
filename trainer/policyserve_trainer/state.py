"""Giving and restoring the state of a part, as named arrays and JSON values."""

from typing import Any

import numpy as np

type State = dict[str, Any]


def within(state: State, name: str) -> State:
    return {key.removeprefix(f"{name}."): value for key, value in state.items() if key.startswith(f"{name}.")}


def under(name: str, state: State) -> State:
    return {f"{name}.{key}": value for key, value in state.items()}


class Stateful:
    """A part whose future depends only on the attributes that `persistent` names."""

    persistent: tuple[str, ...]

    def state(self) -> State:
        """The arrays in it are live, not copies."""
        state: State = {}
        for name in self.persistent:
            value = getattr(self, name)
            if isinstance(value, Stateful):
                state |= under(name, value.state())
            else:
                state[name] = value.bit_generator.state if isinstance(value, np.random.Generator) else value
        return state

    def restore(self, state: State) -> None:
        for name in self.persistent:
            value = getattr(self, name)
            if isinstance(value, Stateful):
                value.restore(within(state, name))
            elif isinstance(value, np.random.Generator):
                value.bit_generator.state = state[name]
            elif isinstance(value, np.ndarray):
                # In place, because torch tensors and layer views share this memory.
                value[...] = state[name]
            else:
                setattr(self, name, state[name])
