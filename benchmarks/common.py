"""What the benchmarks share: a throwaway service, pinning, and saving results."""

import contextlib
import json
import os
import platform
import tempfile
from pathlib import Path

from policyserve.cli.common import print_table
from tests.support.service import ROOT, Service

PEERS = ROOT / ".venv-peers"
OUT = ROOT / "benchmarks" / "out"


def pinned(core):
    return ("taskset", "--cpu-list", str(core))


@contextlib.contextmanager
def temporary_service(*options, **settings):
    with tempfile.TemporaryDirectory() as folder, Service(Path(folder, "home"), *options, **settings) as service:
        yield service


def hardware():
    names = [line.partition(": ")[2] for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    return {"processor": names[0], "cores": os.cpu_count(), "python": platform.python_version()}


def save(name, rows):
    """Print flat dicts as a table, and keep them in benchmarks/out."""
    OUT.mkdir(exist_ok=True)
    (OUT / f"{name}.json").write_text(json.dumps({"hardware": hardware(), "rows": rows}, indent=1))
    columns = list(dict.fromkeys(column for row in rows for column in row))
    print_table(columns, [[row.get(column) for column in columns] for row in rows])
