"""Which layers of an int8 ResNet-18 hurt.

The reference quantises one layer at a time with `quantize_static`, and runs each result as deployed. mowork and
ONNX Runtime's `qdq_loss_debug` get the model with all its layers quantised, and are scored by rank correlation.
"""

import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.jobs import Result, timed
from benchmarks.narrowing import Feeds, quantised, reader, samples


def photos(source: Path) -> Feeds:
    """Eight: four crops of each of two photos."""
    return samples("ResNet-18", source)[0][:8]


def _layers(source: Path) -> dict[str, list[onnx.NodeProto]]:
    """Each Conv or Gemm with its Relu, which the quantiser merges into it. Alone, it would get another scale."""
    nodes = onnx.load(source).graph.node
    relus = {node.input[0]: [node] for node in nodes if node.op_type == "Relu"}
    return {n.name: [n, *relus.get(n.output[0], [])] for n in nodes if n.op_type in ("Conv", "Gemm")}


def sweep(source: Path) -> Result:
    """Slow, so it is kept beside the model. Delete that file to time it anew."""
    import onnxruntime

    kept, feeds = source.with_suffix(".sweep.json"), photos(source)

    def logits(path: Path) -> np.ndarray:
        session = onnxruntime.InferenceSession(path)
        return np.array([session.run(None, fed)[0] for fed in feeds], np.float64)

    def run(folder: str) -> dict[str, float]:
        right, target = logits(source), Path(folder, "one.onnx")
        noises = {
            key: logits(quantised(source, feeds, target, [node.name for node in nodes])) - right
            for key, nodes in _layers(source).items()
        }
        return {key: 10 * np.log10((right**2).sum() / (noise**2).sum()) for key, noise in noises.items()}

    if not kept.exists():
        with tempfile.TemporaryDirectory() as folder:
            seconds, levels = timed(lambda: run(folder))
        kept.write_text(json.dumps({"seconds": seconds, "levels": levels}))
    result: Result = json.loads(kept.read_text())
    return result


def _whole(source: Path) -> Path:
    target = source.with_suffix(".int8.onnx")
    return target if target.exists() else quantised(source, photos(source), target)


def _scored(source: Path, seconds: float, levels: Mapping[str, float]) -> Result:
    reference = sweep(source)["levels"]
    ranks = [np.argsort(np.argsort([side[key] for key in reference])) for side in (reference, levels)]
    return {"seconds": seconds, "correlation": np.corrcoef(ranks)[0, 1]}


def layers_mowork(source: Path) -> Result:
    """From opening both models, through the verdict on the samples, to the ranking."""
    from mowork import Workbench

    second, feeds = _whole(source), photos(source)
    checking, result = timed(lambda: Workbench(source, feeds, against=second).compare(search=False))
    ranking, layers = timed(lambda: result.layers)
    return _scored(source, checking + ranking, {each.node: each.sqnr for each in layers}) | {
        "ranking": ranking
    }


def layers_qdq_loss_debug(source: Path) -> Result:
    """It gives two errors for each tensor. The one that ranks the layers better counts."""
    from onnxruntime.quantization import qdq_loss_debug as debug

    second, feeds = _whole(source), photos(source)

    def run(folder: str) -> Any:
        found = []
        for index, path in enumerate((second, source)):
            debug.modify_model_output_intermediate_tensors(path, saved := f"{folder}/{index}.onnx")
            found.append(debug.collect_activations(saved, reader(feeds)))
        return debug.compute_activation_error(debug.create_activation_matching(*found))

    with tempfile.TemporaryDirectory() as folder:
        seconds, errors = timed(lambda: run(folder))
    tensors = {key: nodes[-1].output[0] for key, nodes in _layers(source).items()}
    results = [
        _scored(source, seconds, {key: errors[tensor].get(kind, np.inf) for key, tensor in tensors.items()})
        for kind in ("qdq_err", "xmodel_err")
    ]
    return max(results, key=lambda result: result["correlation"])


def rows(source: Path) -> Iterator[list[str]]:
    swept, ours, theirs = sweep(source), layers_mowork(source), layers_qdq_loss_debug(source)
    yield ["Tool", "Rank correlation with the sweep", "Time"]
    yield ["`quantize_static` on one layer at a time, each with its Relu", "1", f"{swept['seconds']:.1f} s"]
    yield [
        "mowork: opening, the verdict on the samples, and `result.layers`",
        f"{ours['correlation']:.2f}",
        f"{ours['seconds']:.1f} s, of which {ours['ranking']:.1f} s rank the layers",
    ]
    yield [
        "ONNX Runtime's `qdq_loss_debug`, by the better of its two errors",
        f"{theirs['correlation']:.2f}",
        f"{theirs['seconds']:.1f} s",
    ]
