"""Sizes from the sample's run, where inference has none."""

import base64
import gzip
import re

import numpy as np
import onnx
from support import parse

from mowork import Workbench
from mowork.cli import main

MODEL = parse(
    "g (float[N, 4] x) => (float[2, M] y) { r = Relu(x) at = NonZero(r) f = Cast<to = 1>(at) y = Neg(f) }"
)
X = {"x": np.ones((3, 4), np.float32)}


def test_they_are_marked_and_leave_the_inferred_sizes_and_the_layout_alone():
    bench = Workbench(MODEL, X)
    plain, sized = bench.svg(), bench.svg(sizes=True)
    assert "int64 2×?" in plain and "on the sample" not in plain
    assert "int64 2×[12]" in sized and "float32 N×4" in sized and "size on the sample" in sized
    assert "2×[4]" in bench.set_sample({"x": X["x"][:1]}).svg(sizes=True)


def test_nothing_is_measured_where_inference_knows_every_size():
    assert Workbench(parse("g (float[N] x) => (float[N] y) { y = Neg(x) }")).compare().sample_shapes() is None


def test_the_command_line_and_the_report_have_them(tmp_path):
    onnx.save(MODEL, source := str(tmp_path / "model.onnx"))
    assert main(["draw", source, "--sizes", "-o", str(tmp_path / "graph.dot")]) == 0
    assert re.search(r"2×\[\d+\]", (tmp_path / "graph.dot").read_text())
    page = Workbench(MODEL, X).enable("cut", outputs="f").report(tmp_path / "report.html").read_text()
    packed = b"".join(gzip.decompress(base64.b64decode(text)) for text in re.findall(r"H4sI[\w+/=]+", page))
    assert b"[12]" in packed and b"on_sample" in packed
