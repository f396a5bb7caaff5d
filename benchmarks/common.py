"""What the benchmarks share: a throwaway service, pinning, and saving results."""

import argparse
import contextlib
import itertools
import json
import os
import platform
import sys
import tempfile
from pathlib import Path

from policyserve import Client
from policyserve.cli.common import print_table
from tests.support.service import ENDED, ROOT, Service, eventually

PEERS = ROOT / ".venv-peers"
OUT = ROOT / "benchmarks" / "out"
_MODELS = itertools.count()


def pinned(core):
    return ("taskset", "--cpu-list", str(core))


@contextlib.contextmanager
def temporary_service(*options, **settings):
    with tempfile.TemporaryDirectory() as folder, Service(Path(folder, "home"), *options, **settings) as service:
        yield service


def run_parts(description, **parts):
    """Run the parts that the command line names, or all of them. Each gives rows, which are saved under its name."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    for name in chosen:
        rows = []
        for row in parts[name]():
            # A part may take an hour, and a failure near its end should not lose what came before.
            print(row, file=sys.stderr, flush=True)
            rows.append(row)
        save(name, rows)


def ended(service, job):
    """The job once it has ended. It looks seldom, to leave the cores to the jobs."""

    def look():
        # On a busy machine, a job at low priority may hold the registry for long enough to cause a 503.
        found = service.http.get(f"/v1/jobs/{job}").json()
        return found.get("state") in ENDED and found

    return eventually(look, seconds=3 * 3600, pause=0.5)


def train_all(service, specs):
    """Queue them all, and give the ended jobs."""
    jobs = [service.submit(**{"model": f"m{next(_MODELS)}"} | spec) for spec in specs]
    return [ended(service, job) for job in jobs]


def client_of(service):
    return Client(service.url, service.http.headers.get("authorization", "").removeprefix("Bearer "))


def hardware():
    names = [line.partition(": ")[2] for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    return {"processor": names[0], "cores": os.cpu_count(), "python": platform.python_version()}


def save(name, rows):
    """Print flat dicts as a table, and keep them in benchmarks/out."""
    OUT.mkdir(exist_ok=True)
    (OUT / f"{name}.json").write_text(json.dumps({"hardware": hardware(), "rows": rows}, indent=1))
    columns = list(dict.fromkeys(column for row in rows for column in row))
    print_table(columns, [[row.get(column) for column in columns] for row in rows])
