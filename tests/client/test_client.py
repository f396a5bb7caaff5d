import subprocess
import sys
import warnings

import gymnasium
import numpy as np
import orjson
import pytest
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

import tests.support.encoder_environments
import tests.support.environments  # noqa: F401
from examples.inventory import Inventory
from policyserve import Client, load_policy
from policyserve.client.jobs import JobFailed
from policyserve.client.policies import UnsettledWarning
from policyserve.client.transport import to_json
from policyserve.errors import Conflict, InvalidInput, NotFound, Unavailable
from tests.support.service import QUICK, free_port, run_command
from tests.support.truth import acting, scores


def test_the_client_imports_neither_torch_nor_the_server():
    script = "import sys; from policyserve import Client; Client(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "httpx" in loaded
    assert not loaded & {"torch", "gymnasium", "fastapi", "sqlalchemy", "onnxruntime", "policyserve.api"}


def test_a_job_is_followed_stopped_resumed_and_deleted(client, capsys):
    job = client.train("CartPole-v1", model="followed", steps=10**6, seed=0, hyperparameters=QUICK)
    with pytest.raises(TimeoutError, match=f"job {job.id} is still"):
        job.wait(timeout=0.5)
    assert job.stop().wait().state == "stopped"
    total = job.step + 300
    assert job.resume(total).wait(progress=True).state == "succeeded"
    assert f"{total}/{total}" in capsys.readouterr().err
    assert job.metrics()[-1].step == total
    assert client.jobs(model="followed") == [client.job(job.id)]
    job.delete()
    assert client.jobs(model="followed") == [] and client.versions("followed")[-1].settled


def test_promotion_and_rollback_move_what_a_policy_serves(client):
    client.train("CartPole-v1", model="moved", steps=100, seed=0, hyperparameters=QUICK).wait()
    policy = client.policy("moved")
    for move, version in (
        (lambda: client.promote("moved", 1), 1),
        (lambda: client.promote("moved"), 2),
        (lambda: client.rollback("moved"), 1),
    ):
        assert move().version == version
        policy.act(np.zeros(4))
        assert policy.version == version
    for unsettled in (policy, client.download("moved")):
        with pytest.warns(UnsettledWarning, match="Version 1 is not settled"):
            assert repr(unsettled.quantiles(np.zeros(4))).startswith("Returns(settled=False")
    with warnings.catch_warnings(action="error"):
        assert client.policy("moved@2").quantiles(np.zeros(4)).settled


def test_errors_carry_the_servers_words(client, trained):
    with pytest.raises(InvalidInput, match="did you mean CartPole-v1"):
        client.train("Cartpole-v1")
    with pytest.raises(JobFailed, match="ddpg cannot learn the discrete actions"):
        client.train("CartPole-v1", algorithm="ddpg", model="mistaken").wait()
    with pytest.raises(NotFound, match="there is no model named nothing"):
        client.policy("nothing")
    with pytest.raises(NotFound):
        client.model("../jobs")
    name = trained("CartPole-v1")
    with pytest.raises(Conflict, match="has no alias staging"):
        client.policy(f"{name}@staging").act(np.zeros(4))
    for policy in (client.policy(name), client.download(name)):
        with pytest.raises(InvalidInput, match="expected a list of 4 values"):
            policy.act(np.zeros(3))
        with pytest.raises(InvalidInput, match=r"observation\[1\]"):
            policy.act(np.array([0, np.nan, 0, 0]))
    with pytest.raises(Unavailable, match="start `policyserve serve`"):
        Client(f"127.0.0.1:{free_port()}").models()


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Nested-v0", "Shifted-v0", "Inventory-v0"])
def test_remote_and_downloaded_policies_agree_alone_and_in_batches(client, trained, tmp_path, env_id):
    name, env = trained(env_id), gymnasium.make(env_id, disable_env_checker=True)
    client.download(name, tmp_path / "policy.onnx")
    remote, local = client.policy(name), load_policy(tmp_path / "policy.onnx")
    observations = [env.reset(seed=seed)[0] for seed in range(3)]
    masks = np.array([[1, 1, 0] * 3] * 3, bool) if isinstance(env.unwrapped, Inventory) else None
    stacked = gymnasium.vector.utils.concatenate(
        env.observation_space, observations, gymnasium.vector.utils.create_empty_array(env.observation_space, 3)
    )
    actions, returns = remote.act(observations, action_mask=masks), local.quantiles(stacked, action_mask=masks)
    assert actions.dtype == env.action_space.dtype and all(map(env.action_space.contains, actions))
    for policy in (remote, local):
        np.testing.assert_array_equal(policy.act(stacked, action_mask=masks), actions)
        alone = policy.quantiles(observations[1], action_mask=None if masks is None else masks[1])
        for field in (
            "action",
            "actions",
            "familiar",
            "supported",
            "quantiles",
            "mean",
            "std",
            "value_at_risk",
            "cvar",
        ):
            np.testing.assert_array_equal(getattr(alone, field), getattr(returns, field)[1])
    np.testing.assert_array_equal(np.isnan(returns.mean), ~returns.supported)
    assert returns.supported.any() and (masks is None or not returns.supported[~masks].any())


