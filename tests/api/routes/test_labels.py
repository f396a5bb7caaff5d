"""Labels and descriptions, from a declaration or a PATCH to logs, queries and the client."""

import numpy as np
import pytest

from policyserve.client.local import LocalPolicy
from policyserve.schema.labels import Spaces
from tests.support.service import QUICK, eventually

SKIES, MOVES = ["sun", "rain, then ☃"], ['say "no"', "],[|%b}]},{", "go\n"]
SKY, LEVEL = {"type": "discrete", "n": 2, "start": 5}, {"type": "box", "shape": [2]}
MOVE = {"type": "discrete", "n": 3, "start": -1}
PLAIN = {"observation_space": {"type": "dict", "spaces": {"sky": SKY, "level": LEVEL}}, "action_space": MOVE}
LABELLED = {
    "observation_space": {"type": "dict", "spaces": {"sky": SKY | {"labels": SKIES}, "level": LEVEL}},
    "action_space": MOVE | {"labels": MOVES},
}


def seen(sky):
    return {"sky": sky, "level": [0.5, 1]}


def log(skies, moves):
    steps = [(str(i), [seen(skies[i % 2])] * 2, [moves[i % 3]], [i % 3]) for i in range(30)]
    keys = ("id", "observations", "actions", "rewards")
    return {"episodes": [dict(zip(keys, step, strict=True), terminated=True) for step in steps]}


def train_on(service, name, spaces, episodes):
    service.post("/v1/models", {"name": name} | spaces)
    service.post(f"/v1/models/{name}/experience", episodes)
    service.train(model=name, source="experience", steps=20, hyperparameters=QUICK)
    return service.versions(name)[-1]


@pytest.fixture(scope="module")
def worded(service):
    return train_on(service, "worded", LABELLED, log(SKIES, MOVES))


def test_labels_change_no_hash(service, worded):
    numbered = log([5, 6], [-1, 0, 1])
    assert service.post("/v1/models/worded/experience", numbered) == {"stored": 0, "duplicates": 30}
    assert train_on(service, "numbered", PLAIN, numbered)["sha256"] == worded["sha256"]
    assert "label" not in service.http.get("/v1/models/numbered").text
    assert "label" not in service.http.post("/v1/models/numbered@latest/quantiles", json={"observation": seen(5)}).text


def test_an_environment_trains_a_labelled_model_from_its_own_weights(service):
    spec = {"env": "Shifted-v0", "model": "relabelled", "steps": 50, "hyperparameters": QUICK}
    first = service.train(**spec)
    service.call("PATCH", "/v1/models/relabelled", {"labels": {"action": MOVES}})
    assert service.train(**spec, init_from="relabelled@latest")["task"] == first["task"]
    reply = service.post("/v1/models/relabelled@latest/act", {"observation": 10})
    assert reply["action_label"] == MOVES[reply["action"] + 1]


def test_declaring_again_adds_labels_but_replaces_none(service):
    service.post("/v1/models", {"name": "again"} | PLAIN)
    model = service.post("/v1/models", {"name": "again"} | LABELLED, status=200)
    assert model["action_space"]["labels"] == MOVES
    reordered = PLAIN | {"action_space": MOVE | {"labels": MOVES[::-1]}}
    for spaces in (PLAIN, reordered, {key: model[key] for key in PLAIN}):
        assert service.post("/v1/models", {"name": "again"} | spaces, status=200) == model
    service.call("PATCH", "/v1/models/again", {"description": "gone"})
    service.call("DELETE", "/v1/models/again")
    fresh = service.post("/v1/models", {"name": "again"} | PLAIN)
    assert (fresh["description"], fresh["action_space"]) == (None, MOVE)


