"""Queries skip ASGI, so what uvicorn does for every other request has to hold for them too."""

import socket
import time

import pytest

from tests.support.service import QUICK, eventually
from tests.support.wire import read_reply, request


@pytest.fixture
def path(api, trained):
    loaded = f"/v1/models/{trained('Pendulum-v1')}/act"
    api.post(loaded, {"observation": [0, 0, 0]})
    return loaded


def test_pipelined_requests_are_answered_in_order_whichever_way_each_takes(api, path):
    small, other, large = ({"observations": [[value, 0, 0]] * count} for value, count in ((1, 1), (-1, 1), (0, 900)))
    documents = [small, other, {"observation": [1]}, small, large, other, small]
    with socket.create_connection(("127.0.0.1", api.port), 30) as connection, connection.makefile("rb") as stream:
        connection.sendall("".join(request(path, document) for document in documents).encode())
        for document in documents:
            expected = api.http.post(path, json=document)
            assert read_reply(stream)[::2] == (expected.status_code, expected.json())


def test_a_request_that_trickles_in_and_one_that_closes_get_the_same_reply(api, path):
    document = {"observation": [0.5, 0.5, 1]}
    with socket.create_connection(("127.0.0.1", api.port), 30) as connection, connection.makefile("rb") as stream:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in request(path, document).encode():
            connection.sendall(bytes([byte]))
            time.sleep(0.001)
        status, headers, reply = read_reply(stream)
        connection.sendall(request(path, document, "connection: close").encode())
        assert read_reply(stream) == (status, headers | {"connection": "close"}, reply)
        assert (status, stream.read()) == (200, b"")


def test_a_client_that_leaves_early_harms_nobody(api, path):
    whole = request(path, {"observation": [0, 0, 0]}).encode()
    for sent in (whole, whole[:-5]) * 20:
        with socket.create_connection(("127.0.0.1", api.port)) as connection:
            connection.sendall(sent)
    assert api.post(path, {"observation": [0, 0, 0]})["action"] and "Exception in callback" not in api.log()


def test_replies_are_the_same_with_the_fast_path_and_without_through_a_promotion(service, service_without_fast_path):
    one, alias = [0.0, 0.1, 0.0, -0.2], "/v1/models/both-ways/aliases/production"
    bodies = [
        {"observation": one},
        {"observations": [one] * 3, "action_masks": [[0, 1]] * 3},
        {"observations": [one] * 1000},
        {"observation": one, "risk": {"alpha": 0.2}},
        {"observation": [3e38] * 4},
        {"observation": [1]},
        {"inputs": [{"name": "observation", "shape": [1, 4], "datatype": "FP32", "data": one}]},
    ]
    paths = ["/v1/models/both-ways/act", "/v1/models/both-ways/quantiles", "/v2/models/both-ways/infer"]
    paths += ["/v1/models/both-ways@99/act", "/v1/models/Not A Name/act", "/v2/models/nobody/versions/x/infer"]

    def replies(api):
        sent = [api.http.post(path, json=body) for path in paths for body in bodies]
        return [(reply.status_code, reply.headers.raw, reply.content) for reply in sent]

    def served(api):
        return api.post(paths[0], bodies[0])["version"]

    service.train(env="CartPole-v1", model="both-ways", steps=100, hyperparameters=QUICK)
    for promoter, version in ((service, 1), (service_without_fast_path, 2)):
        promoter.call("PUT", alias, {"version": version})
        assert served(promoter) == version
        eventually(lambda: served(service) == served(service_without_fast_path))
        assert replies(service) == replies(service_without_fast_path)
