"""Matrix products between fixed buffers, on torch."""

from collections.abc import Callable
from functools import partial

import torch

from policyserve.schema.spaces import Array

# Multiply-adds from which oneDNN's wider kernels repay its 13 µs of set-up.
_ONEDNN_FROM = 1_500_000


def buffer(*shape: int) -> Array:
    """Zeros in torch's aligned memory: a product's rounding depends on where its operands start."""
    return torch.zeros(shape, dtype=torch.float32).numpy()


def _mkl_is_held_back() -> bool:
    """MKL uses AVX-512 on Intel processors only, and so runs at half of oneDNN's speed on AMD's."""
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))


def bind_product(left: Array, right: Array, out: Array) -> Callable[[], object]:
    """A call that sets `out` to `left @ right`. The library is chosen by size and processor, never by timing."""
    a, b, c = torch.from_numpy(left), torch.from_numpy(right), torch.from_numpy(out)
    if left.size * out.shape[1] >= _ONEDNN_FROM and _mkl_is_held_back():
        linear, weights = torch.ops.mkldnn._linear_pointwise.default, b.T
        return lambda: c.copy_(linear(a, weights, None, "none", [], ""))
    return partial(torch.mm, a, b, out=c)
