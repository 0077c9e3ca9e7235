"""Timed jobs. Each runs in a process of its own, `python -m benchmarks.jobs JOB MODEL`, after its imports."""

import gc
import json
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import psutil

Result = dict[str, Any]
FOLDING = ("cleanup", "fold-constants", "fold-batchnorm")


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    gc.collect()  # Or the collection that the imports left due falls on whichever tool is unlucky.
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def memory(process: psutil.Process) -> int:
    """Of a process and its workers. On Linux, pages that they share count once."""
    total = 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            total += member.memory_full_info().pss if psutil.LINUX else member.memory_info().rss
    return total


def toggle_mowork(path: str, search: bool = False) -> Result:
    from mowork import Workbench

    bench = Workbench(path, preprocessing="imagenet")
    bench.compare()
    seconds, (_, verdict) = timed(
        lambda: (repr(bench.enable("mean-std").diff()), bench.compare(search=search).verdict)
    )
    assert verdict == "identical" and len(bench.diff().added) == 3
    return {"seconds": seconds}


def toggle_and_search_mowork(path: str) -> Result:
    return toggle_mowork(path, search=True)


def toggle_graphsurgeon(path: str) -> Result:
    import onnx
    import onnx_graphsurgeon as gs
    import onnxruntime

    def run(model: onnx.ModelProto, array: np.ndarray) -> Any:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"pixels": array})[
            0
        ]

    model = onnx.load(path)
    graph = gs.import_onnx(model)
    mean, std = (
        np.array(v, np.float32).reshape(1, 3, 1, 1) for v in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    )
    pixels = np.random.default_rng(0).integers(0, 256, (1, 3, 224, 224)).astype(np.float32)
    reference = run(model, (pixels / 255 - mean) / std)

    def toggle() -> bool:
        x = source = graph.inputs[0]
        readers = list(source.outputs)
        for kind, constant in (("Div", np.array(255, np.float32)), ("Sub", mean), ("Div", std)):
            (x,) = graph.layer(op=kind, inputs=[x, constant], outputs=["normalising"])
        for reader in readers:
            reader.inputs = [x if tensor is source else tensor for tensor in reader.inputs]
        return np.array_equal(run(gs.export_onnx(graph.toposort()), pixels), reference)

    seconds, equal = timed(toggle)
    assert equal
    return {"seconds": seconds}


def fold_mowork(path: str) -> Result:
    from mowork import Workbench

    return _folded(lambda: _finish(Workbench(path).simplify().state.history.current.graph))


def fold_onnxscript(path: str) -> Result:
    import onnx_ir
    from onnxscript.optimizer import optimize

    return _folded(lambda: _finish(optimize(onnx_ir.load(path)).graph))


def fold_onnxsim(path: str) -> Result:
    import onnx
    import onnxsim

    return _folded(lambda: len(onnxsim.simplify(onnx.load(path))[0].graph.node))


def fold_onnxslim(path: str) -> Result:
    import onnx
    import onnxslim

    return _folded(lambda: len(onnxslim.slim(onnx.load(path)).graph.node))


def _finish(graph: Any) -> int:
    """mowork computes folded weights on first use, and onnxscript leaves strided views. Neither may put that off."""
    for value in graph.initializers.values():
        np.ascontiguousarray(value.const_value.numpy())
    return len(graph)


def _folded(fold: Callable[[], int]) -> Result:
    seconds, nodes = timed(fold)
    return {"seconds": seconds, "detail": f"{nodes} nodes left"}


def features(path: str) -> Result:
    """Each feature in turn, through Python, as a user would meet them."""
    from mowork import Workbench
    from mowork.ui import report  # noqa: F401

    Workbench().svg()
    result = {}
    result["Open"], bench = timed(lambda: Workbench(path))
    result["Draw"], _ = timed(bench.svg)
    result["First run"], _ = timed(bench.compare)
    result["Rewrite"], _ = timed(lambda: [bench.enable(name) for name in (*FOLDING, "relu1")])
    result["Draw the diff"], _ = timed(bench.svg)
    result["Verdict"], verdict = timed(lambda: bench.compare().verdict)
    assert verdict in ("identical", "close"), bench.compare()
    with tempfile.TemporaryDirectory() as folder:
        result["Save"], _ = timed(lambda: bench.save(f"{folder}/out.onnx"))
        result["Report"], written = timed(lambda: bench.report(f"{folder}/report.html"))
        return result | {"Report, MB": written.stat().st_size / 1e6}


def analyses(path: str) -> Result:
    """Each on a workbench of its own, so that none finds another's results."""
    import onnx

    from mowork import Runtime, Workbench

    warnings.filterwarnings("ignore", ".*made-up values")
    faulty = onnx.load(path)
    faulty.graph.node[len(faulty.graph.node) // 6 * 3 + 1].op_type = "Add"  # In place of the middle Min.
    whole = Workbench(path).enable("int8", exclude="none")
    whole.compare(search=False)
    with tempfile.TemporaryDirectory() as folder:
        works: dict[str, Callable[[], Any]] = {
            "Cost, counted": lambda: Workbench(path).profile(seconds=0).data(),
            "Cost, timed for 0.1 s": lambda: Workbench(path).profile(seconds=0.1).data(),
            "Scan": lambda: Workbench(path).scan(),
            "`float16`": lambda: Workbench(path).enable("float16").compare(),
            "`int8`": lambda: Workbench(path).enable("int8").compare(),
            "Layers": lambda: whole.compare(search=False).layers,
            "A reference": lambda: Workbench(path, against=Runtime(optimize=True)).compare(),
            "Reproducer": lambda: Workbench(path, against=faulty).reproducer(folder),
        }
        return {title: timed(work)[0] for title, work in works.items()}


def mapped_weights(path: str) -> Result:
    from mowork import Workbench

    seconds, _ = timed(lambda: Workbench(path).enable("relu1").svg())
    return {"seconds": seconds, "detail": f"{memory(psutil.Process()) / 1e6:.0f} MB resident"}


def hundred_toggles(path: str) -> Result:
    from mowork import Workbench

    bench = Workbench(path, preprocessing="imagenet")

    def toggle(times: int) -> int:
        for turn in range(times):
            name = ("mean-std", "fold-batchnorm")[turn % 2]
            (bench.disable if name in bench.recipe else bench.enable)(name)
            bench.svg(), bench.compare()
        return memory(psutil.Process())

    before = toggle(4)
    seconds, after = timed(lambda: toggle(100))
    return {"seconds": seconds / 100, "detail": f"memory {(after - before) / 1e6:+.0f} MB in all"}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](sys.argv[2])))
