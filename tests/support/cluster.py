"""A Ray cluster and an S3 stand-in, on loopback."""

import contextlib
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil

from tests.support.service import COMMAND, eventually, free_port, variables

_PROGRAMS = Path(sys.executable).parent


def kill_family(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextlib.contextmanager
def _running(command, environment, log):
    with log.open("ab") as output:
        process = subprocess.Popen(list(map(str, command)), env=environment, stdout=output, stderr=output)
    try:
        yield process
    finally:
        kill_family(process)


class Cluster(contextlib.ExitStack):
    """A head that runs no jobs, so that either node can be killed, and two nodes of one processor each."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._s3_port, self._port = folder, free_port(), free_port()
        self.address, self.nodes = f"127.0.0.1:{self._port}", []
        # Even with usage statistics off, a head without this file asks the cloud's metadata address where it runs.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self._variables = {
            "HOME": str(folder),
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._s3_port}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_health_check_period_ms": "500",
        }

    def _start(self, name, command, **settings):
        return self.enter_context(_running(command, variables(**settings) | self._variables, self._folder / name))

    def log(self, name):
        return (self._folder / name).read_text()

    def _node(self, name, *options):
        common = ("--node-ip-address=127.0.0.1", "--object-store-memory=80000000", "--disable-usage-stats", "--block")
        node = self._start(name, [_PROGRAMS / "ray", "start", *common, *options])
        eventually(lambda: "Ray runtime started" in self.log(name) or node.poll() is not None, seconds=180)
        assert node.poll() is None, self.log(name)
        return node

    def start(self):
        self._start("s3", [_PROGRAMS / "moto_server", "--host=127.0.0.1", f"--port={self._s3_port}"])
        # Pytest's folders are too long for the paths of Ray's sockets.
        sockets = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        head = ("--head", f"--port={self._port}", "--num-cpus=0", "--include-dashboard=false", f"--temp-dir={sockets}")
        self._node("head", *head)
        self.nodes = [self._node(f"node{index}", f"--address={self.address}", "--num-cpus=1") for index in range(2)]
        eventually(self._make_bucket)

    def _make_bucket(self):
        with contextlib.suppress(httpx.TransportError):
            return httpx.put(f"{self._variables['AWS_ENDPOINT_URL']}/bucket", trust_env=False).is_success

    def trainer(self, name, *options, **settings):
        command = [COMMAND, "trainer", "--home", self._folder / f"{name}-home", "--ray", self.address, *options]
        return self._start(name, command, **settings)

    def jobs_on(self, node):
        """The ids of the jobs that are running there, which Ray writes into each process's title."""
        titles = []
        for process in psutil.Process(node.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                titles.append(" ".join(process.cmdline()).strip())
        return [int(title.split()[-1]) for title in titles if title.startswith("ray::policyserve job")]
