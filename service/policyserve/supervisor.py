"""`policyserve serve`: the API's workers and one trainer, as sibling processes that are restarted when they die."""

import logging
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence

from policyserve.errors import InvalidInput
from policyserve.registry import jobs, models
from policyserve.registry.database import Database
from policyserve.runtime.processes import CONFIGURATION_ERROR, configure_logging
from policyserve.runtime.settings import Settings, is_loopback
from policyserve.schema.job_spec import JobSpec

_log = logging.getLogger("policyserve.supervisor")

_TICK_SECONDS, _SHUTDOWN_SECONDS = 0.05, 25
_LEAST_SECONDS_BETWEEN_STARTS = 1
# Left alone, glibc hands back the memory of each large reply, and faulting it in again costs more than the reply did.
# It also gives each thread that loads a policy a heap of its own.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**23), "MALLOC_TRIM_THRESHOLD_": str(2**24), "MALLOC_ARENA_MAX": "1"}

_DEMO = (
    JobSpec(env="CartPole-v1", target_return=495, seed=0),
    JobSpec(env="Pendulum-v1", target_return=-175, steps=30_000, seed=0),
)


class _Child:
    def __init__(
        self, name: str, arguments: Sequence[str], settings: Settings, descriptors: Sequence[int] = ()
    ) -> None:
        self.name, self._descriptors = name, descriptors
        self._command = [sys.executable, "-m", *arguments, str(os.getpid())]
        self._variables = os.environ | settings.as_variables() | _MALLOC | {"OPENBLAS_NUM_THREADS": "1"}
        self.has_been_restarted = False
        self._start()

    def _start(self) -> None:
        # In a group of its own, Ctrl-C reaches it only through this process, and so only once.
        self.process = subprocess.Popen(
            self._command, env=self._variables, pass_fds=self._descriptors, stdin=subprocess.DEVNULL, process_group=0
        )
        self._started_at = time.monotonic()

    def revive(self) -> None:
        if self.process.poll() is not None and time.monotonic() > self._started_at + _LEAST_SECONDS_BETWEEN_STARTS:
            _log.warning("the %s exited (%d), and is being restarted", self.name, self.process.returncode)
            self.has_been_restarted = True
            self._start()


def _require_posix(command: str) -> None:
    if sys.platform == "win32":
        raise InvalidInput(
            f"`policyserve {command}` needs Linux: run it in WSL 2 or Docker. "
            "The client and the other commands work here, with POLICYSERVE_URL set to that service"
        )


def _listen(settings: Settings) -> socket.socket:
    if not is_loopback(settings.host) and not settings.has_tokens:
        raise InvalidInput(f"other machines could reach {settings.host}, so it needs a token: set POLICYSERVE_TOKEN")
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise InvalidInput(f"cannot listen on {settings.host}:{settings.port} ({error.strerror}): try --port") from None


def _prepare_registry(settings: Settings) -> None:
    database = Database(settings.registry_url)
    database.migrate()
    database.fill_reserve()
    if settings.demo and not jobs.count_by_state(database) and not models.page(database, None, 1).items:
        for spec in _DEMO:
            jobs.submit(database, spec, len(_DEMO), idempotency_key=f"demo-{spec.model}")
    database.close()


def serve(settings: Settings) -> int:
    _require_posix("serve")
    configure_logging(settings.log_format)
    stop_signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:
            signal.signal(number, lambda received, _: stop_signals.append(received))
    # This process holds the socket, so connections wait, rather than fail, while a worker restarts.
    with _listen(settings) as listener:
        settings.make_home()
        _prepare_registry(settings)
        host, port = listener.getsockname()[:2]
        runs = settings.home / "run" / f"{socket.gethostname()}-{port}"
        shutil.rmtree(runs, ignore_errors=True)
        run_folder = runs / secrets.token_hex(6)
        # The service has to start on a full disk too, since jobs are deleted through it.
        with Database(settings.registry_url).using_reserve():
            run_folder.mkdir(parents=True)
        worker = ["policyserve.api", str(listener.fileno()), str(run_folder)]
        children = [
            _Child("API worker", [*worker, str(number)], settings, [listener.fileno()])
            for number in range(settings.workers)
        ]
        if not settings.no_trainer:
            children.append(_Child("trainer", ["policyserve_trainer", run_folder.name], settings))
        _log.info("home is %s", settings.home)
        _log.info("serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        try:
            return _supervise(children, stop_signals)
        finally:
            _stop(children)
            shutil.rmtree(runs, ignore_errors=True)


def _supervise(children: list[_Child], stop_signals: list[int]) -> int:
    while not stop_signals:
        for child in children:
            # A wrong setting ends a first start. Later, a half-edited module must not take the API down with it.
            if child.process.poll() == CONFIGURATION_ERROR and not child.has_been_restarted:
                return CONFIGURATION_ERROR
            child.revive()
        time.sleep(_TICK_SECONDS)
    _log.info("stopping; running jobs take a snapshot, and go on at the next start")
    return 0


def _stop(children: list[_Child]) -> None:
    for child in children:
        child.process.terminate()
    deadline = time.monotonic() + _SHUTDOWN_SECONDS
    for child in children:
        try:
            child.process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            child.process.kill()
            child.process.wait()


def become_trainer(settings: Settings) -> None:
    """The service never imports the trainer, so this process is replaced by it."""
    _require_posix("trainer")
    os.execve(sys.executable, [sys.executable, "-m", "policyserve_trainer"], os.environ | settings.as_variables())
