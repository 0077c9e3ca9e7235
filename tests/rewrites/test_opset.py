"""Converting the opset, judged by the onnx checker and plain ONNX Runtime."""

import numpy as np
import onnx
import pytest
from contract import agree, operators, random_feeds, reasons
from support import SOUND_TRAPS, TRAPS, noise, parse, run

from mowork import MoworkError, Workbench


def convert(model, version):
    bench = Workbench(model).enable("opset", version=version)
    result = bench.proto()
    assert bench.matches("opset").applied, bench.matches("opset")
    assert bench.state.history.current.opset() == version
    onnx.checker.check_model(result, full_check=True)
    feeds = random_feeds(result, 2)
    agree(run(model, feeds), run(result, feeds), 1e-6)
    assert bench.compare().verdict in ("identical", "close"), bench.compare()
    return bench


def test_only_the_nodes_that_must_change_do_and_they_keep_their_names():
    body = (
        "m = MatMul(x, w) [a] p = ReduceMean<axes = [1]>(m) [b] q = ReduceMean<axes = [0]>(m) y = Add(p, q)"
    )
    model = parse(f"g (float[N, 40] x) => (float[N, 40] y) {{ {body} }}", w=noise(40, 40))
    bench = convert(model, 20)
    diff, history = bench.diff(), bench.state.history
    assert ([node.name for node in diff.changed], diff.added, diff.removed) == (["a", "b"], [], [])
    assert diff.interface == ["Opset 17 became 20"] and len(bench.matches("opset")) == 1
    assert [name for node in bench.proto().graph.node for name in node.output] == ["m", "p", "q", "y"]
    assert history.current.value("w").const_value is history.original.value("w").const_value
    assert not convert(bench.proto(), 17).diff().added


@pytest.mark.parametrize(
    ("opset", "version", "body", "made"),
    [
        (11, 13, "s = Softmax<axis = 1>(x) y = Neg(s)", "Softmax"),
        (9, 13, "u = Upsample(x, scales) y = Neg(u)", "Resize"),
        (9, 17, "c = Clip<min = -1.0, max = 1.0>(x) y = Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1]>(c)", "Pad"),
        (
            11,
            18,
            "y = If(go) <then_branch = a () => (float[A, B, C, D] p) { p = ReduceSum<axes = [1]>(x) },"
            "else_branch = b () => (float[A, B, C, D] q) { q = Neg(x) }>",
            "ReduceSum",
        ),
    ],
)
def test_nodes_that_the_converter_rebuilds(opset, version, body, made):
    weights = {"scales": np.float32([1, 1, 2, 2]), "go": np.array(True)}
    bench = convert(
        parse(f"g (float[N, 2, 3, 3] x) => (float[A, B, C, D] y) {{ {body} }}", opset, 6, **weights), version
    )
    assert made in operators(bench) and "Neg" not in [node.op_type for node in bench.diff().changed]


def test_weights_stay_constant_when_the_ir_version_rises():
    model = parse("g (float[N, 3] x, float[3] w) => (float[N, 3] y) { y = Add(x, w) }", 8, 3, w=noise(3))
    assert [value.name for value in convert(model, 17).proto().graph.input] == ["x"]


@pytest.mark.parametrize("trap", SOUND_TRAPS)
def test_a_trap_is_converted_rightly_or_refused(trap):
    bench = Workbench(TRAPS / trap).enable("opset", version=21)
    assert not bench.state.history.steps[0].error
    if bench.matches("opset").applied:
        onnx.checker.check_model(bench.proto(), full_check=True)
        assert bench.compare().verdict in ("identical", "close"), bench.compare()
    else:
        assert "convert" in reasons(bench, "opset") or "has opset 21" in reasons(bench, "opset")


@pytest.mark.parametrize(
    ("body", "opset", "version", "words"),
    [
        ("y = Gelu(x)", 20, 17, "opset 17 has no Gelu"),
        ("y = ReduceMean(x, axes)", 18, 17, "onnx's converter cannot take"),
        ("y = Neg(x)", 17, 17, "give another `version`"),
    ],
)
def test_refusals(body, opset, version, words):
    model = parse(f"g (float[2, 3] x, int64[1] axes) => (float[A, B] y) {{ {body} }}", opset)
    bench = Workbench(model).enable("opset", version=version)
    assert words in reasons(bench, "opset") and not bench.diff()


def test_a_version_that_does_not_exist_is_an_error():
    with pytest.raises(MoworkError, match="not 99"):
        Workbench().enable("opset", version=99)


@pytest.mark.parametrize("version", [11, 13, 14])
def test_operators_that_the_converter_cannot_take_down(version):
    text = """g (float[2, 3] x) => (float[2, 3] y, int64[N] size) {
        i = Identity(x)  n = BatchNormalization<training_mode = 0>(i, v, v, v, v)
        y = Pow(n, two)  size = Shape<start = 0>(y) }"""
    weights, feeds = {"v": np.float32([1, 2, 3]), "two": np.float32(2)}, {"x": noise(2, 3)}
    model = parse(text, **weights)
    bench = Workbench(model).enable("opset", version=version)
    result = bench.proto()
    assert [(entry.domain, entry.version) for entry in result.opset_import] == [("", version)]
    onnx.checker.check_model(result, full_check=True)
    np.testing.assert_equal(run(result, feeds), run(model, feeds))
    assert bench.compare().verdict == "identical"
    sliced = Workbench(parse(text.replace("start = 0", "start = 1"), **weights))
    assert not sliced.enable("opset", version=version).matches("opset").applied
