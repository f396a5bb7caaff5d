"""nginx in front, with TLS and a path prefix."""

import json
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from policyserve import Client
from policyserve.errors import Unavailable
from tests.dashboard.browser import EXECUTABLE, chromium
from tests.support.nginx import nginx
from tests.support.programs import require_installed
from tests.support.service import QUICK, Service, eventually


@pytest.fixture
def behind_nginx(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    return lambda service: nginx(tmp_path, service.port)


def test_job_events_are_live_and_redirects_keep_the_prefix(service, behind_nginx, tmp_path):
    spec = {"steps": 10, "evaluation": {"max_steps": 10**7}, "hyperparameters": QUICK}
    with behind_nginx(service) as url:
        trusting = ssl.create_default_context(cafile=tmp_path / "certificate.pem")
        job = service.submit(env="Unlimited-v0", model="proxied", env_kwargs={"pause": 0.01}, **spec)
        with httpx.Client(base_url=url, verify=trusting, trust_env=False, timeout=10) as http:
            try:
                with http.stream("GET", f"/v1/jobs/{job}/events") as reply:
                    views = (json.loads(line[6:]) for line in reply.iter_lines() if '"state"' in line)
                    assert next(views)["state"] in ("queued", "running")
                    service.post(f"/v1/jobs/{job}/stop")
                    assert [view["state"] for view in views][-1] == "stopped"
            finally:
                service.post(f"/v1/jobs/{job}/stop")
            assert http.get("/v1/jobs/").headers["location"] == f"{url}/v1/jobs"


def test_the_dashboard_the_reference_and_an_event_source_work_in_a_browser(service, behind_nginx):
    require_installed(EXECUTABLE, "Chromium")
    job = service.train(env="CartPole-v1", model="listed", steps=100, hyperparameters=QUICK)["id"]
    with behind_nginx(service) as url, chromium() as browser:
        page = browser.new_page(ignore_https_errors=True)
        page.goto(f"{url}/#/jobs")
        expect(page.get_by_role("table").get_by_text("listed").first).to_be_visible(timeout=30_000)
        page.evaluate(f"window.source = new EventSource('v1/jobs/{job}/events')")
        eventually(lambda: page.evaluate("source.readyState === EventSource.CLOSED"), seconds=20, pause=0.3)
        page.goto(f"{url}/docs#/operations/healthz_healthz_get")
        page.get_by_role("button", name="Try it out").click()
        with page.expect_response("**/healthz") as tried:
            page.get_by_role("button", name="Execute").click()
        assert (tried.value.url, tried.value.status) == (f"{url}/healthz", 200)


def test_the_client_waits_and_keeps_its_episodes_across_a_restart(behind_nginx, tmp_path):
    with (
        Service(tmp_path / "home", "--no-trainer", token="secret") as service,
        behind_nginx(service) as url,
        Client(url, token="secret") as client,
        ThreadPoolExecutor(1) as pool,
    ):
        job = client.job(service.submit(env="CartPole-v1"))
        spaces = {"observation_space": {"type": "discrete", "n": 2}, "action_space": {"type": "discrete", "n": 2}}
        service.post("/v1/models", {"name": "logged"} | spaces)
        recorder = client.recorder("logged")
        waiting = pool.submit(job.wait, timeout=60)
        service.stop()
        eventually(lambda: " 502 " in (tmp_path / "access.log").read_text())
        with pytest.raises(Unavailable, match="502 Bad Gateway"):
            client.jobs()
        recorder.log(0, 1)
        recorder.observe(1, 2.5, terminated=True)
        with pytest.raises(Unavailable):
            recorder.flush()
        service.start()
        recorder.flush()
        assert [item["total_reward"] for item in service.get("/v1/models/logged/experience/episodes")["items"]] == [2.5]
        service.post(f"/v1/jobs/{job.id}/stop")
        assert waiting.result().state == "stopped"


def test_an_unknown_authority_is_refused_with_the_remedy(service, tmp_path, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with nginx(tmp_path, service.port) as url, Client(url) as client, pytest.raises(Unavailable, match="SSL_CERT_FILE"):
        client.jobs()
