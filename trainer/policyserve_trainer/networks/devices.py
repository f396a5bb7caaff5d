"""Where an encoder runs: on the CPU, or on a CUDA GPU."""

from collections.abc import Callable, Container

import torch

from policyserve.errors import InvalidInput
from policyserve.schema.spaces import Array

type Values = Array | torch.Tensor
"""An array on the CPU, or a tensor on a GPU."""


def select_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cpu":
        return device
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        cause = f"has {count} CUDA GPUs" if torch.backends.cuda.is_built() else "has a build of torch without CUDA"  # type: ignore[no-untyped-call]
        raise InvalidInput(f'hyperparameters.device is {name}, but the trainer {cause}: set it to "cpu"')
    torch.cuda.set_device(device.index or 0)
    # Otherwise gradients are summed in any order, and the job's seed would not decide its result.
    torch.backends.cudnn.deterministic = True
    return device


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


class Recorded[Result]:
    """A function of batches on a GPU. Its kernels take longer to launch than to run, so they go as one CUDA graph.

    The first call with one of `batch_sizes` runs the function, which lets it allocate what it keeps. The second records
    it. A result is valid until the next call.
    """

    def __init__(self, function: Callable[..., Result], batch_sizes: Container[int]) -> None:
        self._function, self._batch_sizes = function, batch_sizes
        self._inputs: dict[int, list[torch.Tensor]] = {}
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Result]] = {}

    def __call__(self, *arrays: Array) -> Result:
        if (size := len(arrays[0])) not in self._inputs:
            inputs = [torch.tensor(array, device="cuda") for array in arrays]
            if size in self._batch_sizes:
                self._inputs[size] = inputs
            return self._function(*inputs)
        for tensor, array in zip(self._inputs[size], arrays, strict=True):
            tensor.copy_(torch.from_numpy(array), non_blocking=True)
        if size not in self._graphs:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                self._graphs[size] = graph, self._function(*self._inputs[size])
        graph, result = self._graphs[size]
        graph.replay()
        return result
