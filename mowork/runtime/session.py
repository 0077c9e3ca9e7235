"""An ONNX Runtime session that can be interrupted, and that fails before the machine runs out of memory."""

import os
import re
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any

import onnx
import psutil

from mowork.runtime.control import OutOfMemory, RunError, stoppable

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

VERSION: str = onnxruntime.__version__

_CAUSES = {
    r"No Op registered for (\S+)": "ONNX Runtime does not know the operator {0}. Replace it with standard operators",
    r"(\S+)\(-?\d+\) is not a registered function/op": (
        "ONNX Runtime does not know the custom operator {0}. Cut it out of the model to get numbers"
    ),
    r"Could not find an implementation for (\w+)\((\d+)\)": (
        "ONNX Runtime has no {0} (version {1}) for this type. Convert the model to another type or a newer opset"
    ),
    r"Opset (\d+) is under development.*till opset (\d+)": (
        "opset {0} is too new for this ONNX Runtime. Export with opset {1} or lower, or upgrade onnxruntime"
    ),
    r"Unsupported model IR version: (\d+), max supported IR version: (\d+)": (
        "IR version {0} is too new for this ONNX Runtime. Export with IR version {1}, or upgrade onnxruntime"
    ),
}
_NO_MEMORY = (
    r"Available memory of|Failed to allocate|bad_alloc|nteger overflow|pthread_create|start new thread"
)
# Status codes, and the file and signature of the C++ function that complained.
_NOISE = (
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^()]*onnxruntime::[^()]*\([^()]*\)(?: const)?(?: \[with [^]]*\])? |\S+ )?"
)


def _free_bytes() -> int:
    free: int = psutil.virtual_memory().available
    with suppress(
        OSError, ValueError
    ):  # A container, as on JupyterHub, may be allowed less than the machine has.
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


def _share_one_arena() -> None:
    """With a ceiling, a huge allocation is an error; without, the system may kill the kernel for it."""
    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT)
    limits = {"max_mem": _free_bytes() * 3 // 4, "max_power_of_two_extend_bytes": 2**26}
    with suppress(RuntimeError):  # The program around us registered its own.
        onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg(limits))


_share_one_arena()


class Session:
    def __init__(self, model: onnx.ModelProto, optimise: bool) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if not optimise:  # It would fuse both sides alike, and hide the very difference that we look for.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=0
            )
        except Exception as error:  # Its exception types share no base.
            raise _explain(error) from error

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        options = onnxruntime.RunOptions()
        options.log_severity_level = 4
        result: Future[list[Any]] = Future()

        def work() -> None:
            try:
                result.set_result(self._session.run(None, feeds, options))
            except Exception as error:
                result.set_exception(_explain(error))

        def terminate() -> None:
            options.terminate = True

        with stoppable(terminate):
            # In a thread, so that Ctrl+C reaches this one while a Loop is spinning.
            try:
                Thread(target=work, name="mowork-run", daemon=True).start()
            except RuntimeError as error:
                raise _explain(error) from error
            try:
                while not wait([result], timeout=0.1).done:  # An untimed wait misses interrupts on Windows.
                    pass
                return result.result()
            finally:
                terminate()
                wait([result], timeout=5)  # Exiting while it is inside the runtime would crash the process.


def _explain(error: Exception) -> RunError:
    text = " ".join(str(error).split())
    if isinstance(error, MemoryError) or re.search(_NO_MEMORY, text):
        return OutOfMemory("the model asked for more memory than is free. Try a smaller input")
    for pattern, words in _CAUSES.items():
        if found := re.search(pattern, text):
            return RunError(words.format(*found.groups()))
    text = re.sub(_NOISE, "", text).replace("Non-zero status code returned while running", "in the")
    return RunError(f"ONNX Runtime says: {text[:400].rstrip('.')}")
