"""Running graphs, and subgraphs of graphs, in ONNX Runtime."""

from mowork.runtime.control import Cancelled, OutOfMemory, RunError, Stop
from mowork.runtime.subgraph import Subgraph, run, why_unloadable

__all__ = ["Cancelled", "OutOfMemory", "RunError", "Stop", "Subgraph", "run", "why_unloadable"]
