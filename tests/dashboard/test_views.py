"""Jobs, models and distributions, used as a person would use them."""

import hashlib
import json

import pytest
from playwright.sync_api import expect

from tests.dashboard.pages import (
    CURVES,
    DISTRIBUTIONS,
    DRIFT,
    EPISODE,
    UNSETTLED,
    actions,
    as_shown,
    column,
    confirm,
    fill,
    followed,
    numbers,
    press,
    refresh,
    trace_named,
    traces,
    version_row,
    wait_for_means,
)
from tests.support.service import eventually


def test_from_a_new_job_to_a_distribution(page, service, model_name):
    page.goto("/#/")
    page.get_by_role("link", name="New job").click()
    page.get_by_text("Advanced").click()
    page.get_by_label("Time limit").select_option("ends")
    page.get_by_label("Most environment steps").fill("200000000")
    typed = {"Environment": "CartPole-v1", "Model": model_name, "Steps": "100000000", "Seed": "0"}
    fill(page, typed | {"Evaluate every": "500", "Hyperparameters": json.dumps(UNSETTLED)})
    press(page, "Start job")

    first = eventually(lambda: trace_named(page, CURVES, "evaluation")["x"])
    eventually(lambda: len(trace_named(page, CURVES, "evaluation")["x"]) > len(first))
    press(page, "Stop")
    expect(page.get_by_text("stopped", exact=True)).to_be_visible()
    (job,) = service.get("/v1/jobs", model=model_name)["items"]
    assert (job["seed"], job["evaluation"]["every"], job["hyperparameters"]["hidden_sizes"]) == (0, 500, [16])
    assert (job["time_limit"], job["max_environment_steps"]) == ("ends", 200_000_000)
    points = service.get(f"/v1/jobs/{job['id']}/metrics")["items"]
    scores = [point["evaluation_return"] for point in points if point["evaluation_return"] is not None]
    eventually(lambda: trace_named(page, CURVES, "evaluation")["y"] == scores)

    page.get_by_role("link", name=model_name).click()
    newest, before = (version["version"] for version in service.versions(model_name, order="newest")[:2])
    for version in (before, newest):
        row = version_row(page, version)
        press(row, "Promote")
        confirm(page, "Promote")
        expect(row).to_contain_text("production")
        assert service.get(f"/v1/models/{model_name}")["aliases"] == {"production": version}
    press(page, f"Roll back to v{before}")
    confirm(page, "Roll back")
    assert service.get(f"/v1/models/{model_name}")["aliases"] == {"production": before}

    page.get_by_role("main").get_by_role("link", name="Distributions").click()
    assert f"v{before}, not settled" in traces(page, DISTRIBUTIONS)
    observation = [0.5, 1.0, -0.1, 0.3]
    page.get_by_label("Observation, as JSON").fill(json.dumps(observation))
    wait_for_means(page, service.post(f"/v1/models/{model_name}/quantiles", {"observation": observation}))
    eventually(lambda: not followed(page))
    page.get_by_label("Compare with").fill("latest")
    page.keyboard.press("Enter")
    eventually(lambda: {f"v{before}, not settled", f"v{newest}, not settled"} <= traces(page, DISTRIBUTIONS).keys())
    expect(page.get_by_label("Observation, as JSON")).to_have_value(json.dumps(observation))


def test_a_job_is_resumed_with_a_new_total_and_deleted(page, service, model_name, refusals):
    refusals.add(422)
    spec = {"env": "Gamble-v0", "steps": 300, "max_environment_steps": 600}
    job = service.train(model=model_name, hyperparameters=UNSETTLED, **spec)["id"]
    page.goto(f"/#/jobs/{job}")
    press(page, "Resume")
    expect(page.get_by_role("dialog")).to_contain_text("It goes on from its snapshot at 300 steps")
    page.get_by_label("Total steps").fill("650")
    press(page.get_by_role("dialog"), "Resume")
    expect(page.get_by_label("Most environment steps")).to_be_focused()
    page.keyboard.type("2000")
    confirm(page, "Resume")
    service.wait(job)
    refresh(page)
    expect(page.get_by_text("650 / 650")).to_be_visible()
    expect(page.get_by_text("of at most 2,000")).to_be_visible()
    press(page, "Delete")
    confirm(page, "Delete")
    expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
    service.get(f"/v1/jobs/{job}", status=404)


def test_jobs_from_several_pages_share_a_chart(page, service, trained):
    models = [trained("Inventory-v0"), trained("NoisyReach-v0")]
    jobs = [service.versions(model)[0]["job"] for model in models]
    page.goto(f"/#/jobs?chart={jobs[0]}-{jobs[1]}")
    expected = {f"#{job} {model}" for job, model in zip(jobs, models, strict=True)}
    assert traces(page, CURVES).keys() == expected
    page.get_by_label("State").select_option("stopping")
    expect(page.get_by_text("No job is stopping.")).to_be_visible()
    assert traces(page, CURVES).keys() == expected


