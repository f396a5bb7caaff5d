"""What the service's processes set up: their log, and the ties by which none outlives the one that started it."""

import contextlib
import ctypes
import functools
import json
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

import psutil

CONFIGURATION_ERROR = 2
"""The exit code of a process that would fail again if it were restarted."""
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": self.formatTime(record, "%Y-%m-%dT%H:%M:%S%z"), "level": record.levelname.lower()}
        return json.dumps(entry | {"logger": record.name, "pid": record.process, "message": super().format(record)})


def configure_logging(log_format: str) -> None:
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(_JsonFormatter() if log_format == "json" else text)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("policyserve", "policyserve_trainer"):
        logging.getLogger(name).setLevel(logging.INFO)


def warn_once_a_minute(log: logging.Logger, message: str) -> None:
    """For a fault that a loop meets on every turn."""
    _warn_once(log, message, time.monotonic() // 60)


@functools.lru_cache
def _warn_once(log: logging.Logger, message: str, _minute: float) -> None:
    log.warning("%s", message)


def die_with_parent(parent: int, how: signal.Signals | None = None) -> None:
    """On Linux this follows the parent's thread that started the process, so start it from one that lasts."""
    how = how or signal.SIGKILL
    if sys.platform == "linux":
        # The kernel delivers this even while a hung environment holds the interpreter's lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, how)
    else:
        threading.Thread(target=_watch, args=(parent, how), daemon=True).start()
    if os.getppid() != parent:
        os._exit(1)


def _watch(parent: int, how: signal.Signals) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), how)


def fork(target: Callable[[], object]) -> BaseProcess:
    """Run `target` in a child that dies with this process."""
    parent = os.getpid()

    def main() -> None:
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        die_with_parent(parent)
        target()
        sys.stdout.flush()
        # A thread that the target left running would otherwise keep the process for ever.
        os._exit(0)

    process = multiprocessing.get_context("fork").Process(target=main)
    process.start()
    return process


def describe_exit(code: int) -> str:
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited ({code})"


class ProcessTree:
    """A child whose descendants all end when it does, or when this process does, even those in a session of their own.

    The root has to stay responsive for that, so `target` gives other people's code a `fork` of its own.
    """

    def __init__(self, target: Callable[[], object]) -> None:
        self.root = fork(functools.partial(_be_root, target, os.getpid()))

    def kill(self) -> None:
        assert self.root.pid is not None
        if self.root.is_alive():
            kill_descendants(self.root.pid)
        # The group is all that leads to them once the root itself has been killed.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.root.pid, signal.SIGKILL)
        self.root.kill()
        self.root.join()


def _be_root(target: Callable[[], object], parent: int) -> None:
    def hang_up(*_: object) -> None:
        kill_descendants(os.getpid())
        os.killpg(0, signal.SIGKILL)

    os.setpgid(0, 0)
    if sys.platform == "linux":
        # Orphans become this process's children, and so can still be found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGHUP, hang_up)
    die_with_parent(parent, signal.SIGHUP)
    try:
        target()
    finally:
        kill_descendants(os.getpid())


def kill_descendants(ancestor: int) -> None:
    killed: set[psutil.Process] = set()
    with contextlib.suppress(psutil.NoSuchProcess):
        # One of them may start another while they are being listed.
        while found := set(psutil.Process(ancestor).children(recursive=True)) - killed:
            for process in found:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            killed |= found


def reap_orphans(own_child: BaseProcess) -> None:
    """In the root of a ProcessTree: otherwise each orphan that has ended would hold its process id."""
    if sys.platform == "linux":
        with contextlib.suppress(ChildProcessError):
            peek = os.WEXITED | os.WNOHANG | os.WNOWAIT
            while (ended := os.waitid(os.P_ALL, 0, peek)) and ended.si_pid != own_child.pid:
                os.waitpid(ended.si_pid, 0)
