import numpy as np
import pytest

from tests.support.service import QUICK

SPACES = {
    "observation_space": {"type": "box", "low": [0, None], "high": [120, None]},
    "action_space": {"type": "discrete", "n": 3},
}
EPISODE = {
    "id": "a/1",
    "observations": [[60, 1], [62, 2], [61, -1]],
    "actions": [1, 2],
    "rewards": [-0.5, 2],
    "terminated": False,
}


def declare(service, name):
    service.post("/v1/models", {"name": name} | SPACES)
    return f"/v1/models/{name}/experience"


def bandit_log(count):
    """Action 1 pays 1 and action 0 nothing. Action 2 was never tried."""
    rng = np.random.default_rng(0)
    for index in range(count):
        action, seen = int(rng.random() < 0.3), [rng.uniform(0, 120), rng.normal()]
        yield {
            "id": str(index),
            "observations": [seen] * 2,
            "actions": [action],
            "rewards": [action],
            "terminated": True,
        }


def test_episodes_are_stored_once_listed_downloaded_and_deleted(service):
    path, late = declare(service, "logged"), EPISODE | {"id": "b", "ended_at": "2027-01-02T01:00:00+02:00"}
    assert service.post(path, {"episodes": [EPISODE, EPISODE]}) == {"stored": 1, "duplicates": 1}
    assert service.post(path, {"episodes": [EPISODE, late]}) == {"stored": 1, "duplicates": 1}
    clash = service.post(path, {"episodes": [EPISODE | {"id": "c"}, EPISODE | {"rewards": [0, 0]}]}, status=409)
    assert "episodes[1].id" in clash["detail"]
    assert [item["id"] for item in service.get(f"{path}/episodes")["items"]] == ["a/1", "b"]
    assert service.get(f"{path}/episodes/a/1").items() >= EPISODE.items()
    within = service.get(path, **{"from": "2027-01-01T22:30", "to": "2027-01-01T23:30"})
    assert (within["episodes"], within["steps"], service.get(path)["steps"]) == (1, 2, 4)

    service.call("DELETE", f"{path}/episodes/b")
    service.get(f"{path}/episodes/b", status=404)
    assert "delete_experience" in service.call("DELETE", "/v1/models/logged", status=409)["detail"]
    service.call("DELETE", "/v1/models/logged", delete_experience=True)
    assert service.get(declare(service, "logged"))["episodes"] == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"actions": [1, 3]}, "episodes[1].actions[1]: expected an integer from 0 to 2, got 3"),
        ({"observations": [[0, 0]] * 2}, "episodes[1].observations: expected 3 for 2 rewards, got 2"),
        ({"observations": [[0, 0], [0], [0, 0]]}, "episodes[1].observations[1]: expected a list of 2"),
        ({"rewards": [1, None]}, "episodes[1].rewards[1]: expected a number"),
        ({"terminated": None}, "episodes[1].terminated"),
        ({"action_masks": [[1, 0, 1]] * 3}, "episodes[1].actions[0]: expected an action that action_masks[0] allows"),
        ({"version": 4}, "has never had a version 4"),
        ({"ended_at": "yesterday"}, "episodes[1].ended_at: expected an ISO 8601 time"),
        ({"done": True}, "episodes[1].done: unknown key"),
    ],
)
def test_a_post_with_one_bad_episode_stores_nothing(service, change, words):
    path = declare(service, "refusing")
    assert words in service.post(path, {"episodes": [EPISODE, EPISODE | {"id": "b"} | change]}, status=422)["detail"]
    assert service.get(path)["episodes"] == 0


def test_without_an_environment_a_version_has_an_estimate_and_is_never_best(service):
    path, spec = declare(service, "bandit"), {"model": "bandit", "source": "experience", "steps": 1500}
    assert "has no experience" in service.post("/v1/jobs", spec, status=409)["detail"]
    service.post(path, {"episodes": list(bandit_log(2000))})
    job = service.train(**spec, hyperparameters={"hidden_sizes": [32], "settle_updates": 1000})
    (version,) = service.versions("bandit")
    assert (job["updates"], job["best_version"], version["evaluation"], version["settled"]) == (1500, None, None, True)
    assert version["estimate"]["predicted_return"] == pytest.approx(1, abs=0.05)
    assert version["estimate"]["logged_return"] == pytest.approx(0.3, abs=0.1)
    low, high = version["estimate"]["interval"]
    assert version["estimate"]["verdict"] == "better" and low < 0.7 < high

    query = {"observations": [[level, 0] for level in range(0, 120, 10)]}
    assert "bandit@latest" in service.post("/v1/models/bandit/act", query, status=409)["detail"]
    for options in ({}, {"risk": {"alpha": 0.25}}):
        assert set(service.post("/v1/models/bandit@latest/act", query | options)["actions"]) == {1}