def test_a_long_list_is_paged_and_a_reload_keeps_the_page(own_page, service):
    page = own_page
    space = {"type": "discrete", "n": 2}
    names = [f"0-paged-{index:02}" for index in range(21)]
    for name in names:
        service.post("/v1/models", {"name": name, "observation_space": space, "action_space": space})
    page.goto("/#/models")
    listed = page.get_by_role("link", name="0-paged-")
    expect(listed).to_have_text(names[:20])
    press(page, "Next")
    expect(listed).to_have_text(names[20:])
    page.reload()
    expect(listed).to_have_text(names[20:])
    press(page, "Previous")
    expect(listed).to_have_text(names[:20])
    for name in names:
        service.call("DELETE", f"/v1/models/{name}")


def test_markup_in_an_error_stays_text(page, failed_job):
    page.goto(f"/#/jobs/{failed_job['id']}")
    markup = "the pump <b>broke</b> <img src=x onerror=alert(1)>"
    expect(page.get_by_role("alert")).to_contain_text(markup)
    page.get_by_text("Traceback", exact=True).click()
    expect(page.locator("pre")).to_contain_text(markup)
    expect(page.locator("main b, main img")).to_have_count(0)


def test_the_form_says_what_is_wrong(page, refusals):
    refusals.add(422)
    page.goto("/#/jobs/new")
    page.get_by_label("Environment", exact=True).fill("CartPol-v1")
    press(page, "Start job")
    expect(page.get_by_role("alert")).to_contain_text("did you mean CartPole-v1")
    page.get_by_text("Advanced").click()
    page.get_by_label("Hyperparameters").fill("{gamma: 1}")
    press(page, "Start job")
    expect(page.get_by_role("alert")).to_contain_text("Hyperparameters: expected JSON")


def test_sliding_through_a_masked_episode(page, service, trained):
    model = trained("Inventory-v0")
    step = service.get(f"/v1/models/{model}/versions/best/episode")["items"][7]
    page.goto(f"/#/distributions?model={model}")
    page.get_by_role("slider").fill("7")
    question = {"observation": step["observation"], "action_mask": step["action_mask"]}
    wait_for_means(page, service.post(f"/v1/models/{model}/quantiles", question))
    eventually(lambda: (line := followed(page)) and line["x"][0] == step["realised_return"])
    assert any(name.startswith(f"{step['action']}chosen") for name in column(page, "In numbers", "Action"))
    assert json.loads(page.get_by_label("Action mask").input_value()) == step["action_mask"]

    page.get_by_label("Action mask").fill(json.dumps([index == 3 for index in range(9)]))
    eventually(lambda: column(page, "In numbers", "Action") == ["3chosen"])


def test_ddpg_shows_its_own_action_beside_candidates(page, trained):
    page.goto(f"/#/distributions?model={trained('NoisyReach-v0')}")
    page.get_by_label("Candidate actions").fill("[[-0.5], [0.25]]")
    eventually(lambda: actions(page)[1:] == ["[-0.5]", "[0.25]"])
    assert ["chosen" in name for name in column(page, "In numbers", "Action")] == [True, False, False]


def test_a_scalar_critic_says_why_it_has_no_distribution(page, trained, refusals):
    refusals.add(409)
    page.goto(f"/#/distributions?model={trained('NoisyReach-v0', critic='scalar')}")
    expect(page.get_by_role("alert")).to_contain_text("scalar critic, which learns only the mean")
    assert traces(page, EPISODE).keys() == {"predicted, not settled", "followed"}


def test_drift_shows_by_day_and_by_version(page, service, cut_job, copy_model):
    model = copy_model(cut_job["model"], {})
    rewards = {"2026-03-01": 3.0, "2026-03-02": 2.0, "2026-03-03": -8.0}
    played = {"observations": [[0], [0]], "actions": [0], "terminated": True, "version": 1}
    episodes = [played | {"id": day, "rewards": [paid], "ended_at": f"{day}T12:00Z"} for day, paid in rewards.items()]
    service.post(f"/v1/models/{model}/experience", {"episodes": episodes})
    predicted = service.get(f"/v1/models/{model}/experience")["versions"][0]["predicted_return"]

    page.goto(f"/#/models/{model}")
    drawn = traces(page, DRIFT)
    realised = drawn["v1 realised"]
    assert dict(zip(realised["x"], realised["y"], strict=True)) == rewards
    assert drawn["v1 predicted"]["y"] == pytest.approx([predicted] * 3)
    assert numbers(page, "Logged experience", "Realised") == [-1]
    assert numbers(page, "Logged experience", "Last day's bias") == as_shown([predicted + 8])


def test_the_download_is_the_served_file(page, service, trained):
    model = trained("Inventory-v0")
    page.goto(f"/#/models/{model}")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").first.click()
    newest = service.get(f"/v1/models/{model}/versions/latest")
    assert download.value.suggested_filename == f"{model}-{newest['version']}.onnx"
    assert hashlib.sha256(download.value.path().read_bytes()).hexdigest() == newest["sha256"]
