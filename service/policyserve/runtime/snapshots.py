"""Where jobs keep their resume snapshots: a folder for each job, under an fsspec URL."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from policyserve.errors import InvalidInput, NotFound, StorageFailure


def name_for(attempt: int, number: int, step: int) -> str:
    """Padded, so that the order of the names is the order in which they were written."""
    return f"{attempt:06}-{number:08}-step-{step}.safetensors"


def piece_name(name: str, number: int) -> str:
    """A large snapshot is several files. The first has the snapshot's own name, and the others sort after it."""
    return f"{name}.{number}" if number else name


def files_of(pointer: dict[str, Any]) -> dict[str, int]:
    """The files of the snapshot that a job points at, in order, each with its CRC-32."""
    checksums = [pointer["crc32"], *pointer.get("pieces", ())]
    return {piece_name(pointer["name"], number): checksum for number, checksum in enumerate(checksums)}


def step_of(name: str) -> int:
    return int(name.removesuffix(".safetensors").rpartition("-")[2])


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Each store raises classes of its own, and their texts may quote a URL or a key, so only the kind is told."""
    try:
        yield
    except Exception as error:
        number = error.errno if isinstance(error, OSError) else None
        raise StorageFailure(os.strerror(number) if number else type(error).__name__) from None


class SnapshotStore:
    """Whatever goes wrong in the store is a StorageFailure, whose text is the cause in a few words."""

    def __init__(self, url: str) -> None:
        self._url = url

    @functools.cached_property
    def _location(self) -> tuple[Any, str]:
        """Some stores connect as they are opened, so that waits for the first use."""
        files, root = fsspec.url_to_fs(self._url, use_listings_cache=False)
        return files, root

    @property
    def is_local(self) -> bool:
        return isinstance(self._location[0], LocalFileSystem)

    def require_valid_url(self) -> None:
        try:
            _ = self._location
        except ImportError as error:
            raise InvalidInput(
                f"POLICYSERVE_SNAPSHOT_URL cannot be opened; S3 needs policyserve[s3]: {error}"
            ) from None
        except ValueError:
            raise InvalidInput("POLICYSERVE_SNAPSHOT_URL: expected a folder, or a URL that fsspec knows") from None
        except Exception as error:
            raise StorageFailure(f"POLICYSERVE_SNAPSHOT_URL cannot be opened ({type(error).__name__})") from None

    @_plain_errors()
    def write(self, folder: str, name: str, content: bytes) -> None:
        files, root = self._location
        path = f"{root}/{folder}/{name}"
        if not isinstance(files, LocalFileSystem):
            files.pipe_file(path, content)
            return
        try:
            files.makedirs(f"{root}/{folder}", exist_ok=True)
            with files.open(path, "wb") as file:
                file.write(content)
                # The registry is about to point at this file, so it has to survive a power cut first.
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            with contextlib.suppress(OSError):
                files.rm_file(path)
            raise

    def read(self, folder: str, name: str) -> bytes:
        with _plain_errors(), contextlib.suppress(FileNotFoundError):
            files, root = self._location
            return bytes(files.cat_file(f"{root}/{folder}/{name}"))
        raise NotFound("the snapshot is missing from its store")

    @_plain_errors()
    def prune(self, folder: str, obsolete: Callable[[str], bool]) -> None:
        files, root = self._location
        for path in files.ls(f"{root}/{folder}", detail=False):
            if obsolete(path.rpartition("/")[2]):
                files.rm_file(path)

    @_plain_errors()
    def remove(self, folder: str) -> None:
        files, root = self._location
        with contextlib.suppress(FileNotFoundError):
            files.rm(f"{root}/{folder}", recursive=True)
