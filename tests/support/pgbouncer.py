"""A throwaway PgBouncer in transaction mode, in front of one database."""

import contextlib
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import sqlalchemy as sa

from tests.support.service import eventually, free_port

CONFIGURATION = """
[databases]
* = host=127.0.0.1 port={url.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = {folder}/users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""


def _listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@contextlib.contextmanager
def pooled(program, database_url):
    """Gives the URL of the same database through the pooler."""
    url, port = sa.make_url(database_url), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        files = {"users": f'"{url.username}" ""\n', "ini": CONFIGURATION.format(url=url, port=port, folder=folder)}
        for name, text in files.items():
            Path(folder, name).write_text(text)
            Path(folder, name).chmod(0o644)
        # It refuses to run as root.
        with subprocess.Popen(
            [program, "-q", f"{folder}/ini"], user="postgres" if os.getuid() == 0 else None
        ) as pooler:
            try:
                eventually(lambda: _listens(port))
                yield url.set(port=port).render_as_string(hide_password=False)
            finally:
                pooler.kill()
