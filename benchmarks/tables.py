"""Uploading a million rows through the command line, as a CSV file and as the same log in JSON Lines."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson

from benchmarks.common import client_of, run_parts, temporary_service
from tests.support.service import COMMAND, variables

ROWS, NAMES = 1_000_000, ("a", "b", "c", "d")
# A child's peak of memory counts its parent's, so a small process stands between.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def write_logs(table, lines, length):
    """Episodes of `length` steps, each of which terminates."""
    rng = np.random.default_rng(0)
    with table.open("w") as rows, lines.open("wb") as episodes:
        rows.write(f"episode,{','.join(NAMES)},action,reward,done\n")
        for start in range(0, ROWS // length, count := 10_000 // length):
            drawn = rng.normal(size=(count, length, len(NAMES) + 1)).round(5).tolist()
            for number, steps, actions in zip(
                range(start, start + count), drawn, rng.integers(2, size=(count, length)).tolist(), strict=True
            ):
                for at, ((*seen, reward), action) in enumerate(zip(steps, actions, strict=True), 1):
                    rows.write(",".join(map(str, (number, *seen, action, reward, int(at == length)))) + "\n")
                observations = [dict(zip(NAMES, step, strict=False)) for step in (*steps, steps[-1])]
                played = {"observations": observations, "actions": actions, "rewards": [step[-1] for step in steps]}
                episodes.write(orjson.dumps({"id": str(number), "terminated": True} | played) + b"\n")


def upload(service, *arguments):
    """Seconds, and the command's peak of memory in megabytes."""
    command, started = [sys.executable, "-c", MEASURE, COMMAND, "experience", "upload", *arguments], time.perf_counter()
    done = subprocess.run(command, env=variables(url=service.url), stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - started, int(done.stdout.split()[-1]) // 1024


def compare(length, *form):
    roles = ("--observation", ",".join(NAMES), "--action", "action", "--reward", "reward")
    with temporary_service("--no-trainer") as service, tempfile.TemporaryDirectory() as folder:
        table, lines, client = Path(folder, "log.csv"), Path(folder, "log.jsonl"), client_of(service)
        write_logs(table, lines, length)
        # The process that stores episodes starts with the first post, which neither side should pay for.
        service.post("/v1/models/none/experience", status=404)
        table_seconds, megabytes = upload(service, "table", table, *roles, *form)
        like = client.model("table")
        client.declare("lines", like.observation_space, like.action_space)
        lines_seconds, _ = upload(service, "lines", lines)
        assert client.experience("table").steps == client.experience("lines").steps == ROWS
        yield {
            "steps_per_episode": length,
            "table_s": round(table_seconds, 1),
            "json_lines_s": round(lines_seconds, 1),
            "ratio": round(lines_seconds / table_seconds, 2),
            "table_peak_mb": megabytes,
            "load": round(os.getloadavg()[0], 1),
        }


def long_episodes():
    return compare(1000, "--episode", "episode", "--terminated", "done")


def one_step_episodes():
    return compare(1, "--one-step")


if __name__ == "__main__":
    run_parts(__doc__, long_episodes=long_episodes, one_step_episodes=one_step_episodes)
