"""Where an environment keeps its action mask."""

import contextlib
from typing import Any

import gymnasium
import numpy as np

from policyserve.encoding.actions import Choices
from policyserve.encoding.masks import MASK_KEY, MaskCodec, find_observed_mask
from policyserve.encoding.observations import ObservationCodec
from policyserve.errors import InvalidInput
from policyserve.schema.spaces import Array, MaskLayout

_METHOD = "action_masks"


class MaskReader:
    """It looks in the observation (RLlib, PettingZoo), then for a method (sb3-contrib), and then in `info`."""

    def __init__(self, env: gymnasium.Env[Any, Any], observations: ObservationCodec, actions: Choices) -> None:
        self._actions, self._observed = actions, find_observed_mask(observations, actions)
        info = env.reset(seed=0)[1]
        self._has_method = env.has_wrapper_attr(_METHOD) and callable(env.get_wrapper_attr(_METHOD))
        self.required = not self._observed and (self._has_method or MASK_KEY in info)
        """Whether a query has to bring a mask of its own."""
        self._source = f"{_METHOD}()" if self._has_method else f'info["{MASK_KEY}"]'
        self.layout: MaskLayout = "combinations"
        if self._observed:
            self._source = f'observation["{MASK_KEY}"]'
            self.layout = self._observed.layout
        elif self.required and np.isscalar((first := self._given(env, info))[0]):
            # Where the length fits both layouts, the method means it as sb3-contrib does.
            self.layout = MaskCodec(actions, "dimensions" if self._has_method else None).layout_of(len(first))
        self._codec = MaskCodec(actions, self.layout)

    def _given(self, env: gymnasium.Env[Any, Any], info: dict[str, Any]) -> Any:
        if self._has_method:
            return env.get_wrapper_attr(_METHOD)()
        if self.required != (MASK_KEY in info):
            raise InvalidInput(f"{self._source} must come from reset() and from every step(), or from neither")
        return info.get(MASK_KEY)

    def read(self, env: gymnasium.Env[Any, Any], row: Array, info: dict[str, Any], ended: bool) -> Array | None:
        if not ended:
            return self._read(env, row, info)
        # After its last step an environment may have no mask to give, or allow nothing.
        with contextlib.suppress(Exception):
            return self._read(env, row, info)
        return np.ones(self._actions.count, np.bool_) if self.required or self._observed else None

    def _read(self, env: gymnasium.Env[Any, Any], row: Array, info: dict[str, Any]) -> Array | None:
        if self._observed:
            mask = self._observed.read(row)
        elif (given := self._given(env, info)) is None and not self.required:
            return None
        else:
            mask = np.array(self._codec.combine(given), np.bool_)
        if mask.shape != (self._actions.count,):
            raise InvalidInput(f"{self._source} has shape {mask.shape}; expected {self._codec.leaf.size} values")
        if not np.count_nonzero(mask):
            raise InvalidInput(f"{self._source} allows no action, and the episode has not ended")
        return mask
