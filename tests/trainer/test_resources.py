"""What a container changes: its cgroup's limits, and a root that cannot be written."""

import os
import subprocess
import sys

import psutil
import pytest

from policyserve_trainer.resources import usable_cores, usable_memory
from tests.support.service import unshare

GIB = 2**30
V2 = "0::/pod/box\n", ["/ {0} rw shared:9 - cgroup2 cgroup2 rw"]
V2_PRIVATE = "0::/\n", V2[1]
V1 = (
    "4:memory:/docker/box\n2:cpu,cpuacct:/docker/box\n0::/\n",
    ["/docker {0}/memory rw - cgroup cgroup rw,memory", "/docker {0}/cpu rw - cgroup cgroup rw,cpu,cpuacct"],
)


def v1(group, quota, memory):
    cpu = {f"cpu/{group}/cpu.cfs_quota_us": quota, f"cpu/{group}/cpu.cfs_period_us": 100_000}
    return cpu | {f"memory/{group}/memory.limit_in_bytes": memory}


def v2(group, quota, memory):
    return {f"{group}/cpu.max": f"{quota} 100000", f"{group}/memory.max": memory}


@pytest.mark.parametrize(
    ("layout", "files", "cores", "memory"),
    [
        (V2_PRIVATE, v2(".", 250_000, GIB), 2, GIB),
        (V2, v2("pod/box", "max", "max") | v2("pod", 300_000, GIB), 3, GIB),
        (V2, v2("pod/box", 50_000, GIB // 2) | v2("pod", 300_000, GIB), 1, GIB // 2),
        (V2, v2("pod/box", "max", "max") | v2("other", 100_000, GIB), 64, None),
        (V1, v1("box", -1, 2**63 - 4096) | v1(".", 400_000, GIB), 4, GIB),
        (V1, v1("box", -1, 2**63 - 4096), 64, None),
        (("", []), {}, 64, None),
    ],
)
def test_the_tightest_limit_of_a_cgroup_and_its_ancestors_applies(tmp_path, monkeypatch, layout, files, cores, memory):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    groups, mounts = layout
    mountinfo = "".join(f"30 20 0:26 {mount.format(tmp_path)}\n" for mount in mounts)
    for name, content in (files | {"cgroup": groups, "mountinfo": mountinfo}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    assert (usable_cores(tmp_path), usable_memory(tmp_path)) == (cores, memory or psutil.virtual_memory().total)


def test_a_kernel_compiles_where_nothing_can_be_cached(tmp_path):
    if not (prefix := unshare()):
        pytest.skip("this machine does not allow a read-only mount")
    script = tmp_path / "double.py"
    script.write_text("from policyserve_trainer.kernel import kernel\nprint(kernel(lambda x: 2 * x)(21))")
    prefix += ["sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', tmp_path]
    folders = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path))
    done = subprocess.run([*prefix, sys.executable, script], env=os.environ | folders, capture_output=True, text=True)
    assert done.stdout == "42\n", done.stderr
