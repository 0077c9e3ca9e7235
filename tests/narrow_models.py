"""Small models, and their float16 and int8 copies as ONNX Runtime's own tools make them."""

import copy
import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from support import noise, parse


def named(text, **weights):
    """Each node is named n_ and its first output."""
    model = parse(text, **{key: np.asarray(w, np.float32) for key, w in weights.items()})
    for node in model.graph.node:
        node.name = f"n_{node.output[0]}"
    return model


MLP = named(
    "g (float[N, 32] x) => (float[N, 32] y) { h = MatMul(x, a) r = Tanh(h) y = MatMul(r, b) }",
    a=noise(32, 32, seed=1) * 0.2,
    b=noise(32, 32, seed=2) * 0.2,
)
NORM = named(
    """g (float[N, 32] x) => (float[N, 32] y) {
        h = MatMul(x, w) square = Mul(h, h) m = ReduceMean<axes = [-1]>(square) r = Sqrt(m) n = Div(h, r)
        y = MatMul(n, u) }""",
    w=noise(32, 32, seed=1) * 70,
    u=noise(32, 32, seed=2) * 0.1,
)
HEAD = named(
    """g (float[1, 3, 16, 16] x) => (float[1, 6, 16, 16] y) {
        c = Conv(x, w) r = Relu(c) cb = Conv(r, wb) sb = Sigmoid(cb) box = Mul(sb, side)
        cs = Conv(r, ws) score = Sigmoid(cs) y = Concat<axis = 1>(box, score) }""",
    w=noise(8, 3, 1, 1, seed=1) * 0.5,
    wb=noise(4, 8, 1, 1, seed=2) * 0.5,
    ws=noise(2, 8, 1, 1, seed=3),
    side=640,
)
CLASSIFIER = named(
    """g (float[1, 3, 16, 16] x) => (float[1, 10] y) {
        c = Conv(x, w, b) r = Relu(c) d = Conv(r, v) s = Relu(d) p = GlobalAveragePool(s) f = Flatten(p)
        y = Gemm<transB = 1>(f, u) }""",
    w=noise(8, 3, 3, 3, seed=1) * 0.2,
    b=noise(8, seed=4) * 0.1,
    v=noise(24, 8, 3, 3, seed=2) * 0.2,
    u=noise(10, 24, seed=3),
)
ROWS, PICTURE = {"x": noise(8, 32)}, {"x": np.abs(noise(1, 3, 16, 16))}


def halved(model, **options):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    converted = ir.from_proto(convert_float_to_float16(copy.deepcopy(model), **options))
    converted.graph.sort()
    return ir.to_proto(converted)


def quantised(model, feeds=None, **options):
    """Static with feeds to calibrate on, and dynamic without."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        left = iter([feeds])

        def get_next(self):
            return next(self.left, None)

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, source := Path(folder, "float.onnx"))
        if feeds:
            quantization.quantize_static(source, Path(folder, "int8.onnx"), Reader(), **options)
        else:
            quantization.quantize_dynamic(source, Path(folder, "int8.onnx"), **options)
        logging.disable(logging.NOTSET)
        return onnx.load(Path(folder, "int8.onnx"))


def scaled(model, weight, factor):
    model = copy.deepcopy(model)
    tensor = next(each for each in model.graph.initializer if each.name == weight)
    values = onnx.numpy_helper.to_array(tensor)
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(values * factor, values.dtype), weight))
    return model


def anonymous(model):
    """With every name changed, but for the inputs' and outputs'."""
    model = ir.from_proto(copy.deepcopy(model))
    for index, node in enumerate(model.graph):
        node.name = f"node{index}"
        for value in node.outputs:
            value.name = value.name if value.is_graph_output() else f"t{index}_{value.index()}"
    return ir.to_proto(model)
