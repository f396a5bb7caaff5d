import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policyserve.encoding.actions import action_codec
from policyserve.encoding.episodes import Episode
from policyserve.encoding.history import History
from policyserve.encoding.observations import ObservationCodec
from policyserve.schema.spaces import Box, Discrete, Tuple
from policyserve_trainer.agents.replay import CUT, EXPLORED, TERMINATED, TIMED_OUT, Replay
from policyserve_trainer.agents.row_format import RowFormat, row_format
from policyserve_trainer.training import archive

ENDINGS = (CUT, TERMINATED, TIMED_OUT)
STEPS = st.lists(st.tuples(st.integers(-5, 5), st.sampled_from([0, 0, 0, EXPLORED, *ENDINGS])), min_size=1)


def empty(capacity):
    return Replay(capacity, RowFormat(1, np.float32), 1, 0)


def after(index, flags):
    return index + (0.5 if flags in ENDINGS else 1)


def filled(capacity, steps):
    replay = empty(capacity)
    for index, (reward, flags) in enumerate(steps):
        replay.add(index, 0, reward, after(index, flags), None, flags)
    return replay


def assert_holds_the_newest(replay, steps, n_step):
    batch = replay.transitions(np.arange(replay.size), n_step, 0.5)
    starts = batch.observations[:, 0].astype(int)
    assert sorted(starts) == list(range(len(steps)))[-replay.size :]
    for at, start in enumerate(starts):
        span = [steps[start]]
        for step in steps[start + 1 : start + n_step]:
            if span[-1][1] in ENDINGS or step[1] == EXPLORED:
                break
            span.append(step)
        ending = span[-1][1]
        assert batch.returns[at] == sum(reward * 0.5**k for k, (reward, _) in enumerate(span))
        if ending == TERMINATED or (ending == TIMED_OUT and replay.time_limit_ends):
            assert batch.discounts[at] == 0
        else:
            assert batch.discounts[at] == 0.5 ** len(span)
            assert batch.next_observations[at, 0] == after(start + len(span) - 1, ending)


def test_n_step_returns_at_a_time_limit():
    batch = filled(10, [(1, 0), (2, 0), (4, TIMED_OUT), (100, 0)]).transitions(np.arange(3), 3, 0.5)
    assert list(zip(batch.returns, batch.discounts, strict=True)) == [(3, 0.125), (4, 0.25), (4, 0.5)]
    assert batch.next_observations.tolist() == [[2.5]] * 3


@given(steps=STEPS, capacity=st.integers(1, 12), n_step=st.integers(1, 15), ends=st.booleans())
def test_transitions_equal_those_of_a_plain_list(steps, capacity, n_step, ends):
    replay = filled(capacity, steps)
    replay.time_limit_ends = ends
    assert replay.size == min(capacity, len(steps))
    assert_holds_the_newest(replay, steps, n_step)


@given(steps=STEPS, capacity=st.integers(1, 12), count=st.integers(1, 12))
def test_a_snapshot_and_a_copy_of_the_newest_steps_hold_the_same_transitions(steps, capacity, count):
    steps = [*steps, (1, CUT)]
    original, restored, copied = filled(capacity, steps), empty(capacity), empty(count)
    restored.restore(archive.unpack(archive.pack(original.state())))
    copied.add_newest(original, count)
    assert (restored.size, copied.size) == (original.size, min(count, original.size))
    assert_holds_the_newest(restored, steps, 3)
    assert_holds_the_newest(copied, steps, 3)


@pytest.mark.parametrize("before", [3, 100])
def test_a_ring_restored_into_one_of_another_size_overwrites_nothing(before):
    steps, larger = [(1, TIMED_OUT), (2, 0), (3, CUT)], empty(5)
    larger.restore(archive.unpack(archive.pack(filled(before, steps).state())))
    larger.add(3, 0, 4, 4, None, 0)
    assert larger.size == 4
    assert_holds_the_newest(larger, [*steps, (4, 0)], 2)


def test_observations_are_kept_in_the_smallest_type_that_holds_them():
    def dtype(*parts):
        return ObservationCodec(Tuple(spaces=list(parts))).row_dtype

    assert dtype(Box(shape=[2], dtype="uint8"), Discrete(n=256)) == np.uint8
    assert dtype(Box(shape=[2]), Discrete(n=3, start=-1)) == np.float32
    assert dtype(Box(shape=[2]), Discrete(n=3, start=2**30)) == np.float64


@pytest.mark.parametrize("history", [1, 3])
def test_a_picture_beside_other_numbers_keeps_its_bytes_and_they_keep_their_digits(history):
    parts = [Box(shape=[2], dtype="float64"), Discrete(n=3, start=-1), Box(shape=[16, 16], dtype="uint8")]
    codec, rng = ObservationCodec(Tuple(spaces=parts)), np.random.default_rng(0)
    rows = np.hstack([1e9 + rng.random((6, 2)), rng.integers(256, size=(6, 256)), rng.integers(-1, 2, (6, 1))])
    episode, steps = Episode(rows, rng.integers(2, size=5), np.zeros(5), False), np.arange(5)
    stacker = History(codec, action_codec(Discrete(n=2)), history)
    whole, by_step, copied = (Replay(5, row_format(codec, codec.pictures), 1, 0, stacker) for _ in range(3))
    whole.add_episode(rows, episode.actions[:, None], episode.rewards, None, False)
    for step in steps:
        by_step.add(rows[step], episode.actions[step], 0, rows[step + 1], None, CUT * (step == 4))
    copied.add_newest(by_step, 5)
    for replay in (whole, by_step, copied):
        assert replay.observations[0].nbytes == 2 * 8 + 256 + 8
        assert np.array_equal(replay.observed(steps), stacker.along(episode, steps))
        assert np.array_equal(replay.next_observations(steps), stacker.along(episode, steps + 1))
        assert np.array_equal(replay.values("observation.0", slice(2)), rows[:5, :2])


def test_an_array_that_is_not_contiguous_survives_an_archive():
    columns = np.arange(6.0).reshape(2, 3).T
    assert archive.unpack(archive.pack({"columns": columns}))["columns"].tolist() == columns.tolist()
