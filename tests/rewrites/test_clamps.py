"""`relu1` and `clip`, which share a matcher."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from contract import count, hold, operators, reasons
from support import parse

import mowork
from mowork.graph.provenance import origin

BOUNDS = "float hi = {1}, float lo = {-1}"


def clamp(body, constants=BOUNDS, inputs="", outputs="float[N, 4] y", **settings):
    return parse(f"g (float[N, 4] x{inputs}) => ({outputs}) <{constants}> {{ {body} }}", **settings)


def test_the_clip_keeps_the_output_name_and_the_bounds_go():
    bench = hold(clamp("m = Min(x, hi) c = Max(m, lo) y = Neg(c)"), "relu1")
    clip, _ = bench.state.history.current.graph
    assert (clip.op_type, clip.outputs[0].name, origin(clip).label) == ("Clip", "c", "Relu1")
    assert {"hi", "lo"}.isdisjoint(tensor.name for tensor in bench.proto().graph.initializer)
    assert [str(cause) for cause in bench.diff().causes] == ["Min + Max became Relu1"]


@pytest.mark.parametrize("opset", [8, 10, 11, 12, 21])
@pytest.mark.parametrize("kind", ["float", "float16"])
def test_nan_infinity_and_signed_zero_come_out_as_before(kind, opset):
    dtype = np.dtype({"float": "float32"}.get(kind, kind))
    text = f"g ({kind}[N] x) => ({kind}[N] y) {{ m = Max(lo, x) y = Min(m, hi) }}"
    model = parse(text, opset, hi=dtype.type(1), lo=dtype.type(-1))
    x = np.tile(np.array([np.nan, np.inf, -np.inf, -0.0, 1, -1], dtype), 7)
    assert count(hold(model, "relu1", feeds=[{"x": x}]), "relu1") == 1


@pytest.mark.parametrize("kind", ["int8", "uint8", "int32", "uint32", "int64", "uint64", "double"])
def test_clip_keeps_the_type(kind):
    text = f"g ({kind}[N, 9] x) => ({kind}[N, 9] y) <{kind} a = {{1}}, {kind} b = {{3}}>"
    assert operators(hold(parse(text + "{ m = Min(x, b) y = Max(m, a) }", 12), "clip")) == ["Clip"]


@pytest.mark.parametrize(
    ("kind", "opset", "reason"),
    [("double", 11, "float64 before opset 12"), ("int16", 13, "no Clip for int16")],
)
def test_types_that_the_runtime_cannot_clip(kind, opset, reason):
    text = f"g ({kind}[4] x) => ({kind}[4] y) <{kind} a = {{-1}}, {kind} b = {{1}}>"
    bench = mowork.Workbench(parse(text + "{ m = Min(x, b) y = Max(m, a) }", opset)).enable("relu1")
    assert reason in reasons(bench, "relu1")
    assert not bench.diff()


@pytest.mark.parametrize(
    ("constants", "body", "reason"),
    [
        ("float hi = {6}, float lo = {-1}", "", "the upper bound is 6, not 1"),
        ("float hi = {1.0000001}, float lo = {-1}", "", "the upper bound is 1.0000001, not 1"),
        ("float hi = {1}, float lo = {0}", "", "the lower bound is 0, not -1"),
        ("float hi = {-1}, float lo = {1}", "", "the lower bound, 1, is above the upper bound, -1"),
        ("float[4] hi = {1, 1, 1, 2}, float lo = {-1}", "", "the upper bound is not the same number"),
        ("float hi = {nan}, float lo = {-1}", "", "the upper bound is not the same number"),
        (BOUNDS, "m = Min(x, hi) y = Min(m, lo)", "both nodes are a Min"),
        (BOUNDS, "l = Neg(hi) m = Min(x, hi) y = Max(m, l)", "fold-constants"),
        (BOUNDS, "l = Neg(x) m = Min(x, hi) y = Max(l, m)", "the lower bound is computed while"),
        (BOUNDS + ", float z = {0}", "m = Min(x, hi) y = Max(m, lo, z)", "the lower bound is 0, not -1"),
        (BOUNDS, "y = Max(x, lo)", "no Min feeds a Max"),
    ],
)
def test_near_misses_say_why(constants, body, reason):
    bench = hold(clamp(body or "m = Min(x, hi) y = Max(m, lo)", constants), "relu1")
    assert count(bench, "relu1") == 0
    assert reason in reasons(bench, "relu1")


def test_a_default_is_no_bound_until_it_is_frozen():
    model = clamp("m = Min(hi, x) y = Max(m, lo)", inputs=", float hi")
    bench = hold(model, "relu1")
    assert "cleanup(freeze_inputs=True)" in reasons(bench, "relu1")
    assert operators(bench.enable("cleanup", freeze_inputs=True)) == ["Clip"]


@pytest.mark.parametrize("lower", ["Neg(hi)", "CastLike(whole, x)"])
def test_computed_bounds_fuse_once_they_are_folded(lower):
    model = clamp(f"l = {lower} m = Min(x, hi) y = Max(m, l)", "float hi = {1}, int64 whole = {-1}")
    assert operators(hold(model, "relu1", "fold-constants")) == ["Clip"]


@pytest.mark.parametrize(
    ("body", "outputs", "expected"),
    [
        ("t = Transpose(m) y = Max(t, lo)", "float[4, N] y", ["Transpose", "Clip"]),
        ("s = Transpose(m) t = Transpose(s) y = Max(lo, t)", "float[N, 4] y", ["Transpose"] * 2 + ["Clip"]),
        ("t = Transpose(m) y = Max(t, lo)", "float[4, N] y, float[4, N] t", ["Min", "Transpose", "Clip"]),
        ("t = Transpose(m) y = Max(t, lo)", "float[4, N] y, float[N, 4] m", ["Min", "Transpose", "Clip"]),
        ("y = Max(m, lo) z = Max(lo, m)", "float[N, 4] y, float[N, 4] z", ["Clip", "Clip"]),
        ("y = Max(m, m, lo)", "float[N, 4] y", ["Clip"]),
        ("n = Neg(x) y = Max(n, lo, m)", "float[N, 4] y", ["Neg", "Clip", "Max"]),
    ],
)
def test_what_lies_between_and_beside(body, outputs, expected):
    assert operators(hold(clamp("m = Min(x, hi) " + body, outputs=outputs), "relu1")) == expected


def test_a_third_operand_of_the_first_node_is_kept():
    model = clamp("m = Min(x, hi, z) y = Max(m, lo)", inputs=", float[N, 1] z")
    assert operators(hold(model, "relu1")) == ["Min", "Clip"]


@pytest.mark.parametrize(
    ("x", "upper", "lower", "y", "expands"),
    [
        ("N, 4", (1,), (1, 1), "N, 4", 0),
        ("N, 4", (4,), (), "N, 4", 0),
        ("N, 1", (), (4,), "N, 4", 1),
        ("N, 4", (3, 1), (), "3, 4", 1),
        ("N, 4", (1, 1, 1), (2, 1, 1, 1), "2, 1, N, 4", 2),
    ],
)
def test_bounds_that_broadcast(x, upper, lower, y, expands):
    bounds = {"hi": np.ones(upper, np.float32), "lo": -np.ones(lower, np.float32)}
    model = parse(f"g (float[{x}] x) => (float[{y}] y) {{ m = Min(x, hi) y = Max(m, lo) }}", **bounds)
    assert operators(hold(model, "relu1")) == ["Expand"] * expands + ["Clip"]


def test_a_pair_that_straddles_a_body_and_a_shadowed_bound():
    model = clamp(
        """m = Min(x, hi)
        y = If(flag) <
          then_branch = a () => (float[N, 4] t) { t = Max(m, lo) },
          else_branch = b () => (float[N, 4] e) <float lo = {-2}> { e = Max(m, lo) }>""",
        inputs=", bool flag",
    )
    bench = mowork.Workbench(model).enable("relu1")
    assert (count(bench, "relu1"), reasons(bench, "relu1")) == (1, "the lower bound is -2, not -1")
    onnx.checker.check_model(bench.proto(), full_check=True)


def test_a_loop_input_that_shadows_a_bound_is_no_constant():
    model = clamp(
        """y = Loop(three, yes, x) <body = b (int64 i, bool go, float[N, 4] hi) => (bool on, float[N, 4] c) {
             on = Identity(go) m = Min(x, hi) c = Max(m, lo) }>""",
        BOUNDS + ", int64 three = {3}, bool yes = {1}",
    )
    assert "the upper bound is an input" in reasons(hold(model, "relu1"), "relu1")


FUNCTION = """<ir_version: 8, opset_import: ["": 17, "local": 1]>
g (float[N, 4] x) => (float[N, 4] y, float[N, 4] z) {{
    y = local.F <top = 1.0, order = [0, 1]> (x)
    z = local.F <top = 3.0, order = [0, 1]> (x)
}}
<domain: "local", opset_import: ["": 17]>
F <top, order> (a) => (b) {{
    hi = Constant <value_float {top}> ()
    lo = Constant <value_float = -1.0> ()
    m = Min(a, hi)
    t = Transpose <perm: ints = @order> (m)
    b = Max(t, lo)
}}"""


def test_a_bound_from_a_function_attribute_differs_by_call():
    bench = hold(parse(FUNCTION.format(top=": float = @top")), "clip")
    assert "attribute of the function" in reasons(bench, "clip")


def test_a_function_keeps_the_attributes_that_it_passes_on():
    assert count(hold(parse(FUNCTION.format(top="= 1.0")), "relu1"), "relu1") == 1


def test_a_namesake_from_another_domain_is_not_a_min():
    text = """<ir_version: 8, opset_import: ["": 17, "other": 1]>
    g (float[4] x) => (float[4] y) <float hi = {1}, float lo = {-1}> { m = other.Min(x, hi) y = Max(m, lo) }"""
    assert count(mowork.Workbench(parse(text)).enable("relu1"), "relu1") == 0


def test_clip_names_relu6_and_takes_open_ends():
    model = clamp(
        "a = Max(x, zero) b = Min(a, six) c = Neg(b) d = Min(c, top) y = Max(d, low)",
        "float zero = {0}, float six = {6}, float top = {inf}, float low = {-2.5}",
    )
    causes = [str(cause) for cause in hold(model, "clip").diff().causes]
    assert causes == ["Max + Min became Relu6", "Min + Max became Clip"]


def test_no_weight_is_read_but_the_bounds(monkeypatch):
    model = clamp("p = MatMul(x, w) m = Min(p, hi) y = Max(m, lo)", w=np.eye(4, dtype=np.float32))
    bench, sizes, read = mowork.Workbench(model), set(), ir.Tensor.numpy
    monkeypatch.setattr(ir.Tensor, "numpy", lambda tensor: sizes.add(tensor.size) or read(tensor))
    assert count(bench.enable("relu1"), "relu1") == 1
    assert sizes == {1}


def test_many_refusals_for_one_reason_are_listed_once():
    pairs = " ".join(f"m{i} = Min(v{i}, x) v{i + 1} = Max(m{i}, x) r{i} = Neg(v{i})" for i in range(20))
    bench = mowork.Workbench(clamp(f"v0 = Neg(x) {pairs} y = Neg(v20)"))
    assert len(bench.matches("clip")) <= 2
