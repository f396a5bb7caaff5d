import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from policyserve_trainer.learning.replay import CUT, EXPLORED, TERMINATED, Replay
from policyserve_trainer.training import archive


def filled(capacity, steps):
    replay = Replay(capacity, 1, 1, 0)
    for index, (reward, flags) in enumerate(steps):
        replay.add(index, 0, reward, index + 0.5, None, flags)
    return replay


def test_n_step_returns_at_a_time_limit():
    batch = filled(10, [(1, 0), (2, 0), (4, CUT), (100, 0)]).transitions(np.arange(3), 3, 0.5)
    assert list(zip(batch.returns, batch.discounts, strict=True)) == [(3, 0.125), (4, 0.25), (4, 0.5)]
    assert batch.replay.next_observations[batch.last].tolist() == [[2.5]] * 3


@given(
    steps=st.lists(st.tuples(st.integers(-5, 5), st.sampled_from([0, 0, 0, CUT, TERMINATED, EXPLORED])), min_size=1),
    capacity=st.integers(1, 12),
    n_step=st.integers(1, 15),
)
def test_transitions_equal_those_of_a_plain_list(steps, capacity, n_step):
    replay = filled(capacity, steps)
    batch = replay.transitions(np.arange(replay.size), n_step, 0.5)
    starts = replay.observations[batch.first, 0].astype(int)
    assert sorted(starts) == list(range(len(steps)))[-capacity:]
    for at, start in enumerate(starts):
        span = [steps[start]]
        for step in steps[start + 1 : start + n_step]:
            if span[-1][1] in (CUT, TERMINATED) or step[1] == EXPLORED:
                break
            span.append(step)
        assert batch.returns[at] == sum(reward * 0.5**k for k, (reward, _) in enumerate(span))
        assert batch.discounts[at] == (0 if span[-1][1] == TERMINATED else 0.5 ** len(span))
        assert replay.next_observations[batch.last[at], 0] == start + len(span) - 0.5


def test_a_full_ring_restored_into_a_larger_one_overwrites_nothing():
    larger = Replay(5, 1, 1, 0)
    larger.restore(archive.unpack(archive.pack(filled(3, [(1, 0), (2, 0), (3, CUT)]).state())))
    larger.add(0, 0, 4, 0, None, 0)
    assert larger.rewards[: larger.size].tolist() == [1, 2, 3, 4]


def test_an_array_that_is_not_contiguous_survives_an_archive():
    columns = np.arange(6.0).reshape(2, 3).T
    assert archive.unpack(archive.pack({"columns": columns}))["columns"].tolist() == columns.tolist()
