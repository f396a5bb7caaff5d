"""Small queries skip ASGI, so what uvicorn does for every other request has to hold for them too."""

import json
import socket
import time

import pytest


def request(path, document, *headers):
    body = json.dumps(document)
    return "\r\n".join([f"POST {path} HTTP/1.1", "host: localhost", f"content-length: {len(body)}", *headers, "", body])


def read_reply(stream):
    status = int(stream.readline().split()[1])
    headers = dict(line.decode().strip().split(": ") for line in iter(stream.readline, b"\r\n"))
    return status, headers, json.loads(stream.read(int(headers["content-length"])))


@pytest.fixture
def path(service, trained):
    loaded = f"/v1/models/{trained('Pendulum-v1')}/act"
    service.post(loaded, {"observation": [0, 0, 0]})
    return loaded


def test_pipelined_requests_are_answered_in_order_whichever_way_each_takes(service, path):
    small, other, large = ({"observations": [[value, 0, 0]] * count} for value, count in ((1, 1), (-1, 1), (0, 900)))
    documents = [small, other, {"observation": [1]}, small, large, other, small]
    with socket.create_connection(("127.0.0.1", service.port), 30) as connection, connection.makefile("rb") as stream:
        connection.sendall("".join(request(path, document) for document in documents).encode())
        for document in documents:
            expected = service.http.post(path, json=document)
            assert read_reply(stream)[::2] == (expected.status_code, expected.json())


def test_a_request_that_trickles_in_and_one_that_closes_get_the_same_reply(service, path):
    document = {"observation": [0.5, 0.5, 1]}
    with socket.create_connection(("127.0.0.1", service.port), 30) as connection, connection.makefile("rb") as stream:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in request(path, document).encode():
            connection.sendall(bytes([byte]))
            time.sleep(0.001)
        status, headers, reply = read_reply(stream)
        connection.sendall(request(path, document, "connection: close").encode())
        assert read_reply(stream) == (status, headers | {"connection": "close"}, reply)
        assert (status, stream.read()) == (200, b"")


def test_a_client_that_leaves_early_harms_nobody(service, path):
    whole = request(path, {"observation": [0, 0, 0]}).encode()
    for sent in (whole, whole[:-5]) * 20:
        with socket.create_connection(("127.0.0.1", service.port)) as connection:
            connection.sendall(sent)
    assert service.post(path, {"observation": [0, 0, 0]})["action"] and "Exception in callback" not in service.log()
