"""What people have written about a model, and what a log says about its versions."""

import json

from playwright.sync_api import expect

from tests.dashboard.pages import UNSETTLED, actions, column, confirm, fact, fill, press, refresh, version_row

MARKUP = "<b>up</b>"
LOGGED = {"logged_return": 1.0, "episodes": 40}
BETTER = LOGGED | {"predicted_return": 1.5, "difference": 0.5, "interval": [0.25, 0.75], "verdict": "better"}
UNKNOWN = LOGGED | {"predicted_return": None, "verdict": "unknown", "reason": f"Log more {MARKUP}."}
RELEASED = LOGGED | {"predicted_return": 77.0}


def test_a_description_is_edited_and_stays_text(page, service, cut_job, copy_model):
    model = copy_model(cut_job["model"], {})
    page.goto(f"/#/models/{model}")
    press(page, "Edit description")
    page.get_by_label("Description").fill(f"Goes {MARKUP}\nand down")
    confirm(page, "Save")
    expect(page.get_by_text(f"Goes {MARKUP} and down")).to_be_visible()
    assert service.get(f"/v1/models/{model}")["description"] == f"Goes {MARKUP}\nand down"
    press(page, "Edit description")
    expect(page.get_by_label("Description")).to_have_value(f"Goes {MARKUP}\nand down")
    page.get_by_label("Description").fill("")
    confirm(page, "Save")
    assert service.get(f"/v1/models/{model}")["description"] is None


def test_labels_stand_for_numbers(page, service, trained, copy_model):
    model = copy_model(trained("Shifted-v0"), {})
    places, moves = ["north", "east", "south", "west"], ["down", "stay", MARKUP]
    service.call("PATCH", f"/v1/models/{model}", {"labels": {"observation": places, "action": moves}})
    page.goto(f"/#/models/{model}")
    assert column(page, "Labels", "Labels")[1] == f"-1: down, 0: stay, 1: {MARKUP}"

    (step,) = service.get(f"/v1/models/{model}/versions/1/episode")["items"]
    page.goto(f"/#/distributions?model={model}")
    expect(page.get_by_label("Observation, as JSON")).to_have_value(json.dumps(places[step["observation"] - 10]))
    expect(page.get_by_text('observation: one of "north", "east", "south", "west"')).to_be_visible()
    expect(page.get_by_text(f"v1 took action {moves[step['action'] + 1]} for")).to_be_visible()
    expect(fact(page, "v1 chooses")).to_contain_text(moves[step["action"] + 1])
    assert actions(page) == moves
    expect(page.locator("main b")).to_have_count(0)


def test_the_elements_of_a_box_have_names(page, service, cut_job, copy_model):
    model = copy_model(cut_job["model"], {})
    service.call("PATCH", f"/v1/models/{model}", {"labels": {"observation": ["cart position"]}})
    step = service.get(f"/v1/models/{model}/versions/1/episode")["items"][0]
    page.goto(f"/#/distributions?model={model}")
    expect(fact(page, "cart position")).to_have_text(f"{step['observation'][0]:.4g}")


def test_the_verdict_stands_beside_promote(page, cut_job, copy_model):
    model = copy_model(cut_job["model"], *({"estimate": each} for each in (RELEASED, BETTER, UNKNOWN)))
    page.set_viewport_size({"width": 1024, "height": 740})
    page.goto(f"/#/models/{model}")
    assert column(page, "Versions", "Verdict") == ["unknown", "better+0.2500 to +0.7500", "not judged"]
    assert column(page, "Versions", "Estimate") == ["\N{EN DASH}", "1.500", "\N{EN DASH}"]
    assert page.locator(".scrolls").evaluate("table => table.scrollWidth - table.clientWidth") == 0
    for version, words in ((1, "has no verdict"), (2, "Verdict: better."), (3, UNKNOWN["reason"])):
        press(version_row(page, version), "Promote")
        expect(page.get_by_role("dialog")).to_contain_text(words)
        confirm(page, "Cancel")


def test_a_job_learns_from_a_period_and_shows_its_verdict(page, service, model_name):
    space = {"type": "discrete", "n": 2}
    service.post("/v1/models", {"name": model_name, "observation_space": space, "action_space": space})
    played = {"observations": [0, 0], "actions": [0], "rewards": [1], "terminated": True, "ended_at": "2026-03-02"}
    service.post(f"/v1/models/{model_name}/experience", {"episodes": [played | {"id": str(i)} for i in range(20)]})
    page.goto(f"/#/models/{model_name}")
    page.get_by_role("link", name="Train from it").click()
    expect(page.get_by_label("Log from")).to_be_visible()
    page.get_by_label("Learn from").select_option("environment")
    expect(page.get_by_label("Log from")).to_be_hidden()
    page.get_by_label("Learn from").select_option("experience")
    page.get_by_text("Advanced").click()
    fill(page, {"Log from": "2026-03-01", "Updates": "20", "Seed": "0", "Hyperparameters": json.dumps(UNSETTLED)})
    press(page, "Start job")
    expect(fact(page, "experience.from")).to_have_text("2026-03-01T00:00:00.000Z")
    job = service.wait(service.get("/v1/jobs", model=model_name)["items"][0]["id"])
    assert (job["source"], job["steps"]) == ("experience", 20)
    estimate = service.versions(model_name)[-1]["estimate"]
    refresh(page)
    expect(fact(page, "Verdict")).to_have_text(estimate["verdict"])
    expect(page.get_by_text(estimate["reason"])).to_be_visible()
