import asyncio

import httpx
import numpy as np
import onnxruntime
import pytest

from tests.support.service import QUICK

OBSERVATIONS = np.random.default_rng(0).normal(0, 0.3, (700, 4)).astype(np.float32)
ONE = [0.0, 0.1, 0.0, -0.2]


@pytest.mark.parametrize(("env", "width"), [("CartPole-v1", 4), ("Pendulum-v1", 3)])
def test_the_downloaded_file_gives_the_actions_that_http_gives(api, trained, env, width):
    model, observations = trained(env), OBSERVATIONS[:, :width].copy()
    session = onnxruntime.InferenceSession(api.http.get(f"/v1/models/{model}/versions/best/policy.onnx").content)
    expected = session.run(["action"], {"observation": observations})[0]
    batch = api.post(f"/v1/models/{model}/act", {"observations": observations.tolist()})
    assert np.array_equal(np.array(batch["actions"], expected.dtype), expected)
    single = api.post(f"/v1/models/{model}/act", {"observation": observations[5].tolist()})
    assert single == {"model": model, "version": batch["version"], "action": batch["actions"][5]}


def test_quantiles_alone_and_in_a_large_batch(api, trained):
    path = f"/v1/models/{trained('CartPole-v1')}/quantiles"
    batch = api.post(path, {"observations": OBSERVATIONS.tolist(), "alpha": 0.2})
    single = api.post(path, {"observation": OBSERVATIONS[-1].tolist(), "alpha": 0.2})
    assert batch["results"][-1] == {name: single[name] for name in ("action", "familiar", "distributions")}
    assert (len(batch["results"]), single["gamma"], single["settled"], single["taus"][0]) == (700, 0.99, True, 0.05)
    for action, found in enumerate(single["distributions"]):
        assert (found["action"], found["quantiles"]) == (action, sorted(found["quantiles"]))
        assert found["value_at_risk"] == found["quantiles"][1]
        assert found["cvar"] == pytest.approx(min(np.mean(found["quantiles"][:2]), found["mean"]), rel=1e-5)
        assert found["std"] == pytest.approx(np.std(found["quantiles"]), rel=1e-3)


def test_a_body_large_enough_for_a_side_process_gives_the_same_answers(api, trained):
    path = f"/v1/models/{trained('CartPole-v1')}/act"
    text = '{"observations": %s%s}' % (OBSERVATIONS.tolist(), " " * 2**20)  # noqa: UP031
    assert api.http.post(path, content=text).json() == api.post(path, {"observations": OBSERVATIONS.tolist()})
    assert (
        "observations[0][0]"
        in api.http.post(
            path, content=text.replace("[[", '[["x",').replace(f"{OBSERVATIONS[0, 0].item()},", "", 1)
        ).text
    )


def test_ddpg_judges_its_own_action_or_candidates(api, trained):
    path = f"/v1/models/{trained('Nested-v0')}/quantiles"
    example = api.get(path.removesuffix("/quantiles"))["example_observation"]
    own = api.post(path, {"observation": example})
    assert np.shape(own["action"]) == (2, 2) and [entry["action"] for entry in own["distributions"]] == [own["action"]]
    candidates = [[[0.0, 1.0], [1.0, 0.0]], own["action"]]
    results = api.post(path, {"observations": [example] * 2, "candidate_actions": candidates})["results"]
    assert results[0] == results[1] and results[0]["action"] == own["action"]
    assert results[0]["distributions"][1] == own["distributions"][0] != results[0]["distributions"][0]
    outside = api.post(path, {"observation": example, "candidate_actions": [[[0, 2], [0, 0]]]}, status=422)
    assert "candidate_actions[0][0][1]" in outside["detail"]


