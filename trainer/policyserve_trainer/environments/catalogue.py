"""The ids that a trainer can run, kept current as the operator edits their modules."""

import multiprocessing
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import orjson

from policyserve.errors import InvalidInput
from policyserve.processes import die_with_parent
from policyserve_trainer.environments.task import import_environment_modules, registered_ids

_IMPORT_SECONDS = 120


class Catalogue:
    """The modules are imported in a child, never here: each job has to import them afresh."""

    def __init__(self, modules: list[str]) -> None:
        self._modules = modules
        self.ids: list[str] = registered_ids()
        self.locations: list[Path] = []
        """The file, or the package's folder, of each module."""
        self._seen: list[int] | None = None if modules else []

    def refresh(self) -> bool:
        """Gives whether anything was edited. After an error the old ids stand, and their jobs show that error."""
        if self._modified() == self._seen:
            return False
        self._seen = self._modified()
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_report, args=(self._modules, sender))
        child.start()
        sender.close()
        try:
            found: Any = (
                orjson.loads(receiver.recv_bytes()) if receiver.poll(_IMPORT_SECONDS) else {"error": "it hangs"}
            )
        except EOFError:
            found = {"error": "its process died"}
        finally:
            child.kill()
            child.join()
        if "error" in found:
            raise InvalidInput(f"an --env-module cannot be imported: {found['error']}")
        self.ids, self.locations = found["ids"], [Path(location) for location in found["locations"]]
        self._seen = self._modified()
        return True

    def _modified(self) -> list[int]:
        files = [location / "__init__.py" if location.is_dir() else location for location in self.locations]
        return [file.stat().st_mtime_ns for file in files if file.exists()]


def _report(modules: list[str], sender: Connection) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None and parent.pid is not None
    die_with_parent(parent.pid)
    found: dict[str, object]
    try:
        import_environment_modules(modules)
        roots = [sys.modules[Path(name).stem if name.endswith(".py") else name.partition(".")[0]] for name in modules]
        locations = [next(iter(root.__path__)) if hasattr(root, "__path__") else root.__file__ for root in roots]
        found = {"ids": registered_ids(), "locations": locations}
    except (Exception, SystemExit):
        found = {"error": traceback.format_exc(limit=-2)}
    sender.send_bytes(orjson.dumps(found))
