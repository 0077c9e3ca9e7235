"""`simplify` as a whole, and the rules that it is made of."""

import numpy as np
import onnx
import pytest
from contract import SAME_CALLER, agree, hold, operators, random_feeds, reasons
from random_exports import random_export
from support import noise, parse, run

import mowork
from mowork.cli import main

CONSTANTS = {
    **{f"i{n}": np.array([n]) for n in range(5)},
    "zero": np.array(0),
    "last": np.array([-1]),
    "end": np.array([2**63 - 1]),
    "rows": np.array([-1, 4]),
    "flat": np.array([-1, 24]),
    "stacked": np.array([-1, 3, 4]),
    "own": np.array([-1, 2, 3, 4]),
    "turned": np.array([-1, 2, 4, 3]),
    "border": np.array([0, 0, 1, 1, 0, 0, 1, 1]),
    "shifted": np.array([0, 0, 1, 0, 0, 0, -1, 0]),
    "one": np.float32(1),
    "six": np.float32(6),
    "ones": np.ones((5, 1, 1, 1, 1), np.float32),
    "W": noise(2, 2, 3, 3),
    "k": noise(2, 1, 1),
    "M": noise(4, 4),
    "b": noise(4),
}


def graph(body, rank=4, inputs="float[N, 2, 3, 4] x", opset=17):
    used = {key: array for key, array in CONSTANTS.items() if f" {key}," in body or f" {key})" in body}
    return parse(f"g ({inputs}) => (float[{', '.join('?' * rank)}] y) {{ {body} }}", opset, **used)


SWAP = "Transpose <perm = [0, 1, 3, 2]>"
BATCH = "s = Shape(x) n = Gather(s, zero) l = Unsqueeze(n, i0)"


