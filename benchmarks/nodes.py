"""Nodes left by `simplify` and by its peers: python -m benchmarks.nodes FOLDER MODEL ...

FOLDER keeps the peers' outputs. Each result is also run in plain ONNX Runtime, beside its original.
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from benchmarks.optimisers import optimised, title
from mowork import Workbench
from mowork.graph.protos import body_protos

PEERS = ("onnxsim", "onnxslim", "onnxscript")
_RUNS = 7


def count(model: onnx.ModelProto) -> int:
    """In bodies and functions too, Constants aside."""
    outermost = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    inner = [node for body in body_protos(outermost) for node in body.node]
    return sum(node.op_type != "Constant" for node in (*outermost, *inner))


def compared(original: Path, result: onnx.ModelProto, feeds: dict[str, Any]) -> tuple[float, float]:
    """With the runtime's optimisations on: the largest relative error, and the ratio of the processor times."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    sessions = [onnxruntime.InferenceSession(m, options) for m in (str(original), result.SerializeToString())]
    seconds = np.zeros((_RUNS, 2))
    for run, side in np.ndindex(seconds.shape):
        start = time.thread_time()
        sessions[side].run(None, feeds)
        seconds[run, side] = time.thread_time() - start
    outputs = ([np.asarray(a, np.float64) for a in session.run(None, feeds)] for session in sessions)
    pairs = zip(*outputs, strict=True)
    error = max(np.abs(new - old).max(initial=0) / np.abs(old).max(initial=1e-9) for old, new in pairs)
    return error, seconds[:, 1].min() / seconds[:, 0].min()


def row(path: Path, folder: Path) -> list[object]:
    bench = Workbench(path).simplify()
    files = (optimised(path, tool, folder) for tool in PEERS)
    peers = [count(onnx.load(file)) if file else "fails" for file in files]
    error, ratio = compared(path, result := bench.proto(), bench.feeds())
    return [
        title(path),
        count(onnx.load(path)),
        f"**{count(result)}**",
        *peers,
        f"{error:.0e}",
        f"{ratio:.2f}",
    ]


def main(folder: str, *models: str) -> None:
    heading = ["Model", "Nodes", "mowork", *PEERS, "Error", "Run time"]
    print(f"| {' | '.join(heading)} |\n|{'---|' * len(heading)}")
    for model in models:
        print(f"| {' | '.join(map(str, row(Path(model), Path(folder))))} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
