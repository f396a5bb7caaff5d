"""What the dashboard says about jobs, versions and returns is true, and can be understood."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.pages import (
    DISTRIBUTIONS,
    DRIFT,
    EPISODE,
    actions,
    as_shown,
    column,
    fact,
    followed,
    numbers,
    plot,
    press,
    traces,
    version_row,
    wait_for_means,
)
from tests.support.service import eventually


def unrewarded(name, **fields):
    """Five steps that paid nothing, after which the episode was cut."""
    return {"id": name, "observations": [[0]] * 6, "actions": [0] * 5, "rewards": [0] * 5, "terminated": False} | fields


def test_drift_shows_only_rewards_that_were_logged(page, service, cut_job, copy_model):
    model = copy_model(cut_job["model"], {})
    episodes = [unrewarded("a", version=1), unrewarded("b", version=1, explored=True), unrewarded("c"), unrewarded("d")]
    service.post(f"/v1/models/{model}/experience", {"episodes": episodes})
    page.goto(f"/#/models/{model}")
    assert traces(page, DRIFT)["v1 realised"]["y"] == [0]
    assert column(page, "Logged experience", "Realised") == ["0"]
    card = page.get_by_role("region", name="Logged experience")
    expect(card).to_contain_text("Not compared: 2 named no version; 1 explored.")
    expect(card).to_contain_text("For 1 cut episode, both figures cover only the steps that were logged.")
    expect(page.get_by_text("own predictions stand in for the rest of their returns")).to_be_visible()


def test_no_return_follows_the_last_step_of_a_cut_episode(page, cut_job):
    page.goto(f"/#/distributions?model={cut_job['model']}")
    page.get_by_role("slider").fill("4")
    expect(page.get_by_text("At step 4")).to_contain_text("cut too soon after it for the return to be known")
    assert not followed(page)
    assert "followed" not in traces(page, EPISODE)
    expect(fact(page, "followed")).to_have_count(0)


def test_the_return_that_followed_stays_with_its_action(page, service, trained):
    model = trained("Inventory-v0")
    version = service.get(f"/v1/models/{model}")["best_version"]
    steps = service.get(f"/v1/models/{model}/versions/{version}/episode")["items"]

    def careful(step):
        question = {"observation": step["observation"], "action_mask": step["action_mask"], "risk": {"alpha": 0.1}}
        return service.post(f"/v1/models/{model}/act", question)["action"]

    step = next(step for step in steps if careful(step) != step["action"])
    page.goto(f"/#/distributions?model={model}")
    page.get_by_role("slider").fill(str(step["step"]))
    eventually(lambda: (line := followed(page)) and line["x"][0] == step["realised_return"])
    expect(fact(page, "followed")).to_have_count(1)

    page.get_by_label("Choose by").select_option("cvar")
    expect(fact(page, "chooses")).to_have_text(re.compile(f"^{careful(step)}(in a tie|$)"))
    expect(fact(page, "followed")).to_have_count(0)
    line = followed(page)
    axis = plot(page, DISTRIBUTIONS).evaluate("plot => plot.layout.yaxis")
    crossed = [
        text.strip()
        for at, text in zip(axis["tickvals"], axis["ticktext"], strict=True)
        if line["y"][0] <= at <= line["y"][1]
    ]
    assert (line["name"], crossed) == (f"followed v{version}'s action", [str(step["action"])])

    page.get_by_label("Action mask").fill(json.dumps([action != step["action"] for action in range(9)]))
    eventually(lambda: not followed(page))


def test_the_observation_stays_when_the_version_changes(page, service, trained, copy_model, refusals):
    refusals.add(409)
    model = copy_model(trained("NoisyReach-v0"), {}, {"source": trained("NoisyReach-v0", critic="scalar")})
    other, own = (service.get(f"/v1/models/{model}/versions/{number}/episode")["items"] for number in (1, 2))
    step = next(step for step in own if step["observation"] != other[step["step"]]["observation"])
    page.goto(f"/#/distributions?model={model}")
    page.get_by_role("slider").fill(str(step["step"]))
    page.get_by_label("Version", exact=True).fill("1")
    page.keyboard.press("Enter")
    expect(fact(page, "v1 chooses")).to_be_visible()
    assert json.loads(page.get_by_label("Observation, as JSON").input_value()) == step["observation"]
    wait_for_means(page, service.post(f"/v1/models/{model}@1/quantiles", {"observation": step["observation"]}))
    assert not followed(page)
    expect(page.get_by_text("not from v1's episode")).to_be_visible()


def test_the_served_version_is_charted_among_nine_newer_ones(page, service, cut_job, copy_model):
    model = copy_model(cut_job["model"], *[{}] * 10)
    service.call("PUT", f"/v1/models/{model}/aliases/production", {"version": 1})
    episodes = [unrewarded(f"by-{version}", version=version) for version in range(1, 11)]
    service.post(f"/v1/models/{model}/experience", {"episodes": episodes})
    page.goto(f"/#/models/{model}")
    realised = {name: trace["colour"] for name, trace in traces(page, DRIFT).items() if "realised" in name}
    assert list(realised) == [f"v{version} realised" for version in (1, 10, 9, 8, 7, 6, 5, 4)]
    assert len(set(realised.values())) == 8


def test_bias_has_one_sign(page, service, cut_job, copy_model):
    model = copy_model(cut_job["model"], {})
    service.post(f"/v1/models/{model}/experience", {"episodes": [unrewarded("a", version=1, terminated=True)]})
    predicted = service.get(f"/v1/models/{model}/experience")["versions"][0]["predicted_return"]
    assert predicted > 0
    page.goto(f"/#/models/{model}")
    plot(page, DRIFT).wait_for()
    assert numbers(page, "Logged experience", "Bias") == as_shown([predicted])
    calibration = service.get(f"/v1/models/{model}/versions/1")["evaluation"]["calibration"]
    (shown,) = column(page, "Versions", "Bias")
    assert float(shown.rstrip("*")) == as_shown(calibration["predicted_mean"] - calibration["realised_mean"])


def test_a_version_shows_its_hash(page, service, cut_job):
    version = service.get(f"/v1/models/{cut_job['model']}/versions/latest")
    page.goto(f"/#/models/{cut_job['model']}")
    row = version_row(page, version["version"])
    row.get_by_text(version["sha256"][:8], exact=True).click()
    expect(row.get_by_text(version["sha256"])).to_be_visible()


def test_resuming_without_a_snapshot_starts_at_zero(page, failed_job):
    page.goto(f"/#/jobs/{failed_job['id']}")
    press(page, "Resume")
    expect(page.get_by_role("dialog")).to_contain_text("It has no snapshot, so it starts again at 0.")


def test_a_job_whose_snapshot_expired_offers_no_resume(page, cut_job):
    expired = cut_job | {"snapshot_step": None, "snapshot_expired": True}
    page.route(f"**/v1/jobs/{cut_job['id']}", lambda route: route.fulfill(json=expired))
    page.goto(f"/#/jobs/{cut_job['id']}")
    press(page, "Resume")
    expect(page.get_by_role("dialog")).to_contain_text("Its snapshot was removed because of its age.")
    expect(page.get_by_role("dialog").get_by_role("button")).to_have_text(["Close"])


def test_a_missed_target_is_not_shown_as_success(page, cut_job):
    page.goto(f"/#/jobs/{cut_job['id']}")
    expect(page.locator(".badge")).to_have_text("target missed")
    expect(page.locator(".badge")).to_have_attribute("data-tone", "warning")
    expect(page.get_by_text("It used all its steps without confirming its target of 1,000")).to_be_visible()


def test_a_log_job_names_its_version_and_says_why_none_is_best(page, service, log_job):
    last = service.get(f"/v1/models/{log_job['model']}/versions/latest")
    page.goto(f"/#/jobs/{log_job['id']}")
    expect(fact(page, "Last version")).to_have_text(f"v{last['version']}")
    expect(page.get_by_text("No environment scored this job, so none of its versions is called best.")).to_be_visible()
    mean, error = map(float, fact(page, "Logged return").inner_text().split(" ± "))
    assert mean == as_shown(last["estimate"]["logged_return"])
    assert error == pytest.approx(last["estimate"]["logged_return_standard_error"], rel=0.05)
    page.get_by_role("link", name=log_job["model"]).click()
    expect(page.get_by_text("Nothing is served until a version is promoted.")).to_be_visible()


def test_a_best_version_with_a_lower_score_is_explained(page, cut_job, copy_model):
    model = copy_model(cut_job["model"], {"task": "0123abcd", "mean_return": 90}, {"mean_return": 7}, {})
    page.goto(f"/#/models/{model}")
    assert column(page, "Versions", "Task") == ["current", "current", "earlier"]
    expect(page.get_by_text("The task has changed")).to_contain_text("v3 (5.000 ± 0) is best, and not v1 (90.00 ± 0)")
    expect(page.get_by_text("winner on fresh seeds")).to_contain_text("although v2 (7.000 ± 0) scored higher")


def test_alpha_reads_as_it_was_typed(page, trained):
    page.goto(f"/#/distributions?model={trained('Inventory-v0')}")
    page.get_by_label("Tail for CVaR").fill("0.125")
    expect(page.get_by_text("CVaR is the mean")).to_contain_text("worst 12.5% of outcomes")


def test_close_candidates_are_told_apart(page, trained):
    page.goto(f"/#/distributions?model={trained('NoisyReach-v0')}")
    page.get_by_label("Candidate actions").fill("[[0.250001], [0.250004]]")
    eventually(lambda: len(actions(page)) == 3)
    assert actions(page)[1:] == ["[0.250001]", "[0.250004]"]
    expect(plot(page, DISTRIBUTIONS).locator(".ytick")).to_have_text(["own", "[0.250001]", "[0.250004]"])


def test_large_values_keep_the_digits_that_matter(page):
    written = page.evaluate("""async () => {
        const { action, numberAmong, withError } = await import("./dashboard/common/format.js");
        const means = [10000.2, 10000.4];
        return [
            [10000.5, 10004.5].map((value) => action(value)),
            means.map(numberAmong(means)),
            withError({ mean: 10000.25, mean_standard_error: 0.03 }, "mean"),
        ];
    }""")
    assert written == [["10000.5", "10004.5"], ["10,000.2", "10,000.4"], "10,000.25 ± 0.03"]
