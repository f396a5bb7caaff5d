"""One API worker: `python -m policyserve.api SOCKET RUN_FOLDER NUMBER PARENT`, which `policyserve serve` runs."""

import functools
import gc
import socket
import sys
from pathlib import Path
from types import FrameType
from typing import Any

from policyserve.runtime.processes import configure_logging, die_with_parent
from policyserve.runtime.settings import Settings

_SHUTDOWN_SECONDS = 5


def main(descriptor: str, run_folder: str, number: str, parent: str) -> None:
    die_with_parent(int(parent))
    # Side processes import this module too, and need none of these.
    import uvicorn

    from policyserve.api.app import create_app
    from policyserve.api.http.connection import Connection
    from policyserve.api.http.connection_limits import KEEP_ALIVE_SECONDS, ConnectionLimits
    from policyserve.api.http.fast_path import FastPath
    from policyserve.api.service import Service

    settings = Settings.load()
    configure_logging(settings.log_format)
    service = Service(settings, Path(run_folder), int(number))
    fast_path = FastPath(service) if settings.fast_path else None
    protocol: Any = functools.partial(Connection, ConnectionLimits(settings), fast_path)

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            # Event streams end on this. Otherwise they would hold the shutdown until its time ran out.
            service.closing.set()
            super().handle_exit(sig, frame)

    config = uvicorn.Config(
        create_app(service),
        loop="uvloop",
        http=protocol,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    # Collections then skip all that was imported, and a batch's short-lived lists do not set one off.
    gc.freeze()
    gc.set_threshold(50_000)
    Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main(*sys.argv[1:])