def test_queries_take_and_give_labels(api, worded):
    def ask(route, **body):
        return api.post(f"/v1/models/worded@latest/{route}", body)

    reply = ask("act", observation=seen(SKIES[1]))
    assert reply == ask("act", observation=seen(6)) and reply["action_label"] == MOVES[reply["action"] + 1]
    reply = ask("act", observations=[seen("sun"), seen(6)] * 50, explore=1)
    assert reply["action_labels"] == [MOVES[action + 1] for action in reply["actions"]]

    reply = ask("quantiles", observations=[seen("sun"), seen(SKIES[1])], action_masks=[[1, 1, 1], [0, 1, 0]])
    assert reply == ask("quantiles", observations=[seen(5), seen(6)], action_masks=[[1, 1, 1], [0, 1, 0]])
    whole, masked = reply["results"]
    assert [each["action_label"] for each in whole["distributions"]] == MOVES
    assert masked["action_label"] == masked["distributions"][0]["action_label"] == MOVES[1]
    assert ask("quantiles", observation=seen("sun"))["action_label"] == whole["action_label"]

    refusal = api.post("/v1/models/worded@latest/act", {"observations": [seen(5), seen("Sun")]}, status=422)
    assert refusal["detail"] == "observations[1].sky: expected one of 'sun', 'rain, then ☃', got 'Sun'"


def test_a_body_that_a_side_process_parses_may_have_labels(service, worded):
    padded = b'{"observation": {"sky": "sun", "level": [0.5, 1]}%b}' % (b" " * 2**20)
    reply = service.http.post("/v1/models/worded@latest/act", content=padded).json()
    assert reply == service.post("/v1/models/worded@latest/act", {"observation": seen(5)})


def test_a_change_reaches_another_process_within_a_second(service, service_without_fast_path, worded):
    def change(**body):
        return service.call("PATCH", "/v1/models/worded", body)

    def status(sky):
        body = {"observation": seen(sky)}
        return service_without_fast_path.http.post("/v1/models/worded@latest/act", json=body).status_code

    assert (status("sun"), status("dry")) == (200, 422)
    change(description="Two\nlines", labels={"observation.sky": ["dry", "wet"], "observation.level": ["low", "high"]})
    eventually(lambda: status("dry") == 200, seconds=1)
    assert status("sun") == 422
    model = change(labels={"observation.sky": SKIES, "observation.level": None})
    assert (model["description"], model["action_space"]["labels"]) == ("Two\nlines", MOVES)
    assert "labels" not in model["observation_space"]["spaces"]["level"]
    assert change(description=None) == model | {"description": None}


def test_wrong_labels_are_refused(service, worded):
    before = service.get("/v1/models/worded")
    for change, words in (
        ({"labels": {"sky": SKIES}}, "keys 'observation.level', 'observation.sky', 'action', got 'sky'"),
        ({"description": "x", "labels": {"action": SKIES}}, "labels.action: expected 3 labels, got 2"),
        ({"labels": {"action": ["a", "b", "a"]}}, "labels.action: expected labels that all differ, got 'a' 2 times"),
        ({"labels": {"action": ["a", "b", 3]}}, "labels.action[2]"),
        ({"description": "\0"}, "description: expected text with no control characters"),
    ):
        assert words in service.call("PATCH", "/v1/models/worded", change, status=422)["detail"]
    assert service.get("/v1/models/worded") == before
    service.call("PATCH", "/v1/models/nameless", {}, status=404)
    short = PLAIN | {"name": "short", "action_space": MOVE | {"labels": SKIES}}
    assert "expected 3 labels, got 2" in service.post("/v1/models", short, status=422)["detail"]
    refusal = service.post("/v1/models/worded/experience", log(SKIES, [0, "stop", 1]), status=422)
    assert refusal["detail"].startswith("episodes[1].actions[0]: expected one of 'say \"no\"', ")


def test_the_client_takes_labels_with_and_without_a_server(service, client, worded):
    remote = client.policy("worded@latest")
    file = service.http.get("/v1/models/worded/versions/latest/policy.onnx").content
    local = LocalPolicy(file, labels=Spaces(remote.observation_space, remote.action_space).labels)
    expected = remote.quantiles([seen(5), seen(6)])
    for policy in (remote, local):
        assert policy.quantiles({"sky": np.array(SKIES), "level": [[0.5, 1]] * 2}).mean == pytest.approx(expected.mean)
        assert policy.action_label(policy.act(seen("sun"))) == MOVES[expected.action[0] + 1]
        assert policy.action_label(np.array([1, -1])) == [MOVES[2], MOVES[0]]


def test_a_tuple_of_labels_is_one_observation(client):
    sky = SKY | {"labels": SKIES}
    client.declare("paired", {"type": "tuple", "spaces": [sky, sky]}, MOVE)
    policy, pair = client.policy("paired"), ["sun", "sun"]
    assert policy.document(pair, None) == {"observation": pair}
    assert policy.document([pair], None) == {"observations": [pair]}