def test_a_scalar_critic_acts_but_has_no_distributions(api, trained):
    model = trained("Pendulum-v1", critic="scalar")
    assert abs(api.post(f"/v1/models/{model}/act", {"observation": [1, 0, 0]})["action"][0]) <= 2
    assert (
        "scalar critic" in api.post(f"/v1/models/{model}/quantiles", {"observation": [1, 0, 0]}, status=409)["detail"]
    )
    assert api.get(f"/v1/models/{model}/versions/best/episode")["items"][0]["p50"] is None


def test_masks_limit_the_choice_the_exploration_and_the_distributions(api, trained):
    path = f"/v1/models/{trained('Masked-v0')}"
    found = api.post(f"{path}/quantiles", {"observation": 1, "action_mask": [True, False, True, False]})
    assert (found["action"], [entry["action"] for entry in found["distributions"]]) == (2, [0, 2])
    explored = api.post(f"{path}/act", {"observations": [1] * 200, "action_masks": [[1, 1, 0, 1]] * 200, "explore": 1})
    assert set(explored["actions"]) == {0, 1, 3}
    for extra, words in (
        ({}, "trained with masks"),
        ({"action_mask": [0] * 4}, "at least one"),
        ({"action_mask": [1]}, "list of 4"),
    ):
        assert words in api.post(f"{path}/act", {"observation": 1} | extra, status=422)["detail"]
    unmasked = f"/v1/models/{trained('CartPole-v1')}/act"
    assert [api.post(unmasked, {"observation": ONE, "action_mask": mask})["action"] for mask in ([1, 0], [0, 1])] == [
        0,
        1,
    ]


def test_ddpg_explores_by_a_share_of_the_action_range(api, trained):
    path, body = f"/v1/models/{trained('Lopsided-v0')}/act", {"observations": [[0]] * 2000}
    noisy = np.array(api.post(path, body | {"explore": 0.01})["actions"])
    np.testing.assert_allclose(noisy.std(axis=0), [0.01, 0.4, 0], rtol=0.45)
    wild = np.array(api.post(path, body | {"explore": 1})["actions"])
    assert (wild.min(axis=0).tolist(), wild.max(axis=0).tolist()) == ([0, -10, 2], [1, 30, 2])


def test_risk_gives_up_mean_for_tail(service):
    service.train(env="Gamble-v0", steps=1500, hyperparameters=QUICK | {"settle_updates": 1500, "settle_steps": 3000})
    choices = [{}, {"risk": {"alpha": 0.2}}, {"risk": {"alpha": 0.2}, "action_mask": [1, 0]}]
    assert [service.post("/v1/models/gamble-v0/act", {"observation": [0]} | extra)["action"] for extra in choices] == [
        0,
        1,
        0,
    ]


def test_discrete_values_are_the_environments_own(api, trained):
    path = f"/v1/models/{trained('Shifted-v0')}/act"
    assert set(api.post(path, {"observations": [10, 11, 12, 13]})["actions"]) <= {-1, 0, 1}
    assert "from 10 to 13, got 9" in api.post(path, {"observation": 9}, status=422)["detail"]


