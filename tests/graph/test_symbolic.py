"""Symbolic shapes and values, judged by what plain ONNX Runtime computes."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import noise, parse, run

from mowork.graph import load
from mowork.graph.symbolic.formula import at_least, exact_quotient, floor_divide, minimum, named

CONSTANTS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "last": [-1],
    "four": [4],
    "far": [2**63 - 1],
    "i0": 0,
    "i1": 1,
}
HEAD = "s = Shape(x) b = Gather(s, zero) n = Gather(s, one) "


def build(body):
    text = (
        f"g (float[B, S, 8] x, float[B, P, 8] past) => (float[B, S, 8] out) {{ out = Neg(x) {HEAD} {body} }}"
    )
    return parse(
        text, table=noise(1, 6, 8), w=noise(2, 8, 3), **{k: np.int64(v) for k, v in CONSTANTS.items()}
    )


def evaluate(size, sizes):
    return size if isinstance(size, int) else eval(str(size), {"min": min}, sizes)


def check_against_runs(proto, sizes):
    model = load(proto)
    proto = onnx.ModelProto.FromString(proto.SerializeToString())
    proto.graph.output.extend(onnx.ValueInfoProto(name=k) for n in proto.graph.node[1:] for k in n.output)
    feeds = {"x": noise(sizes["B"], sizes["S"], 8), "past": noise(sizes["B"], sizes["P"], 8)}
    for key, array in run(proto, feeds).items():
        if (shape := model.symbolic.stated(model.value(key))) is not None:
            for size, actual in zip(shape, array.shape, strict=True):
                assert size is None or evaluate(size, sizes) == actual, key
        if (values := model.symbolic.values(model.value(key))) is not None:
            for size, actual in zip(values.flat, array.flat, strict=True):
                assert (
                    size is None or not getattr(size, "is_named", True) or evaluate(size, sizes) == actual
                ), key


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("t = Concat<axis = 0>(b, n, last, four) y = Reshape(x, t)", ("B", "S", 2, 4)),
        ("t = Concat<axis = 0>(last, four) y = Reshape(x, t)", ("2*B*S", 4)),
        ("y = Concat<axis = 1>(past, x)", ("B", "P+S", 8)),
        ("y = Slice(table, zero, n, one)", (1, "min(S,6)", 8)),
        ("p = Slice(table, zero, n, one) y = Add(p, x)", ("B", "S", 8)),
        ("y = Slice(x, one, far, one)", ("B", None, 8)),
        ("y = Slice(x, zero, far, one, two)", ("B", "(S+1)//2", 8)),
        ("m = Gather(s, i1) y = Range(i0, m, i1)", ("S",)),
        (
            "t = Concat<axis = 0>(b, last, last) e = Equal(t, last) u = Where(e, one, t) y = Expand(table, u)",
            ("B", 6, 8),
        ),
        (
            "t = Transpose<perm = [0, 2, 1]>(x) y = Conv<pads = [1, 1], strides = [2]>(t, w)",
            ("B", 2, "(S+1)//2"),
        ),
        ("t = Transpose<perm = [0, 2, 1]>(x) y = Conv<pads = [1, 1]>(t, w)", ("B", 2, "S")),
        ("f = Flatten<axis = 2>(x) y = ReduceMean<axes = [1]>(f)", ("B*S", 1)),
        ("d = Sub(n, four) h = Div(d, two) m = Mod(n, four) y = ConstantOfShape(m)", ("S-4*(S//4)",)),
        ("y = Squeeze(x)", None),
        ("y = NonZero(x)", (3, None)),
    ],
)
def test_shapes_are_carried_and_true(body, shape):
    model = load(proto := build(body))
    assert model.shape(model.value("y")) == shape
    for b, s, p in [(1, 1, 0), (3, 5, 2), (2, 6, 1)]:
        check_against_runs(proto, {"B": b, "S": s, "P": p})


def test_two_free_sizes_do_not_broadcast_to_either():
    model = load(build("y = Add(x, past)"))
    assert model.shape(model.value("y")) == ("B", None, 8)


def test_the_values_of_a_shape_tensor_are_formulas():
    model = load(build("m = Mul(b, n) y = Concat<axis = 0>(m, four)"))
    assert model.symbolic.values(model.value("y")).tolist() == [named("B") * named("S"), 4]


def test_a_size_that_runtimes_round_differently_is_not_claimed():
    pool = "y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x)"
    model = load(parse(f"g (float[N, 2, 5] x) => (float[N, 2, M] y) {{ {pool} }}"))
    assert model.symbolic.stated(model.value("y")) == ("N", 2, None)


def test_a_default_that_a_caller_may_override_is_not_used():
    model = load(
        parse("g (float[6] x, int64[2] s) => (float[A, B] y) { y = Reshape(x, s) }", s=np.int64([2, 3]))
    )
    assert model.symbolic.stated(model.value("y")) == (None, None)


@settings(max_examples=40)
@given(
    *[st.sampled_from(["zero", "one", "last", "far", "n", "b", "minus", "four"])] * 2,
    st.sampled_from(["one", "two", "last"]),
    st.integers(1, 7),
)
def test_any_slice_is_true(start, end, step, length):
    slices = " ".join(
        f"{y} = Slice({x}, {start}, {end}, one, {step})" for y, x in [("y", "x"), ("z", "table")]
    )
    check_against_runs(build(f"minus = Sub(zero, n) {slices}"), {"B": 2, "S": length, "P": 1})


@given(
    st.lists(st.integers(-3, 6), min_size=4, max_size=4),
    st.integers(1, 5),
    st.integers(0, 9),
    st.integers(0, 9),
)
def test_arithmetic_on_formulas_is_that_on_numbers(counts, divisor, a, b):
    sizes, (p, q, r, s) = {"a": a, "b": b}, counts
    formula, number = p * named("a") * named("b") + q * named("a") + r, p * a * b + q * a + r
    assert evaluate(formula, sizes) == number
    assert not at_least(formula, s) or number >= s
    if (once := floor_divide(formula, divisor)) is not None:
        assert evaluate(once, sizes) == number // divisor
        if (twice := floor_divide(once + 1, 2)) is not None:
            assert evaluate(twice, sizes) == (number // divisor + 1) // 2
    if at_least(formula, 0):
        assert evaluate(minimum(formula, named("b")), sizes) == min(number, b)
    assert formula == 0 or exact_quotient(formula * named("b") * 2, formula) == named("b") * 2
