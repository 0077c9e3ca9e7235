import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from contract import count, hold, operators, reasons
from support import noise, parse, run

import mowork

FOLD = "fold-constants"


def graph(body, constants="", inputs="float[N, 4] x", outputs="float[N, 4] y", **settings):
    constants = f"<{constants}>" if constants else ""
    return parse(f"g ({inputs}) => ({outputs}) {constants} {{ {body} }}", **settings)


def ints(*numbers):
    return np.array(numbers, np.int64)


def test_a_chain_is_one_site_and_its_result_keeps_its_name():
    bench = hold(graph("a = Transpose(w) b = Mul(a, a) y = MatMul(x, b)", w=noise(4, 4)), FOLD)
    assert [tensor.name for tensor in bench.proto().graph.initializer] == ["b"]
    assert [str(cause) for cause in bench.diff().causes] == ["Transpose + Mul became a constant"]


def test_results_that_are_read_in_several_places():
    body = "a, b = Split(w) c = Neg(a) z = Abs(c) d = Add(x, a) e = Add(d, c) y = Add(e, b)"
    bench = hold(graph(body, outputs="float[N, 4] y, float[4] z", w=noise(8)), FOLD)
    assert operators(bench) == ["Constant", "Add", "Add", "Add"]


def test_sizes_that_depend_on_computed_values():
    body = """n = Add(two, two) r = Range(zero, n, one) f = Cast <to = 1> (r) k = NonZero(f)
        s = Shape(k) g = ConstantOfShape <value = float[1] {2}> (s) t = ReduceSum(g) u = Add(f, t) y = Add(x, u)"""
    model = graph(body, "int64 zero = {0}, int64 one = {1}, int64 two = {2}")
    assert operators(hold(model, FOLD)) == ["Add"]


@pytest.mark.parametrize(("ir_version", "opset"), [(3, 8), (4, 9), (7, 11), (10, 21)])
def test_old_and_new_models(ir_version, opset):
    inputs = "float[N, 4] x" + ", float[2, 2, 2] w" * (ir_version < 4)
    body = "s = Softmax <axis = 1> (w) n = Shape(s) t = ReduceSum <keepdims = 0> (s) y = Add(x, t)"
    model = graph(
        body, "", inputs, "float[N, 4] y, int64[3] n", opset=opset, ir_version=ir_version, w=noise(2, 2, 2)
    )
    assert set(operators(hold(model, FOLD))) <= {"Add", "Constant", "Identity"}


def test_constant_nodes_become_initializers():
    bench = hold(graph("k = Constant <value_float = 2.0> () y = Mul(x, k)"), FOLD)
    assert operators(bench) == ["Mul"]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("s = Shape(r) y = Gather(s, second)", []),
        ("s = Shape(r) c = Cast <to = 6> (s) p = Slice(c, second, far) y = Cast <to = 7> (p)", []),
        ("y = Shape <start = -1> (r)", []),
        ("s = Shape(r) y = Gather(s, first)", ["Relu", "Shape", "Gather"]),
        ("s = Shape(r) y = Slice(s, first, far)", ["Relu", "Shape", "Slice"]),
        ("s = Shape(r) y = Slice(s, second, before, first, back)", ["Relu", "Shape", "Slice"]),
        ("s = Size(r) y = Unsqueeze(s, first)", ["Relu", "Size", "Unsqueeze"]),
    ],
)
def test_fixed_sizes_fold_and_free_ones_never(body, left):
    numbers = {
        "first": ints(0),
        "second": ints(1),
        "far": ints(2**63 - 1),
        "before": ints(-9),
        "back": ints(-1),
    }
    model = graph("r = Relu(x) " + body, "float[1, 4] r", outputs="int64[?] y", **numbers)
    assert operators(hold(model, FOLD)) == (left or ["Constant"])


@pytest.mark.parametrize("size", ["-1", "?"])
def test_other_spellings_of_a_free_size(size):
    model = graph("y = Shape(x)", inputs=f"float[{size}, 4] x", outputs="int64[2] y")
    assert count(mowork.Workbench(model).enable(FOLD), FOLD) == 0


def test_a_size_that_grows_in_a_loop_is_not_taken_from_its_annotation():
    body = """z, y = Loop(two, yes, x) <body = b (int64 i, bool go, float[2] v) => (bool on, float[?] w, int64[1] s) {
        on = Identity(go) w = Concat <axis = 0> (v, v) s = Shape(v) }>"""
    model = graph(body, "int64 two = {2}, bool yes = {1}", "float[2] x", "int64[2, 1] y")
    assert count(mowork.Workbench(model).enable(FOLD), FOLD) == 0


