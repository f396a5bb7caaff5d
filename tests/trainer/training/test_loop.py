import numpy as np
import pytest

from policyserve.encoding.episodes import Episode
from policyserve.errors import InvalidInput
from policyserve.policy.file import Checkpoint
from policyserve.schema.responses import Metric
from policyserve_trainer.agents.replay import EXPLORED
from policyserve_trainer.training import archive, loop
from policyserve_trainer.training.build import Limits
from policyserve_trainer.training.events import Outcome, Progress, Snapshot
from tests.support.service import QUICK
from tests.support.training import build, train, train_with_a_stop


@pytest.mark.parametrize(
    ("env", "preset", "given"),
    [
        ("CartPole-v1", "default", {}),
        ("Pendulum-v1", "default", {"twin": True, "target_noise": 0.2, "actor_every": 2}),
        ("Pendulum-v1", "paper", {}),
        ("Spot-v0", "default", {"train_every": 40}),
    ],
)
def test_a_run_restored_from_any_snapshot_ends_with_the_same_file(env, preset, given, monkeypatch):
    monkeypatch.setattr(archive, "_PIECE_BYTES", 4000)
    spec = {
        "steps": 1200,
        "preset": preset,
        "hyperparameters": QUICK | {"buffer_size": 500} | given,
        "evaluation": {"every": 350, "episodes": 3},
    }
    unbroken = train(env, **spec)
    assert train_with_a_stop(env, 500, **spec).last.file == unbroken.last.file
    assert train(env, **spec | {"seed": 1}).last.file != unbroken.last.file


def test_an_observation_that_is_changed_in_place_is_copied():
    run = train("InPlace-v0", steps=6, hyperparameters=QUICK)
    batch = run.run.source.replay.transitions(np.arange(6), 1, 1.0)
    assert batch.observations[:, 0].tolist() == [0, 1, 2, 0, 1, 2]
    assert batch.next_observations[:, 0].tolist() == [1, 2, 3, 1, 2, 3]
    assert Episode.unpack(run.last.episode).observations[:4, 0].tolist() == [0, 1, 2, 3]


def test_exploration_stays_random_until_the_first_reward():
    given = QUICK | {"settle": False, "epsilon_steps": 1, "warmup_steps": 10}
    replay = train("FrozenLake-v1", steps=1500, hyperparameters=given).run.source.replay
    first = np.flatnonzero(np.append(replay.rewards, 1))[0]
    assert first > 50
    assert (replay.flags[:first] & EXPLORED).all()


def test_evaluation_is_capped_without_a_time_limit():
    assert train("Unlimited-v0", steps=50, hyperparameters=QUICK).last.evaluation.mean_return == 1000


def test_a_score_that_fresh_seeds_refute_neither_ends_the_job_nor_is_reported():
    evaluation = {"every": 400, "episodes": 1}
    run = train("Lucky-v0", steps=1200, hyperparameters=QUICK, evaluation=evaluation, target_return=0.5)
    assert (run.run.step, run.outcome.target_reached, run.outcome.test_return.value) == (1200, False, 0)
    assert [point.evaluation_return for point in run.of(Metric)].count(1) == 3
    assert [checkpoint.evaluation.mean_return for checkpoint in run.of(Checkpoint)] == [pytest.approx(1 / 11), 0]


def test_a_stop_cuts_an_episode_that_will_not_end_and_records_it():
    training, events = build("Unlimited-v0", steps=10**6, hyperparameters=QUICK).run, []
    for event in loop.train(training):
        events.append(event)
        if isinstance(event, Progress) and not training.control.stopping:
            training.control.stop(wants_version=True)
            training.control.allow(0)
    assert [type(event) for event in events if not isinstance(event, Progress | Metric)] == [
        Snapshot,
        Checkpoint,
        Outcome,
    ]
    assert (training.cut_episodes, events[-1].finished) == (1, False)


@pytest.mark.parametrize(
    ("env", "spec", "words"),
    [
        ("Unbounded-v0", {}, "action dimension 1 .* finite bounds"),
        ("Unbounded-v0", {"env_kwargs": {"bound": 3.4e38}}, "action dimension 1"),
        ("Spot-v0", {"hyperparameters": {"device": "cuda:63"}}, "device is cuda:63, but the trainer has"),
        ("CartPole-v1", {"hyperparameters": {"device": "cuda"}}, "only the encoder of pictures"),
        ("Unsupported-v0", {"env_kwargs": {"kind": "text"}}, "observation is a Text space, which is not supported"),
        ("Unsupported-v0", {"env_kwargs": {"kind": "binary"}}, "multi_binary are not supported"),
        ("Unsupported-v0", {"env_kwargs": {"kind": "many"}}, "1,024 combinations"),
        ("Wide-v0", {"env_kwargs": {"inputs": 4097}}, "4,097 values .* 4,096"),
        ("CartPole-v1", {"algorithm": "ddpg"}, 'set algorithm to "qrdqn"'),
        ("Pendulum-v1", {"algorithm": "qrdqn"}, 'set algorithm to "ddpg"'),
        ("CartPole-v1", {"hyperparameters": {"noise": 0.1}}, "noise does not apply to qrdqn"),
        ("Wide-v0", {"steps": 10**6, "limits": Limits(memory_bytes=2**30)}, "GiB .* lower buffer_size"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_the_reason(env, spec, words):
    with pytest.raises(InvalidInput, match=words):
        build(env, **spec)


@pytest.mark.parametrize(
    ("env", "preset"), [("CartPole-v1", "default"), ("Pendulum-v1", "default"), ("Pendulum-v1", "paper")]
)
def test_a_huge_learning_rate_never_yields_a_policy_that_is_not_finite(env, preset):
    with pytest.raises(FloatingPointError, match="not finite"):
        train(env, steps=3000, preset=preset, hyperparameters=QUICK | {"learning_rate": 1e6, "hidden_sizes": [32, 32]})


def test_the_default_target_is_the_environments_own_only_without_a_budget():
    assert build("CartPole-v1").spec.target_return == 475
    assert build("CartPole-v1", steps=1000).spec.target_return is None


@pytest.mark.parametrize(
    ("column", "value"), [("observations", 200), ("actions", 7), ("actions", -1), ("next_rows", 10**6)]
)
def test_no_value_in_a_snapshot_reaches_an_unchecked_index(column, value):
    state = train("GaussianChain-v0", steps=50, hyperparameters=QUICK).of(Snapshot)[-1].state
    state[f"source.replay.{column}"][:] = value
    resumed = build("GaussianChain-v0", steps=100, hyperparameters=QUICK)
    resumed.restore(archive.unpack(archive.pack(state)))
    with pytest.raises(IndexError):
        list(loop.train(resumed.run))


def test_progress_counts_the_seconds_of_a_phase_that_is_under_way():
    run = build("CartPole-v1").run
    with run.doing("settling"):
        so_far = run.progress().settling_seconds
    assert 0 < so_far <= run.progress().settling_seconds == run.seconds["settling"]
