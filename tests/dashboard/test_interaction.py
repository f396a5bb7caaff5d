"""The parts that all views share: requests, forms, dialogs, the address and charts."""

import datetime
import json
import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.pages import (
    CURVES,
    DISTRIBUTIONS,
    DRIFT,
    UNSETTLED,
    actions,
    confirm,
    fact,
    fill,
    plot,
    press,
    traces,
    version_row,
)
from tests.support.service import eventually


def hold(page, pattern):
    """Gives a list that fills with the matching requests, none of which is answered."""
    held = []
    page.route(pattern, lambda route: held.append(route))
    return held


def wait_for(page, check):
    """Playwright handles routes only during a call of its own."""
    eventually(lambda: page.evaluate("true") and check())


def production(service, model):
    return service.get(f"/v1/models/{model}")["aliases"].get("production")


def promote(service, model, *versions):
    for version in versions:
        service.call("PUT", f"/v1/models/{model}/aliases/production", {"version": version})


def test_a_lost_reply_does_not_start_a_second_job(page, service, model_name, refusals):
    refusals.add("ERR_CONNECTION_RESET")

    def lose_the_reply(route):
        route.fetch()
        route.abort("connectionreset")

    page.route("**/v1/jobs", lose_the_reply, times=1)
    page.goto(f"/#/jobs/new?model={model_name}")
    page.get_by_text("Advanced").click()
    fill(page, {"Environment": "Gamble-v0", "Steps": "50", "Hyperparameters": json.dumps(UNSETTLED)})
    press(page, "Start job")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    press(page, "Start job")
    expect(page.get_by_role("heading", name=re.compile(r"Job \d+"))).to_be_visible()
    assert len(service.get("/v1/jobs", model=model_name)["items"]) == 1


def test_a_request_that_hangs_is_shown_and_given_up(clocked_page, trained):
    page = clocked_page
    trained("Inventory-v0")
    page.goto("/#/models")
    expect(page.get_by_role("table")).to_be_visible()
    held = hold(page, "**/v1/models?*")
    page.clock.fast_forward(4000)
    wait_for(page, lambda: held)
    page.clock.fast_forward(4000)
    expect(page.get_by_role("status")).to_have_text("Waiting for the service. What is shown may be out of date.")
    page.clock.fast_forward(16_000)
    expect(page.get_by_role("alert")).to_have_text("The service did not answer within 20 seconds.")
    expect(page.get_by_text("What is shown below is from")).to_be_visible()
    expect(page.locator(".card")).to_have_css("filter", "grayscale(1)")

    page.unroute_all(behavior="ignoreErrors")
    page.clock.fast_forward(20_000)
    expect(page.locator(".notice")).to_have_count(0)
    expect(page.locator(".card")).to_have_css("filter", "none")


@pytest.mark.parametrize(
    ("label", "text"),
    [("Evaluate every", "0"), ("Hyperparameters", "{gamma: 1}"), ("Hyperparameters", '{"gamma": 7}')],
    ids=["refused by the browser", "refused by the page", "refused by the service"],
)
def test_a_closed_section_opens_at_its_bad_field(page, refusals, label, text):
    refusals.add(422)
    page.goto("/#/jobs/new")
    page.get_by_label("Environment", exact=True).fill("Gamble-v0")
    page.get_by_text("Advanced").click()
    page.get_by_label(label).fill(text)
    page.get_by_text("Advanced").click()
    press(page, "Start job")
    expect(page.get_by_label(label)).to_be_focused()
    expect(page.get_by_label(label)).to_be_visible()


def test_a_dialog_cannot_be_cancelled_once_its_request_has_left(page, service, cut_job, copy_model):
    model = copy_model(cut_job["model"], {}, {})
    page.goto(f"/#/models/{model}")
    dialog = page.get_by_role("dialog")
    press(version_row(page, 1), "Promote")
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)

    held = hold(page, "**/aliases/production")
    press(version_row(page, 1), "Promote")
    press(dialog, "Promote")
    expect(dialog.get_by_role("button", name="Cancel")).to_be_disabled()
    for _ in range(3):
        page.keyboard.press("Escape")
    wait_for(page, lambda: held)
    expect(dialog).to_be_visible()
    assert production(service, model) is None
    held[0].continue_()
    expect(dialog).to_have_count(0)
    assert production(service, model) == 1


