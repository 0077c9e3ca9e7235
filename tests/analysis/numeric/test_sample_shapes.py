"""Sizes from the sample's run, where inference has none."""

import base64
import gzip
import re

import numpy as np
import onnx
from support import parse

from mowork import Workbench
from mowork.cli import main
from mowork.runtime import Session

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


def test_one_run_gives_the_shapes_of_both_sides_and_the_cost(monkeypatch):
    steps = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(40))
    text = f"g (float[N, 4] x) => (float[2, M] y) {{ at = NonZero(x) t0 = Cast<to = 1>(at) {steps}"
    bench = Workbench(parse(f"{text} same = Identity(t40) y = Abs(same) }}"), X).enable("cleanup")
    result, runs, run = bench.compare(search=False), [], Session.run
    monkeypatch.setattr(Session, "run", lambda *arguments: runs.append(1) or run(*arguments))
    before, after = result.sample_shapes().values()
    assert before["same"] == before["y"] == after["y"] == after["t7"] == (2, 12) and "same" not in after
    profile = bench.profile(seconds=0)
    assert profile.before.flops == profile.after.flops >= 41 * 24
    assert len(runs) == 1
