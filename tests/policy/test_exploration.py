from collections import Counter
from random import Random

import numpy as np
import pytest

from policyserve.policy.exploration import draw_near, draw_uniformly
from policyserve.policy.file import PolicyMetadata, Signature
from policyserve.policy.query import Query
from policyserve.schema.spaces import Box, Discrete, MultiDiscrete

DRAWS = 4000


def draws(actions, own, share, mask=None):
    fields = {"gamma": 1, "quantiles": 0, "requires_mask": False, "settled": False}
    policy = Signature(PolicyMetadata(observation_space=Box(shape=[1]), action_space=actions, **fields))
    query, rng = Query({} if mask is None else {"action_mask": np.array([mask], bool)}, 1, True, 1), Random(0)
    if own is None:
        return [draw_uniformly(policy, query, rng) for _ in range(DRAWS)]
    return [draw_near(policy, query, np.array([own], policy.actions.leaf.dtype), share, rng) for _ in range(DRAWS)]


@pytest.mark.parametrize("uniform", [False, True])
@pytest.mark.parametrize(
    ("actions", "own", "mask", "possible"),
    [
        (Discrete(n=4, start=-1), 2, [1, 0, 1, 1], 3),
        (MultiDiscrete(nvec=[2, 3]), [1, 0], None, 6),
        (Box(low=[0, 7], high=[3, 7], dtype="int64"), [3, 7], None, 4),
    ],
)
def test_each_action_comes_as_often_as_its_probability_says(actions, own, mask, possible, uniform):
    found = draws(actions, None if uniform else own, 0.6, mask)
    counts = Counter((drawn.action.tobytes(), drawn.probability) for drawn in found)
    assert (len(counts), sum(chance for _, chance in counts)) == (possible, pytest.approx(1))
    assert [count / DRAWS for count in counts.values()] == pytest.approx([chance for _, chance in counts], abs=0.025)
    assert all(drawn.explored == (uniform or drawn.action[0].tolist() != own) for drawn in found)


@pytest.mark.parametrize("own", [None, [2, 10], [0, 15]])
def test_weighting_by_the_density_gives_the_volume_also_at_the_bounds(own):
    found = draws(Box(low=[-2, 10], high=[2, 20]), own, 0.6)
    actions, weights = np.concatenate([drawn.action for drawn in found]), [1 / drawn.probability for drawn in found]
    assert ((actions > [-2, 10]) & (actions < [2, 20])).all()
    assert np.mean(weights) == pytest.approx(40, rel=0.05)
    assert np.mean(weights * (actions[:, 0] > 1)) == pytest.approx(10, rel=0.1)


def test_a_continuous_action_without_noise_has_no_density():
    action, probability, explored = draws(Box(low=[-2], high=[2]), [0.5], 0)[0]
    assert (action.tolist(), probability, explored) == ([[0.5]], None, False)
