"""The dashboard's main path in a second browser engine."""

import json
import os

import pytest

from tests.dashboard.firefox import EXECUTABLE, MISSING, firefox
from tests.dashboard.pages import CURVES, DISTRIBUTIONS, UNSETTLED, as_shown, mean_in
from tests.support.service import eventually


@pytest.fixture
def tab(tmp_path):
    if not EXECUTABLE and not os.environ.get("CI"):
        pytest.skip(MISSING)
    with firefox(tmp_path) as running:
        yield running


def wait_for_chart(tab, label):
    tab.find(f"//*[@role='img'][@aria-label='{label}']//*[contains(@class, 'trace scatter')]")


def shown_means(tab):
    cells = tab.evaluate("""[...document.querySelectorAll("td[data-title=Mean]")].map((cell) => cell.textContent)""")
    return [mean_in(text) for text in cells]


def test_from_a_new_job_to_a_distribution_in_firefox(tab, service, model_name):
    tab.open(service.url)
    tab.click("//a[.='New job']")
    tab.click("//summary[.='Advanced']")
    typed = {"Environment": "CartPole-v1", "Model": model_name, "Steps": "300", "Seed": "0"}
    for label, text in (typed | {"Hyperparameters": json.dumps(UNSETTLED)}).items():
        tab.fill(label, text)
    tab.click("//button[.='Start job']")
    tab.find("//span[.='succeeded']")
    wait_for_chart(tab, CURVES)

    tab.click(f"//a[.='{model_name}']")
    tab.click("//td//button[.='Promote']")
    tab.click("//dialog//button[.='Promote']")
    tab.find("//td//span[.='production']")
    model = service.get(f"/v1/models/{model_name}")
    assert model["aliases"] == {"production": model["latest_version"]}

    tab.click("//main//a[.='Distributions']")
    wait_for_chart(tab, DISTRIBUTIONS)
    observation = [0.5, 1.0, -0.1, 0.3]
    reply = service.post(f"/v1/models/{model_name}/quantiles", {"observation": observation})
    means = as_shown([distribution["mean"] for distribution in reply["distributions"]])
    tab.fill("Observation, as JSON", json.dumps(observation))
    eventually(lambda: shown_means(tab) == means)
    tab.reload()
    eventually(lambda: shown_means(tab) == means)
