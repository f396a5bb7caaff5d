"""Loaded policies, and what each reference means. A query for one of them never touches the database."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from policyserve.errors import Conflict, NotFound, Unavailable
from policyserve.policy.file import Policy, PolicyMetadata, Signature
from policyserve.registry import models, versions
from policyserve.registry.database import BUSY_SECONDS, Database
from policyserve.registry.references import Pointers, split_reference
from policyserve.schema.labels import Labels

_log = logging.getLogger(__name__)

# A loaded policy has two sessions, each with its own copy of the weights and a fixed overhead.
_COPIES, _OVERHEAD_BYTES = 2, 500_000
_BRIEF_FILE_BYTES, _BRIEF_VALUES = 2**24, 2**16


class Served:
    def __init__(self, name: str, version: int, policy: Policy) -> None:
        self.policy, self.version = policy, version
        self.labels = (name, str(version))
        self.identity = orjson.dumps({"model": name, "version": version})[1:-1]
        self.last_used = time.perf_counter()
        self.is_heavy = bool(policy.observations.pictures)
        """Pictures get a thread. Decoding one and running a network both release the interpreter's lock."""
        self._model_labels: Labels = {}
        self.signature: Signature = policy
        """The policy's, with the model's labels."""
        self.action_labels: dict[bytes, bytes] = {}
        """From an action's JSON to its label's."""

    @property
    def acts_briefly(self) -> bool:
        """Whether one picture's action takes no longer than a turn of a large query, which is under a millisecond."""
        policy = self.policy
        # An imported graph may be deep, so its size says little of its time.
        is_small = policy.size <= _BRIEF_FILE_BYTES and not policy.metadata.imported
        return is_small and policy.history.width + policy.history.size <= _BRIEF_VALUES

    def relabel(self, labels: Labels) -> None:
        if labels != self._model_labels:
            self.signature, self._model_labels = self.policy.labelled(labels), labels
            numbers = self.signature.actions.leaf.numbers
            self.action_labels = {b"%d" % number: orjson.dumps(label) for label, number in numbers.items()}


class Deployment(NamedTuple):
    """What a decision needs to know of a model, which may have no version."""

    created_at: str
    signature: Signature
    pointers: Pointers


class PolicyCache:
    """`peek` runs on the event loop and never waits. All that changes the cache runs in threads, one at a time."""

    def __init__(self, database: Database, most_bytes: int) -> None:
        self._database, self._most_bytes = database, most_bytes
        self._by_reference: dict[str, Served] = {}
        self._loaded: dict[tuple[str, int], Served] = {}
        self._pointers: dict[str, Pointers] = {}
        self._deployments: dict[str, Deployment] = {}
        self._revision: int | None = None
        self._lock = threading.Lock()

    def peek(self, reference: str) -> Served | None:
        if served := self._by_reference.get(reference):
            return served
        # Another spelling of a loaded version has to work while the database is away, too.
        name, selector = split_reference(reference)
        with contextlib.suppress(KeyError, Conflict, NotFound, Unavailable):
            served = self._loaded[name, self._pointers[name].resolve(selector)]
            with self._alone(patience=0):
                self._by_reference[reference] = self._loaded[name, self._pointers[name].resolve(selector)]
        return served

    async def use(self, reference: str) -> Served:
        served = self.peek(reference) or await asyncio.to_thread(self.load, reference)
        served.last_used = time.perf_counter()
        return served

    def load(self, reference: str) -> Served:
        name, selector = split_reference(reference)
        with self._alone():
            self._catch_up()
            with self._database.read() as connection:
                pointers, labels = models.pointers_of(connection, name), models.labels_of(connection, name)
            served = self._version(name, pointers.resolve(selector), labels)
            self._pointers[name], self._by_reference[reference] = pointers, served
            self._evict(served)
            return served

    def peek_deployment(self, name: str) -> Deployment | None:
        return self._deployments.get(name)

    def load_deployment(self, name: str) -> Deployment:
        with self._alone():
            self._catch_up()
            if name not in self._deployments:
                self._deployments[name] = self._read_deployment(name)
            return self._deployments[name]

    def _read_deployment(self, name: str) -> Deployment:
        with self._database.read(isolated=True) as connection:
            model, pointers = models.view_of(connection, name), models.pointers_of(connection, name)
        metadata = PolicyMetadata(
            observation_space=model.observation_space,
            action_space=model.action_space,
            gamma=1,
            quantiles=0,
            requires_mask=False,
            settled=False,
            mask_layout=model.mask_layout or "combinations",
            observes_mask=True,
        )
        return Deployment(model.created_at, Signature(metadata), pointers)

    def require_sound(self, name: str, version: int) -> None:
        """Load a version, and check what is stored even if it is loaded already: other processes will read that."""
        self.load(f"{name}@{version}")
        versions.read_file(self._database, name, str(version), "policy")

    def refresh(self) -> None:
        """Follow the registry. A caller that has just read or changed it is then served what it saw, or newer."""
        with self._alone():
            self._catch_up()

    @contextlib.contextmanager
    def _alone(self, patience: float = BUSY_SECONDS) -> Iterator[None]:
        if not self._lock.acquire(timeout=patience):
            raise Unavailable("the registry is busy or away; try again")
        try:
            yield
        finally:
            self._lock.release()

    def _catch_up(self) -> None:
        revision, changed = models.changed_since(self._database, self._revision)
        for name in changed:
            if name in self._pointers:
                self._follow(name)
            if name in self._deployments:
                try:
                    self._deployments[name] = self._read_deployment(name)
                except NotFound:
                    del self._deployments[name]
        self._revision = revision

    def _follow(self, name: str) -> None:
        loaded = [version for model, version in self._loaded if model == name]
        with self._database.read() as connection:
            gone = set(loaded) - versions.existing(connection, name, loaded)
            labels = models.labels_of(connection, name)
            try:
                pointers = models.pointers_of(connection, name)
            except NotFound:
                pointers = Pointers(name, {}, None, None, promoted=False)
        for version in loaded:
            if version in gone:
                del self._loaded[name, version]
            else:
                self._loaded[name, version].relabel(labels)
        for reference in [reference for reference, served in self._by_reference.items() if served.labels[0] == name]:
            try:
                # The old version goes on answering until the new one has loaded.
                version = pointers.resolve(split_reference(reference)[1])
                self._by_reference[reference] = self._version(name, version, labels)
            except (Conflict, NotFound) as error:
                _log.info("%s no longer serves: %s", reference, error)
                del self._by_reference[reference]
        self._pointers[name] = pointers
        self._evict(None)

    def _version(self, name: str, version: int, labels: Labels) -> Served:
        if (name, version) not in self._loaded:
            _, file = versions.read_file(self._database, name, str(version), "policy")
            served = Served(name, version, Policy(file))
            served.relabel(labels)
            self._loaded[name, version] = served
        return self._loaded[name, version]

    def _evict(self, spared: Served | None) -> None:
        sizes = {key: _COPIES * served.policy.size + _OVERHEAD_BYTES for key, served in self._loaded.items()}
        excess = sum(sizes.values()) - self._most_bytes
        for key, served in sorted(self._loaded.items(), key=lambda item: item[1].last_used)[:-1] if excess > 0 else ():
            if excess > 0 and served is not spared:
                excess -= sizes[key]
                del self._loaded[key]
                self._by_reference = {ref: kept for ref, kept in self._by_reference.items() if kept is not served}
