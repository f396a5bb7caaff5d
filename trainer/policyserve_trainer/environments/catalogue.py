"""The ids that a trainer can run, kept current as the operator edits their modules."""

import multiprocessing
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import gymnasium
import orjson

from policyserve.errors import InvalidInput
from policyserve.runtime.processes import ProcessTree, fork
from policyserve_trainer.environments.task import import_environment_modules


def registered_ids() -> list[str]:
    """Gymnasium keeps the ids that it has dropped, each with a function of its own that only raises."""
    return sorted(
        env_id
        for env_id, spec in gymnasium.registry.items()
        if getattr(spec.entry_point, "__module__", None) != "gymnasium.envs"
    )


class Catalogue:
    """The modules are imported in a child, never here: each job has to import them afresh."""

    def __init__(self, modules: list[str], import_seconds: float) -> None:
        self._modules, self._import_seconds = modules, import_seconds
        self.ids: list[str] = registered_ids()
        self.locations: list[Path] = []
        """The file, or the package's folder, of each module."""
        self._seen: list[int] | None = None if modules else []

    def refresh(self) -> bool:
        """Gives whether anything was edited. After an error the old ids stand, and their jobs show that error."""
        if self._modified() == self._seen:
            return False
        self._seen = self._modified()
        receiver, sender = multiprocessing.Pipe(duplex=False)
        importing = ProcessTree(lambda: fork(lambda: _report(self._modules, sender)).join())
        sender.close()
        found: Any = {"error": f"it takes over {self._import_seconds:g} s (POLICYSERVE_STALL_SECONDS)"}
        try:
            if receiver.poll(self._import_seconds):
                found = orjson.loads(receiver.recv_bytes())
        except EOFError:
            found = {"error": "its process died"}
        finally:
            importing.kill()
        if "error" in found:
            raise InvalidInput(f"an --env-module cannot be imported: {found['error']}")
        self.ids, self.locations = found["ids"], [Path(location) for location in found["locations"]]
        self._seen = self._modified()
        return True

    def _modified(self) -> list[int]:
        files = [location / "__init__.py" if location.is_dir() else location for location in self.locations]
        return [file.stat().st_mtime_ns for file in files if file.exists()]


def _report(modules: list[str], sender: Connection) -> None:
    found: dict[str, object]
    try:
        import_environment_modules(modules)
        roots = [sys.modules[Path(name).stem if name.endswith(".py") else name.partition(".")[0]] for name in modules]
        locations = [next(iter(root.__path__)) if hasattr(root, "__path__") else root.__file__ for root in roots]
        found = {"ids": registered_ids(), "locations": locations}
    except Exception, SystemExit:
        found = {"error": traceback.format_exc(limit=-2)}
    sender.send_bytes(orjson.dumps(found))
