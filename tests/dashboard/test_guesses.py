"""Figures that are guesses, or that cannot tell actions apart, say so."""

import json

from playwright.sync_api import expect

from tests.dashboard.pages import (
    DISTRIBUTIONS,
    EPISODE,
    actions,
    as_shown,
    column,
    fact,
    followed,
    plot,
    traces,
    version_row,
    wait_for_means,
)
from tests.support.service import eventually


def ridges(page):
    """For each outline that is drawn, whether it is hatched."""
    read = "plot => plot.data.filter(({fill}) => fill === 'toself').map(({fillpattern}) => Boolean(fillpattern))"
    return plot(page, DISTRIBUTIONS).evaluate(read)


def remarks(page, chart=DISTRIBUTIONS):
    return plot(page, chart).locator(".annotation-text")


def test_an_unsettled_version_is_marked_in_every_table_and_chart(page, service, cut_job):
    model = cut_job["model"]
    versions = {version["settled"]: version["version"] for version in service.versions(model)}
    rough, settled = versions[False], versions[True]
    page.goto(f"/#/models/{model}")
    expect(version_row(page, rough)).to_contain_text("not settled")
    expect(version_row(page, rough).locator("[data-title=Bias]")).to_contain_text("≈")
    expect(version_row(page, settled)).not_to_contain_text("≈")

    page.goto(f"/#/distributions?model={model}&version={rough}&against={settled}")
    expect(page.get_by_role("status")).to_contain_text(f"v{rough} is not settled.")
    expect(fact(page, "expects")).to_contain_text("≈")
    marked = [name.endswith("not settled") for name in column(page, "In numbers", "Version")]
    assert marked == ridges(page) == [True, False, True, False]
    for title in ("Mean", "Standard deviation", "Value at risk", "CVaR"):
        assert [text.startswith("≈") for text in column(page, "In numbers", title)] == marked
    assert {f"v{rough}, not settled", f"v{settled}"} <= traces(page, DISTRIBUTIONS).keys()
    expect(remarks(page).last).to_have_text(f"v{rough} not settled")
    expect(remarks(page, EPISODE)).to_have_text("not settled")


def test_an_action_that_the_log_never_held_gets_words_and_no_outline(page, service, log_job):
    reply = service.post(f"/v1/models/{log_job['model']}@latest/quantiles", {"observation": [0]})
    assert [distribution["supported"] for distribution in reply["distributions"]] == [True, False]
    page.goto(f"/#/distributions?model={log_job['model']}&observation=[0]")
    mean, words = column(page, "In numbers", "Mean")
    assert (float(mean), words) == (as_shown(reply["distributions"][0]["mean"]), "too little data")
    assert column(page, "In numbers", "CVaR")[1] == "\N{EN DASH}"
    assert len(ridges(page)) == 1
    expect(remarks(page)).to_have_text("too little data")

    page.get_by_label("Action mask").fill("[false, true]")
    expect(fact(page, "expects")).to_have_text("too little data")
    expect(page.get_by_role("img", name=DISTRIBUTIONS)).to_be_hidden()


def test_an_unfamiliar_observation_is_called_so(page, trained):
    page.goto(f"/#/distributions?model={trained('Inventory-v0')}")
    plot(page, DISTRIBUTIONS).wait_for()
    expect(page.get_by_role("status")).to_have_count(0)
    page.get_by_label("Observation, as JSON").fill('{"weeks_left": 9, "on_hand": 1000000, "forecast": 30}')
    expect(page.get_by_role("status")).to_contain_text("has learned from nothing like this observation")


def test_the_highest_means_tie_within_a_hundredth_of_the_spread(page, trained):
    def with_close_means(route):
        reply = route.fetch().json()
        figures = {"supported": True, "quantiles": [0, 20], "std": 10, "value_at_risk": 0, "cvar": 0}
        means = [10, 9.95, 9.8, 5, 5]
        distributions = [figures | {"action": action, "mean": mean} for action, mean in enumerate(means)]
        route.fulfill(json=reply | {"action": 1, "familiar": None, "distributions": distributions})

    page.route("**/quantiles", with_close_means)
    page.goto(f"/#/distributions?model={trained('Inventory-v0')}")
    assert column(page, "In numbers", "Action") == ["0tie", "1chosentie", "2", "3", "4"]
    expect(fact(page, "chooses")).to_contain_text("in a tie with 0")
    expect(remarks(page)).to_have_text(["tie", "tie"])
    expect(page.get_by_text("cannot tell whether the observation is familiar")).to_be_visible()


def test_ddpg_chooses_by_cvar(page, service, trained):
    model = trained("NoisyReach-v0")
    step = service.get(f"/v1/models/{model}/versions/best/episode")["items"][0]
    careful = service.post(
        f"/v1/models/{model}/quantiles", {"observation": step["observation"], "risk": {"alpha": 0.1}}
    )
    page.goto(f"/#/distributions?model={model}")
    assert followed(page)
    page.get_by_label("Choose by").select_option("cvar")
    eventually(lambda: json.loads(actions(page)[0]) == as_shown(careful["action"]))
    wait_for_means(page, careful)
    assert careful["action"] != as_shown(step["action"])
    eventually(lambda: not followed(page))
