import numpy as np
import pytest

from tests.support.service import QUICK

SMALL = {"hidden_sizes": [32, 32], "batch_size": 64, "quantiles": 8, "settle_updates": 2400}
WHOLE_SEASON = sum(0.99**week for week in range(12))


def mean_at(service, model, observation):
    distributions = service.post(f"/v1/models/{model}/quantiles", {"observation": observation})["distributions"]
    return np.mean([distribution["mean"] for distribution in distributions])


@pytest.mark.parametrize(
    ("env", "kwargs", "first", "last"),
    [
        ("TimeLeft-v0", {}, [12], [1]),
        ("Truncating-v0", {}, [12], [1]),
        ("LateStart-v0", {}, [12], [1]),
        ("Counter-v0", {}, 0, 11),
        ("Counter-v0", {"values": 12, "clipped": True}, 0, 11),
        ("RootOfTimeLeft-v0", {}, [12**0.5], [1]),
        ("TimeAware-v0", {}, [0, 0], [0, 11]),
    ],
)
def test_nothing_follows_a_limit_that_the_policy_can_see(service, env, kwargs, first, last):
    job = service.train(env=env, env_kwargs=kwargs, model=f"{env}{len(kwargs)}", steps=1500, hyperparameters=SMALL)
    assert mean_at(service, job["model"], last) == pytest.approx(1, abs=0.1)
    assert mean_at(service, job["model"], first) == pytest.approx(WHOLE_SEASON, abs=0.1)
    calibration = service.get(f"/v1/models/{job['model']}/versions/best")["evaluation"]["calibration"]
    assert calibration["realised_mean"] < 6.5 and not calibration["bootstrapped"]
    assert job["time_limit"] == "ends"


def test_an_investment_stops_in_time_to_harvest(service):
    job = service.train(env="Investment-v0", steps=6000, hyperparameters={"settle": False})
    assert job["test_return"] == 36


@pytest.mark.parametrize(
    ("env", "given", "used", "value"),
    [("TimeOfDay-v0", None, "cuts", 2), ("TimeOfDay-v0", "ends", "ends", 1), ("TimeLeft-v0", "cuts", "cuts", 2)],
)
def test_a_cycle_is_no_clock_and_a_job_may_choose(service, env, given, used, value):
    spec = {"env": env, "model": f"{env}-{given}", "time_limit": given, "hyperparameters": SMALL | {"gamma": 0.5}}
    assert service.train(steps=600, **spec)["time_limit"] == used
    assert mean_at(service, spec["model"], [1 if env == "TimeLeft-v0" else 11]) == pytest.approx(value, abs=0.1)


@pytest.mark.parametrize("env", ["Counter-v0", "RootOfTimeLeft-v0", "TimeAware-v0", "Brittle-v0"])
def test_what_happens_past_a_limit_never_fails_a_job(service, env):
    hyperparameters = QUICK | {"gamma": 0.9, "settle_steps": 300}
    job = service.train(env=env, model=f"past-{env}", steps=600, time_limit="cuts", hyperparameters=hyperparameters)
    assert job["test_return"] == 12


def test_an_observation_outside_its_space_within_the_limit_is_named(service):
    job = service.wait(service.submit(env="Counter-v0", env_kwargs={"values": 5}, model="too-few"))
    assert "outside its space; observation: expected an integer from 0 to 4, got 5" in job["error"]


def test_a_log_with_a_clock_ends_at_its_deadline_but_not_where_it_was_sent_in_pieces(service):
    def piece(name, start, stop, **fields):
        steps = {"actions": [(name + week) % 2 for week in range(start - stop)], "rewards": [1] * (start - stop)}
        observations = [[left] for left in range(start, stop - 1, -1)]
        return {"id": f"{name}-{start}", "observations": observations, "terminated": False} | steps | fields

    spaces = {"observation_space": {"type": "box", "shape": [1]}, "action_space": {"type": "discrete", "n": 2}}
    service.post("/v1/models", {"name": "season-log"} | spaces)
    pieces = [piece(name, *part) for name in range(40, 50) for part in ((12, 5), (5, 0))]
    service.post("/v1/models/season-log/experience", {"episodes": [piece(name, 12, 0) for name in range(40)] + pieces})
    job = service.train(model="season-log", source="experience", steps=200, hyperparameters=SMALL)
    for left in (1, 6, 12):
        assert mean_at(service, "season-log@latest", [left]) == pytest.approx((1 - 0.99**left) / 0.01, abs=0.15)
    assert job["time_limit"] == "ends"
    service.post("/v1/models/season-log/experience", {"episodes": [piece(99, 12, 0, version=1)]})
    (drift,) = service.get("/v1/models/season-log/experience")["versions"]
    assert drift["realised_return"] == pytest.approx(WHOLE_SEASON)
