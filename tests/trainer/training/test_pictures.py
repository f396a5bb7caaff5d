import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from policyserve.encoding.episodes import Episode
from policyserve.policy.file import Policy
from policyserve.schema.spaces import Box, Discrete
from policyserve_trainer.networks import towers
from policyserve_trainer.training.build import Log
from tests.support.encoder_environments import Spot
from tests.support.service import QUICK
from tests.support.training import build, needs_gpu, train
from tests.support.truth import play

BRIEF = {"batch_size": 32, "settle_updates": 100, "settle_steps": 200}


class Beside(gymnasium.Env):
    """Say on which side of the player a coin lies, anywhere in a grid with other coins farther off."""

    observation_space, action_space = spaces.Box(0, 1, (14, 14, 2), bool), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng, self.grid = self.np_random, np.zeros((14, 14, 2), bool)
        (row, column), self.side = rng.integers(1, 13, 2), rng.integers(4)
        self.grid[*rng.integers(14, size=(2, 3)), 1] = True
        self.grid[row - 1 : row + 2, column - 1 : column + 2] = False
        down, across = ((0, 1), (1, 0), (0, -1), (-1, 0))[self.side]
        self.grid[row, column, 0] = self.grid[row + down, column + across, 1] = True
        return self.grid, {}

    def step(self, action):
        return self.grid, float(action == self.side), True, False, {}


gymnasium.register("Beside-v0", Beside)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.mark.parametrize("kwargs", [{"mixed": True}, {"continuous": True, "layout": "grey"}])
def test_each_algorithm_learns_from_pictures(kwargs, device):
    given = BRIEF | {"device": device}
    trained = train("Spot-v0", env_kwargs=kwargs, steps=2000, hyperparameters=given, evaluation={"episodes": 20})
    assert trained.last.metadata.settled
    assert trained.outcome.test_return.value > 2.5


def test_a_still_background_does_not_hide_what_changes():
    trained = train("Speck-v0", steps=500, hyperparameters={"batch_size": 32, "settle": False})
    assert trained.outcome.test_return.value > 0.95


def test_what_is_learned_at_one_cell_of_a_grid_holds_at_the_others(device):
    trained = train("Beside-v0", steps=1500, hyperparameters={"settle": False, "device": device})
    assert trained.outcome.test_return.value > 0.9


@pytest.mark.parametrize(
    ("kwargs", "history", "preset"),
    [
        ({"layout": "last", "mixed": True}, 3, "default"),
        ({"layout": "first", "continuous": True}, 2, "default"),
        ({"layout": "grid"}, 1, "default"),
        ({"layout": "large"}, 1, "paper"),
    ],
)
def test_the_files_outputs_equal_torchs(kwargs, history, preset, device, monkeypatch):
    monkeypatch.setattr(towers, "has_bfloat16", lambda _: False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    given = {"batch_size": 4, "settle": False, "averaging": 0, "warmup_steps": 10, "device": device}
    spec = {"history": history, "preset": preset, "evaluation": {"episodes": 1}}
    trained = train("Spot-v0", env_kwargs=kwargs, steps=30, hyperparameters=given, **spec)
    run, critic = trained.run, trained.run.agent.critic
    rows = run.source.replay.observed(np.arange(9))
    features, policy = run.agent.encoder(rows), Policy(trained.last.file)
    prediction = policy.predict(policy.feeds(rows, None))
    inputs = [features, policy.actions.encode(prediction.action)] if critic.heads == 1 else [features]
    shift, scale = critic.units.in_own_units()
    means = critic.by_head(critic.network.online(*inputs))[..., critic.mean_from :].mean(axis=2)
    np.testing.assert_allclose(prediction.mean, shift + scale * means, rtol=1e-4, atol=1e-6)
    assert means.std(axis=0).max() > 1e-6
    own = np.array([run.agent.act(row, None) for row in rows])
    np.testing.assert_allclose(prediction.action, policy.actions.decode(own), atol=1e-5)


def test_bfloat16_gives_nearly_the_same_features(monkeypatch):
    rows, features = np.random.default_rng(0).integers(256, size=(4, 24 * 24 * 3), dtype=np.uint8), []
    for halves in (False, True):
        monkeypatch.setattr(towers, "has_bfloat16", lambda _, halves=halves: halves)
        encoder = build("Spot-v0", hyperparameters=QUICK).run.agent.encoder
        encoder.observe(rows)
        features.append(encoder(rows))
        encoder.descend(lambda: np.ones_like(features[0]))
    assert 0 < np.abs(features[0] - features[1]).max() < 0.1


@pytest.mark.parametrize("layout", ["last", "first", "grid", "large"])
def test_tensors_as_a_gpu_gets_them_give_the_features_that_arrays_do(layout):
    run = train("Spot-v0", env_kwargs={"layout": layout, "mixed": True}, history=2, steps=9, hyperparameters=QUICK).run
    encoder = run.agent.encoder
    inputs = encoder._inputs(run.source.replay.observed(np.arange(4)))
    assert torch.equal(encoder._online(*map(torch.tensor, inputs)), encoder._online(*inputs))


def test_replay_holds_each_frame_once_and_as_bytes():
    replay = train("Spot-v0", history=4, steps=30, hyperparameters=QUICK).run.source.replay
    assert sum(getattr(value, "nbytes", 0) for value in replay.state().values()) < 30 * 24 * 24 * 3 * 1.1


def test_a_log_of_pictures_gets_a_verdict(device):
    env, rng, episodes = Spot(layout="grey"), np.random.default_rng(0), {}
    for seed in range(900):
        played = play(env, lambda *_: rng.integers(3), seed)
        rows = np.reshape(played["observations"][:2], (2, -1))
        episodes[str(seed)] = Episode(rows, np.array(played["actions"][:1]), np.array(played["rewards"][:1]), True)
    log = Log(Box(low=0, high=255, shape=[24, 24], dtype="uint8"), Discrete(n=3), 900, 900, episodes.copy)
    given = BRIEF | {"device": device}
    estimate = train(None, log=log, model="m", source="experience", steps=250, hyperparameters=given).last.estimate
    assert (estimate.verdict, estimate.predicted_return) == ("better", pytest.approx(1, abs=0.2))
