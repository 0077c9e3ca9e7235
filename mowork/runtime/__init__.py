"""Running graphs, and subgraphs of graphs, in ONNX Runtime."""

from mowork.runtime.control import (
    Aborted,
    Cancelled,
    Crashed,
    OutOfMemory,
    RunError,
    Stop,
    check_stop,
    time_limit,
)
from mowork.runtime.session import DEFAULT, Runtime, Session
from mowork.runtime.subgraph import Subgraph, load_error, run

__all__ = [
    "DEFAULT",
    "Aborted",
    "Cancelled",
    "Crashed",
    "OutOfMemory",
    "RunError",
    "Runtime",
    "Session",
    "Stop",
    "Subgraph",
    "check_stop",
    "load_error",
    "run",
    "time_limit",
]
