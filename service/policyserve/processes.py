"""What each of the service's processes sets up first: its log, and its tie to its parent."""

import ctypes
import json
import logging
import os
import signal
import sys
import threading
import time

CONFIGURATION_ERROR = 2
"""The exit code of a process that would fail again if it were restarted."""
_PR_SET_PDEATHSIG = 1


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


def die_with_parent(parent: int) -> None:
    """On Linux this follows the parent's thread that started the process, so start it from one that lasts."""
    if sys.platform == "linux":
        # The kernel delivers this even while a hung environment holds the interpreter's lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        threading.Thread(target=_watch, args=(parent,), daemon=True).start()
    if os.getppid() != parent:
        os._exit(1)


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