@pytest.mark.parametrize(
    ("rewrite", "rank", "body", "left"),
    [
        ("fold-shapes", 3, f"{BATCH} t = Concat <axis = 0> (l, i4, last) y = Reshape(x, t)", "Reshape"),
        ("fold-shapes", 1, f"{BATCH} y = ConstantOfShape(l)", "Shape Gather ConstantOfShape"),
        (
            "fold-shapes",
            4,
            "r = Relu(x) s = Shape(x) t = Shape(r) a = ConstantOfShape(s) y = Expand(a, t)",
            "Shape ConstantOfShape Expand",
        ),
        (
            "merge-repeats",
            4,
            "a = Add(x, k) c = Add( k, x) d = Exp(a) e = Exp(c) y = Sub(d, e)",
            "Add Exp Sub",
        ),
        ("merge-repeats", 4, "a = Sub(x, k) c = Sub( k, x) y = Mul(a, c)", "Sub Sub Mul"),
        ("merge-repeats", 4, "a = Elu(x) c = Elu <alpha = 2.0> (x) y = Sub(a, c)", "Elu Elu Sub"),
        ("merge-reshapes", 2, "a = Reshape(x, rows) c = Unsqueeze(a, i0) y = Reshape(c, flat)", "Reshape"),
        ("merge-reshapes", 4, "a = Unsqueeze(x, i1) c = Squeeze(a, i1) y = Neg(c)", "Neg"),
        ("merge-reshapes", 6, "a = Unsqueeze(x, i1) y = Unsqueeze(a, last)", "Unsqueeze"),
        (
            "merge-reshapes",
            4,
            "a = Reshape(x, stacked) c = Transpose <perm = [0, 2, 1]> (a) y = Reshape(c, turned)",
            "Transpose",
        ),
        ("merge-reshapes", 4, f"a = Reshape(x, turned) y = {SWAP}(a)", "Reshape Transpose"),
        ("merge-reshapes", 4, f"a = {SWAP}(x) c = Mul(a, k) d = Relu(c) y = {SWAP}(d)", "Mul Relu"),
        ("merge-reshapes", 4, f"a = {SWAP}(x) c = Softmax(a) y = {SWAP}(c)", "Transpose Softmax Transpose"),
        ("merge-reshapes", 4, "a = Slice(x, i1, i3, i2) y = Slice(a, i1, end, i2)", "Slice"),
        ("merge-reshapes", 4, "a = Slice(x, i0, i4, i3) y = Neg(a)", "Neg"),
        ("merge-reshapes", 4, "a = Slice(x, i0, i4, i0) y = Neg(a)", "Slice Neg"),
        ("merge-reshapes", 4, "a = Pad(x, shifted) y = Neg(a)", "Pad Neg"),
        ("merge-reshapes", 4, "a, c = Split <axis = 3> (x) d = Concat <axis = -1> (a, c) y = Neg(d)", "Neg"),
        (
            "merge-reshapes",
            4,
            "a = Neg(x) c = Concat <axis = 1> (a, x) d, e = Split <axis = 1> (c) y = Sub(d, e)",
            "Neg Sub",
        ),
        (
            "merge-reshapes",
            4,
            "a = ReduceMax <axes = [1], keepdims = 0> (x) y = Unsqueeze(a, i1)",
            "ReduceMax",
        ),
        (
            "merge-reshapes",
            4,
            "two = Constant <value_int = 2> () q = SplitToSequence <axis = 3> (x, two) a = SequenceAt(q, zero) "
            "back = Constant <value_int = -1> () c = SequenceAt(q, back) y = Sub(a, c)",
            "Split Sub",
        ),
        ("algebra", 4, "a = Mul( one, x) y = Neg(a)", "Neg"),
        ("algebra", 5, "a = Mul(x, ones) y = Neg(a)", "Mul Neg"),
        ("algebra", 4, "a = Div( one, x) y = Neg(a)", "Div Neg"),
        ("algebra", 4, "a = Cast <to = 11> (x) c = Cast <to = 1> (a) y = Neg(c)", "Neg"),
        ("algebra", 4, "a = Cast <to = 6> (x) c = Cast <to = 1> (a) y = Neg(c)", "Cast Cast Neg"),
        ("algebra", 4, "s = Shape(x) a = Expand( k, s) y = Add(x, a)", "Add"),
        ("algebra", 4, "s = Shape(x) a = Expand( k, s) y = Add(a, b)", "Shape Expand Add"),
        ("algebra", 4, "a = Less(x, one) c = Not(a) y = Where(c, x, six)", "Less Where"),
        (
            "algebra",
            5,
            "a = NonZero( b) c = Cast <to = 6> (a) y = Gather <axis = 3> (x, c)",
            "NonZero Gather",
        ),
        ("algebra", 4, "a = Relu(x) y = Clip(a, one, six)", "Clip"),
        ("fuse-layers", 4, "a = Pad(x, border) c = Conv(a, W) d = Mul(c, k) y = Sub( k, d)", "Conv"),
        ("fuse-layers", 4, "a = Pad(x, border, one) y = Conv(a, W)", "Pad Conv"),
        ("fuse-layers", 4, "a = Mul(x, k) c = Add(a, k) y = Conv(c, W)", "Conv"),
        ("fuse-layers", 4, "a = Add(x, k) y = Conv <pads = [1, 1, 1, 1]> (a, W)", "Add Conv"),
        ("fuse-layers", 4, "a = Conv <pads = [1, 1, 1, 1]> (x, W) y = Add(a, b)", "Conv Add"),
        ("fuse-layers", 4, "a = Pad(x, border) y = AveragePool <kernel_shape = [2, 2]> (a)", "AveragePool"),
        ("fuse-layers", 4, "a = Pad(x, border) y = MaxPool <kernel_shape = [2, 2]> (a)", "Pad MaxPool"),
        (
            "fuse-layers",
            4,
            "r = Relu(x) a = Pad(r, border) y = MaxPool <kernel_shape = [2, 2]> (a)",
            "Relu MaxPool",
        ),
        ("fuse-layers", 2, "a = Reshape(x, rows) c = MatMul(a, M) y = Add(c, b)", "Reshape Gemm"),
        ("fuse-layers", 4, "c = MatMul(x, M) d = Add(c, b) y = Mul(d, b)", "MatMul Add"),
        (
            "fuse-layers",
            4,
            "a = Reshape(x, stacked) c = MatMul(a, M) d = Add(c, b) y = Reshape(d, own)",
            "Reshape Gemm Reshape",
        ),
    ],
)
def test_what_a_rule_leaves(rewrite, rank, body, left):
    assert operators(hold(graph(body, rank), rewrite)) == left.split()


def test_a_refusal_says_why():
    bench = hold(graph("a = Add(x, k) y = Conv <pads = [1, 1, 1, 1]> (a, W)"), "fuse-layers")
    assert "zeros at the border" in reasons(bench, "fuse-layers")


def test_random_numbers_are_drawn_twice():
    model = graph("a = RandomNormalLike(x) c = RandomNormalLike(x) y = Sub(a, c)")
    assert not mowork.Workbench(model).simplify().diff()


def test_a_reshape_still_takes_an_empty_batch():
    body = f"{BATCH} m = Gather(s, i1) p = Mul(m, i2) t = Concat <axis = 0> (l, p, i2) y = Reshape(x, t)"
    hold(graph(body, 3, "float[N, S, 4] x"), *SAME_CALLER, feeds=[{"x": noise(0, 3, 4)}])


def test_a_body_is_probed_with_equal_values_for_tensors_found_equal():
    body = """a = Mul(x, one) y = If(flag) <
        then_branch = t () => (float[?, ?, ?, ?] u) { c = Mul(a, one) u = Add(c, x) },
        else_branch = e () => (float[?, ?, ?, ?] v) { v = Neg(x) }>"""
    assert operators(hold(graph(body, inputs="float[N, 2, 3, 4] x, bool flag"), "algebra")).count("Mul") == 0


