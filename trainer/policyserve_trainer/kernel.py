"""Compiling the small loops that would otherwise cost one library call for each operation."""

from collections.abc import Callable
from functools import partial
from typing import cast

import numba


def kernel[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    # Reordering sums lets them vectorise. Full fastmath would also assume away the NaN that a job must notice.
    compile_with = partial(numba.njit, function, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
    try:
        compiled = compile_with(cache=True)
    except RuntimeError:
        # Numba has found no folder that it may write to, as under a read-only root, so each start compiles.
        compiled = compile_with(cache=False)
    return cast(Callable[Arguments, Result], compiled)
