import re
import time

from policyserve.api.metrics import Disk, RequestMetrics
from tests.support.service import QUICK, eventually


def test_deleted_versions_and_models_give_their_series_back(service):
    def versions_shown():
        return set(re.findall(r'model="metered",.*version="(\d+)"', service.http.get("/metrics").text))

    def is_in_a_file():
        return any(b'"metered"' in file.read_bytes() for file in service.home.glob(f"run/*-{service.port}/*/*.json"))

    service.train(env="CartPole-v1", model="metered", steps=100, hyperparameters=QUICK)
    for number in (1, 2):
        service.post(f"/v1/models/metered@{number}/act", {"observation": [0, 0, 0, 0]})
    eventually(is_in_a_file)
    assert versions_shown() == {"1", "2"}
    service.call("DELETE", "/v1/models/metered/versions/1")
    assert versions_shown() == {"2"}
    service.call("DELETE", "/v1/models/metered")
    assert versions_shown() == set()
    eventually(lambda: not is_in_a_file())


def test_a_year_of_versions_and_restarts_leaves_a_bounded_page_with_true_counts(tmp_path, monkeypatch):
    for day in range(365):
        monkeypatch.setattr(time, "time", lambda day=day: day * 86_400)
        meter = RequestMetrics(tmp_path / "worker-0.json", existing=lambda versions: versions)
        for model, version in (("steady", 1), ("retrained", day)):
            meter.record("act", (model, str(version)), 200, 0.001)
        meter.prune()
        meter.publish()
    text = meter.exposition({}, Disk(1, False)).decode()
    counts = re.findall(r'requests_total{model="(\w+)".*version="(\d+)"} (\d+)', text)
    assert set(counts) == {("steady", "1", "365"), *(("retrained", str(day), "1") for day in range(166, 365))}
