"""Wrong edits that agree on the usual sample, and right ones that look wrong."""

import numpy as np
import pytest
from tiny_models import AGREES, CAUGHT, assert_caught, f32, model, noise, replacing, source_of

import mowork
from mowork import Workbench, op
from mowork.engine.replay import History
from mowork.runtime import Session

ROW, SEQUENCE = "(float[N,8] x) => (float[N,8] y)", "(float[N,T,4] x) => (float[N,?,4] y)"
UNIT = {"x": np.linspace(0.05, 0.95, 8, dtype=f32)[None]}
BRANCH = """If(c) <then_branch = t () => (float[N,8] p) {p = Relu(x)},
    else_branch = e () => (float[N,8] q) {q = Tanh(x)}>"""


def row(value, dtype=f32):
    return {"x": np.full((1, 8), value, dtype)}


# The model, the operator to replace, its replacement, a sample, and an input that shows the fault.
WRONG = {
    "bound out of the sample's reach": (
        model(ROW + "{y = Clip(x, a, b)}", a=f32(0), b=f32(6)),
        "Clip",
        lambda x, *_: op("Relu", x),
        UNIT,
        row(7),
    ),
    "bound out of the random range": (
        model(ROW + "{y = Clip(x, a, b)}", a=f32(0), b=f32(50)),
        "Clip",
        lambda x, *_: op("Relu", x),
        None,
        row(60),
    ),
    "sign": (model(ROW + "{y = Abs(x)}"), "Abs", lambda x: op("Identity", x), UNIT, row(-1)),
    "overflow": (
        model(ROW + "{y = Softmax(x)}"),
        "Softmax",
        lambda x: op("Div", op("Exp", x), op("ReduceSum", op("Exp", x), np.array([-1]))),
        None,
        row(100),
    ),
    "halves": (
        model(ROW + "{y = Round(x)}"),
        "Round",
        lambda x: op("Floor", op("Add", x, 0.5)),
        None,
        row(0.5),
    ),
    "tie": (
        model("(float[N,8] x) => (bool[N,8] y) {y = GreaterOrEqual(x, a)}", a=f32(0.5)),
        "GreaterOrEqual",
        lambda x, a: op("Greater", x, a),
        None,
        row(0.5),
    ),
    "epsilon": (
        model(ROW + "{s = ReduceL2<axes = [1]>(x) d = Add(s, e) y = Div(x, d)}", e=f32(1e-6)),
        "Div",
        lambda x, d: op("Div", x, source_of(d)),
        None,
        row(0),
    ),
    "narrow integers": (
        model("(int64[N,8] x) => (int64[N,8] y) {y = Neg(x)}"),
        "Neg",
        lambda x: op("Cast", op("Neg", op("Cast", x, to=6)), to=7),
        None,
        row(2**40, np.int64),
    ),
    "length in a shape": (
        model(SEQUENCE + "{y = Relu(x)}"),
        "Relu",
        lambda x: op("Reshape", op("Relu", x), np.array([-1, 16, 4])),
        None,
        {"x": noise(1, 5, 4)},
    ),
    "length as a number": (
        model(SEQUENCE + "{y = ReduceMean<axes = [1]>(x)}"),
        "ReduceMean",
        lambda x: op("Div", op("ReduceSum", x, np.array([1])), 16.0),
        None,
        {"x": noise(1, 5, 4)},
    ),
    "rare branch": (
        model(ROW + "{s = ReduceMax<keepdims = 0>(x) c = Greater(s, k) y = " + BRANCH + "}", k=f32(-1000)),
        "Tanh",
        lambda x: op("Sigmoid", x),
        None,
        row(-2000),
    ),
    "bound behind a layer": (
        model(ROW + "{h = MatMul(x, w) y = Clip(h, a, b)}", w=noise(8, 8, scale=0.05), a=f32(0), b=f32(6)),
        "Clip",
        lambda x, *_: op("Relu", x),
        None,
        row(500),
    ),
    "beside a mask": (
        model(
            ROW + "{a = Add(x, mask) b = Add(a, bias) y = Div(b, c)}",
            mask=f32([0] * 7 + [-1e9]),
            bias=noise(8, scale=20),
            c=f32(0.7),
        ),
        "Div",
        lambda b, _: op("Mul", source_of(b), float(1 / f32(0.7))),
        None,
        row(0),
    ),
    "many flips": (
        model("(float[1000] x) => (int64[1000] y) {d = Div(x, c) y = Cast<to = 7>(d)}", c=f32(41)),
        "Div",
        lambda x, _: op("Mul", x, float(1 / f32(41))),
        *[{"x": np.arange(1, 1001, dtype=f32) * 41}] * 2,
    ),
}