def test_a_promotion_replaces_only_the_version_that_it_named(page, service, cut_job, copy_model, refusals):
    refusals.add(409)
    model = copy_model(cut_job["model"], {}, {}, {})
    page.goto(f"/#/models/{model}")
    press(version_row(page, 1), "Promote")
    expect(page.get_by_role("dialog")).to_contain_text("answered by v1 instead of v3")
    promote(service, model, 2)
    press(page.get_by_role("dialog"), "Promote")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("would replace version 2")
    assert production(service, model) == 2


def test_a_rollback_leads_only_to_the_version_that_it_named(page, service, cut_job, copy_model, refusals):
    refusals.add(409)
    model = copy_model(cut_job["model"], {}, {}, {})
    promote(service, model, 1, 2)
    page.goto(f"/#/models/{model}")
    press(page, "Roll back to v1")
    promote(service, model, 3, 2)
    press(page.get_by_role("dialog"), "Roll back")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("would go back to 3, not 1")
    assert production(service, model) == 2


def test_a_first_promotion_is_rolled_back_to_the_best(page, service, cut_job, copy_model):
    model = copy_model(cut_job["model"], {}, {})
    page.goto(f"/#/models/{model}")
    press(version_row(page, 1), "Promote")
    confirm(page, "Promote")
    press(page, "Roll back to v2")
    confirm(page, "Roll back")
    assert production(service, model) == 2


def test_typing_outlives_a_change_of_versions(page, trained, copy_model):
    page.goto(f"/#/distributions?model={copy_model(trained('Inventory-v0'), {}, {})}")
    plot(page, DISTRIBUTIONS).wait_for()
    held = hold(page, "**/versions/1")
    page.get_by_label("Compare with").fill("1")
    alpha = page.get_by_label("Tail for CVaR")
    alpha.click()
    page.keyboard.type("0.2")
    wait_for(page, lambda: held)
    held[0].continue_()
    expect(fact(page, "v1 chooses")).to_be_visible()
    page.keyboard.type("5")
    expect(alpha).to_be_focused()
    expect(alpha).to_have_value("0.25")


def test_the_query_outlives_reload_and_back(page, service, trained):
    model = trained("Inventory-v0")
    step = service.get(f"/v1/models/{model}/versions/best/episode")["items"][7]
    page.goto(f"/#/distributions?model={model}")
    page.get_by_role("slider").fill("7")
    page.reload()
    expect(page.get_by_text("At step 7")).to_be_visible()
    assert json.loads(page.get_by_label("Observation, as JSON").input_value()) == step["observation"]

    typed = {
        "Observation, as JSON": '{"weeks_left": 9, "on_hand": 30, "forecast": 30}',
        "Action mask": "[1, 0, 0, 1, 0, 0, 0, 0, 0]",
        "Tail for CVaR": "0.3",
    }
    for label, text in typed.items():
        page.get_by_label(label).fill(text)
    page.get_by_label("Choose by").select_option("cvar")
    page.get_by_role("link", name="Models").click()
    expect(page.get_by_role("heading", name="Models")).to_be_visible()
    page.go_back()
    for label, text in (typed | {"Choose by": "cvar"}).items():
        expect(page.get_by_label(label)).to_have_value(text)
    assert actions(page) == ["0", "3"]


def test_the_choices_among_jobs_travel_with_the_address(page, own_page, cut_job):
    page.goto(f"/#/jobs?chart={cut_job['id']}")
    chosen = {"State": "succeeded", "Measure": "loss", "Horizontal axis": "train_seconds"}
    for label, value in chosen.items():
        page.get_by_label(label).select_option(value)
    page.get_by_label(f"Chart job {cut_job['id']}", exact=True).uncheck()
    own_page.goto(page.evaluate("location.href"))
    for label, value in chosen.items():
        expect(own_page.get_by_label(label)).to_have_value(value)
    expect(own_page.get_by_text("Tick jobs below")).to_be_visible()


