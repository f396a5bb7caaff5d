"""Clients that hold connections and memory, and then stand still."""

import contextlib
import json
import resource
import socket
import time

import httpx
import pytest

from tests.support.programs import require_program
from tests.support.service import Service, eventually

TIMEOUT, MIB = 2, 2**20
QUERY = {"observation": [0, 0.1, 0, 0]}


@pytest.fixture(scope="module", params=[True, False], ids=["fast path", "no fast path"])
def limited(request, service):
    """A soft limit of 1,024 files, and a cap on memory that 40 bodies of 15 MB would break."""
    prefix = [require_program("prlimit"), "--nofile=1024:", f"--data={700 * MIB}"]
    settings = {"fast_path": request.param, "client_timeout_seconds": TIMEOUT, "max_unread_bytes": 64 * MIB}
    with Service(service.home, "--no-trainer", prefix=prefix, **settings) as running:
        yield running


@pytest.fixture
def act(trained):
    return f"/v1/models/{trained('CartPole-v1')}/act"


@pytest.fixture
def connect():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < 6000:
        pytest.skip("the hard limit on open files is under 6,000")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 6000), hard))
    with contextlib.ExitStack() as connections:

        def open_and_send(service, sent=b""):
            connection = connections.enter_context(socket.create_connection(("127.0.0.1", service.port), 20))
            with contextlib.suppress(ConnectionError):
                connection.sendall(sent)
            return connection

        yield open_and_send


def head(path, length):
    return f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n".encode()


def query_anew(service, path):
    return httpx.post(service.url + path, json=QUERY, trust_env=False, timeout=20).json()


def all_are_closed(service, connections):
    """As the server sees it: reading would count as progress."""
    (worker,), ports = service.api_workers(), {connection.getsockname()[1] for connection in connections}
    return not any(held.raddr and held.raddr.port in ports for held in worker.net_connections("tcp4"))


def test_queries_are_answered_among_5000_stalled_connections_which_then_go(service, limited, act, connect):
    expected, (worker,) = service.post(act, QUERY), limited.api_workers()
    assert query_anew(limited, act) == expected
    before = worker.memory_info().rss
    beginnings = [b"", b"POST /v1/mod", head(act, 50)[:-2], head(act, 50) + b'{"obs', head("/v1/jobs", 50) + b"{"]
    stalled = [connect(limited, sent) for sent in beginnings * 1000]
    assert query_anew(limited, act) == expected
    for _ in range(40):
        stalled.append(connect(limited, head(act, 15_000_001) + bytes(15_000_000)))
        assert worker.memory_info().rss - before < 160 * MIB
    assert query_anew(limited, act) == expected
    eventually(lambda: all_are_closed(limited, stalled), seconds=5 * TIMEOUT, pause=0.5)
    assert [connection.recv(12) for connection in stalled[:5]] == [b""] + [b"HTTP/1.1 408"] * 4
    assert "POLICYSERVE_MAX_UNREAD_BYTES" in limited.log() and "POLICYSERVE_CLIENT_TIMEOUT_SECONDS" in limited.log()
    assert limited.api_workers() == [worker] and "Traceback" not in limited.log()


def test_trickles_and_unread_replies_time_out_but_slow_uploads_and_idle_connections_last(limited, act, connect):
    small, large = (json.dumps(body).encode() for body in (QUERY, {"observations": [[0, 0, 0, 0]] * 10_000}))
    deaf = connect(limited, (head(act.replace("/act", "/quantiles"), len(large)) + large) * 2)
    trickles = [connect(limited, b"GET /healthz HTTP/1.1\r\nx: "), connect(limited, head(act, 1000))]
    idle = connect(limited, head(act, len(small)) + small)
    upload = connect(limited, head(act, 16 * 2**16 + len(small)))
    for _ in range(16):
        upload.sendall(b" " * 2**16)
        for trickle in trickles:
            with contextlib.suppress(ConnectionError):
                trickle.sendall(b"a")
        time.sleep(TIMEOUT / 8)
    upload.sendall(small)
    assert all_are_closed(limited, trickles) and not all_are_closed(limited, [idle])
    assert upload.recv(12) == idle.recv(12) == b"HTTP/1.1 200"
    eventually(lambda: all_are_closed(limited, [deaf]), seconds=5 * TIMEOUT, pause=0.5)


def test_endless_headers_and_other_protocols_are_refused(limited, connect):
    assert connect(limited, b"GET / HTTP/1.1\r\nx: " + b"a" * 70_000).recv(12) == b"HTTP/1.1 431"
    for sent in (b"\x16\x03\x01", b"CONNECT localhost:1 HTTP/1.1\r\n\r\n"):
        assert connect(limited, sent).recv(12) == b"HTTP/1.1 400"


def test_a_request_without_a_host_is_told_so(api, act, connect):
    for request in (
        b"GET /healthz HTTP/1.1\r\n\r\n",
        b"POST %b HTTP/1.1\r\ncontent-length: 2\r\n\r\n{}" % act.encode(),
    ):
        reply = connect(api, request).recv(1000)
        assert reply.startswith(b"HTTP/1.1 400") and b"Host header" in reply


def test_under_a_low_hard_limit_the_quietest_connections_make_room(service, act, connect):
    with Service(service.home, "--no-trainer", prefix=[require_program("prlimit"), "--nofile=300"]) as cramped:
        silent = [connect(cramped) for _ in range(1100)]
        assert query_anew(cramped, act) == service.post(act, QUERY)
        assert all_are_closed(cramped, silent[:900]) and not all_are_closed(cramped, silent[-1:])
        for _ in range(400):
            assert connect(cramped, b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n").recv(12) == b"HTTP/1.1 200"
        assert "172 connections are open" in cramped.log()
