import gymnasium
import numpy as np
import orjson
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from policyserve.client.transport import to_json
from policyserve.encoding.observations import ObservationCodec
from policyserve.errors import InvalidInput
from policyserve.schema.gymnasium_spaces import describe_observations
from policyserve.schema.spaces import Box, parse_space
from tests.support.environments import Nested

SHAPES = st.lists(st.integers(1, 3), max_size=3).map(tuple)
LEAVES = st.one_of(
    st.builds(
        spaces.Box,
        st.just(0),
        st.just(100),
        SHAPES,
        st.sampled_from([np.float16, np.float32, np.float64, np.uint8, np.int32]),
    ),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-5, 5)),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 4), min_size=1, max_size=3)),
    st.builds(spaces.MultiBinary, SHAPES.filter(len)),
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("zyx"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=6,
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("zyx"), inner),
)


def decode(codec, values):
    return codec.decode(orjson.loads(to_json(values)), lambda index: f"observations[{index}]")


@given(SPACES, st.integers(1, 70))
def test_training_and_serving_encode_an_observation_alike(space: gymnasium.Space, count):
    space.seed(0)
    described = describe_observations(space)
    codec = ObservationCodec(parse_space(orjson.loads(described.model_dump_json())))
    assert codec.space == described
    samples, rows = [space.sample() for _ in range(count)], np.empty((count, codec.width))
    for sample, row in zip(samples, rows, strict=True):
        codec.write_row(sample, row)
    assert np.array_equal(codec.to_rows(decode(codec, samples)), rows)
    assert np.array_equal(codec.to_rows(decode(codec, codec.to_json(rows))), rows)
    decode(codec, [codec.example()])


@given(SPACES, JSON)
def test_any_json_is_decoded_or_refused(space, value):
    codec = ObservationCodec(describe_observations(space))
    try:
        rows = codec.to_rows(codec.decode([value], lambda _: "observation"))
    except InvalidInput as error:
        assert str(error).startswith("observation") and "expected" in str(error)
    else:
        assert rows.shape == (1, codec.width) and np.isfinite(rows).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": [[0, 0, 0], [0, 0]]}, r"\[1\].grid\[1\]: expected a list of 3 values .*got a list of 2"),
        ({"grid": [[0, 0, 0], [0, 256, 0]]}, r"\[1\].grid\[1\]\[1\]: expected an integer from 0 to 255, got 256"),
        ({"grid": [[0, 0, 0.5], [0, 0, 0]]}, r"grid\[0\]\[2\]: expected an integer .*got 0.5"),
        ({"level": "1"}, r"level: expected a number, got '1'"),
        ({"level": True}, r"level: expected a number, got True"),
        ({"level": 1e39}, r"level: expected a number from .*got 1e\+39"),
        ({"parts": [-2, {"flag": [0]}]}, r"parts\[0\]: expected an integer from -1 to 1, got -2"),
        ({"parts": [0, {"flag": [2]}]}, r"parts\[1\].flag\[0\]: expected an integer from 0 to 1"),
        ({"extra": 1}, r"\[1\]: expected an object with .*'extra'"),
    ],
)
def test_an_error_names_the_field_what_was_expected_and_what_came(change, message):
    codec = ObservationCodec(describe_observations(Nested.observation_space))
    with pytest.raises(InvalidInput, match=message):
        decode(codec, [codec.example(), codec.example() | change])


def test_a_declared_box_equals_gymnasiums():
    declared = parse_space({"type": "box", "low": [0.1, None], "high": 5})
    assert declared == describe_observations(spaces.Box(np.float32([0.1, -np.inf]), np.float32([5, 5])))


def test_the_bounds_of_a_large_picture_are_one_number_each():
    space = Box(low=np.zeros((84, 84)), high=255, dtype="uint8")
    assert (space.low, space.high, space.shape) == (0, 255, [84, 84])
    assert space.bounds()[1].shape == (84 * 84,)
