"""Where jobs keep their resume snapshots: a folder for each job, under an fsspec URL."""

import contextlib
import os
from collections.abc import Callable

import fsspec
from fsspec.implementations.local import LocalFileSystem

from policyserve.errors import InvalidInput


class SnapshotStore:
    def __init__(self, url: str) -> None:
        try:
            self._files, self._root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InvalidInput(
                f"POLICYSERVE_SNAPSHOT_URL cannot be opened; S3 needs policyserve[s3]: {error}"
            ) from None
        self.is_local = isinstance(self._files, LocalFileSystem)

    def write(self, folder: str, name: str, content: bytes) -> None:
        path = f"{self._root}/{folder}/{name}"
        try:
            if self.is_local:
                self._files.makedirs(f"{self._root}/{folder}", exist_ok=True)
            with self._files.open(path, "wb") as file:
                file.write(content)
                if self.is_local:
                    # The registry is about to point at this file, so it has to survive a power cut first.
                    file.flush()
                    os.fsync(file.fileno())
        except OSError:
            with contextlib.suppress(OSError):
                self._files.rm_file(path)
            raise

    def read(self, folder: str, name: str) -> bytes:
        return bytes(self._files.cat_file(f"{self._root}/{folder}/{name}"))

    def prune(self, folder: str, obsolete: Callable[[str], bool]) -> None:
        for path in self._files.ls(f"{self._root}/{folder}", detail=False):
            if obsolete(path.rpartition("/")[2]):
                self._files.rm_file(path)

    def remove(self, folder: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._files.rm(f"{self._root}/{folder}", recursive=True)
