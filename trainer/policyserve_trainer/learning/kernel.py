"""Compiling the small loops that would otherwise cost one library call for each operation."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def kernel(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    # Reordering sums lets them vectorise. Full fastmath would also assume away the NaN that a job must notice.
    compiled = numba.njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})(function)
    return cast(Callable[_Arguments, _Result], compiled)
