import tracemalloc

import numpy as np
import pytest
import torch

from policyserve.policy.runtime import open_session
from policyserve_trainer.agents.coverage import Coverage
from policyserve_trainer.networks.encoders import CLIP
from tests.support.autograd import mean_of, mlp, parameters
from tests.support.service import QUICK
from tests.support.training import train


def trained(env, **spec):
    run = train(env, steps=400, hyperparameters=QUICK | {"hidden_sizes": [24, 40], "settle": False}, **spec).run
    return run.factory, run.agent, run.source.replay, run.export(run.agent)


def features(factory, normaliser, rows):
    parts = []
    for leaf in factory.observations.leaves:
        columns = factory.observations.columns[leaf.name]
        values = torch.tensor(rows[:, columns])
        if leaf.categorical:
            counts = leaf.high - leaf.low + 1
            parts += [torch.eye(n)[values[:, k].long() - leaf.low[k]] for k, n in enumerate(counts)]
        elif normaliser.enabled:
            mean, squares = normaliser.moments[:, columns]
            stored = torch.tensor(((rows - normaliser.origin) / normaliser.unit)[:, columns])
            scores = (stored - torch.tensor(mean)) / torch.tensor(squares / normaliser.count).sqrt()
            parts.append(scores.nan_to_num(0).clamp(-CLIP, CLIP))
        else:
            parts.append(values)
    return torch.cat(parts, 1).double()


@pytest.mark.parametrize(
    ("env", "preset"),
    [
        ("CartPole-v1", "default"),
        ("CartPole-v1", "paper"),
        ("Shifted-v0", "default"),
        ("Pendulum-v1", "paper"),
        ("Nested-v0", "default"),
    ],
)
def test_onnx_output_equals_torch(env, preset):
    factory, agent, replay, policy = trained(env, preset=preset)
    rows = replay.observations[:70].astype(float)
    prediction, critic, config = policy.predict(policy.feeds(rows, None)), agent.critic, factory.config
    inputs = features(factory, agent.encoder, rows)
    with torch.no_grad():
        if hasattr(agent, "actor"):
            encoded = mlp(parameters(agent.actor.average), inputs, config.actor_layer_norm).tanh()
            inputs = torch.cat([inputs, encoded], 1)
        outputs = mlp(parameters(critic.network.average), inputs, config.layer_norm).view(len(rows), critic.heads, -1)
        outputs = (outputs * critic.units.scale + critic.units.shift) * (critic.units.unit or 1)
        if not hasattr(agent, "actor"):
            encoded = mean_of(outputs, config).argmax(1, keepdim=True)
    means = mean_of(outputs, config)
    np.testing.assert_allclose(prediction.action, factory.actions.decode(encoded.numpy()), atol=1e-4)
    bounds = Coverage.of(replay, config.gamma, factory.actions, None).returns
    np.testing.assert_allclose(prediction.mean, means.clamp(*bounds), atol=1e-3)
    if critic.quantiles:
        np.testing.assert_allclose(
            prediction.quantiles, outputs[..., : critic.quantiles].sort().values.clamp(*bounds), atol=1e-3
        )


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Nested-v0"])
def test_a_row_has_the_same_bits_in_any_batch(env):
    _, _, replay, policy = trained(env)
    rows = replay.observations[:70].astype(float)
    whole = policy.predict(policy.feeds(rows, None))
    for size in (1, 2, 5, 33):
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            feeds = policy.feeds(rows[part], None)
            assert np.array_equal(policy.act(feeds), whole.action[part])
            assert all(np.array_equal(a, b[part]) for a, b in zip(policy.predict(feeds)[:3], whole[:3], strict=True))


@pytest.mark.parametrize(
    ("env", "spec", "judged"),
    [
        ("Wide-v0", {"env_kwargs": {"inputs": 3, "outputs": 2}, "preset": "paper"}, 3),
        ("Wide-v0", {"env_kwargs": {"inputs": 4096, "outputs": 2}}, 2000),
        ("Spot-v0", {"env_kwargs": {"continuous": True, "mixed": True, "layout": "large"}, "history": 2}, 2000),
    ],
)
def test_candidates_get_the_whole_files_answers_without_a_copy_of_the_observation_for_each(env, spec, judged):
    run = train(env, steps=40, hyperparameters=QUICK | {"settle": False}, evaluation={"episodes": 1}, **spec).run
    policy, rows, rng = run.export(run.agent), run.source.replay.observed(np.arange(3)), np.random.default_rng(0)
    feeds, shape = policy.feeds(rows, None), (len(rows), judged, *policy.actions.leaf.shape)
    candidates = rng.uniform(0, 1, shape).astype(np.float32)
    tracemalloc.start()
    found = policy.judge(feeds, candidates)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30e6 and np.ptp(found.mean, axis=1).min() > 0
    whole = open_session(policy.file)
    for column in (0, judged // 2, judged - 1):
        action, mean, familiar = whole.run(
            ["action", "mean", "familiar"], feeds | {"candidate_action": candidates[:, column]}
        )
        np.testing.assert_allclose(found.mean[:, column], mean[:, 0], rtol=1e-5)
        np.testing.assert_allclose(found.action, action, atol=1e-5)
        assert np.array_equal(found.familiar, familiar)