def test_an_action_that_the_log_lacks_is_never_chosen_and_stays_out_of_earlier_returns(service):
    """Both steps cost 1, and only action 0 was tried. Without the penalty, the untried ones look free."""
    states = [[0, 0], [60, 0], [120, 0]]
    episode = {"observations": states, "actions": [0, 0], "rewards": [-1, -1], "terminated": True}
    service.post(declare(service, "narrow"), {"episodes": [episode | {"id": str(index)} for index in range(100)]})
    hyperparameters = {"hidden_sizes": [32], "imitation": 0, "cautious": False, "settle_updates": 1000}
    service.train(model="narrow", source="experience", steps=1000, seed=0, hyperparameters=hyperparameters)
    first, second = service.post("/v1/models/narrow@latest/quantiles", {"observations": states[:2]})["results"]
    assert second["action"] == first["action"] == 0
    assert first["distributions"][0]["mean"] == pytest.approx(-1.99, abs=0.05)


def test_a_log_in_which_only_some_episodes_have_masks(service):
    log = list(bandit_log(20))
    log[0]["action_masks"] = [[1, 1, 0]] * 2
    service.post(declare(service, "mixed"), {"episodes": log})
    service.train(model="mixed", source="experience", steps=10, hyperparameters=QUICK)
    assert [version["requires_mask"] for version in service.versions("mixed")] == [True]


def test_a_job_learns_from_its_period_of_the_log_alone(service):
    """Action 1 paid in January, and action 0 does in February."""
    january = [episode | {"ended_at": "2027-01-15"} for episode in bandit_log(600)]
    february = [e | {"id": f"f{e['id']}", "rewards": [1 - e["rewards"][0]], "ended_at": "2027-02-01"} for e in january]
    service.post(declare(service, "seasons"), {"episodes": january + february})
    spec = {"model": "seasons", "source": "experience", "steps": 500, "hyperparameters": QUICK}
    for period, action in (({"to": "2027-02-01"}, 1), ({"from": "2027-02-01T01:00+01:00"}, 0)):
        job = service.train(experience=period, **spec)
        assert service.post("/v1/models/seasons@latest/act", {"observation": [60, 0]})["action"] == action
    assert job["experience"] == {"from": "2027-02-01T00:00:00.000Z", "to": None}
    refusal = service.post("/v1/jobs", spec | {"experience": {"from": "2028-01-01"}}, status=409)
    assert "no episode of seasons ended in that period" in refusal["detail"]


def test_a_model_with_an_environment_is_evaluated_on_it_and_can_start_from_a_version(service):
    first = service.train(env="Pendulum-v1", evaluation={"episodes": 1}, model="both", steps=100, hyperparameters=QUICK)
    episode = {
        "id": "a",
        "observations": [[1, 0, 0]] * 3,
        "actions": [[2], [-2]],
        "rewards": [0, 0],
        "terminated": False,
    }
    service.post("/v1/models/both/experience", {"episodes": [episode]})
    spec = {"init_from": "both", "steps": 50, "max_environment_steps": 3000, "hyperparameters": QUICK}
    job = service.train(model="both", source="experience", **spec)
    versions = service.versions("both", job=job["id"])
    assert job["task"] == first["task"]
    started_from = service.versions(job["model"], job=first["id"])[0]
    assert versions[0]["evaluation"]["mean_return"] == started_from["evaluation"]["mean_return"]
    assert all(version["evaluation"] and version["estimate"] is None for version in versions)


def test_a_resumed_job_reads_the_log_as_it_was_and_ends_as_an_unbroken_one(service):
    path, spec = declare(service, "paused"), {"model": "paused", "source": "experience", "hyperparameters": QUICK}
    log = list(bandit_log(200))
    service.post(path, {"episodes": log[:100]})
    unbroken, broken = service.train(steps=40_000, **spec)["id"], service.submit(steps=40_000, **spec)
    service.wait(broken, lambda job: job["step"])
    service.post(f"/v1/jobs/{broken}/stop")
    assert service.wait(broken)["state"] == "stopped"
    service.post(path, {"episodes": log[100:]})
    service.post(f"/v1/jobs/{broken}/resume")
    assert service.wait(broken)["state"] == "succeeded"
    assert len({service.versions("paused", job=job)[-1]["sha256"] for job in (unbroken, broken)}) == 1
