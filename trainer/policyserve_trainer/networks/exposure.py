"""How a picture's pixels are centred and scaled before they are convolved."""

import math

import numpy as np

from policyserve.schema.spaces import Array
from policyserve_trainer.state import Stateful

# As a share of the peak. A picture that has hardly changed so far must not blow up the first one that does.
_LEAST_SPREAD = 0.01


class Exposure(Stateful):
    """The mean picture is taken off, because a still background would drown the few pixels that move.

    All pixels share one scale, so that a shape looks the same wherever it is.
    """

    persistent = ("mean", "squares", "count", "peak")

    def __init__(self, pixels: int, normalise: bool) -> None:
        self._normalise = normalise
        self.mean, self.squares, self.count = np.zeros(pixels), 0.0, 0
        self.peak = 0.0
        """The largest value seen. Without `normalise` it stands for 1, be it 255 or a grid's highest code."""

    def observe(self, pictures: Array) -> None:
        self.peak = max(self.peak, float(pictures.max()), -float(pictures.min()))
        for picture in pictures if self._normalise else ():
            self.count += 1
            deviation = picture - self.mean
            self.mean += deviation / self.count
            self.squares += float(np.square(deviation).mean()) * (1 - 1 / self.count)

    @property
    def factor(self) -> float:
        spread = max(math.sqrt(self.squares / self.count), _LEAST_SPREAD * self.peak) if self.count else self.peak
        return 1 / (spread or 1)

    @property
    def levels(self) -> Array:
        """The mean picture and then the factor, as one array that can cross to a GPU."""
        return np.concatenate([self.mean, [self.factor]], dtype=np.float32)
