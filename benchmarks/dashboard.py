"""How long the dashboard takes to draw a job of a million steps, and a model of 1,000 versions."""

import random
import statistics
import time

from benchmarks.common import save, temporary_service
from policyserve.registry import models, tables
from policyserve.registry.database import Database
from tests.dashboard.browser import chromium
from tests.support.service import QUICK

STEPS, VERSIONS, REPEATS = 1_000_000, 1000, 5
MODEL = "large"
EVALUATE_EVERY = 2000


def curve(job):
    """Points as a trainer spaces them, and an evaluation every 2,000 steps, which is more than it does by default."""
    steps, step = set(range(EVALUATE_EVERY, STEPS + 1, EVALUATE_EVERY)), 1
    while step < STEPS:
        steps.add(step)
        step += max(250, step // 100)
    for step in sorted(steps):
        score = 500 * (step / STEPS) ** 0.5 + random.gauss(0, 20)
        point = {"job": job, "step": step, "updates": step // 4, "train_seconds": step / 5000, "loss": random.random()}
        yield point | {"train_return": 0.8 * score, "evaluation_return": None if step % EVALUATE_EVERY else score}


def enlarge(service, job):
    """Stretch a small real job. Neither view reads a version's files, so the copies have none."""
    points = list(curve(job))
    with Database(f"sqlite:///{service.home}/registry.db").write() as connection:
        connection.execute(tables.metrics.delete())
        connection.execute(tables.metrics.insert(), points)
        spec = connection.execute(tables.jobs.select()).one().spec | {"steps": STEPS}
        connection.execute(tables.jobs.update().values(step=STEPS, spec=spec))
        last = connection.execute(tables.versions.select().order_by(tables.versions.c.version)).mappings().all()[-1]
        copies = []
        for version in range(last["version"] + 1, VERSIONS + 1):
            score = {"mean_return": version / 2 + random.gauss(0, 20)}
            copies.append({**last, **score, "version": version, "evaluation": last["evaluation"] | score})
        connection.execute(tables.versions.insert(), copies)
        models.touch(connection, MODEL, last_version=VERSIONS, latest_version=VERSIONS, best_version=VERSIONS)
    return len(points)


def seconds_to_draw(page, url):
    started = time.perf_counter()
    page.goto(url, wait_until="commit")
    page.evaluate("""() => new Promise((painted) => {
        const check = () => document.querySelector(".scatterlayer .trace")
            ? requestAnimationFrame(() => setTimeout(painted)) : setTimeout(check, 5);
        check();
    })""")
    return time.perf_counter() - started


def measure(browser, url):
    """A first visit has an empty cache and includes loading Plotly. A later one comes from another view."""
    first, later = [], []
    for _ in range(REPEATS):
        with browser.new_context() as context:
            page = context.new_page()
            first.append(seconds_to_draw(page, url))
            page.get_by_role("link", name="Models").click()
            page.get_by_role("columnheader", name="Latest").wait_for()
            later.append(seconds_to_draw(page, url))
    return {"first visit, s": round(statistics.median(first), 2), "later visit, s": round(statistics.median(later), 2)}


def main():
    random.seed(0)
    with temporary_service("--workers", 1) as service, chromium() as browser:
        job = service.train(env="CartPole-v1", model=MODEL, steps=300, hyperparameters=QUICK)["id"]
        points = enlarge(service, job)
        views = {
            f"job of {STEPS:,} steps ({points:,} points)": f"jobs/{job}",
            f"model of {VERSIONS:,} versions": f"models/{MODEL}",
        }
        rows = [{"view": view} | measure(browser, f"{service.url}/#/{path}") for view, path in views.items()]
    save("dashboard", rows)


if __name__ == "__main__":
    main()
