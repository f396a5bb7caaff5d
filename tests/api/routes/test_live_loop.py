"""Decisions, outcomes, canaries and imports over HTTP."""

import contextlib
import json
import re
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from policyserve.registry.database import Database
from policyserve.runtime.settings import sqlite_url
from tests.support.live import SPACES, constant_policy, declare_with_versions
from tests.support.service import QUICK, Service, eventually

SEEN = {"observation": [0]}
DECLARATION = {"observation_space": SPACES[0].model_dump(), "action_space": SPACES[1].model_dump()}


def declare(service, name, actions, **settings):
    with contextlib.closing(Database(sqlite_url(service.home / "registry.db"))) as database:
        declare_with_versions(database, name, actions, **settings)
    return f"/v1/models/{name}"


@pytest.fixture(scope="module")
def empty(service):
    return declare(service, "undecided", [])


def test_a_model_goes_from_uniform_play_through_an_import_to_a_canary(service):
    model = "/v1/models/live"
    assert service.post("/v1/models", {"name": "live", "default_reward": -1} | DECLARATION)["default_reward"] == -1
    made = service.post(f"{model}/decisions", SEEN | {"explore": 1})
    assert (made["version"], made["probability"], made["explored"]) == (None, 1 / 3, True)
    outcomes = [{"decision": "\0", "reward": 1}, {"decision": made["id"], "reward": 2}]
    recorded = service.post(f"{model}/outcomes", {"outcomes": outcomes})
    assert (recorded["stored"], "has no decision" in recorded["refused"][0]["detail"]) == (1, True)

    files = [constant_policy(action).SerializeToString() for action in (0, 2, 2)]
    replies = [service.http.post(f"{model}/versions", content=file) for file in files]
    assert [(reply.status_code, reply.json()["version"]) for reply in replies] == [(201, 1), (201, 2), (200, 2)]
    assert (replies[0].json()["imported"], replies[0].json()["job"]) == (True, None)
    assert "imported" in service.post("/v1/jobs", {"env": "CartPole-v1", "init_from": "live@1"}, status=409)["detail"]
    canary = f"{model}/aliases/production/canary"
    assert "serves no version" in service.call("PUT", canary, {"version": 2}, status=409)["detail"]
    service.call("PUT", f"{model}/aliases/production", {"version": 1})
    assert service.call("PUT", canary, {"version": 2, "share": 1 - 1e-9})["baseline_version"] == 1
    assert [service.post(f"{model}/{route}", SEEN)["action"] for route in ("decisions", "act")] == [2, 0]

    assert service.call("PATCH", model, {"reward_window_seconds": 0.01})["default_reward"] == -1
    eventually(lambda: service.get(canary)["episodes"])
    assert [episode["total_reward"] for episode in service.get(f"{model}/experience/episodes")["items"]] == [2, -1]
    samples = {
        (sample.name.removeprefix("policyserve_"), *sorted(set(sample.labels.values()) - {"live"})): sample.value
        for family in text_string_to_metric_families(service.http.get("/metrics").text)
        for sample in family.samples
        if sample.labels.get("model") == "live"
    }
    assert samples["decisions_total",] == 2 == 2 * samples["decisions_closed_total", "default"]
    assert samples["outcomes_refused_total", "unknown"] == samples["canary_episodes", "2", "production"] == 1
    assert samples["requests_total", "2", "200", "decisions"] == 1
    service.call("DELETE", canary)
    assert (service.get(canary)["state"], service.post(f"{model}/decisions", SEEN)["version"]) == ("stopped", 1)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (SEEN | {"explore": 0.5}, 409, 'send "explore": 1'),
        (SEEN | {"explore": 1, "risk": {"alpha": 0.5}}, 409, "no version yet"),
        ({"observations": [[0]], "explore": 1}, 422, "never a batch"),
        ([], 422, "expected an object"),
        ({"observation": [0, 0], "explore": 1}, 422, "observation: expected a list of 1"),
        (SEEN | {"explore": 1, "episod": "a"}, 422, "episod: unknown key"),
        (SEEN | {"explore": 1, "episode": "a\0"}, 422, "episode: expected 1 to 200 characters"),
        (SEEN | {"action": 3}, 422, "action: expected an integer from 0 to 2"),
        (SEEN | {"action": 1, "probability": 1.5}, 422, "at most 1"),
        (SEEN | {"action": 1, "action_mask": [1, 0, 1]}, 422, "action_mask allows"),
        (SEEN | {"action": 1, "explore": 0.1}, 422, "the caller has chosen"),
        (SEEN | {"explore": 1, "probability": 0.5}, 422, "which is missing"),
    ],
)
def test_a_bad_decision_is_refused_with_its_cause_and_not_stored(api, empty, body, status, cause):
    assert cause in api.post(f"{empty}/decisions", body, status=status)["detail"]
    assert api.get(f"{empty}/experience")["decisions"]["made"] == 0


