"""Worker processes for the libraries that can crash or cannot be interrupted. This imports none of them."""

from mowork.workers.pool import Died, Pool, Worker

GRAPHVIZ = Pool("draw/worker.py")
ONNX_RUNTIME = Pool("runtime/worker.py")
TIMING = Pool("runtime/timing_worker.py")

__all__ = ["GRAPHVIZ", "ONNX_RUNTIME", "TIMING", "Died", "Worker"]
