"""A throwaway nginx on loopback, with the configuration that the docs give and a certificate of its own."""

import contextlib
import re
import socket
import subprocess

from tests.support.programs import require_program
from tests.support.service import ROOT, eventually, free_port


def _listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@contextlib.contextmanager
def nginx(folder, service_port):
    """Gives the service's URL through it. A client has to trust `folder / "certificate.pem"`."""
    program, port = require_program("nginx"), free_port()
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem"
    names = "-subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [require_program("openssl"), *request.split(), *names.split()], cwd=folder, check=True, capture_output=True
    )
    site = re.search(r"```nginx\n(.*?)```", (ROOT / "docs" / "proxies.md").read_text(), re.DOTALL)[1]
    site = site.replace(":8000", f":{service_port}").replace("listen 443", f"listen 127.0.0.1:{port}")
    site = site.replace("/etc/ssl/policyserve", str(folder))
    spools = "".join(f"{use}_temp_path {folder}/{use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    # As one process it keeps this user's rights, and so can enter the folder.
    alone = f"daemon off; master_process off; pid {folder}/pid; events {{}}"
    (folder / "nginx.conf").write_text(f"{alone} http {{ access_log {folder}/access.log; {spools} {site} }}")
    with subprocess.Popen([program, "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]) as process:
        try:
            eventually(lambda: process.poll() is not None or _listens(port))
            assert process.poll() is None
            yield f"https://127.0.0.1:{port}/policyserve"
        finally:
            process.terminate()