def test_a_trained_version_carries_memory_through_decisions_and_judges_their_steps(service):
    service.train(env="Recall-v0", model="deciding", history=3, steps=300, hyperparameters=QUICK)
    model, seen = "/v1/models/deciding", {"observation": {"sign": [1], "step": 1}, "episode": "e"}
    assert "memory:" in service.post(f"{model}/decisions", seen, status=422)["detail"]
    keyed = {"json": seen | {"memory": None}, "headers": {"idempotency-key": "k"}}
    first, again = (service.http.post(f"{model}/decisions", **keyed).json() for _ in range(2))
    acted = service.post(f"{model}/act", {"observation": seen["observation"], "memory": None})
    assert first["memory"] == again["memory"] == acted["memory"]
    far = seen | {"observation": {"sign": [1000], "step": 2}, "memory": first["memory"]}
    last = service.post(f"{model}/decisions", far)
    own = [service.post(f"{model}/decisions", far | {"action": action, "episode": None}) for action in (0, 1)]
    assert [made["memory"] == last["memory"] for made in own] == [action == last["action"] for action in (0, 1)]

    service.post(f"{model}/outcomes", {"outcomes": [{"decision": last["id"], "terminated": True}]})
    service.call("PATCH", model, {"reward_window_seconds": 0.01})
    (judged,) = eventually(lambda: service.get(f"{model}/experience")["unfamiliar"])
    assert (judged["version"], judged["steps"], judged["unfamiliar"]) == (last["version"], 2, 1)
    assert service.get(f"{model}/experience")["versions"][0]["episodes"] == 1
    assert 'policyserve_unfamiliar_steps{model="deciding"} 1.0' in service.http.get("/metrics").text


def test_a_key_is_the_same_with_and_without_the_fast_path(service, service_without_fast_path):
    path, key = declare(service, "keyed", [1]) + "/decisions", {"idempotency-key": "order-é".encode()}
    first, second = (each.http.post(path, json=SEEN, headers=key) for each in (service, service_without_fast_path))
    assert (first.status_code, first.json()) == (200, second.json())


def test_replies_keep_their_order_behind_a_decision_that_waits_for_the_disk(service):
    model, routes = declare(service, "pipelined", [1]), ["decisions", "act", "decisions", "decisions", "act"]
    service.post(f"{model}/act", SEEN)
    body, received = json.dumps(SEEN), b""
    head = f"HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as connection:
        for count in (1, 2):
            connection.sendall("".join(f"POST {model}/{route} {head}{body}" for route in routes).encode())
            while received.count(b"}") < count * len(routes):
                received += connection.recv(10_000)
    assert [b'"id"' in reply for reply in re.findall(rb"{.*?}", received)] == [r == "decisions" for r in routes] * 2


def test_while_the_registry_is_away_decisions_are_refused_and_act_goes_on(tmp_path):
    with Service(tmp_path / "home", "--no-trainer") as service, ThreadPoolExecutor(20) as pool:
        model, unasked = declare(service, "shop", [1]), declare(service, "unasked", [1])
        outcome = {"outcomes": [{"decision": service.post(f"{model}/decisions", SEEN)["id"], "reward": 1}]}
        calls = [(f"{model}/decisions", SEEN), (f"{unasked}/decisions", SEEN), (f"{model}/outcomes", outcome)] * 6
        with contextlib.closing(sqlite3.connect(service.home / "registry.db", isolation_level=None)) as holder:
            holder.execute("BEGIN EXCLUSIVE")
            refusals = [pool.submit(service.post, *call, status=503) for call in calls]
            assert service.post(f"{model}/act", SEEN)["action"] == 1
            assert all("registry" in refusal.result()["detail"] for refusal in refusals)
        eventually(lambda: service.http.post(f"{model}/decisions", json=SEEN).is_success)
        # The transaction that was given up has got its lock by now, and must not have been committed.
        assert service.get(f"{model}/experience")["decisions"]["made"] == 2
        assert service.post(f"{model}/outcomes", outcome)["stored"] == 1