def test_guesses_are_marked_alike_by_remote_and_downloaded_policies(client, trained):
    name = trained("Pendulum-v1")
    observations, candidates = [[1, 0, 0], [1e6, 0, 0]], [[-1], [1]]
    remote, local = client.policy(name), client.download(name)
    for options in ({"candidate_actions": candidates}, {"risk": 0.2}):
        theirs, ours = remote.quantiles(observations, **options), local.quantiles(observations, **options)
        np.testing.assert_equal(vars(theirs), vars(ours))
        assert not theirs.familiar[1]
    np.testing.assert_array_equal(remote.act(observations, risk=0.2), ours.action)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_evaluate_policy_scores_a_remote_policy(client, trained, env_id):
    policy, envs = client.policy(trained(env_id)), DummyVecEnv([lambda: Monitor(gymnasium.make(env_id))] * 2)
    envs.seed(50_000)
    theirs, _ = evaluate_policy(policy, envs, n_eval_episodes=2)
    assert theirs == pytest.approx(scores(env_id, acting(policy), 2).mean(), rel=1e-5)


def test_memory_is_carried_by_act_predict_decisions_and_the_recorder(service, client):
    given = {"hidden_sizes": [32], "settle_updates": 20, "settle_steps": 100}
    client.train("Recall-v0", model="remembering", history=3, steps=1500, seed=0, hyperparameters=given).wait()
    for policy in (client.policy("remembering"), client.download("remembering")):
        envs = DummyVecEnv([lambda: Monitor(gymnasium.make("Recall-v0"))] * 2)
        envs.seed(0)
        assert evaluate_policy(policy, envs, n_eval_episodes=10) == (1, 0)
        observation = {"sign": [1], "step": 1}
        with pytest.raises(InvalidInput, match="send null at an episode's first step"):
            policy.act(observation)
        policy.act(observation, memory=None)
        first = policy.memory
        assert (
            policy.predict(observation, first, episode_start=[True])[1]
            == first
            != policy.predict(observation, first)[1]
        )
        assert policy.predict([observation] * 2, [first] * 2, np.array([False, True]))[1].index(first) == 1
        policy.quantiles([observation], memory=None)
        assert policy.memory == [first] == [client.decide("remembering", observation, memory=None).memory]

    env = gymnasium.make("Recall-v0")
    with client.recorder("remembering") as recorder:
        for seed in range(6):
            (observation, _), ended = env.reset(seed=seed), False
            while not ended:
                observation, reward, ended, _, _ = env.step(recorder.act(observation))
                recorder.observe(observation, reward, ended)
            assert reward == 1
    asked = run_command("act", "remembering", '{"sign": [1], "step": 1}', "--memory=null", url=service.url)
    assert f"--memory '\"{first}\"'" in asked.stderr


@pytest.mark.parametrize("kwargs", [{"layout": "first"}, {"mixed": True}], ids=["alone", "in-a-dict"])
def test_pictures_travel_as_png_without_loss(service, client, kwargs):
    env, name = gymnasium.make("Spot-v0", **kwargs), f"png-{len(kwargs.get('layout', ''))}"
    client.declare(name, env.observation_space, env.action_space)
    policy, seen = client.policy(name), [env.reset(seed=seed)[0] for seed in range(2)]
    stacked = {key: np.stack([each[key] for each in seen]) for key in seen[0]} if "mixed" in kwargs else np.stack(seen)
    sent = [policy.document(each, None)["observation"] for each in seen]
    screens = [each["screen"] if "mixed" in kwargs else each for each in sent]
    assert set(map(type, screens)) == {str}
    for batch in (seen, stacked, sent):
        found = policy.document(batch, None)["observations"]
        assert [each["screen"] if "mixed" in kwargs else each for each in found] == screens

    with client.recorder(name) as recorder:
        recorder.log(seen[0], 0)
        recorder.observe(seen[1], 1, terminated=True)
    episodes = f"/v1/models/{name}/experience/episodes"
    stored = service.get(f"{episodes}/{service.get(episodes)['items'][0]['id']}")["observations"]
    assert stored == orjson.loads(to_json(seen))


def test_a_described_model_takes_labels_in_its_download_too(service, client):
    service.train(env="Shifted-v0", model="described", steps=100, hyperparameters=QUICK)
    model = client.describe("described", description="Shifts", labels={"observation": ["a", "b", "c", "d"]})
    downloaded = client.download("described")
    assert (model.description, downloaded.act(["b", "d"]).tolist()) == ("Shifts", downloaded.act([11, 13]).tolist())
