"""The cores and memory that this process may use, which in a container are fewer than the machine has."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_PROCESS = Path("/proc/self")


def usable_cores(process: Path = _PROCESS) -> int:
    """A part of a core does not count, because a thread that waits for its quota holds up the others."""
    cores = os.process_cpu_count() or 1
    for group in _cgroups("cpu", process):
        match _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                cores = min(cores, max(quota // period, 1))
    return cores


def usable_memory(process: Path = _PROCESS) -> int:
    """In bytes."""
    limits = [psutil.virtual_memory().total]
    for group in _cgroups("memory", process):
        limits += _numbers(group, "memory.max") or _numbers(group, "memory.limit_in_bytes")
    return min(limits)


def _read(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text(errors="replace")
    return ""


def _numbers(group: Path, *files: str) -> list[int]:
    """No limit is written as `max` or -1, and gives no number."""
    return [int(word) for file in files for word in _read(group / file).split() if word.isdigit()]


def _cgroups(controller: str, process: Path) -> Iterator[Path]:
    """The folders of the process's cgroup and of its ancestors, in both versions. A limit on any of them applies."""
    paths: dict[str, Path] = {}
    for line in _read(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), Path(path))
    for line in _read(process / "mountinfo").splitlines():
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            own = paths.get("" if kind == "cgroup2" else controller)
            # A container's mount begins at its own group, and hides those above.
            if own is not None and own.is_relative_to(root):
                inside = own.relative_to(root)
                yield from (mount_point / group for group in (inside, *inside.parents))
