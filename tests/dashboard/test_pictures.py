"""Observations that are pictures."""

import numpy as np
import pytest

PIXELS = """(canvas) => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return [[...data], height, width];
}"""
PAINT = """async ([space, lists]) => {
    const { picturesOf } = await import("./dashboard/common/pictures.js");
    const canvas = document.createElement("canvas");
    picturesOf(space)[0].paint(canvas, lists);
    return canvas;
}"""


def colours_of(canvas):
    data, height, width = canvas.evaluate(PIXELS)
    return np.reshape(data, (height, width, 4))[..., :3]


def painted(page, array, low, high):
    space = {"type": "box", "shape": list(array.shape), "dtype": array.dtype.name, "low": low, "high": high}
    return colours_of(page.evaluate_handle(PAINT, [space, array.tolist()]))


def test_every_layout_is_painted_pixel_for_pixel(page):
    colour = np.random.default_rng(0).integers(0, 256, (16, 20, 3), np.uint8)
    grey = colour[..., :1]
    for array in (colour, colour.transpose(2, 0, 1)):
        np.testing.assert_array_equal(painted(page, array, 0, 255), colour)
    for array in (grey, grey[..., 0], grey.transpose(2, 0, 1)):
        np.testing.assert_array_equal(painted(page, array, 0, 255), grey.repeat(3, axis=2))
    np.testing.assert_array_equal(painted(page, colour / 255, 0, 1), colour)

    unbounded = painted(page, np.linspace(-7, 3, 320).reshape(16, 20), None, None)[..., 0]
    assert unbounded.ravel() == pytest.approx(np.linspace(0, 255, 320), abs=0.51)

    grid = np.random.default_rng(0).random((10, 10, 6)) < 0.3
    tiles = painted(page, grid, 0, 1)[..., 0]
    for channel in range(6):
        top, left = (11 * place for place in divmod(channel, 3))
        np.testing.assert_array_equal(tiles[top : top + 10, left : left + 10], 255 * grid[..., channel])
