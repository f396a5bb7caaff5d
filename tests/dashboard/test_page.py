"""What holds for the page as a whole: tokens, working offline, phones and dark mode."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import REMOTE_HOST
from tests.dashboard.pages import DISTRIBUTIONS, UNSETTLED, fill, followed, press, traces
from tests.support.service import Service, eventually

FULL_TOKEN, QUERY_TOKEN = "the-token-for-everything", "the-token-for-queries"


@pytest.fixture(scope="module")
def guarded(browser, service, tmp_path_factory):
    """A second API over the shared registry, which asks for tokens."""
    settings = {
        "token": FULL_TOKEN,
        "query_token": QUERY_TOKEN,
        "database_url": f"sqlite:///{service.home}/registry.db",
    }
    with Service(tmp_path_factory.mktemp("guarded") / "home", "--no-trainer", "--workers", 1, **settings) as running:
        yield running


@pytest.fixture
def every_view(page, service, cut_job, copy_model):
    """Opens each view in turn, and gives its name once it is drawn. Names are as long as they may be."""
    job, model = cut_job["id"], copy_model(cut_job["model"], {"task": "earlier"}, {})
    for alias, version in {"production": 1, "a" * 100: 2}.items():
        service.call("PUT", f"/v1/models/{model}/aliases/{alias}", {"version": version})
    service.call("PUT", f"/v1/models/{model}/aliases/production/canary", {"version": 2})
    service.call("PUT", f"/v1/models/{model}/aliases/{'a' * 100}/canary", {"version": 1})
    service.post(f"/v1/models/{model}/decisions", {"observation": [0]})
    played = {"observations": [[0], [0]], "actions": [0], "terminated": True, "version": 1}
    episodes = [
        played | {"id": str(index), "rewards": [index], "ended_at": f"2026-03-0{1 + index // 30}"}
        for index in range(60)
    ]
    service.post(f"/v1/models/{model}/experience", {"episodes": episodes})
    signs = {
        f"jobs?chart={job}": page.locator(".scatterlayer .trace"),
        "jobs/new": page.get_by_role("button", name="Start job"),
        f"jobs/{job}": page.locator(".scatterlayer .trace"),
        "models": page.get_by_role("columnheader", name="Serves"),
        f"models/{model}": page.locator("main:has([aria-label=Canary] table) [aria-label='Logged experience'] .trace"),
        f"distributions?model={model}&against=latest": page.get_by_role("img", name=DISTRIBUTIONS).locator(".trace"),
    }

    def visit():
        for view, sign in signs.items():
            page.goto(f"/#/{view}")
            expect(sign.first).to_be_attached()
            yield view

    return visit()


def requested_urls(page):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    return urls


def enter_token(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.get_by_role("button", name="Continue").click()


def test_the_token_is_asked_for_and_kept_out_of_urls(own_page, guarded, refusals):
    page = own_page
    refusals.add(401)
    urls = requested_urls(page)
    page.goto(guarded.url)
    enter_token(page, "wrong ✓")
    expect(page.get_by_role("alert")).to_have_text("The service refused that token.")
    enter_token(page, FULL_TOKEN)
    expect(page.get_by_role("link", name="New job")).to_be_visible()
    page.reload()
    expect(page.get_by_role("link", name="New job")).to_be_visible()
    assert page.evaluate("[Object.values(sessionStorage), localStorage.length]") == [[FULL_TOKEN], 0]
    assert not any(FULL_TOKEN in url for url in [*urls, page.url])

    page.get_by_role("button", name="Forget token").click()
    expect(page.get_by_label("Token", exact=True)).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_the_query_token_sees_models_and_is_told_what_it_may_not(own_page, guarded, trained, refusals):
    page = own_page
    refusals.update({401, 403})
    page.goto(f"{guarded.url}/#/models/{trained('Inventory-v0')}")
    enter_token(page, QUERY_TOKEN)
    expect(page.get_by_role("columnheader", name="Bias")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("may not promote, download, or see canaries or logged")
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    page.get_by_role("main").get_by_role("link", name="Distributions").click()
    assert followed(page)
    page.get_by_role("link", name="Jobs").click()
    expect(page.get_by_role("status")).to_contain_text("may not see or start jobs")


def test_a_job_is_started_from_another_host_over_plain_http(own_page, guarded, model_name, refusals):
    page = own_page
    refusals.add(401)
    page.goto(f"http://{REMOTE_HOST}:{guarded.port}/#/jobs/new?model={model_name}")
    assert page.evaluate("isSecureContext") is False
    enter_token(page, FULL_TOKEN)
    page.get_by_text("Advanced").click()
    fill(page, {"Environment": "Gamble-v0", "Steps": "50", "Hyperparameters": json.dumps(UNSETTLED)})
    press(page, "Start job")
    expect(page.get_by_role("heading", name=re.compile(r"Job \d+"))).to_be_visible()
    assert [job["steps"] for job in guarded.get("/v1/jobs", model=model_name)["items"]] == [50]


def test_nothing_is_requested_from_another_origin(page, own_page, service, every_view):
    page.goto("about:blank")
    urls, reference_urls = requested_urls(page), requested_urls(own_page)
    assert len(list(every_view)) == 6
    own_page.goto(page.get_by_role("link", name="API").evaluate("link => link.href"))
    expect(own_page.get_by_text("/v1/environments")).to_be_visible()
    urls += reference_urls
    assert {f"{service.url}/assets/plotly/plotly.min.js", f"{service.url}/openapi.json"} <= set(urls)
    assert [url for url in urls if not url.startswith((f"{service.url}/", "data:"))] == []


def test_columns_and_buttons_stay_in_view(page, every_view):
    overflowing = """[document.documentElement, ...document.querySelectorAll(".scrolls, .card")]
        .filter((element) => element.scrollWidth > element.clientWidth).length"""
    hidden_buttons = page.locator("td button").filter(visible=False)
    for view in every_view:
        for width in (360, 1024, 1280):
            page.set_viewport_size({"width": width, "height": 740})
            # Charts take their new width a moment later.
            eventually(lambda: not page.evaluate(overflowing))
            assert not hidden_buttons.count(), (view, width)


def test_charts_follow_the_colour_scheme(page, trained):
    page.goto(f"/#/distributions?model={trained('Inventory-v0')}")
    traces(page, DISTRIBUTIONS)
    paper = page.get_by_role("img", name=DISTRIBUTIONS).locator("svg").first
    card = page.get_by_role("region", name="Return distributions")
    background = "element => getComputedStyle(element).backgroundColor"
    light = paper.evaluate(background)
    page.emulate_media(color_scheme="dark")
    eventually(lambda: light != paper.evaluate(background) == card.evaluate(background))


def test_chart_labels_stay_text(page):
    markup = "<b>x</b> &amp; <a href='#'>y</a>"
    draw = """async (label) => {
        const { Chart } = await import("./dashboard/common/chart.js");
        const chart = new Chart("probe", new AbortController().signal);
        document.querySelector("main").append(chart.element);
        const y = { tickvals: [1], ticktext: [label] };
        await chart.draw(() => ({ traces: [{ name: label, x: [1], y: [1] }], x: { title: label }, y }));
    }"""
    page.evaluate(draw, markup)
    expect(page.locator(".legendtext, .xtitle, .ytick text")).to_have_text([markup] * 3)


def test_a_lost_service_is_reported_until_it_is_back(page, refusals):
    refusals.add(503)
    page.route("**/v1/models?*", lambda route: route.fulfill(status=503, json={"detail": "the registry is away"}))
    page.goto("/#/models")
    expect(page.get_by_role("alert")).to_have_text("the registry is away")
    page.unroute_all()
    expect(page.get_by_role("alert")).to_have_count(0)
