"""Train reinforcement-learning policies and serve their actions and return distributions."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from policyserve.client.core import Client
    from policyserve.client.local import load_policy
    from policyserve.errors import PolicyServeError

__all__ = ["Client", "PolicyServeError", "load_policy"]
_HOMES = {"Client": "client.core", "PolicyServeError": "errors", "load_policy": "client.local"}


def __getattr__(name: str) -> Any:
    # On demand, so that the command line starts without NumPy and the client without ONNX Runtime.
    if name not in _HOMES:
        raise AttributeError(f"module 'policyserve' has no attribute {name!r}")
    return getattr(importlib.import_module(f"policyserve.{_HOMES[name]}"), name)
