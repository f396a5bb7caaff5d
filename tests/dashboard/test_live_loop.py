"""Canaries, decisions, imported versions and drift."""

import json

import numpy as np
import pytest
from onnx import parser
from playwright.sync_api import expect

from tests.dashboard.pages import (
    DRIFT,
    EVIDENCE,
    UNSETTLED,
    as_shown,
    column,
    confirm,
    fact,
    fill,
    numbers,
    numbers_in,
    plot,
    press,
    refresh,
    trace_named,
    version_row,
)
from tests.support.service import eventually

# Outcomes are late only where a test shortens the window.
LONG_WINDOW = 3600


def decide(service, model, count):
    return [service.post(f"/v1/models/{model}/decisions", {"observation": [0]}) for _ in range(count)]


def reward(service, model, decisions, pay):
    outcomes = [{"decision": decision["id"], "reward": pay(decision)} for decision in decisions]
    return service.post(f"/v1/models/{model}/outcomes", {"outcomes": outcomes})


def canary_path(model):
    return f"/v1/models/{model}/aliases/production/canary"


def test_a_canary_is_started_gathers_evidence_and_is_promoted(page, service, cut_job, copy_model):
    model, noise = copy_model(cut_job["model"], {}, {}), np.random.default_rng(0)
    page.goto(f"/#/models/{model}")
    press(page, "Start canary")
    fill(page.get_by_role("dialog"), {"Version": "1", "Share": "0.5"})
    page.get_by_label("Promote", exact=True).select_option("when_better")
    confirm(page, "Start")
    expect(version_row(page, 1)).to_contain_text("canary")
    expect(fact(page, "Difference")).to_have_text("cannot tell")
    canary = service.get(canary_path(model))
    assert [canary[key] for key in ("version", "baseline_version", "share", "promote")] == [1, 2, 0.5, "when_better"]

    # Of the second 120, each version gets fewer than its 30 with a chance of one in a hundred million.
    for count in (10, 120):
        reward(service, model, decide(service, model, count), lambda each: noise.normal(5 - 2 * each["version"], 0.5))
        service.close_decisions(model, LONG_WINDOW)
    canary = service.get(canary_path(model))
    refresh(page)
    expect(fact(page, "Versions")).to_have_text("v1 against v2promoted")
    expect(fact(page, "Verdict")).to_have_text("better")
    assert numbers_in(fact(page, "Difference")) == as_shown([canary["difference"], *canary["interval"]])
    for arm in ("canary", "baseline"):
        figures = [canary[f"{arm}_{key}"] for key in ("return", "return_standard_error", "episodes")]
        assert numbers_in(fact(page, f"{arm}'s return")) == pytest.approx(figures, rel=0.05)

    points = [point for point in canary["history"] if point["difference"] is not None]
    bounded = [point for point in points if point["interval"]]
    eventually(lambda: trace_named(page, EVIDENCE, "difference")["y"] == [point["difference"] for point in points])
    for name, end in (("lower end", 0), ("95% interval", 1)):
        edge = trace_named(page, EVIDENCE, name)
        assert (edge["x"], edge["y"]) == ([p["episodes"] for p in bounded], [p["interval"][end] for p in bounded])
    page.get_by_label("Horizontal axis").select_option("time")
    eventually(lambda: trace_named(page, EVIDENCE, "difference")["x"] == [point["at"] for point in points])

    assert column(page, "Alias history", "Move") == ["set to v1", "set to v2"]
    assert column(page, "Alias history", "Reason")[0] == canary["reason"]
    assert column(page, "Alias history", "Evidence")[0].startswith(f"better{canary['canary_episodes']} episodes")
    press(page, "Roll back to v2")
    confirm(page, "Roll back")
    eventually(lambda: column(page, "Alias history", "Move")[0] == "rolled back to v2")
    assert column(page, "Alias history", "Reason")[0] == "By hand."


def test_only_the_canary_that_was_named_is_ended(page, service, cut_job, copy_model, refusals):
    refusals.add(409)
    model = copy_model(cut_job["model"], {}, {}, {})
    service.call("PUT", canary_path(model), {"version": 1})
    page.goto(f"/#/models/{model}")
    press(page, "End canary")
    service.call("PUT", canary_path(model), {"version": 2})
    press(page.get_by_role("dialog"), "End")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("canary of version 2 has taken its place")
    assert service.get(canary_path(model))["state"] == "running"

    confirm(page, "Cancel")
    refresh(page)
    expect(fact(page, "Versions")).to_have_text("v2 against v3running")
    press(page, "End canary")
    confirm(page, "End")
    assert service.get(canary_path(model))["state"] == "stopped"
    eventually(lambda: column(page, "Canary", "State") == ["stopped", "replaced"])
    page.get_by_role("button", name="Show").last.click()
    expect(fact(page, "Versions")).to_have_text("v1 against v3replaced")


def test_a_job_opens_a_canary(page, service, cut_job, copy_model):
    model = copy_model(cut_job["model"], {})
    page.goto(f"/#/jobs/new?model={model}")
    page.get_by_text("Advanced").click()
    page.get_by_label("Canary").select_option("when_better")
    typed = {"Environment": cut_job["env"], "Steps": "50", "Seed": "0", "Share of episodes": "0.25"}
    fill(page, typed | {"Cap on an episode": "5", "Hyperparameters": json.dumps(UNSETTLED)})
    press(page, "Start job")
    expect(fact(page, "canary.share")).to_have_text("0.25")
    job = service.wait(service.get("/v1/jobs", model=model)["items"][0]["id"])
    assert job["canary"] == {"share": 0.25, "promote": "when_better", "alias": "production"}
    refresh(page)
    expect(page.get_by_text(job["canary_result"])).to_be_visible()
    page.get_by_role("link", name="See the model").click()
    expect(page.get_by_role("region", name="Canary")).to_contain_text(f"It was opened by job {job['id']}.")


