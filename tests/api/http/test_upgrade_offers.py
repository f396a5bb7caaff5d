"""Java's HttpClient and `curl --http2` offer HTTP/2 with each request."""

import http.client
import json
import socket
import subprocess
import time

import pytest

from tests.support.programs import require_program
from tests.support.service import QUICK, ROOT

OFFER = "connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAMAAABk\r\n"
QUERY = {"observation": [0.5, -0.5, 1.0]}


def offering(method, path, document, chunked):
    body = json.dumps(document) if document else ""
    framed = f"content-length: {len(body)}\r\n\r\n{body}"
    if chunked and body:
        framed = f"transfer-encoding: chunked\r\n\r\n{len(body):x}\r\n{body}\r\n0\r\n\r\n"
    return f"{method} {path} HTTP/1.1\r\nhost: localhost\r\n{OFFER}{framed}".encode()


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("packet", [7, 10**6])
def test_the_offer_is_ignored_on_one_lasting_connection(api, trained, chunked, packet):
    model = trained("Pendulum-v1")
    calls = [
        ("POST", f"/v1/models/{model}/act", QUERY),
        ("GET", f"/v1/models/{model}/versions/best", None),
        ("POST", "/v1/jobs", {"env": "CartPole-v1", "steps": -3}),
        ("POST", f"/v1/models/{model}/quantiles", QUERY),
    ]
    with socket.create_connection(("127.0.0.1", api.port), 30) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for method, path, document in calls:
            request = offering(method, path, document, chunked)
            for start in range(0, len(request), packet):
                connection.sendall(request[start : start + packet])
                time.sleep(0.001)
            reply, expected = http.client.HTTPResponse(connection), api.http.request(method, path, json=document)
            reply.begin()
            assert (reply.status, reply.read()) == (expected.status_code, expected.content)


def test_javas_default_client_queries_and_resumes(service, trained):
    java, act = require_program("java"), f"/v1/models/{trained('Pendulum-v1')}/act"
    job = service.train(env="CartPole-v1", model="from-java", steps=100, hyperparameters=QUICK)["id"]
    posts = [service.url + act, json.dumps(QUERY), f"{service.url}/v1/jobs/{job}/resume", '{"steps": 200}']
    done = subprocess.run(
        [java, ROOT / "tests/support/Post.java", *posts], capture_output=True, check=True, timeout=120
    )
    answer, resumed = map(json.loads, done.stdout.splitlines())
    assert (answer, resumed["steps"]) == (service.post(act, QUERY), 200)