def test_colour_and_hiding_belong_to_the_job(page, service, trained):
    models = [trained("Inventory-v0"), trained("NoisyReach-v0"), trained("NoisyReach-v0", critic="scalar")]
    jobs = [service.versions(model)[0]["job"] for model in models]
    first, second, third = (f"#{job} {model}" for job, model in zip(jobs, models, strict=True))
    # A list of only these jobs, wherever other tests have pushed them.
    listed = {"items": [service.get(f"/v1/jobs/{job}") for job in jobs], "next": None}
    page.route("**/v1/jobs?*", lambda route: route.fulfill(json=listed))

    def looks():
        return {
            name: (trace["colour"], trace["visible"] == "legendonly") for name, trace in traces(page, CURVES).items()
        }

    page.goto(f"/#/jobs?chart={'-'.join(map(str, jobs))}")
    plot(page, CURVES).locator(".legendtoggle").nth(1).click()
    before = eventually(lambda: (found := looks())[second][1] and found)
    assert len({colour for colour, _ in before.values()}) == 3
    checkbox = page.get_by_label(f"Chart job {jobs[0]}", exact=True)
    checkbox.uncheck()
    eventually(lambda: first not in looks())
    assert looks() == {name: before[name] for name in (second, third)}
    checkbox.check()
    eventually(lambda: first in looks())
    assert looks() == before


def x_range(page, chart):
    return plot(page, chart).evaluate("plot => plot.layout.xaxis.range")


def zoom_in(page, chart):
    whole = x_range(page, chart)
    area = plot(page, chart).locator(".nsewdrag")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + 0.3 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.2 * box["width"], box["y"] + 0.6 * box["height"], steps=3)
    page.mouse.up()
    eventually(lambda: x_range(page, chart) != whole)
    return whole


def test_a_zoom_ends_with_the_slider_or_its_button(page, service, trained):
    model = trained("Inventory-v0")
    step = service.get(f"/v1/models/{model}/versions/best/episode")["items"][-1]
    page.goto(f"/#/distributions?model={model}")
    zoom_in(page, DISTRIBUTIONS)
    page.get_by_role("slider").fill(str(step["step"]))
    eventually(lambda: any(step["realised_return"] in trace["x"] for trace in traces(page, DISTRIBUTIONS).values()))
    low, high = x_range(page, DISTRIBUTIONS)
    drawn = plot(page, DISTRIBUTIONS).evaluate("plot => plot.data.flatMap(({x}) => x).filter((x) => x !== null)")
    assert low <= min(drawn) < max(drawn) <= high

    whole = zoom_in(page, DISTRIBUTIONS)
    press(page, "Reset zoom")
    eventually(lambda: x_range(page, DISTRIBUTIONS) == pytest.approx(whole))
    expect(page.get_by_role("button", name="Reset zoom")).to_have_count(0)


def test_a_zoom_ends_with_the_period_which_outlives_a_reload(page, service, cut_job, copy_model):
    model = copy_model(cut_job["model"], {})
    today = datetime.datetime.now(datetime.UTC).date()
    days = [str(today - datetime.timedelta(days=age)) for age in (60, 20, 10)]
    played = {"observations": [[0], [0]], "actions": [0], "rewards": [1], "terminated": True, "version": 1}
    episodes = [played | {"id": day, "ended_at": f"{day}T12:00Z"} for day in days]
    service.post(f"/v1/models/{model}/experience", {"episodes": episodes})
    page.goto(f"/#/models/{model}")
    zoom_in(page, DRIFT)
    page.get_by_label("Period").select_option("30")
    eventually(lambda: traces(page, DRIFT)["v1 realised"]["x"] == days[1:])
    low, high = x_range(page, DRIFT)
    assert low < days[1] < days[2] < high
    page.reload()
    assert traces(page, DRIFT)["v1 realised"]["x"] == days[1:]


def test_a_zoom_outlives_new_points(page):
    draw = """async (x) => {
        const { Chart } = await import("./dashboard/common/chart.js");
        window.chart ??= new Chart("probe", new AbortController().signal);
        document.querySelector("main").prepend(chart.element);
        await chart.draw(() => ({ traces: [{ name: "curve", x, y: x }] }));
    }"""
    page.evaluate(draw, [1, 2])
    zoom_in(page, "probe")
    zoomed = x_range(page, "probe")
    page.evaluate(draw, [1, 2, 3])
    assert (traces(page, "probe")["curve"]["x"], x_range(page, "probe")) == ([1, 2, 3], zoomed)
