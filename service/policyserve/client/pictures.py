"""Sending pictures as PNG text, which is far shorter than lists of numbers and quicker for the service to read."""

from typing import Any

import numpy as np

from policyserve.encoding.observations import Leaf, ObservationCodec


def may_hold_picture(value: Any) -> bool:
    if isinstance(value, dict | tuple):
        return any(map(may_hold_picture, value.values() if isinstance(value, dict) else value))
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim > 1


class PictureWriter:
    def __init__(self, observations: ObservationCodec) -> None:
        self.leaves = [leaf for leaf in observations.leaves if leaf.picture and leaf.picture.fits_a_file]

    def written(self, observation: Any) -> Any:
        """A copy of one observation with PNG text for its pictures."""
        for leaf in self.leaves:
            observation = _replaced(observation, leaf.path, leaf)
        return observation


def _replaced(value: Any, path: tuple[str | int, ...], leaf: Leaf) -> Any:
    """What does not fit the space is left as it is, so that the service can say what is wrong with it."""
    if not path:
        fits = isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape == leaf.shape
        return leaf.picture.to_png(value) if leaf.picture and fits else value
    if isinstance(value, dict):
        return {key: _replaced(part, path[1:], leaf) if str(key) == path[0] else part for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_replaced(part, path[1:], leaf) if index == path[0] else part for index, part in enumerate(value)]
    return value
