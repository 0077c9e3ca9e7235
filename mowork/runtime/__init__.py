"""Running graphs, and pieces of graphs, in ONNX Runtime."""

from mowork.runtime.control import Cancelled, OutOfMemory, RunError, Stop
from mowork.runtime.piece import Piece, run, why_unloadable

__all__ = ["Cancelled", "OutOfMemory", "Piece", "RunError", "Stop", "run", "why_unloadable"]
