"""The one place that imports ONNX Runtime."""

import functools
import os
from typing import Any

# ONNX Runtime reports usage over the network unless this is set before it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

_ERRORS_ONLY = 3


@functools.cache
def _register_shared_arena() -> None:
    # With an arena each, every loaded policy would keep the memory of the largest batch it ever ran.
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))


def open_session(model: bytes, convolves: bool = False) -> Any:
    """A single-threaded session: the networks are small, and processes are what scales."""
    _register_shared_arena()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _ERRORS_ONLY
    # Memory patterns are remembered for each batch size, and batch sizes vary without bound.
    options.enable_mem_pattern = False
    # Dense layers are exported in their fused form, so optimising them would only slow loading. Convolutions take half
    # the time once their channels are in blocks that suit this processor.
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if convolves else levels.ORT_DISABLE_ALL
    options.add_session_config_entry("session.use_env_allocators", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    # It keeps the bytes only to start again on another provider, and they are a third of a policy's memory.
    session._model_bytes = None
    return session
