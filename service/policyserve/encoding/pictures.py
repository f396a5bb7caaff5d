"""Telling a picture from other arrays, and reading one from a PNG or JPEG file."""

import base64
import io
import math
from typing import Any, NamedTuple

import numpy as np

from policyserve.schema.spaces import Array

MOST_DECODED_BYTES = 2**28
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class Picture(NamedTuple):
    height: int
    width: int
    channels: int
    channels_first: bool
    fits_a_file: bool
    """Whether a PNG or JPEG file may stand for it."""

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Picture | None:
        """Bytes and booleans count from 256 values on. Other numbers may be a table, so they have to be larger."""
        if len(shape) not in (2, 3):
            return None
        first = len(shape) == 2 or shape[0] < shape[2]
        channels, height, width = (1, *shape)[-3:] if first else (shape[2], *shape[:2])
        side, size = min(height, width), math.prod(shape)
        if dtype.itemsize == 1:
            is_picture = side >= 8 and size >= 256
        else:
            is_picture = side >= 16 and (size > 4096 or (len(shape) == 3 and channels <= 4))
        return cls(height, width, channels, first, dtype == np.uint8 and channels in _MODES) if is_picture else None

    def from_file(self, text: str) -> Array:
        """The flat bytes of a base64 file, in the space's order. Raises ValueError, which says what came instead."""
        # Most services never see a picture, and need not import Pillow when they start.
        from PIL import Image

        try:
            content = base64.b64decode(text.rpartition(",")[2] if text.startswith("data:") else text)
            image = Image.open(io.BytesIO(content), formats=("PNG", "JPEG"))
            # Only the header has been read so far, so a file cannot make more pixels than the space holds.
            fits = image.size == (self.width, self.height) and not image.mode.startswith("I")
            pixels = np.atleast_3d(np.asarray(image.convert(_MODES[self.channels]))) if fits else None
        except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
            raise ValueError("text that is neither") from None
        if pixels is None:
            raise ValueError(
                f"one of {image.height} by {image.width}" + " with 16-bit values" * image.mode.startswith("I")
            )
        return (pixels.transpose(2, 0, 1) if self.channels_first else pixels).ravel()

    def to_png(self, array: Array) -> str:
        from PIL import Image

        pixels, file = np.asarray(array, np.uint8), io.BytesIO()
        if self.channels_first:
            pixels = pixels.reshape(self.channels, self.height, self.width).transpose(1, 2, 0)
        Image.fromarray(pixels[..., 0] if self.channels == 1 else pixels).save(file, "PNG", compress_level=1)
        return base64.b64encode(file.getvalue()).decode()