@pytest.mark.parametrize(
    "node",
    [
        "MaxPool <kernel_shape = [1], strides = [2], ceil_mode = 1> (x)",
        "Resize(x, , scales)",
        'ConvTranspose <auto_pad = "SAME_UPPER", strides = [3]> (x, w)',
    ],
)
def test_sizes_that_inference_and_the_runtime_round_differently(node):
    weights = {"scales": np.array([1, 1, 0.7], np.float32), "w": noise(1, 1, 1)}
    model = graph(f"p = {node} y = Shape(p)", "", "float[1, 1, 10] x", "int64[3] y", **weights)
    assert count(hold(model, FOLD), FOLD) == 0


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("k = RandomNormal <shape = [4], seed = 1.0> ()", "random"),
        ("r = RandomUniformLike <seed = 1.0> (w) k = Neg(r)", "random"),
        ("k = Dropout <seed = 1> (w, half, yes)", "random"),
        ("k = DequantizeLinear(q, half)", "quantisation"),
        ("c = Cast <to = 1> (many) d = Mul(c, half) k = ReduceSum(d)", "narrow type"),
        ("c = Cast <to = 1> (narrow) k = ReduceSum(c)", "narrow type"),
        ("p = QuantizeLinear(w, half) k = DequantizeLinear(p, half)", "quantisation"),
        ("c = Expand(w, wide) k = ReduceMax(c)", "would add 1,5"),
        ("n = NonZero(mask) c = Cast <to = 1> (n) k = ReduceMax(c)", "would add 7,"),
    ],
)
def test_what_must_stay(body, reason):
    weights = {"w": noise(4), "q": np.arange(4, dtype=np.int8), "many": np.arange(16, dtype=np.uint8)}
    weights |= {"narrow": noise(16, dtype=np.float16), "wide": ints(100, 4), "mask": np.ones(1000, bool)}
    bench = hold(graph(body + " y = Add(x, k)", "float half = {0.5}, bool yes = {1}", **weights), FOLD)
    assert count(bench, FOLD) == 0
    assert reason in reasons(bench, FOLD)


def test_max_growth_lifts_the_limit():
    model = graph("c = Expand(w, wide) k = ReduceMax(c) y = Add(x, k)", w=noise(4), wide=ints(100, 4))
    assert operators(hold(model, FOLD, max_growth=2000)) == ["Add"]
    with pytest.raises(mowork.MoworkError, match="max_growth"):
        mowork.Workbench(model).enable(FOLD, max_growth=-1)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("s = Mul(big, big) y = ConstantOfShape(s)", "would add"),
        ("r = Range(zero, huge, one) y = Cast <to = 1> (r)", "would add"),
        ("y = Tile(w, huge_list)", "would add"),
        ("q = Div(one, zero) y = Cast <to = 1> (q)", "by zero"),
        ("z = Sub(one, one) q = Mod(one, z) y = Cast <to = 1> (q)", "by zero"),
        ("y = Gather(w, huge)", "cannot be computed"),
        (
            """y = Loop(, yes, w) <body = b (int64 i, bool go, float[4] v) => (bool on, float[4] u) {
            on = Identity(go) u = Neg(v) }>""",
            "never end",
        ),
    ],
)
def test_nothing_huge_endless_or_fatal_is_computed(body, reason):
    numbers = {"big": ints(2**10, 2**10), "huge": np.int64(2**45), "huge_list": ints(2**45), "w": noise(4)}
    constants = "int64 zero = {0}, int64 one = {1}, bool yes = {1}"
    model = graph(
        body + " a = Neg(w) b = Add(x, a)", constants, outputs="float[?] y, float[N, 4] b", **numbers
    )
    bench = mowork.Workbench(model).enable(FOLD)
    assert reason in reasons(bench, FOLD)
    assert [node.op_type for node in bench.state.history.current.graph].count("Neg") == 0


def test_a_shared_weight_is_not_stored_twice():
    body = "t = Transpose(w) h = MatMul(x, w) y = MatMul(h, t)"
    assert "needed elsewhere" in reasons(hold(graph(body, w=noise(4, 500)), FOLD), FOLD)
    halves = "a = Slice(w, i, j) b = Slice(w, j, k) c = Transpose(b) h = MatMul(x, a) y = MatMul(h, c)"
    model = graph(halves, w=noise(8, 500), i=ints(0), j=ints(4), k=ints(8))
    assert operators(hold(model, FOLD)) == ["MatMul", "MatMul"]


def test_large_weights_are_computed_only_when_needed(monkeypatch):
    model = graph(
        "t = Transpose(w) u = Neg(t) y = MatMul(x, u)", outputs="float[N, 9000] y", w=noise(9000, 4)
    )
    assert operators(hold(model, FOLD)) == ["MatMul"]
    bench = mowork.Workbench(model)
    monkeypatch.setattr(ir.Tensor, "numpy", lambda _: pytest.fail("a weight was read"))
    assert count(bench.enable(FOLD), FOLD) == 1


