"""Building small models, and running them in plain ONNX Runtime as an independent judge."""

import json
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

ROOT = Path(__file__).parent.parent
CORPUS = ROOT.parent / "shared" / "corpus"
DATA = Path(__file__).parent / "data"
TRAPS = DATA / "traps"
TRAP_CASES = json.loads((TRAPS / "cases.json").read_text())
SOUND_TRAPS = [key for key, case in TRAP_CASES.items() if not case["malformed"]]
ENDLESS = """
endless (float[1] x) => (float[1] y) <bool go = {1}> {
    y = Loop(, go, x) <body = turn (int64 i, bool going, float[1] a) => (bool more, float[1] b) {
        more = Identity(going)
        b = Neg(a)
    }>
}"""


def parse(text, opset=17, ir_version=8, **weights):
    """A model from ONNX text. Keyword arrays become initializers."""
    header = (
        "" if text.lstrip().startswith("<") else f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
    )
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in weights.items())
    return model


def run(model, feeds, optimise=False):
    """{output name: array} for a path or a ModelProto."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds), strict=True))


def noise(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def photo(height, width):
    """Noise, which shows any shift of a resize."""
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def picture_model(size="H, W", opset=18):
    """It gives its picture back."""
    text = f"g (float[N, 3, {size}] x) => (float[N, 3, {size}] y) {{ y = Conv(x, w) }}"
    return parse(text, opset, w=np.eye(3, dtype=np.float32)[..., None, None])