RIGHT = {
    "never negative": (model(ROW + "{r = Relu(x) y = Abs(r)}"), "Abs", lambda r: op("Identity", r)),
    "never past the bound": (
        model(ROW + "{s = Sigmoid(x) y = Clip(s, a, b)}", a=f32(0), b=f32(6)),
        "Clip",
        lambda s, *_: op("Identity", s),
    ),
    "only bytes": (
        model("(uint8[N,8] x) => (float[N,8] y) {f = Cast<to = 1>(x) y = Min(f, b)}", b=f32(255)),
        "Min",
        lambda f, _: op("Identity", f),
    ),
    "reciprocal": (model(ROW + "{y = Div(x, c)}", c=f32(3)), "Div", lambda x, _: op("Mul", x, 1 / 3)),
    "stable softmax": (
        model(ROW + "{y = Softmax(x)}"),
        "Softmax",
        lambda x: op(
            "Div",
            e := op("Exp", op("Sub", x, op("ReduceMax", x, np.array([-1])))),
            op("ReduceSum", e, np.array([-1])),
        ),
    ),
}


@pytest.mark.parametrize("route", ["edit", "pair"])
@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_edit_is_caught(name, route):
    first, op_type, make, sample, witness = WRONG[name]
    bench = Workbench(first, sample).enable(replacing(op_type, make))
    second = bench.proto()
    bench = bench if route == "edit" else Workbench(first, sample, against=second)
    result = assert_caught(first, second, witness, bench)
    assert result.verdict == "diverged"
    assert bench.set_sample(result.counterexample).compare(search=False).verdict == "diverged"


@pytest.mark.parametrize("route", ["edit", "pair"])
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_edit_passes(name, route):
    first, op_type, make = RIGHT[name]
    bench = Workbench(first).enable(replacing(op_type, make))
    assert (bench if route == "edit" else Workbench(first, against=bench.proto())).compare().verdict in AGREES


def pair(text, first, second):
    return model(text, **first), model(text, **second)