def test_a_large_result_that_is_an_output():
    model = graph("t = Transpose(w) a, b = Split(t) y = Neg(a)", outputs="float[2, 9000] y", w=noise(9000, 4))
    assert operators(hold(model, FOLD)) == ["Constant"]


def test_the_size_of_a_default_is_not_the_size_of_what_overrides_it():
    model = graph("y = Shape(k)", "float[2] k = {1, 2}", "float[K] k", "int64[1] y")
    assert count(hold(model, FOLD, feeds=[{"k": noise(5)}]), FOLD) == 0


@pytest.mark.parametrize("narrow", [2, 9])
def test_sizes_that_pass_through_a_narrow_type(narrow):
    body = f"s = Shape(x) n = Cast <to = {narrow}> (s) w = Cast <to = 7> (n) e = Expand(k, w) y = Shape(e)"
    bench = hold(graph(body, inputs="float[300] x, float k", outputs="int64[1] y"), FOLD)
    assert operators(bench) == ["Constant"]


def test_a_branch_that_is_invalid_for_these_sizes_goes_or_is_left_alone():
    body = """s = Shape(x) n = Gather(s, first) c = Equal(n, one) y = If(c) <
        then_branch = a () => (float[?, ?] t) { k = Abs(n) r = Reshape(v, k) t = Add(r, x) },
        else_branch = b () => (float[?, ?] e) { e = Abs(x) }>"""
    model = graph(body, "", "float[2, 4] x, float[V] v", "float[?, ?] y", first=ints(0), one=ints(1))
    bench = hold(model, FOLD)
    assert operators(bench) == ["Abs"]
    assert "never runs" in reasons(bench.disable_match(FOLD, "If"), FOLD)


def test_a_default_folds_only_when_frozen():
    bench = hold(graph("n = Neg(k) y = Mul(x, n)", "float k = {2}", "float[N, 4] x, float k"), FOLD)
    assert "cleanup(freeze_inputs=True)" in reasons(bench, FOLD)
    assert operators(bench.enable("cleanup", freeze_inputs=True)) == ["Mul"]


@pytest.mark.parametrize("ir_version", [3, 8])
def test_in_bodies_and_for_them(ir_version):
    body = """outer = Neg(w) y = If(flag) <
        then_branch = a () => (float[4] t) { t = Abs(outer) },
        else_branch = b () => (float[4] e) { k = Exp(w) s = Add(k, outer) e = Mul(s, x) }>"""
    inputs = "float[4] x, bool flag" + ", float[4] w" * (ir_version < 4)
    model = graph(body, "", inputs, "float[4] y", ir_version=ir_version, opset=9, w=noise(4))
    assert operators(hold(model, FOLD)) == ["If", "Constant", "Mul"]


def test_in_a_function_but_not_from_its_attributes():
    model = parse("""<ir_version: 8, opset_import: ["": 17, "local": 1]>
        g (float[N] x, float[2, 3] v) => (float[N] y, float[2, 3] z) {
            y = local.F <k = 2.0> (x) z = local.F <k = 3.0> (v) }
        <domain: "local", opset_import: ["": 17]>
        F <k> (a) => (b) {
            one = Constant <value_float = 1.0> () minus = Neg(one)
            given = Constant <value_float: float = @k> () root = Sqrt(given)
            leaky = LeakyRelu <alpha: float = @k> (minus)
            size = Size(a) n = Cast <to = 1> (size) b = Sum(a, root, leaky, n) }""")
    bench = hold(model, FOLD)
    assert count(bench, FOLD) == 1
    assert "attribute of the function" in reasons(bench, FOLD)


@pytest.mark.parametrize(("rows", "columns"), [(1, 40_000), (40_000, 1), (130, 257), (64, 1024)])
def test_sizes_and_transposed_weights_fold_without_the_runtime(monkeypatch, rows, columns):
    monkeypatch.setattr(sys.modules["mowork.rewrites.fold_constants.plan"], "program", None)
    body = "t = Transpose <perm = [1, 0]> (w)  s = Shape(x)  d = Mul(s, s)  y = MatMul(x, t)"
    outputs = f"float[2, {rows}] y, int64[2] d"
    model = graph(body, inputs=f"float[2, {columns}] x", outputs=outputs, w=(weight := noise(rows, columns)))
    folded = mowork.Workbench(model).enable(FOLD).proto()
    assert [node.op_type for node in folded.graph.node] == ["Constant", "MatMul"]
    assert np.array_equal(onnx.numpy_helper.to_array(folded.graph.initializer[0]), weight.T)
    assert run(folded, {"x": noise(2, columns)})["d"].tolist() == [4, columns**2]
