import asyncio
import json
import threading

import sqlalchemy as sa

from policyserve.api.live.job_events import JobEvents
from policyserve.api.queries.policy_cache import PolicyCache
from policyserve.registry import jobs
from policyserve.registry.database import Database
from policyserve.runtime.settings import sqlite_url
from policyserve.schema.job_spec import JobSpec
from tests.support.service import QUICK


def events(service, job, last_id=""):
    reply = service.http.get(f"/v1/jobs/{job}/events", headers={"last-event-id": last_id} if last_id else {})
    blocks = [block for block in reply.text.split("\n\n") if block and block[0] != ":"]
    return reply.status_code, [dict(line.split(": ", 1) for line in block.splitlines()) for block in blocks]


def test_a_watcher_that_has_seen_the_end_is_told_to_stop_unless_the_job_went_on(service):
    job = service.train(env="CartPole-v1", model="watched", steps=300, hyperparameters=QUICK)["id"]
    *_, metric, end = events(service, job)[1]
    assert events(service, job, metric["id"]) == (200, [end])
    assert events(service, job, end.get("id", metric["id"])) == (204, [])
    service.post(f"/v1/jobs/{job}/resume", {"steps": 600})
    service.wait(job)
    later = events(service, job, end["id"])[1]
    assert min(json.loads(event["data"])["step"] for event in later) > 300 and later[-1]["id"] == "600-ended"
    assert events(service, job, "soon")[0] == 422


def test_a_thousand_watchers_of_a_job_share_each_read_of_the_registry(tmp_path):
    database, reads = Database(sqlite_url(tmp_path / "registry.db")), []
    database.migrate()
    job = jobs.submit(database, JobSpec(env="CartPole-v1"), 1).id
    feeds = JobEvents(database, PolicyCache(database, 1), threading.Event())

    def count(_connection, _cursor, statement, *_):
        reads.extend([statement] * ("FROM metrics" in statement))

    async def watch(started):
        states = []
        async for part in feeds.stream(job, None):
            states += [json.loads(line[6:])["state"] for line in part.splitlines() if line.startswith(b"data: ")]
            started.set()
        return states

    async def watch_a_stop():
        started = asyncio.Event()
        watchers = asyncio.gather(*(watch(started) for _ in range(1000)))
        await started.wait()
        jobs.stop(database, job)
        return await watchers

    sa.event.listen(sa.Engine, "before_cursor_execute", count)
    try:
        assert asyncio.run(watch_a_stop()) == [["queued", "stopped"]] * 1000
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", count)
        database.close()
    assert 2 <= len(reads) <= 3
