"""Settings for the whole process, and so not for a program that calls `main` with arguments."""

import atexit
import ctypes
import gc
import io
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

_MALLOC = {"M_TRIM_THRESHOLD": (-1, 2**28), "M_MMAP_THRESHOLD": (-3, 2**25), "M_ARENA_MAX": (-8, 1)}
_NAMED_BY_ONNX_IR = ("Max", "Min", "Mod", "floor", "sqrt")


def tune(complain: Callable[[object], None]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A pipe on Windows takes few characters.
    gc.set_threshold(200_000)  # By default, collections take a quarter of the time on a large graph.
    atexit.register(gc.freeze)  # Or Python walks every graph once more as it ends.
    warnings.filterwarnings("ignore", module=r"PIL\.")  # About metadata, and sizes within mowork's limit.
    warnings.showwarning = lambda message, *_, **__: complain(message)
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        # Use a freed tensor's memory again: new pages cost more than a copy.
        for setting in _MALLOC.values():
            mallopt(*setting)


def import_onnx_ir() -> None:
    """With SymPy put off until it is used: it takes a third of all the import time, and mowork has no use for it."""
    if "sympy" in sys.modules:
        return

    def real(key: str) -> Any:
        if sys.modules.get("sympy") is deferred:
            del sys.modules["sympy"]
        return getattr(import_module("sympy"), key)

    def forwarded(key: str) -> Callable[..., Any]:
        return lambda *arguments: real(key)(*arguments)

    deferred = sys.modules["sympy"] = ModuleType("sympy")
    vars(deferred).update({key: forwarded(key) for key in _NAMED_BY_ONNX_IR}, __getattr__=real)
    try:
        import_module("onnx_ir")
    finally:
        for key in _NAMED_BY_ONNX_IR:
            delattr(deferred, key)
        if sys.modules.get("sympy") is deferred:
            del sys.modules["sympy"]
