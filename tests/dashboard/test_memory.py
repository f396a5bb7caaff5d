"""Versions that see an episode's earlier steps."""

import json

from playwright.sync_api import expect

from tests.dashboard.pages import UNSETTLED, as_shown, column, fact, fill, mean_in, press, wait_for_means
from tests.support.service import eventually


def test_a_version_with_history_is_asked_with_its_memory(page, service, model_name, copy_model):
    page.goto(f"/#/jobs/new?model={model_name}")
    page.get_by_text("Advanced").click()
    typed = {"Environment": "Recall-v0", "Steps": "300", "Seed": "0", "History": "3"}
    fill(page, typed | {"Hyperparameters": json.dumps(UNSETTLED)})
    press(page, "Start job")
    expect(fact(page, "history")).to_have_text("3")
    service.wait(service.get("/v1/jobs", model=model_name)["items"][0]["id"])

    model = copy_model(model_name, {}, {})
    step = service.get(f"/v1/models/{model}/versions/2/episode")["items"][2]
    remembering, afresh = (
        service.post(f"/v1/models/{model}/quantiles", {"observation": step["observation"], "memory": memory})
        for memory in (step["memory"], None)
    )
    means = [distribution["mean"] for distribution in remembering["distributions"]]
    assert means != as_shown([distribution["mean"] for distribution in afresh["distributions"]])

    page.goto(f"/#/distributions?model={model}&against=1")
    first_step = page.get_by_text("is asked as at an episode's first step")
    expect(first_step).to_have_count(2)
    page.get_by_role("slider").fill("2")
    of_both_versions = as_shown([mean for mean in means for _ in range(2)])
    eventually(lambda: [mean_in(text) for text in column(page, "In numbers", "Mean")] == of_both_versions)
    expect(first_step).to_have_count(0)

    fill(page, {"Compare with": "", "Observation, as JSON": json.dumps(step["observation"]) + " "})
    wait_for_means(page, afresh)
    expect(first_step).to_have_count(1)
