"""Posts of columns, and the probabilities that either kind of post may carry."""

import base64
import hashlib

import numpy as np
import orjson
import pytest

from policyserve.api.live import intake
from policyserve.encoding.episodes import Episode
from policyserve.registry import experience, models
from policyserve.schema.spaces import Box, Discrete


def packed(dtype, *numbers):
    return base64.b64encode(np.array(numbers, dtype).tobytes()).decode()


SPACES = {"observation_space": {"type": "box", "shape": []}, "action_space": {"type": "discrete", "n": 3}}
COLUMNS = {
    "ids": ["a", "b", "c", "d"],
    "steps": [1, 2, 1, 1],
    "terminated": [True, True, True, False],
    "observations": {"observation": packed("<f4", *range(9))},
    "actions": packed("<i8", 0, 1, 2, 1, 0),
    "rewards": packed("<f8", 1, 2, 3, 4, 5),
    "probabilities": packed("<f8", 0.1, 0.2, 0.3, 0.4, 1),
}
EPISODE = {"id": "a", "observations": [0, 1], "actions": [0], "rewards": [1], "terminated": True}


def declare(service, name, **spaces):
    service.post("/v1/models", {"name": name} | SPACES | spaces)
    return f"/v1/models/{name}/experience"


def test_columns_store_the_same_episodes_as_objects_do(service):
    path = declare(service, "columns")
    assert service.post(f"{path}/columns", COLUMNS) == {"stored": 4, "duplicates": 0}
    assert [item["total_reward"] for item in service.get(f"{path}/episodes")["items"]] == [1, 5, 4, 5]
    episodes = [service.get(f"{path}/episodes/{name}") | {"ended_at": None} for name in COLUMNS["ids"]]
    assert [(episode["observations"], episode["actions"], episode["probabilities"]) for episode in episodes] == [
        ([0, 1], [0], [0.1]),
        ([2, 3, 4], [1, 2], [0.2, 0.3]),
        ([5, 6], [1], [0.4]),
        ([7, 8], [0], [1]),
    ]
    assert service.post(path, {"episodes": episodes}) == {"stored": 0, "duplicates": 4}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"steps": [1, 2, 2]}, "steps: expected 4 for 4 ids and 5 steps, got 3"),
        (
            {"observations": {"level": packed("<f4", *range(9))}},
            "observations: expected ['observation'], got ['level']",
        ),
        ({"observations": {"observation": packed("<f4", *range(5))}}, "observation: expected 9"),
        ({"actions": packed("<i8", 0, 0, 0, 3, 0)}, "actions[3]: expected an integer from 0 to 2, got 3"),
        ({"probabilities": packed("<f8", 1, 1, 0, 1, 1)}, "probabilities[2]: expected a probability above 0"),
        ({"rewards": packed("<f8", 1, np.nan, 0, 1, 1)}, "rewards[1]: expected a number from"),
        ({"rewards": "1, 2, 3"}, "rewards: expected float64 numbers in base64"),
    ],
)
def test_bad_columns_store_nothing(service, change, words):
    path = declare(service, "bad-columns")
    assert words in service.post(f"{path}/columns", COLUMNS | change, status=422)["detail"]
    assert service.get(path)["episodes"] == 0


def test_only_a_density_may_be_above_one(service):
    post = {"episodes": [EPISODE, EPISODE | {"id": "b", "probabilities": [2.5]}]}
    refusal = service.post(declare(service, "chances"), post, status=422)["detail"]
    assert refusal == "episodes[1].probabilities[0]: expected a probability above 0 and at most 1, got 2.5"
    path = declare(service, "densities", action_space={"type": "box", "low": 0, "high": 1})
    service.post(path, post)
    assert [service.get(f"{path}/episodes/{name}")["probabilities"] for name in "ab"] == [None, [2.5]]


def test_an_episode_that_an_earlier_release_stored_is_still_a_duplicate(database, registry_url):
    models.declare(database, "m", Box(shape=[]), Discrete(n=3))
    arrays = Episode(np.array([[0.0], [1.0]]), np.array([0]), np.array([1.0]), True).pack()
    sha256 = hashlib.sha256(arrays + b"(None, False, None)").hexdigest()
    stored = experience.NewEpisode("a", sha256, 1, 1.0, True, None, False, "2027-01-01", None, None, arrays)
    assert experience.add(database, models.get(database, "m"), [stored]).stored == 1
    assert intake.store(registry_url, "m", orjson.dumps({"episodes": [EPISODE]})).duplicates == 1
