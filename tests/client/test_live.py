import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from examples.export_sb3 import export
from policyserve.errors import Conflict, InvalidInput, NotFound
from tests.support.service import eventually

SPACES = {"type": "box", "shape": [1]}, {"type": "discrete", "n": 3}


def test_pictures_too_large_to_send_as_lists_are_decided_on_and_stored_whole(service, client):
    screen = gymnasium.spaces.Box(0, 255, (400, 400, 3), np.uint8)
    client.declare("cameras", gymnasium.spaces.Dict(left=screen, right=screen), SPACES[1])
    pixels = np.full(screen.shape, 200, np.uint8)
    pixels[3, 5] = 1, 2, 3
    decision = client.decide("cameras", {"left": pixels, "right": pixels[::-1]}, explore=1)
    service.close_decisions("cameras")
    stored = service.get(f"/v1/models/cameras/experience/episodes/{decision.id}")["observations"][0]
    assert np.array_equal(stored["left"], pixels) and np.array_equal(stored["right"], pixels[::-1])


def test_a_picture_past_the_limit_is_refused_with_the_wrapper_that_mends_it(client):
    with pytest.raises(InvalidInput, match=r"\[720, 1280, 3\], and the limit is 1,000,000 .*ResizeObservation"):
        client.declare("wide", gymnasium.spaces.Box(0, 255, (720, 1280, 3), np.uint8), SPACES[1])


def test_decisions_and_their_outcomes_become_an_episode(service, client):
    assert client.declare("decided", *SPACES, default_reward=-1).default_reward == -1
    options = {"episode": "visit", "explore": 1, "action_mask": np.array([0, 1, 1], bool), "idempotency_key": "k"}
    first = client.decide("decided", np.array([0.5]), **options)
    assert (first.version, first.probability) == (None, 0.5) and first.action in (1, 2)
    assert client.decide("decided", [0.5], **options) == first
    second = client.decide("decided", [1], episode="visit", action=np.int64(0), probability=0.25)
    with pytest.raises(InvalidInput, match="expected a finite number, got nan"):
        client.post_outcome("decided", second.id, np.float32("nan"), terminated=True)
    assert client.post_outcome("decided", second.id, np.float32(2), terminated=np.True_).stored == 1
    with pytest.raises(NotFound):
        client.post_outcome("decided", "nothing", 1)

    client.describe("decided", reward_window_seconds=0.001)
    episodes = "/v1/models/decided/experience/episodes"
    (summary,) = eventually(lambda: service.get(episodes)["items"])
    episode = service.get(f"{episodes}/{summary['id']}")
    assert [episode[name] for name in ("actions", "rewards", "probabilities")] == [
        [first.action, 0],
        [-1, 2],
        [0.5, 0.25],
    ]
    with pytest.raises(Conflict, match="window"):
        client.post_outcome("decided", first.id, 1)


def test_many_outcomes_go_in_several_posts_and_keep_their_places(client):
    client.declare("many-outcomes", *SPACES)
    outcomes = [{"decision": client.decide("many-outcomes", [0], explore=1).id, "reward": 1}] * 10_500
    recorded = client.post_outcomes("many-outcomes", iter([*outcomes, {"decision": "nothing", "reward": 1}]))
    assert (recorded.stored, recorded.duplicates) == (1, 10_499)
    assert [(refusal.index, refusal.reason) for refusal in recorded.refused] == [(10_500, "unknown")]
    with pytest.raises(InvalidInput, match=r"outcomes\[10500\]"):
        client.post_outcomes("many-outcomes", [*outcomes, {"reward": 1}])


def lopsided():
    return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), np.float32(10), np.float32(50))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("algorithm", "make_env"),
    [
        (DQN, lambda: make_vec_env("Taxi-v4")),
        (SAC, lopsided),
        (PPO, lambda: VecNormalize(make_vec_env("Pendulum-v1"))),
    ],
    ids=["discrete", "scaled", "normalised-and-clipped"],
)
def test_an_imported_stable_baselines_policy_gives_that_librarys_actions(client, tmp_path, algorithm, make_env):
    model, name = algorithm("MlpPolicy", make_env(), seed=0), f"imported-{algorithm.__name__}"
    # Fresh weights give nearly the same action everywhere, which would prove little.
    for weights in model.policy.parameters():
        torch.nn.init.normal_(weights, std=3 / weights.shape[-1] ** 0.5 if weights.ndim == 2 else 0.1)
    model.observation_space.seed(0)
    observations = seen = np.array([model.observation_space.sample() for _ in range(500)])
    if normaliser := model.get_vec_normalize_env():
        normaliser.obs_rms.update(observations + 1)
        seen = normaliser.normalize_obs(observations)
    theirs, _ = model.predict(seen, deterministic=True)
    assert len(np.unique(theirs)) >= 3

    export(model, tmp_path / "policy.onnx")
    client.declare(name, model.observation_space, model.action_space)
    assert client.import_policy(name, tmp_path / "policy.onnx").imported
    client.promote(name, 1)
    np.testing.assert_allclose(client.policy(name).act(observations), theirs, rtol=1e-4, atol=1e-4)
