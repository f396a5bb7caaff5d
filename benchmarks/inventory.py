"""The inventory example: the learned policy beside the best (s, S) rule, and what `risk` trades."""

import itertools

import numpy as np

from benchmarks.common import client_of, run_parts, temporary_service, train_all
from examples.inventory import reorder_rule
from tests.support.service import INVENTORY
from tests.support.truth import acting, scores

ENV, SEASONS = "Inventory-v0", 4000


def rule(*parameters):
    return lambda observation, _: reorder_rule(observation, *parameters)


def row(name, choose):
    profits = np.sort(scores(ENV, choose, SEASONS))
    error, worst = profits.std() / SEASONS**0.5, profits[: SEASONS // 10].mean()
    return {"policy": name, "mean": round(profits.mean()), "standard_error": round(error), "worst_tenth": round(worst)}


def inventory():
    grid = [(s, S, last) for s, S, last in itertools.product(range(20, 70, 10), range(40, 120, 10), (2, 3, 4)) if s < S]
    best = max(grid, key=lambda parameters: scores(ENV, rule(*parameters), 400).mean())
    yield row(f"rule {best}", rule(*best))
    with temporary_service("--env-module", INVENTORY, "--max-jobs", 2) as service:
        for job in train_all(service, [{"env": ENV, "steps": 30_000, "seed": seed} for seed in range(3)]):
            policy = client_of(service).download(job["model"])
            for risk in (None, 0.5, 0.1):
                yield row(f"seed {job['seed']}, risk {risk}", acting(policy, risk=risk))


if __name__ == "__main__":
    run_parts(__doc__, inventory=inventory)
