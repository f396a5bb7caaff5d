import contextlib
import json
import socket
import stat
import subprocess

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.service import COMMAND, QUICK, Service, eventually, free_port, variables

TOKEN, QUERY_TOKEN, DASHBOARD = "all-powers-secret", "query-only-secret", "https://dashboard.example"
RECORD_TOKEN = "record-only-secret"
OBSERVATION = {"observation": [0, 0, 0, 0]}
LIMITS = {"max_body_bytes": 100_000, "max_reply_numbers": 1000, "policy_cache_bytes": 1}
SETTINGS = {"token": TOKEN, "query_token": QUERY_TOKEN, "cors_origins": DASHBOARD, "log_format": "json"}
SETTINGS |= {"record_token": RECORD_TOKEN} | LIMITS


@pytest.fixture(scope="module")
def with_trainer(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("guarded") / "home", "--workers", 2, **SETTINGS) as service:
        service.train(env="CartPole-v1", model="m", steps=100, hyperparameters=QUICK)
        yield service


@pytest.fixture(scope="module", params=["fast path", "no fast path"])
def guarded(request, with_trainer):
    if request.param == "fast path":
        yield with_trainer
    else:
        with Service(with_trainer.home, "--no-trainer", "--workers", 2, fast_path=False, **SETTINGS) as service:
            yield service


def status(service, method, path, token=None, **options):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.request(method, service.url + path, headers=headers, trust_env=False, **options).status_code


def test_every_route_is_closed_unless_it_is_known_to_be_open(guarded):
    public = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
    private = ("/jobs", "/environments", "/experience", "policy.onnx", "/canar")
    for template, operations in guarded.get("/openapi.json")["paths"].items():
        path = template.format(id=1, name="m", ref="m", n=1, alias="production")
        for method in operations:
            is_query = path.endswith(("/act", "/quantiles", "/infer"))
            may = is_query or (method == "get" and not any(word in path for word in private))
            assert (status(guarded, method, path, QUERY_TOKEN) != 403) == may, (method, path)
            may |= path.endswith(("/decisions", "/outcomes"))
            assert (status(guarded, method, path, RECORD_TOKEN) != 403) == may, (method, path)
            for wrong in (None, "wrong", TOKEN[:-1]):
                assert (status(guarded, method, path, wrong) != 401) == (path in public), (method, path)


def exchange(service, head, chunks=()):
    """The status that a raw request gets. Sending stops when the server has had enough."""
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as connection:
        connection.sendall(b"POST /v1/models/m/act HTTP/1.1\r\nhost: localhost\r\n" + head + b"\r\n\r\n")
        with contextlib.suppress(ConnectionError):
            for chunk in chunks:
                connection.sendall(chunk)
        return int(connection.recv(100).split()[1])


def test_the_token_and_the_size_are_checked_before_the_body_is_read(guarded):
    assert exchange(guarded, b"content-length: 1000") == 401
    assert exchange(guarded, f"authorization: Bearer {TOKEN}\r\ncontent-length: 100001".encode()) == 413


def test_an_endless_body_is_refused(guarded):
    head = f"authorization: Bearer {TOKEN}\r\ntransfer-encoding: chunked".encode()
    assert exchange(guarded, head, (b"1000\r\n" + b" " * 4096 + b"\r\n" for _ in range(10**5))) == 413


def test_a_reply_past_the_limit_is_refused(guarded):
    detail = guarded.post("/v1/models/m/quantiles", {"observations": [[0] * 4] * 100}, status=413)["detail"]
    assert "POLICYSERVE_MAX_REPLY_NUMBERS" in detail


def test_a_cache_too_small_for_two_policies_still_serves_both(guarded):
    assert [guarded.post(f"/v1/models/m@{n}/act", OBSERVATION)["version"] for n in (1, 2, 1, 2)] == [1, 2, 1, 2]


def test_cors_admits_only_the_listed_origin(guarded):
    def allowed(origin):
        headers = {
            "origin": origin,
            "access-control-request-method": "POST",
            "access-control-request-headers": "authorization",
        }
        return httpx.options(f"{guarded.url}/v1/models/m/act", headers=headers, trust_env=False).headers.get(
            "access-control-allow-origin"
        )

    assert (allowed(DASHBOARD), allowed("https://other.example")) == (DASHBOARD, None)


def test_metrics_add_up_over_workers(guarded):
    def samples(name, **labels):
        families = text_string_to_metric_families(guarded.http.get("/metrics").text)
        found = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in found if sample.labels.items() >= labels.items())

    labels = {"route": "quantiles", "model": "m", "version": "1"}
    for paused in guarded.api_workers():
        paused.suspend()
        statuses = [
            status(guarded, "POST", "/v1/models/m@1/quantiles", TOKEN, json=body)
            for body in (OBSERVATION, OBSERVATION, {})
        ]
        paused.resume()
        assert statuses == [200, 200, 422]
    eventually(lambda: samples("policyserve_request_seconds_count", **labels) == 6)
    assert [samples("policyserve_requests_total", status=code, **labels) for code in ("200", "422")] == [4, 2]
    assert samples("policyserve_jobs", state="succeeded") == 1


def test_the_log_is_json_without_tokens_and_the_home_is_private(guarded):
    assert "secret" not in guarded.log()
    assert any(str(guarded.home) in json.loads(line)["message"] for line in guarded.log().splitlines())
    assert all(not stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (guarded.home, guarded.home / "registry.db"))


def test_without_tokens_web_pages_are_kept_out(api):
    own = f"localhost:{api.port}"
    for headers, expected in (
        ({"host": own}, 200),
        ({"host": f"[::1]:{api.port}"}, 200),
        ({"host": own, "origin": f"http://{own}"}, 200),
        ({"host": own, "origin": f"https://{own}"}, 200),
        ({"host": "rebound.example"}, 403),
        ({"host": "127.0.0.1.rebound.example"}, 403),
        ({"origin": "https://page.example"}, 403),
        ({"origin": "http://localhost:1"}, 403),
        ({"origin": "null"}, 403),
    ):
        assert api.http.get("/v1/models", headers=headers).status_code == expected, headers


@pytest.mark.parametrize(
    ("options", "settings", "words"),
    [
        (["--host", "0.0.0.0"], {}, "needs a token"),
        ([], {"token": "same-secret", "query_token": "same-secret"}, "must differ"),
        ([], {"database_url": "mysql://user:secret@127.0.0.1/db"}, "sqlite or postgresql"),
        (["--env-module", "missing.py"], {}, "missing.py"),
    ],
)
def test_a_wrong_setting_stops_the_start_with_the_reason(tmp_path, options, settings, words):
    command = [COMMAND, "serve", "--home", tmp_path, "--port", str(free_port()), *options]
    ended = subprocess.run(command, env=variables(**settings), capture_output=True, text=True, timeout=120)
    assert ended.returncode != 0 and words in ended.stderr and "secret" not in ended.stderr
