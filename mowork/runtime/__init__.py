"""Running graphs, and subgraphs of graphs, in ONNX Runtime."""

from mowork.runtime.control import Aborted, Cancelled, Crashed, OutOfMemory, RunError, Stop
from mowork.runtime.session import DEFAULT, Runtime, Session
from mowork.runtime.subgraph import Subgraph, run, why_unloadable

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
    "run",
    "why_unloadable",
]
