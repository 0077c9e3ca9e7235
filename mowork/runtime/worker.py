"""ONNX Runtime, in a worker process. It imports neither onnx nor mowork, so that it starts quickly."""

import mmap
import os
import socket
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import onnxruntime

onnxruntime.disable_telemetry_events()
if sys.platform == "linux":  # When memory runs out, it should end this process and not the kernel.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")

held: dict[int, Any] = {}
"""Sessions, mapped files and weights, by the id of their counterpart in the parent."""


def about() -> tuple[str, list[str]]:
    return onnxruntime.__version__, onnxruntime.get_available_providers()


def forget(key: int) -> None:
    held.pop(key, None)


def map_file(key: int, size: int, tag: str) -> None:
    if sys.platform == "win32":
        held[key] = mmap.mmap(-1, size, tag, mmap.ACCESS_READ)
    else:
        with socket.socket(fileno=os.dup(int(sys.argv[2]))) as files:
            (descriptor,) = socket.recv_fds(files, 1, 1)[1]
        with os.fdopen(descriptor, "rb"):
            held[key] = mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)


@cache
def _share_one_arena(limit: int) -> None:
    """With a ceiling, a huge allocation is an error at once; without, the machine may swap."""
    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT)
    limits = {"max_mem": limit, "max_power_of_two_extend_bytes": 2**26}
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg(limits))


def open_session(
    key: int,
    model: bytes,
    weights: dict[str, int],
    new: dict[int, Any],
    providers: list[str],
    optimize: bool,
    disabled: list[str],
    limit: int,
) -> Any:
    """Returns the providers in use: the runtime drops, without an error, one that fails to start."""
    external = {
        name: onnxruntime.OrtValue.ortvalue_from_numpy(a) for name, a in _arrays(weights, new).items()
    }
    _share_one_arena(limit)
    options = onnxruntime.SessionOptions()
    if external:
        options.add_external_initializers(list(external), list(external.values()))
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if providers[0] != "CPUExecutionProvider":
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    held[key] = onnxruntime.InferenceSession(
        model, options, providers=providers, enable_fallback=0, disabled_optimizers=disabled
    )
    held[key].external = external  # The session may go on reading them.
    return held[key].get_providers()


def assigned_nodes(key: int) -> list[tuple[str, str]] | None:
    """Each node's provider and name. ONNX Runtime tells from 1.24 on."""
    if not hasattr(held[key], "get_provider_graph_assignment_info"):
        return None
    parts = held[key].get_provider_graph_assignment_info()
    return [(part.ep_name, node.name) for part in parts for node in part.get_nodes()]


def run(key: int, feeds: dict[str, Any], weights: dict[str, int], new: dict[int, Any]) -> Any:
    return held[key].run(None, feeds | _arrays(weights, new))


def _arrays(weights: dict[str, int], new: dict[int, Any]) -> dict[str, Any]:
    """`new` has the weights not held yet: each an array, or its place in a mapped file."""
    for weight, at in new.items():
        held[weight] = np.ndarray(at[0], at[1], held[at[2]], at[3]) if isinstance(at, tuple) else at
    return {name: held[weight] for name, weight in weights.items()}