def test_decisions_are_counted_and_their_window_is_edited(page, service, cut_job, copy_model):
    model = copy_model(cut_job["model"], {})
    closed = decide(service, model, 7)
    reward(service, model, closed[:4], lambda _: 1)
    service.close_decisions(model, LONG_WINDOW)
    reward(service, model, [*closed[-2:], *({"id": f"nobody-{index}"} for index in range(5))], lambda _: 1)
    decide(service, model, 1)
    page.goto(f"/#/models/{model}")
    counts = {"Made": 8, "Pending": 1, "Rewarded": 4, "Given the default": 3, "Late outcomes": 2, "Unknown outcomes": 5}
    for name, count in counts.items():
        expect(fact(page, name)).to_have_text(str(count))
    expect(fact(page, "Reward window")).to_have_text("1 hour")

    press(page, "Edit window")
    fill(page, {"Reward window, in seconds": "90", "Default reward": "-0.5"})
    confirm(page, "Save")
    expect(fact(page, "Reward window")).to_have_text("90 s")
    assert service.get(f"/v1/models/{model}")["default_reward"] == -0.5


def test_an_imported_version_acts_and_has_no_job_or_distributions(page, service, cut_job, copy_model):
    model = copy_model(cut_job["model"], {})
    second_if_positive = """<ir_version: 9, opset_import: ["": 18]> policy (float[N, 1] x) => (int64[N] y) {
        opposite = Neg(x)
        scores = Concat<axis=1>(opposite, x)
        y = ArgMax<axis=1, keepdims=0>(scores)
    }"""
    file = parser.parse_model(second_if_positive).SerializeToString()
    headers = {"content-type": "application/octet-stream"}
    service.http.post(f"/v1/models/{model}/versions", content=file, headers=headers).raise_for_status()
    page.goto(f"/#/models/{model}")
    assert column(page, "Versions", "Version")[0] == "v2imported"
    assert {column(page, "Versions", title)[0] for title in ("Return", "Bias", "Job", "Step")} == {"\N{EN DASH}"}

    page.get_by_role("link", name="v2", exact=True).click()
    expect(page.get_by_role("status")).to_have_text("v2 was imported. It gives an action, and has no distributions.")
    for observation, action in (("[0.5]", "1"), ("[-0.5]", "0")):
        page.get_by_label("Observation, as JSON").fill(observation)
        expect(fact(page, "v2 chooses")).to_have_text(action)
    page.get_by_label("Compare with").fill("1")
    page.keyboard.press("Enter")
    assert set(column(page, "In numbers", "Version")) == {"v1"}
    expect(fact(page, "v2 chooses")).to_have_text("0")


def test_only_a_gap_that_has_changed_is_called_a_change(page, service, cut_job, copy_model):
    model, noise = copy_model(cut_job["model"], {}, {}, {}), np.random.default_rng(0)

    def day(version, date, mean, count=40, seen=0):
        played = {"observations": [[seen], [seen]], "actions": [0], "terminated": True, "version": version}
        return [
            played | {"id": f"{version}-{date}-{index}", "rewards": [paid], "ended_at": f"2026-03-0{date}T12:00Z"}
            for index, paid in enumerate(noise.normal(mean, 1, count).tolist())
        ]

    steady, falling = day(1, 1, -50) + day(1, 2, -50), day(2, 1, 3) + day(2, 2, -2)
    strange = day(3, 1, 0, count=3) + day(3, 2, 0, count=1, seen=1e6)
    service.post(f"/v1/models/{model}/experience", {"episodes": steady + falling + strange})
    experience = service.get(f"/v1/models/{model}/experience")
    first, second, _ = experience["versions"]
    page.goto(f"/#/models/{model}")
    assert column(page, "Logged experience", "Change") == ["cannot tell yet", "on 2026-03-02", "none found"]
    expect(page.get_by_role("status")).to_have_text(
        f"Since 2026-03-02, the realised returns of v2 have fallen by {-second['change']:.3f} against its predictions."
    )
    biases = page.get_by_role("region", name="Logged experience").locator("td[data-title=Bias]")
    expect(biases.first).to_contain_text("no interval yet")
    assert numbers_in(biases.last) == as_shown([-first["gap"], -first["gap_interval"][1], -first["gap_interval"][0]])

    whiskers = plot(page, DRIFT).evaluate("plot => plot.data.find(({name}) => name === 'v1 realised').error_y.array")
    intervals = [each["realised_return_interval"] for each in experience["days"] if each["version"] == 1]
    assert whiskers == pytest.approx([(high - low) / 2 for low, high in intervals])
    assert numbers(page, "Unfamiliar observations", "Steps") == [4, 80, 80]
    assert column(page, "Unfamiliar observations", "Unfamiliar") == ["1 (25%)", "0 (0%)", "0 (0%)"]
    assert column(page, "Unfamiliar observations", "On the last day")[0] == "1 (100%)"
