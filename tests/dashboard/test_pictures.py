"""Observations that are pictures."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.dashboard.pages import UNSETTLED, column, fact, followed, press
from tests.support.service import eventually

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


def train_on_pictures(service, model, **kwargs):
    """Gives the stored episode's steps."""
    spec = {"env": "Spot-v0", "env_kwargs": kwargs, "steps": 30, "evaluation": {"episodes": 1}}
    service.train(model=model, hyperparameters=UNSETTLED, **spec)
    return service.get(f"/v1/models/{model}/versions/best/episode")["items"]


def asked(page, act):
    """The observation in the query that `act` causes, once that has been answered."""
    with page.expect_response("**/quantiles") as reply:
        act()
    return reply.value.request.post_data_json["observation"]


def opening(page, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    return lambda: page.get_by_label("Or ask about").set_input_files(file)


def file_of(pixels, kind):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def test_a_frame_or_a_file_is_asked_about_and_only_the_rest_is_typed(page, service, model_name, refusals):
    refusals.add(422)
    seen = [step["observation"] for step in train_on_pictures(service, model_name, layout="first", mixed=True)]
    assert asked(page, lambda: page.goto(f"/#/distributions?model={model_name}")) == seen[0]
    assert asked(page, lambda: press(page, "Frame 2")) == seen[2]
    picture, rest = page.get_by_role("img", name="observation.screen"), page.get_by_label("The rest of the observation")
    for canvas, step in ((picture, 2), (page.get_by_label("Frame 1").locator("canvas"), 1)):
        np.testing.assert_array_equal(colours_of(canvas), np.transpose(seen[step]["screen"], (1, 2, 0)))
    assert json.loads(rest.input_value()) == {"flip": seen[2]["flip"], "noise": seen[2]["noise"]}
    assert len(page.locator(".beside").inner_text()) < np.size(seen[2]["screen"])

    typed = {"flip": 1, "noise": [0.5, 0.25]}
    assert asked(page, lambda: rest.fill(json.dumps(typed))) == seen[2] | typed
    page.get_by_role("link", name="Models").click()
    expect(page.get_by_role("heading", name="Models")).to_be_visible()
    assert asked(page, page.go_back) == seen[2] | typed

    pixels = np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8)
    for kind in ("JPEG", "PNG"):
        file = file_of(pixels, kind)
        assert asked(page, opening(page, f"own.{kind}", file)) == typed | {"screen": base64.b64encode(file).decode()}
        expect(page.get_by_text(f"the file own.{kind}")).to_be_visible()
    np.testing.assert_array_equal(colours_of(picture), pixels)
    assert len(column(page, "In numbers", "Mean")) == 3
    assert not followed(page)

    opening(page, "notes.png", b"no picture")()
    expect(page.get_by_role("alert")).to_contain_text("notes.png could not be read as a picture")
    asked(page, opening(page, "small.png", file_of(pixels[:10], "PNG")))
    expect(page.get_by_role("alert")).to_contain_text("10 by 24")
    assert asked(page, lambda: page.get_by_role("slider").fill("1")) == seen[1]
    eventually(lambda: followed(page))


def test_a_grid_has_no_field_and_takes_a_json_file(page, service, model_name):
    steps = train_on_pictures(service, model_name, layout="grid")
    assert asked(page, lambda: page.goto(f"/#/distributions?model={model_name}")) == steps[0]["observation"]
    expect(page.get_by_text("9 wide, 9 high, 5 channels side by side")).to_be_visible()
    expect(page.get_by_label("as JSON")).to_have_count(0)
    full = np.ones((9, 9, 5), bool).tolist()
    assert asked(page, opening(page, "full.json", json.dumps(full).encode())) == full
    expect(fact(page, "Followed")).to_have_count(0)
    expect(fact(page, "chooses")).to_be_visible()
