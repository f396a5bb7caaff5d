"""Training seconds until 10 evaluation episodes average the target: our defaults against RL Zoo's tuned settings."""

import contextlib
import json
import math
import os
import queue
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from benchmarks.peers.harness import OURS, keep, options_parser, our_service, peer_process, selected
from benchmarks.peers.zoo import RECIPES
from benchmarks.tasks import TASKS
from tests.support.service import ENDED, eventually

RLTOOLS_TASKS = ("Pendulum-v1", "InvertedPendulum-v5", "LunarLanderContinuous-v3")
_QUICK_STEPS = 1000


class Run(NamedTuple):
    seconds: float
    """A lower bound, where the target was not reached."""
    steps: int
    reached: bool
    confirmed_seconds: float | None = None


def run_ours(options, service, env, _, seed):
    task = TASKS[env]
    steps = _QUICK_STEPS if options.quick else task.steps
    path = f"/v1/jobs/{service.submit(env=env, seed=seed, steps=steps, target_return=task.target)}"
    # Seldom, because the API shares the job's core.
    job = eventually(lambda: (found := service.get(path))["state"] in ENDED and found, seconds=1800, pause=0.5)
    assert job["state"] == "succeeded", job
    confirmed = job["train_seconds"] if job["target_reached"] else None
    for point in points(service, path):
        if point["evaluation_return"] is not None and point["evaluation_return"] >= task.target:
            return Run(point["train_seconds"], point["step"], True, confirmed)
    return Run(job["train_seconds"], job["step"], False)


def points(service, job_path):
    cursor = {}
    while True:
        page = service.get(f"{job_path}/metrics", **cursor)
        yield from page["items"]
        if page["next"] is None:
            return
        cursor = {"cursor": page["next"]}


def run_peer(options, core, env, library, seed):
    if library == "RLtools":
        arguments = env, seed, TASKS[env].steps, TASKS[env].target, 0.1 if options.quick else options.cap
        with peer_process("rltools_to_target", *arguments, core=core, stdout=subprocess.PIPE) as process:
            return Run(**json.loads(process.stdout.read()))
    recipe = RECIPES[env]
    agent = json.dumps(recipe.arguments | {"library": library, "env": env, "seed": seed})
    arguments = agent, recipe.steps, TASKS[env].target, 0.1 if options.quick else options.cap
    with peer_process("train_to_target", *arguments, core=core, stdout=subprocess.PIPE) as process:
        return Run(**json.loads(process.stdout.read()))


def run_all(run, places, entries, seeds):
    """Each entry's runs, one at a time in each place. Three misses settle a median of five, so they skip the rest."""
    free, futures = queue.SimpleQueue(), {entry: [] for entry in entries}
    for place in places:
        free.put(place)

    def attempt(entry, seed, earlier):
        if len(earlier) >= 3 and not any(future.result().reached for future in earlier[:3]):
            return None
        place = free.get()
        try:
            result = run(place, *entry, seed)
        finally:
            free.put(place)
        sys.stderr.write(f"{entry[0]} {entry[1]} seed {seed}: {result}\n")
        return result

    pool = ThreadPoolExecutor(len(places))
    try:
        for seed in range(seeds):
            for entry, earlier in futures.items():
                earlier.append(pool.submit(attempt, entry, seed, tuple(earlier)))
        return {entry: [result for each in found if (result := each.result())] for entry, found in futures.items()}
    finally:
        pool.shutdown(cancel_futures=True)


def summary(runs):
    seconds = statistics.median_low(run.seconds for run in runs)
    at_most = statistics.median_low(run.seconds if run.reached else math.inf for run in runs)
    confirmed = statistics.median_low(run.confirmed_seconds or math.inf for run in runs)
    return {
        "seconds": round(seconds, 3),
        "lower_bound": seconds < at_most,
        "confirmed_seconds": round(confirmed, 3) if confirmed < math.inf else None,
        "steps": statistics.median_low(run.steps for run in runs),
        "seeds": " ".join(f"{'' if run.reached else '>'}{run.seconds:.1f}" for run in runs),
    }


def tabulate(results):
    """A ratio says how many times sooner policyserve is there. It is a lower bound where the row's seconds are."""
    summaries = {entry: summary(runs) for entry, runs in results.items()}
    rows, best = [], {}
    for (env, name), found in summaries.items():
        ours = summaries[env, OURS]
        ratio = None if name == OURS or ours["lower_bound"] else round(found["seconds"] / ours["seconds"], 2)
        rows.append({"work": env, "contender": name, **found, "ratio": ratio})
        if name != OURS and (env not in best or found["seconds"] < best[env]["seconds"]):
            best[env] = rows[-1]
    if best:
        ratios = [row["ratio"] for row in best.values()]
        mean = {
            "lower_bound": any(row["lower_bound"] for row in best.values()),
            "ratio": round(statistics.geometric_mean(ratios), 2) if all(ratios) else None,
        }
        rows.append({"work": f"time to target, {len(best)} tasks", "contender": "best peer", **mean})
    return rows


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--cap", type=float, default=60, metavar="SECONDS", help="training time for one run of a peer")
    parser.add_argument("--cores", default=str(min(os.sched_getaffinity(0))), help="0,1 makes two runs at a time")
    options = parser.parse_args()
    cores, seeds = sorted({int(core) for core in options.cores.split(",")}), 1 if options.quick else 5
    peers = {env: recipe.libraries for env, recipe in RECIPES.items()}
    contenders = selected(peers | {env: ("RLtools", *peers.get(env, ())) for env in RLTOOLS_TASKS}, options.only)
    entries = [(env, name) for env, names in contenders.items() for name in names]
    with contextlib.ExitStack() as stack:
        services = [stack.enter_context(our_service(core)) for core in cores]
        results = run_all(partial(run_ours, options), services, [(env, OURS) for env in contenders], seeds)
    results |= run_all(partial(run_peer, options), cores, [entry for entry in entries if entry not in results], seeds)
    keep("time_to_policy", tabulate({entry: results[entry] for entry in entries}), options)


if __name__ == "__main__":
    main()
