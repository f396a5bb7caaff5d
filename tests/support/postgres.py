"""A throwaway PostgreSQL on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.service import free_port

PASSWORD = "s3cret%40pw"


def programs():
    """The folder of PostgreSQL's server programs, if they are installed."""
    found = shutil.which("pg_ctl") or max(map(str, Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")), default=None)
    return found and Path(found).resolve().parent


class Postgres:
    def __init__(self):
        # PostgreSQL refuses to run as root, and its own user cannot enter pytest's folders.
        self._user = "postgres" if os.getuid() == 0 else None
        self._folder, self._port, self._names = Path(tempfile.mkdtemp()), free_port(), itertools.count()
        if self._user:
            shutil.chown(self._folder, self._user)

    def _run(self, program, *arguments):
        command = [programs() / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self._port} -k {self._folder} -c listen_addresses=127.0.0.1 -c fsync=off"
        self._run("pg_ctl", "-w", "-l", self._folder / "log", "-o", options, "start")

    def stop(self):
        self._run("pg_ctl", "-w", "-m", "fast", "stop")

    def _url(self, name):
        return f"postgresql://policyserve:{PASSWORD}@127.0.0.1:{self._port}/{name}"

    def new_database(self):
        name = f"registry{next(self._names)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def __enter__(self):
        self._run("initdb", "--no-sync", "-A", "trust", "-U", "policyserve", "-E", "UTF8", "--no-locale")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)
