"""How often a default job's verdict and interval are right, on 60 logs whose truth is known."""

import os
import sys

from benchmarks.common import client_of, run_parts, temporary_service, train_all
from tests.support.systems import SYSTEMS

SIZES = (500, 3000, 10_000)
LARGEST_SIZES = (100_000, 20_000, 20_000, 20_000, 20_000)
"""Taken in turn. A job on the largest log takes as long as ten of the others."""
FIRST_SEED = 1000


def logs():
    with temporary_service("--max-jobs", os.cpu_count()) as service:
        client, cases = client_of(service), []
        for index, (kind, system) in enumerate(SYSTEMS.items()):
            for steps in (*SIZES, LARGEST_SIZES[(index + 3) % len(LARGEST_SIZES)]):
                seed = FIRST_SEED + len(cases)
                client.declare(f"log{seed}", system.observation_space, system.action_space)
                client.post_experience(f"log{seed}", system.log(steps, seed))
                cases.append((kind, steps, {"model": f"log{seed}", "source": "experience", "seed": seed}))
        jobs, rows = train_all(service, [spec for *_, spec in cases]), []
        for (kind, steps, _), job in zip(cases, jobs, strict=True):
            assert job["state"] == "succeeded", job
            estimate, system = client.version(f"{job['model']}@latest").estimate, SYSTEMS[kind]
            truth = system.value(client.download(f"{job['model']}@latest").act) - system.value()
            low, high = estimate.interval or (None, None)
            seconds = round(sum(job[f"{part}_seconds"] for part in ("train", "evaluation", "settling")))
            rows.append({"log": kind, "steps": steps, "truth": truth, "low": low, "high": high})
            rows[-1] |= {"verdict": estimate.verdict, "seconds": seconds}
    better, given = [row for row in rows if row["verdict"] == "better"], [row for row in rows if row["low"] is not None]
    print(
        f"{sum(row['truth'] <= 0 for row in better)} of {len(better)} verdicts `better` are wrong, and "
        f"{sum(row['low'] <= row['truth'] <= row['high'] for row in given)} of {len(given)} intervals hold the truth.",
        file=sys.stderr,
    )
    return rows


if __name__ == "__main__":
    run_parts(__doc__, logs=logs)