def test_requests_that_share_a_call_get_what_they_would_get_alone(api, trained):
    path = f"/v1/models/{trained('CartPole-v1')}/quantiles"
    bodies = [
        {"observation": row.tolist()} if index % 5 else {"observation": [1]}
        for index, row in enumerate(OBSERVATIONS[:100])
    ]
    bodies[1::7] = [body | {"action_mask": [0, 1]} for body in bodies[1::7]]
    bodies[2::9] = [{"observations": OBSERVATIONS[:3].tolist()}] * len(bodies[2::9])

    async def together():
        async with httpx.AsyncClient(base_url=api.url, trust_env=False, timeout=60) as http:
            await asyncio.gather(*(http.get("/healthz") for _ in bodies))
            # While the worker is paused, the requests pile up and so are sure to be batched.
            (worker,) = api.api_workers()
            worker.suspend()
            asyncio.get_running_loop().call_later(0.5, worker.resume)
            return await asyncio.gather(*(http.post(path, json=body) for body in bodies))

    alone = [api.http.post(path, json=body) for body in bodies]
    assert [reply.content for reply in asyncio.run(together())] == [reply.content for reply in alone]
    assert {reply.status_code for reply in alone} == {200, 422}


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b'{"observation": [0, 0, 0]}', 422, "observation: expected a list of 4 values"),
        (b'{"observation": [[0, 0, 0, 0]]}', 422, "got a list of 1"),
        (b'{"observation": [NaN, 0, 0, 0]}', 422, "finite numbers"),
        (b'{"observation": [1e999, 0, 0, 0]}', 422, "finite numbers"),
        (b'{"observation": [0, 1e39, 0, 0]}', 422, "observation[1]"),
        (b'{"observation": [0, 0, null, 0]}', 422, "observation[2]: expected a number"),
        (b'{"observation": "\\ud800"}', 422, "JSON"),
        (b'{"observation": [0, 0', 422, "JSON"),
        (b"\xff\x00\xfe" * 1000, 422, "UTF-8"),
        (b"[" * 100_000, 422, "JSON"),
        (b"[" * 1000 + b"]" * 1000, 422, "expected an object"),
        (b"", 422, "JSON"),
        (b"{}", 422, "neither"),
        (b'{"observations": []}', 422, "at least one"),
        (b'{"obs": [0, 0, 0, 0]}', 422, "obs: unknown key"),
        (b'{"observation": [0, 0, 0, 0], "alpha": 0.01}', 422, "alpha: expected a number from 0.1 to 1"),
        (b'{"observation": [0, 0, 0, 0], "risk": 0.5}', 422, "risk: expected an object"),
        (b'{"observation": [0, 0, 0, 0], "explore": 2}', 422, "explore"),
        (b'{"observation": [0, 0, 0, 0], "candidate_actions": [0]}', 422, "action_mask"),
        (b'{"observations": [' + b"[0,0,0,0]," * 10_000 + b"[0,0,0,0]]}", 413, "at most 10,000"),
        (b"[" + b"[]," * 2_000_000 + b"[]]", 413, "lists and objects"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_query_gets_a_small_problem_that_says_what_to_change(api, trained, body, status, words):
    reply = api.http.post(f"/v1/models/{trained('CartPole-v1')}/quantiles", content=body)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json")
    assert words in reply.json()["detail"] and len(reply.content) < 500


@pytest.mark.parametrize(
    ("reference", "status"),
    [
        ("nobody", 404),
        ("{}@999", 404),
        ("{}@" + "9" * 30, 404),
        ("{}@staging", 409),
        ("{}@", 422),
        ("a%00b", 422),
        ("%3Cb%3E", 422),
    ],
)
def test_a_reference_with_nothing_behind_it(api, trained, reference, status):
    path = f"/v1/models/{reference.format(trained('CartPole-v1'))}/act"
    assert api.post(path, {"observation": ONE}, status=status)["status"] == status


def test_values_outside_the_bounds_any_content_type_and_a_byte_order_mark_are_served(api, trained):
    body, headers = '\ufeff{"observation": [1e30, -99, 0, 0]}', {"content-type": "application/x-www-form-urlencoded"}
    assert api.http.post(f"/v1/models/{trained('CartPole-v1')}/act", content=body, headers=headers).json()[
        "action"
    ] in (0, 1)


def test_the_stored_episode_has_predicted_and_realised_returns(api, trained):
    model = trained("CartPole-v1")
    rows = api.get(f"/v1/models/{model}/versions/best/episode")["items"]
    assert [row["step"] for row in rows] == list(range(len(rows)))
    assert rows[0]["realised_return"] == pytest.approx(rows[0]["reward"] + 0.99 * rows[1]["realised_return"])
    assert all(row["p10"] <= row["p50"] <= row["p90"] for row in rows)
    actions = api.post(f"/v1/models/{model}/act", {"observations": [row["observation"] for row in rows]})["actions"]
    assert actions == [row["action"] for row in rows]