FED_BACK = f"""a = {SWAP}(x) s = Shape(a) c = Gather(s, i1) two = Equal(c, i2) y = If(two) <
    then_branch = t () => (float[?, ?, ?, ?] u) {{ d = Mul(a, one) e = {SWAP}(d) u = Relu(e) }},
    else_branch = f () => (float[?, ?, ?, ?] v) {{ v = Neg(x) }}>"""


def test_later_rewrites_feed_earlier_ones():
    bench = hold(graph(FED_BACK), "algebra", "fold-constants", "cleanup")
    assert operators(bench) == ["Relu"]
    assert list(bench.state.history.timeline) == ["fold-constants", "algebra", "cleanup"]
    assert [node.op_type for node in bench.diff("cleanup").removed] == ["Transpose"] * 2
    site = bench.matches("cleanup").applied[0]
    assert operators(bench.disable_match("cleanup", site)) == ["Transpose", "Transpose", "Relu"]


def test_simplify_is_one_change_that_keeps_the_settings():
    bench = mowork.Workbench(graph(FED_BACK)).enable("fold-constants", max_growth=5)
    assert bench.simplify() is bench
    assert [entry.name for entry in bench.recipe] == list(SAME_CALLER)
    assert bench.recipe.get("fold-constants").parameters == {"max_growth": 5}
    assert "changed nothing" not in repr(bench.compare())
    assert len(bench.undo().recipe) == 1


def test_the_command_line_simplifies(tmp_path, capsys):
    source, target = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(graph(FED_BACK), source)
    assert main(["rewrite", str(source), "--simplify", "--strict", "-o", str(target)]) == 0
    assert [node.op_type for node in onnx.load(target).graph.node] == ["Relu"]
    assert capsys.readouterr().err == ""


def test_a_constant_resize_folds():
    text = """g (float[1, 4, 4, 4] x) => (float[1, 4, 4, 4] y) {
        r = Resize <keep_aspect_ratio_policy = "stretch"> (p, , , size) y = Add(x, r) }"""
    model = parse(text, 20, p=noise(1, 4, 8, 8), size=[1, 4, 4, 4])
    assert operators(hold(model, "fold-constants")) == ["Add"]


@pytest.mark.parametrize(("rows", "left"), [(8, ["Add"]), (200, ["Gather", "Add"])])
def test_a_table_is_stored_if_it_is_small_beside_the_weights(rows, left):
    text = f"g (float[{rows}, 64] x) => (float[{rows}, 64] y, float[256, 64] W) {{ t = Gather(T, at) y = Add(x, t) }}"
    model = parse(text, T=noise(2, 64), at=np.arange(rows) % 2, W=noise(256, 64))
    assert operators(hold(model, "fold-constants")) == left


@pytest.mark.parametrize(
    ("between", "settings", "left"),
    [
        ("Identity(x)", {}, ["Identity", "Conv"]),
        ("Sub(x, mean)", {}, ["Sub", "Conv"]),
        ("Sub(x, mean)", {"reverse_channels": True, "dtype": "float64"}, ["Cast", "Gather", "Sub", "Conv"]),
    ],
)
def test_a_new_layout_leaves_no_transposes_that_cancel(between, settings, left):
    text = f"""g (float[1, 8, 8, 3] x) => (float[1, 4, 8, 8] y) {{
        a = {between} t = Transpose <perm = [0, 3, 1, 2]> (a) y = Conv(t, w) }}"""
    model = parse(text, w=noise(4, 3, 1, 1), mean=noise(3))
    assert operators(hold(model, "input-format", layout="NCHW", **settings)) == left


@pytest.mark.parametrize("seed", range(40))
def test_a_random_export(seed):
    model = random_export(seed)
    bench = mowork.Workbench(model)
    original, result = bench.proto(), bench.simplify().proto()
    assert not any(step.error for step in bench.state.history.steps)
    onnx.checker.check_model(result, full_check=True)
    for feeds in (random_feeds(original, batch) for batch in (1, 3)):
        agree(run(original, feeds), run(result, feeds), 1e-4)
    assert not mowork.Workbench(result).simplify().diff()
    assert bench.compare().verdict in ("identical", "close"), bench.compare()


def test_repeats_merge_only_if_their_large_weights_agree_to_the_end():
    weights = {key: noise(16, 16) for key in ("u", "v", "w")}
    weights["v"][-1, -1] += 1
    text = """g (float[N, 16] x) => (float[N, 16] y) {
        a = MatMul(x, u)  b = MatMul(x, v)  c = MatMul(x, w)  y = Sum(a, b, c)
    }"""
    bench = hold(parse(text, **weights), "merge-repeats")
    assert list(bench.proto().graph.node[-1].input) == ["a", "b", "a"]
