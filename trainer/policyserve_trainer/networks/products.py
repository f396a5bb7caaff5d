"""Matrix products between fixed buffers."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from policyserve.schema.spaces import Array
from policyserve_trainer.kernel import kernel

# Multiply-adds up to which a plain loop ends before a library has dispatched its call.
_LOOP_UP_TO = 70_000
# Multiply-adds from which torch's threads, or oneDNN's wider kernels, repay the slower call.
_TORCH_FROM = 1_500_000


def buffer(*shape: int) -> Array:
    """Zeros in torch's aligned memory: a product's rounding depends on where its operands start."""
    return torch.zeros(shape, dtype=torch.float32).numpy()


def _mkl_is_held_back() -> bool:
    """MKL uses AVX-512 on Intel processors only, and so runs at half of oneDNN's speed on AMD's."""
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))


def bind_product(left: Array, right: Array, out: Array) -> Callable[[], object]:
    """A call that sets `out` to `left @ right`. The library is chosen by size and processor, never by timing."""
    work = left.size * out.shape[1]
    if work <= _LOOP_UP_TO and right.flags.c_contiguous and out.shape[1] >= 8:
        return partial(_add_up_rows, left, right, out)
    if work <= _LOOP_UP_TO and right.flags.f_contiguous and left.flags.c_contiguous:
        return partial(_multiply_rows, left, right.T, out)
    if work < _TORCH_FROM:
        return partial(np.dot, left, right, out)
    a, b, c = torch.from_numpy(left), torch.from_numpy(right), torch.from_numpy(out)
    if _mkl_is_held_back():
        linear, weights = torch.ops.mkldnn._linear_pointwise.default, b.T
        return lambda: c.copy_(linear(a, weights, None, "none", [], ""))
    return partial(torch.mm, a, b, out=c)


@kernel
def _add_up_rows(left: Array, right: Array, out: Array) -> None:
    out[:] = 0
    for i in range(left.shape[0]):
        for k in range(left.shape[1]):
            factor = left[i, k]
            for j in range(right.shape[1]):
                out[i, j] += factor * right[k, j]


@kernel
def _multiply_rows(left: Array, transposed: Array, out: Array) -> None:
    for i in range(left.shape[0]):
        for j in range(transposed.shape[0]):
            total = np.float32(0)
            for k in range(left.shape[1]):
                total += left[i, k] * transposed[j, k]
            out[i, j] = total