TABLE, IDS = noise(1000, 8), {"zero": np.int64(0), "n": np.int64(1000)}
FUNCTION = (
    "(float[N,8] x, bool c) => (float[N,8] y) {y = l.F(x, c)} "
    '<domain: "l", opset_import: ["": 17]> F (x, c) => (y) {y = ' + BRANCH + "}"
)
SIDES = "(float[N,3,H,W] x) => (int64[1] y) {y = Shape<start = %d, end = %d>(x)}"
NOISE = "(float[1000] x) => (float[1000] y) {p = RandomNormalLike(x) q = RandomNormalLike(x) y = Sub(p, %s)}"
PAIRS = {
    "saturated output": (
        *pair(
            "(float[N,8] x) => (float[N,1] y) {z = MatMul(x, w) y = Sigmoid(z)}",
            {"w": noise(8, 1, scale=300)},
            {"w": noise(8, 1, scale=900)},
        ),
        row(1e-4),
    ),
    "idle rows": (
        *pair(
            "(int64[N,T] ids) => (float[N,T,8] y) "
            "{l = Less(ids, zero) p = Add(ids, n) i = Where(l, p, ids) y = Gather(e, i)}",
            {"e": TABLE, **IDS},
            {"e": TABLE * (np.arange(1000) < 2)[:, None], **IDS},
        ),
        {"ids": np.array([[500]])},
    ),
    "height for width": (model(SIDES % (2, 3)), model(SIDES % (3, 4)), {"x": noise(1, 3, 4, 5)}),
    "fixed batch inside": (
        *pair("(float[N,2,2] x) => (float[N,4] y) {y = Reshape(x, s)}", {"s": [-1, 4]}, {"s": [1, 4]}),
        {"x": noise(2, 2, 2)},
    ),
    "branch in a function": (
        model(FUNCTION),
        model(FUNCTION.replace("Tanh", "Neg")),
        row(1) | {"c": np.array(False)},
    ),
    "two noises as one": (model(NOISE % "q"), model(NOISE % "p"), {"x": noise(1000)}),
    "no near tie": (
        *pair(
            ROW + "{a = Add(x, t) b = Sub(a, s) y = Round(b)}",
            {"s": f32(1e5), "t": f32(1e5)},
            {"s": f32(1e5), "t": f32(1e5 + 18)},
        ),
        row(0),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_different_models_are_told_apart(name):
    first, second, witness = PAIRS[name]
    assert_caught(first, second, witness, Workbench(first, against=second))


def test_a_freed_batch_is_tried():
    text = "(float[%s,4,1,1] x) => (float[%s,4] y) {y = Reshape(x, s)}"
    assert (
        Workbench(model(text % (1, 1), s=[1, 4]), against=model(text % ("N", "N"), s=[1, 4]))
        .compare()
        .verdict
        in CAUGHT
    )


def test_a_file_that_will_not_load_does_not_pass():
    first, second = (
        model(f"(float[1,4] x) => ({dtype}[1,4] y) {{y = Relu(x)}}") for dtype in ("float", "double")
    )
    assert Workbench(first, against=second).compare().verdict not in AGREES


def test_outputs_in_another_order_do_not_pass():
    first, second = (
        model(f"(float[4] x) => (float[4] {p}, float[4] {q}) {{a = Relu(x) b = Neg(x)}}")
        for p, q in ("ab", "ba")
    )
    bench = Workbench(first).enable(lambda _: second)
    assert bench.compare().verdict not in AGREES and "unchanged" not in repr(bench.diff())


def test_a_sigmoid_near_zero_is_no_alarm():
    first = model(
        "(float[1,3,128,128] x) => (float[1,1,128,128] y) {c = Conv<pads = [1,1,1,1]>(x, w) "
        "n = BatchNormalization(c, s, b, m, v) r = Relu(n) l = Conv(r, w2, b2) y = Sigmoid(l)}",
        w=noise(8, 3, 3, 3, scale=0.05),
        s=noise(8),
        b=noise(8, seed=1),
        m=noise(8, seed=2),
        v=noise(8) ** 2 + 1,
        w2=noise(1, 8, 1, 1, scale=0.2),
        b2=f32([-14]),
    )
    assert Workbench(first).enable("fold-batchnorm").compare().verdict == "close"


def test_a_changed_operator_is_blamed_itself():
    text = (
        "(float[1,2,8,8] x) => (float[1,2,4,4] y) "
        "{r = Relu(x) p = %s<kernel_shape = [2,2], strides = [2,2]>(r) y = Conv(p, w)}"
    )
    first, second = (model(text % kind, w=noise(2, 2, 1, 1)) for kind in ("MaxPool", "AveragePool"))
    assert Workbench(first, against=second).compare().first_divergence.node == "n_p"


def test_an_edit_is_checked_in_a_model_that_cannot_run(tmp_path):
    bench = Workbench(model(ROW + "{r = Relu(x) y = l.Unknown(r)}")).enable(
        replacing("Relu", lambda x: op("Neg", x))
    )
    with pytest.raises(mowork.MoworkError):
        bench.save(tmp_path / "out.onnx")


def test_a_tensor_in_a_branch_can_be_read():
    first = model(
        "(float[N,8] x, bool c) => (float[N,8] y) {y = "
        + BRANCH.replace("q = Tanh(x)", "inner = Neg(x) q = Tanh(inner)")
        + "}"
    )
    assert (Workbench(first, row(2) | {"c": np.array(False)}).tensor("inner").after == -2).all()


RELU6 = model(ROW + "{h = Mul(x, k) y = Clip(h, a, b)}", k=f32(2), a=f32(0), b=f32(6))
AS_RELU = replacing("Clip", lambda x, *_: op("Relu", x))


def test_the_search_can_be_left_out_and_the_verdict_says_what_was_tried():
    bench = Workbench(RELU6, UNIT).enable(AS_RELU)
    alone, searched = bench.compare(search=False), bench.compare()
    assert (alone.verdict, alone.counterexample, alone.tried) == (
        "identical",
        None,
        "Tried 1 sample, with no search.",
    )
    assert searched.verdict == "diverged" and "at 1 changed place" in searched.tried
    assert searched.node_errors()[searched.first_divergence.node].introduced > 1


def test_a_picture_cannot_pass_255():
    def clipped(bound):
        first = model("(float[1,3,8,8] x) => (float[1,3,8,8] y) {y = Min(x, b)}", b=f32(bound))
        dark = np.zeros((8, 8, 3), np.uint8)
        return Workbench(first, dark, preprocessing="unit").enable(
            replacing("Min", lambda x, _: op("Identity", x))
        )

    assert clipped(1).compare().verdict == "identical"
    assert clipped(0.9).compare().counterexample["x"].max() == 1


def test_what_can_be_neither_reached_nor_ruled_out_is_suspect(tmp_path):
    first = model(ROW + "{s = Sin(x) c = Cos(x) h = Add(s, c) y = Min(h, b)}", b=f32(1.9))
    bench = Workbench(first).enable(replacing("Min", lambda h, _: op("Identity", h)))
    result = bench.compare()
    assert (result.verdict, result.counterexample, result.first_divergence.site) == ("suspect", None, "n_y")
    assert "the value" in result.reason
    with pytest.raises(mowork.MoworkError, match="suspect"):
        bench.save(tmp_path / "out.onnx")
    assert bench.save(tmp_path / "out.onnx", force=True).exists()


def test_a_repeated_subexpression_may_go():
    first = model(ROW + "{a = Exp(x) p = Relu(a) b = Exp(x) q = Relu(b) y = Sub(p, q)}")

    def reuse(graph):
        yield mowork.Edit(graph.node("n_q"), graph.value("p"))

    bench = Workbench(first).enable(reuse)
    assert bench.compare().verdict == Workbench(first, against=bench.proto()).compare().verdict == "identical"


@pytest.mark.parametrize("batch", [1, 4])
def test_a_step_may_fix_the_batch(batch):
    text = "(float[%s,4,1,1] x) => (float[%s,4] y) {y = Reshape(x, s)}"
    free, fixed = model(text % ("N", "N"), s=[-1, 4]), model(text % (batch, batch), s=[batch, 4])
    assert Workbench(free).enable(lambda _: fixed).compare().verdict == "identical"
    assert Workbench(free, against=fixed).compare().verdict == "identical"


def test_a_length_past_a_constant_is_tried():
    first = model(SEQUENCE + "{y = Slice(x, start, end, axis)}", start=[0], end=[300], axis=[1])
    result = Workbench(first).enable(replacing("Slice", lambda x, *_: op("Identity", x))).compare()
    assert result.counterexample["x"].shape[1] == 301


AT_OTHER_SIZES = {
    "a folded shape": ("s = Shape(r) y = Reshape(r, s)", "Shape", lambda _: np.array([1, 16, 4])),
    "a length as a number": (
        "y = ReduceMean<axes = [1]>(r)",
        "ReduceMean",
        lambda r: op("Div", op("ReduceSum", r, np.array([1])), 16.0),
    ),
    "a length in a shape": (
        "y = Neg(r)",
        "Neg",
        lambda r: op("Reshape", op("Neg", r), np.array([-1, 16, 4])),
    ),
}


@pytest.mark.parametrize("name", AT_OTHER_SIZES)
def test_a_built_in_edit_that_holds_only_at_the_samples_size_is_caught(name, monkeypatch):
    monkeypatch.setattr(History, "is_built_in", lambda *_: True)
    text, op_type, make = AT_OTHER_SIZES[name]
    first = model(SEQUENCE + "{i = Identity(x) r = Relu(i) " + text + "}")
    bench = Workbench(first, {"x": noise(1, 16, 4)}).enable("cleanup").enable(replacing(op_type, make))
    assert bench.compare(search=False).verdict in AGREES
    assert assert_caught(first, bench.proto(), {"x": noise(1, 5, 4)}, bench).counterexample is not None


def test_built_in_edits_of_sizes_take_one_run_for_each_other_size(monkeypatch):
    text = """{i = Identity(x) r = Relu(i) s = Shape(r) w = Gather(s, last)
        t = Concat<axis = 0>(rest, w) y = Reshape(r, t)}"""
    bench = Workbench(model("(float[N,T,4] x) => (float[?,4] y)" + text, last=[2], rest=[-1]))
    assert bench.enable("cleanup").enable("fold-constants").compare(search=False).verdict == "identical"
    whole, run = [], Session.run
    monkeypatch.setattr(
        Session, "run", lambda it, fed, *rest: whole.append("x" in fed) or run(it, fed, *rest)
    )
    assert bench.compare().search.inputs == sum(whole) > 0


BLIND = "(float[N,8] x) => (float[N,8] y) {u = l.Unknown(x) %s}"


def test_edits_behind_a_node_that_cannot_run_are_probed_on_made_up_values(tmp_path):
    first = model(BLIND % "m = Min(u, one) y = Max(m, less)", one=f32(1), less=f32(-1))
    right = Workbench(first).enable("relu1")
    assert (right.compare().verdict, right.compare().unchecked) == ("not run", ())
    with pytest.warns(UserWarning, match="on their own"):
        right.save(tmp_path / "out.onnx")
    wrong = Workbench(first).enable(replacing("Min", lambda u, _: op("Min", u, 2)))
    assert wrong.compare().verdict == "suspect"


def test_an_edit_that_cannot_be_checked_at_all_needs_force(tmp_path):
    def drop(graph):
        yield mowork.Edit(graph.node("n_u"), graph.value("x"))

    bench = Workbench(model(BLIND % "y = Relu(u)")).enable(drop)
    assert bench.compare().verdict == "not run" and bench.compare().unchecked
    with pytest.raises(mowork.MoworkError, match="drop could not be checked"):
        bench.save(tmp_path / "out.onnx")


def test_a_rewrite_that_exhausts_memory_is_blamed():
    def hungry(x):
        return op("ReduceMax", op("Expand", x, np.array([2**36, 1, 8])), np.array([0]), keepdims=0)

    first = (
        Workbench(model(ROW + "{y = Relu(x)}")).enable(replacing("Relu", hungry)).compare().first_divergence
    )
    assert first.rewrite == "replace" and "more memory" in first.error.fault


def test_a_loop_that_never_ends_on_a_probe_is_given_up(monkeypatch):
    monkeypatch.setattr("mowork.runtime.control._LOOP_SECONDS", 0.1)
    first = model(
        """(float x) => (float y) {r = Abs(x) y = Loop(, yes, r)
        <body = b (int64 i, bool c, float v) => (bool k, float w)
        {w = Add(v, v) k = Less(w, ten)}>}""",
        yes=True,
        ten=f32(10),
    )
    bench = Workbench(first, {"x": np.array(1, f32)}).enable(replacing("Abs", lambda x: op("Relu", x)))
    assert bench.compare().verdict == "diverged"
