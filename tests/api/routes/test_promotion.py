import contextlib
import itertools
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support.service import QUICK, Service, eventually

QUERY = {"observation": [0.5, -0.5, 1.0]}


def test_promotion_under_load_on_two_workers(tmp_path):
    with Service(tmp_path / "home", "--workers", 2) as service:
        for seed in (1, 2):
            service.train(env="Pendulum-v1", model="m", seed=seed, steps=100, hyperparameters=QUICK)
        truth = {number: service.post(f"/v1/models/m@{number}/act", QUERY) for number in (2, 4)}
        assert truth[2]["action"] != truth[4]["action"]
        service.call("PUT", "/v1/models/m/aliases/production", {"version": 2})
        done = threading.Event()

        def query_until_done(_):
            with httpx.Client(base_url=service.url, trust_env=False, timeout=60) as http:
                return {http.post("/v1/models/m/act", json=QUERY).text for _ in iter(done.is_set, True)}

        with ThreadPoolExecutor(3) as pool:
            loads = pool.map(query_until_done, range(3))
            try:
                for number in itertools.islice(itertools.cycle((2, 4)), 200):
                    service.call("PUT", "/v1/models/m/aliases/production", {"version": number})
                    assert service.post("/v1/models/m/act", QUERY) == truth[number]
            finally:
                done.set()
            assert set().union(*loads) == {service.http.post(f"/v1/models/m@{n}/act", json=QUERY).text for n in (2, 4)}

        assert service.post("/v1/models/m/aliases/production/rollback", {"from_version": 4})["version"] == 2
        for paused in service.api_workers():
            paused.suspend()
            try:
                eventually(
                    lambda: httpx.post(f"{service.url}/v1/models/m/act", json=QUERY, trust_env=False).json() == truth[2]
                )
            finally:
                paused.resume()


def test_damaged_bytes_are_refused_and_the_old_version_goes_on_serving(service):
    service.train(env="Pendulum-v1", model="damaged", steps=100, hyperparameters=QUICK)
    alias = "/v1/models/damaged/aliases/production"
    service.call("PUT", alias, {"version": 2})
    with contextlib.closing(sqlite3.connect(service.home / "registry.db")) as registry, registry:
        registry.execute("UPDATE version_files SET policy = x'00ff' WHERE model = 'damaged' AND version = 1")
    assert "damaged" in service.call("PUT", alias, {"version": 1}, status=409)["detail"]
    assert service.post("/v1/models/damaged/act", QUERY)["version"] == 2


def test_a_deleted_version_or_model_stops_serving(service):
    service.train(env="Pendulum-v1", model="gone", steps=100, hyperparameters=QUICK)
    for reserved in ("best", "latest", "7"):
        service.call("PUT", f"/v1/models/gone/aliases/{reserved}", {"version": 1}, status=422)
    assert service.post("/v1/models/gone/act", QUERY)["version"] == 2
    service.call("DELETE", "/v1/models/gone/versions/2")
    service.post("/v1/models/gone@2/act", QUERY, status=404)
    assert service.post("/v1/models/gone/act", QUERY)["version"] == 1
    service.call("DELETE", "/v1/models/gone")
    service.post("/v1/models/gone/act", QUERY, status=404)
