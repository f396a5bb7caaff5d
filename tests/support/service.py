"""A real `policyserve serve`, for tests and benchmarks."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil

ROOT = Path(__file__).parents[2]
COMMAND = str(Path(sys.executable).with_name("policyserve"))
TEST_ENVIRONMENTS = ROOT / "tests" / "support" / "environments.py"
ALL_TEST_ENVIRONMENTS = tuple(
    option
    for kind in ("", "noisy_", "encoder_", "altered_")
    for option in ("--env-module", TEST_ENVIRONMENTS.with_name(f"{kind}environments.py"))
)
"""As options of `policyserve serve`."""
NATIVE_ENVIRONMENTS = ROOT / "tests" / "support" / "native_environments.py"
INVENTORY = ROOT / "examples" / "inventory.py"
ENDED = ("succeeded", "stopped", "failed")
QUICK = {"hidden_sizes": [16], "batch_size": 16, "quantiles": 10, "settle_updates": 20, "settle_steps": 100}
"""Hyperparameters for a job whose policy need not be any good."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(check, seconds=60, pause=0.05):
    """The first true value that `check` gives."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(pause)
    return value


def all_gone(processes):
    def lives(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return not any(map(lives, processes))


def living_helpers(folder):
    """Those of the processes that a native environment has listed in `folder` which have not ended."""
    found = []
    for file in folder.iterdir():
        with contextlib.suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(int(file.name)))
    return [process for process in found if not all_gone([process])]


def unshare(*options):
    """The prefix for a command that runs in namespaces of its own, or None where this machine does not allow them."""
    prefix = ["unshare", "--map-root-user", "--mount", *options]
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        subprocess.run([*prefix, "mount", "-t", "tmpfs", "tmpfs", "/tmp"], check=True, capture_output=True)
        return prefix


def variables(**settings):
    """The environment for a command: these settings, and none of the developer's own."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("POLICYSERVE_")}
    return inherited | {f"POLICYSERVE_{name.upper()}": str(value) for name, value in settings.items()}


def run_command(*arguments, code=0, stdin=None, **settings):
    """A finished `policyserve` command, which must have this exit code."""
    command = [COMMAND, *map(str, arguments)]
    done = subprocess.run(command, env=variables(**settings), input=stdin, capture_output=True, text=True, timeout=180)
    assert done.returncode == code, done.stderr
    return done


class Service:
    """Use it as a context manager. `settings` become POLICYSERVE_* variables, and `prefix` goes before the command."""

    def __init__(self, home, *options, prefix=(), command=COMMAND, **settings):
        self.home, self.port = Path(home), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log_file = self.home.parent / f"{self.home.name}-{self.port}.log"
        self._command = [*prefix, command, "serve", "--home", str(home), "--port", str(self.port), *map(str, options)]
        self._variables = variables(**settings)
        headers = {"authorization": f"Bearer {settings['token']}"} if "token" in settings else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    def start(self):
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(self._command, env=self._variables, stdout=log, stderr=log)
        eventually(self._ready, seconds=180)
        return self

    def _ready(self):
        assert self.process.poll() is None, self.log()
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/readyz").status_code == 200

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        try:
            return self.process.wait(40)
        finally:
            self.process.kill()

    def kill(self):
        """Waits for the children too, because a worker may answer once more before it follows its parent."""
        family = psutil.Process(self.process.pid).children(recursive=True)
        self.stop(signal.SIGKILL)
        eventually(lambda: all_gone(family))

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.process.kill()
            raise

    def __exit__(self, *_):
        self.http.close()
        self.stop()

    def log(self):
        return self.log_file.read_text()

    def children(self, module):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error):
                found += [child] if module in child.cmdline() else []
        return found

    def api_workers(self):
        return self.children("policyserve.api")

    def trainers(self):
        return self.children("policyserve_trainer")

    def job_processes(self):
        """The process that trains is the first child of its supervisor, which also adopts orphans."""
        found = []
        for supervisor in [child for trainer in self.trainers() for child in trainer.children()]:
            with contextlib.suppress(psutil.Error):
                found += sorted(supervisor.children(), key=lambda child: (child.create_time(), child.pid))[:1]
        return found

    def call(self, method, path, body=None, status=None, **parameters):
        """The JSON of a reply that must be a success, or must have this status."""
        reply = self.http.request(method, path, json=body, params=parameters or None)
        assert reply.status_code == status if status else reply.is_success, (reply.status_code, reply.text)
        return reply.json() if reply.content else None

    def get(self, path, **options):
        return self.call("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.call("POST", path, body, **options)

    def submit(self, **spec):
        return self.post("/v1/jobs", {"seed": 0} | spec)["id"]

    def wait(self, job, until=lambda job: job["state"] in ENDED, seconds=180):
        def check():
            found = self.get(f"/v1/jobs/{job}")
            assert until(found) or found["state"] not in ENDED, found
            return until(found) and found

        return eventually(check, seconds)

    def train(self, seconds=180, **spec):
        job = self.wait(self.submit(**spec), seconds=seconds)
        assert job["state"] == "succeeded", job
        return job

    def versions(self, model, **parameters):
        return self.get(f"/v1/models/{model}/versions", limit=1000, **parameters)["items"]

    def set_reward_window(self, model, seconds):
        self.call("PATCH", f"/v1/models/{model}", {"reward_window_seconds": seconds})

    def close_decisions(self, model, next_window=600):
        self.set_reward_window(model, 0.001)
        eventually(lambda: not self.get(f"/v1/models/{model}/experience")["decisions"]["pending"])
        self.set_reward_window(model, next_window)
