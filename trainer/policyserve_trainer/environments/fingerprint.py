"""The hash by which two jobs know that they have the same task, so that their scores can be compared."""

import hashlib
import inspect
import json
import random
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from policyserve.schema.job_spec import EvaluationSpec

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Fingerprint:
    def __init__(self, spec: EnvSpec, kwargs: dict[str, Any], layers: list[gymnasium.Env[Any, Any]]) -> None:
        """`layers` are the built environment's wrappers, and last the environment itself."""
        creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        self._spec, self._kwargs = spec, kwargs
        self._sources = [_source(definition) for definition in (creator, *type(layers[-1]).__mro__)]
        edited = {_source(kind) for layer in layers[:-1] for kind in type(layer).__mro__ if not _is_installed(kind)}
        # Left out where it is empty, because stored hashes were made without it.
        self._wrappers = [*map(_content, spec.additional_wrappers), *sorted(edited - {"", *self._sources})]
        self._arguments = _content(spec.kwargs)

    def of(self, evaluation: EvaluationSpec) -> str:
        return self._hash([self._arguments, *self._sources, *self._wrappers], evaluation)

    def in_format_1(self, evaluation: EvaluationSpec) -> str | None:
        """What a snapshot in format 1 was stored under. It saw no wrappers, and only the types of objects."""
        try:
            return self._hash([self._spec.kwargs, *self._sources], evaluation)
        except TypeError:
            return None

    def _hash(self, definition: list[Any], evaluation: EvaluationSpec) -> str:
        parts = [self._spec.id, self._kwargs, definition, evaluation.episodes, evaluation.max_steps]
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_array_or_type).encode()).hexdigest()[:16]


def _array_or_type(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else type(value).__qualname__


def _content(value: Any, within: tuple[int, ...] = ()) -> Any:
    """What a registered argument holds, as JSON that has no memory address in it."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if id(value) in within or isinstance(value, _GENERATORS):
        return type(value).__qualname__
    within = (*within, id(value))
    match value:
        case np.ndarray() | np.generic():
            return value.tolist() if value.dtype.kind in "biuf" else _content(value.tolist(), within)
        case dict() if set(map(type, value)) in ({str}, {int}, {float}, {int, float}, set()):
            return {key: _content(part, within) for key, part in value.items()}
        case dict() | set() | frozenset():
            members = value.items() if isinstance(value, dict) else value
            return sorted((_content(member, within) for member in members), key=repr)
        case list() | tuple():
            return [_content(part, within) for part in value]
        case bytes():
            return hashlib.sha256(value).hexdigest()
        case PurePath():
            # The copy protocol would give the pieces that it was joined from.
            return _content([type(value), value.parts], within)
    if (inspect.isclass(value) or inspect.isroutine(value)) and hasattr(value, "__qualname__"):
        return _definition(value, within)
    try:
        # The copy protocol gives any object's parts, as copy.deepcopy takes them. Nothing is pickled.
        parts = value.__reduce_ex__(4)
    except TypeError:
        return type(value).__qualname__
    return _content([list(part) if isinstance(part, Iterator) else part for part in parts], within)


def _definition(value: Any, within: tuple[int, ...]) -> list[Any]:
    captured = inspect.getclosurevars(value).nonlocals if inspect.isfunction(value) else {}
    bound = [value.__self__] if inspect.ismethod(value) else []
    return [value.__qualname__, "" if _is_installed(value) else _source(value), _content([captured, bound], within)]


def _file(definition: Any) -> Path | None:
    module = inspect.getmodule(definition)
    file = getattr(module, "__file__", None)
    # Gymnasium versions its own environments by id, so upgrading it does not start a new task.
    if module is None or file is None or module.__name__.partition(".")[0] in ("gymnasium", *sys.stdlib_module_names):
        return None
    return Path(file)


def _is_installed(definition: Any) -> bool:
    file = _file(definition)
    return file is None or "site-packages" in file.parts


def _source(definition: Any) -> str:
    file = _file(definition)
    return hashlib.sha256(file.read_bytes()).hexdigest() if file else ""
