"""Which layers of an int8 ResNet-18 hurt: `python -m benchmarks.layers FOLDER`.

The reference quantises one layer at a time with `quantize_static`, and runs each result as deployed. mowork and
ONNX Runtime's `qdq_loss_debug` get the model with all its layers quantised, and are scored by rank correlation.
"""

import json
import logging
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.jobs import Result, timed
from benchmarks.models import model
from benchmarks.narrowing import Feeds, samples


def photos(source: Path) -> Feeds:
    """Eight: four crops of each of two photos."""
    return samples("ResNet-18", source)[0][:8]


def _reader(feeds: Feeds) -> Any:
    from onnxruntime.quantization import CalibrationDataReader

    class Reader(CalibrationDataReader):  # type: ignore[misc]
        left = iter(feeds)

        def get_next(self) -> Any:
            return next(self.left, None)

        def __iter__(self) -> Any:
            return self.left

    return Reader()


def quantised(source: Path, target: Path, feeds: Feeds, nodes: list[str] | None = None) -> Path:
    from onnxruntime.quantization import QuantType, quantize_static

    logging.disable(logging.WARNING)
    quantize_static(
        source,
        target,
        _reader(feeds),
        per_channel=True,
        activation_type=QuantType.QUInt8,
        nodes_to_quantize=nodes,
    )
    return target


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
            key: logits(quantised(source, target, feeds, [node.name for node in nodes])) - right
            for key, nodes in _layers(source).items()
        }
        return {key: 10 * np.log10((right**2).sum() / (noise**2).sum()) for key, noise in noises.items()}

    if not kept.exists():
        with tempfile.TemporaryDirectory() as folder:
            seconds, levels = timed(lambda: run(folder))
        kept.write_text(json.dumps({"seconds": seconds, "detail": "the reference", "levels": levels}))
    result: Result = json.loads(kept.read_text())
    return result


def _whole(source: Path) -> Path:
    target = source.with_suffix(".int8.onnx")
    return target if target.exists() else quantised(source, target, photos(source))


def _scored(source: Path, seconds: float, levels: Mapping[str, float]) -> Result:
    reference = sweep(source)["levels"]
    ranks = [np.argsort(np.argsort([side[key] for key in reference])) for side in (reference, levels)]
    return {"seconds": seconds, "detail": f"rank correlation {np.corrcoef(ranks)[0, 1]:.2f}"}


def layers_mowork(source: Path) -> Result:
    """From opening both models, through the verdict on the samples, to the ranking."""
    from mowork import Workbench

    second, feeds = _whole(source), photos(source)
    seconds, layers = timed(lambda: Workbench(source, feeds, against=second).compare(search=False).layers)
    return _scored(source, seconds, {layer.node: layer.sqnr for layer in layers})


def layers_qdq_loss_debug(source: Path) -> Result:
    """It gives two errors for each tensor. The one that ranks the layers better counts."""
    from onnxruntime.quantization import qdq_loss_debug as debug

    second, feeds = _whole(source), photos(source)

    def run(folder: str) -> Any:
        found = []
        for index, path in enumerate((second, source)):
            debug.modify_model_output_intermediate_tensors(path, saved := f"{folder}/{index}.onnx")
            found.append(debug.collect_activations(saved, _reader(feeds)))
        return debug.compute_activation_error(debug.create_activation_matching(*found))

    with tempfile.TemporaryDirectory() as folder:
        seconds, errors = timed(lambda: run(folder))
    tensors = {key: nodes[-1].output[0] for key, nodes in _layers(source).items()}
    results = [
        _scored(source, seconds, {key: errors[tensor].get(kind, np.inf) for key, tensor in tensors.items()})
        for kind in ("qdq_err", "xmodel_err")
    ]
    return max(results, key=lambda result: float(result["detail"].split()[-1]))


TOOLS = {"mowork": layers_mowork, "qdq_loss_debug": layers_qdq_loss_debug, "quantize_static sweep": sweep}

if __name__ == "__main__":
    resnet = model(Path(sys.argv[1]), "ResNet-18")
    for tool, measure in TOOLS.items():
        result = measure(resnet)
        print(f"{tool}: {result['seconds']:.1f} s, {result['detail']}")
