"""What a job costs, and what it says of its luck."""

import pytest

from policyserve.policy.file import Policy
from policyserve_trainer.training.ending import paired_scores
from tests.support.service import QUICK
from tests.support.training import train

BRIEF = {"hidden_sizes": [16], "batch_size": 16, "quantiles": 10, "settle_updates": 20}


def tallied(name, base, **kwargs):
    return {"env": "Tallied-v0", "model": name, "env_kwargs": {"file": name, "base": base} | kwargs}


@pytest.mark.parametrize(
    ("base", "spec", "bound"),
    [
        ("CartPole-v1", {"steps": 1000}, 3000),
        ("Pendulum-v1", {"steps": 2000, "target_return": -2000}, 6000),
        ("Unlimited-v0", {"steps": 100}, 2100),
        ("Unlimited-v0", {"steps": 2000, "evaluation": {"every": 100, "episodes": 50}}, 6000),
        ("TwoArms-v0", {"steps": 1000, "max_environment_steps": 1100}, 1100),
        ("Pendulum-v1", {"max_environment_steps": 1500}, 1500),
    ],
)
def test_every_call_to_step_is_counted_and_bounded(service, base, spec, bound):
    name = f"{base}-{bound}"
    job = service.train(**tallied(name, base), hyperparameters=BRIEF, **spec)
    assert job["steps"] < (service.home / name).stat().st_size == job["environment_steps"] <= bound
    assert (job["max_environment_steps"], job["phase"]) == (bound, None)
    assert job["test_return"] is not None and service.get(f"/v1/models/{name}/versions/best")["settled"]


def test_a_slow_job_shows_each_phase_and_stays_in_its_bound_across_a_stop_and_more_steps(service):
    seen, calls = [], service.home / "slow"
    job = service.submit(**tallied("slow", "TimeLeft-v0", pause=0.002), steps=1000, hyperparameters=BRIEF)
    service.wait(job, lambda job: job["phase"] == "training" and job["step"] > 0)
    service.post(f"/v1/jobs/{job}/stop")
    assert service.wait(job).items() >= {"state": "stopped", "best_return": 12, "phase": None}.items()
    service.post(f"/v1/jobs/{job}/resume")
    ended = service.wait(job, lambda job: seen.append(job["phase"]) or job["state"] == "succeeded")
    assert [phase for phase in dict.fromkeys(seen) if phase] == ["training", "evaluating", "settling"]
    assert calls.stat().st_size == ended["environment_steps"] <= 3000
    refusal = service.post(f"/v1/jobs/{job}/resume", {"steps": 1100, "max_environment_steps": 2000}, status=422)
    assert "send a higher one" in refusal["detail"]
    service.post(f"/v1/jobs/{job}/resume", {"steps": 1100, "max_environment_steps": 3300})
    ended = service.wait(job)
    assert ended["state"] == "succeeded" and calls.stat().st_size == ended["environment_steps"] <= 3300


def test_a_bound_that_training_alone_would_use_up_is_refused(service):
    refusal = service.post("/v1/jobs", {"env": "CartPole-v1", "steps": 500, "max_environment_steps": 500}, status=422)
    assert "max_environment_steps: expected more than the 500 steps" in refusal["detail"]


def test_settling_that_would_not_fit_in_memory_fails_at_once(service):
    job = service.submit(env="CartPole-v1", model="greedy", hyperparameters=QUICK | {"settle_steps": 2_000_000_000})
    failed = service.wait(job, seconds=20)
    assert (failed["state"], failed["step"]) == ("failed", 0) and "lower settle_steps" in failed["error"]


def test_the_winner_on_fresh_seeds_is_served_though_luckier_versions_scored_higher(service):
    # With this seed, early versions are lucky in their evaluations.
    job = service.train(env="Lottery-v0", steps=40_000, seed=2, hyperparameters=BRIEF | {"train_every": 32})
    *earlier, winner = service.versions("lottery-v0")
    assert service.get("/v1/models/lottery-v0")["serving_version"] == job["best_version"] == winner["version"]
    assert job["best_return"] < max(version["evaluation"]["mean_return"] for version in earlier)
    for name in ("best_return", "test_return"):
        assert 0.005 < job[f"{name}_standard_error"] < 0.025
        assert job[name] == pytest.approx(0.78, abs=2.5 * job[f"{name}_standard_error"])
    first = earlier[0]["evaluation"]
    assert first["standard_error"] == pytest.approx(first["std_return"] / (first["episodes"] - 1) ** 0.5)
    points = service.get(f"/v1/jobs/{job['id']}/metrics")["items"]
    assert first["standard_error"] in [point["evaluation_return_standard_error"] for point in points]


def test_a_policy_that_passes_the_paired_test_early_plays_on_to_show_its_bias():
    trained = train("CartPole-v1", steps=1000, hyperparameters={"settle": False, "gamma": 0.0})
    run, candidate = trained.run, Policy(trained.last.file)
    index, played = run.judging.evaluator.compare([candidate, candidate], 5000)
    before = run.judging.simulator.calls
    scores = paired_scores(run, run.judging, candidate, candidate, 5000)
    assert index == 0 and len(scores) > 2 * len(played)
    assert 4500 < run.judging.simulator.calls - before <= 5000
