"""Further wrong and right edits, as pairs of models."""

import numpy as np
import pytest
from tiny_models import AGREES, CAUGHT, differ, f32, model, noise

from mowork import Workbench

ROW, INTEGERS = "(float[N,8] x) => (float[N,?] y)", "(int64[N,8] x) => (int64[N,8] y)"
SEQUENCE, PICTURE = "(float[N,T,4] x) => (float[?,?,?] y)", "(float[N,2,H,W] x) => (float[?,?,?,?] y)"
WEIGHTS = {
    **{
        key: f32(value)
        for key, value in {"zero": 0, "half": 0.5, "one": 1, "three": 3, "six": 6, "far": 500}.items()
    },
    "eps": f32(1e-6),
    "w": noise(8, 8),
    "k": noise(2, 2, 3, 3),
    "row": np.ones(8, f32),
    "i0": [0],
    "i1": [1],
    "last": [-1],
    "i15": [15],
    "i16": [16],
    "end": [2**62],
    "seven": np.int64(7),
}
POOL = "<kernel_shape = [2,2], strides = [2,2]%s>(x)"
LOOP = """n = ReduceMax<keepdims = 0>(x) c = Cast<to = 7>(n) m = Min(c, seven) y = Loop(m, , x)
    <body = b (int64 i, bool g, float[N,8] v) => (bool h, float[N,8] u) {h = Identity(g) u = %s}>"""
POSITIVE = {"x": np.linspace(0.1, 1.9, 8, dtype=f32)[None]}

WRONG = {
    "leak dropped": (ROW, "y = LeakyRelu(x)", "y = Relu(x)", POSITIVE),
    "square root of a square": (ROW, "s = Mul(x, x) y = Sqrt(s)", "y = Identity(x)", POSITIVE),
    "softplus that overflows": (ROW, "y = Softplus(x)", "e = Exp(x) p = Add(e, one) y = Log(p)", None),
    "log of a softmax": (ROW, "y = LogSoftmax(x)", "s = Softmax(x) y = Log(s)", None),
    "floor by truncating": (ROW, "y = Floor(x)", "i = Cast<to = 7>(x) y = Cast<to = 1>(i)", POSITIVE),
    "sign by dividing": (ROW, "y = Sign(x)", "a = Abs(x) y = Div(x, a)", None),
    "hard sigmoid unclamped": (
        ROW,
        "y = HardSigmoid<alpha = 0.25>(x)",
        "h = Mul(x, half) q = Mul(h, half) y = Add(q, half)",
        POSITIVE,
    ),
    "epsilon changed": (
        ROW,
        "y = LayerNormalization<epsilon = 1e-12>(x, row)",
        "y = LayerNormalization(x, row)",
        None,
    ),
    "log guard dropped": (ROW, "a = Abs(x) m = Max(a, eps) y = Log(m)", "a = Abs(x) y = Log(a)", None),
    "far bound behind layers": (
        ROW,
        "h = MatMul(x, w) r = Relu(h) g = MatMul(r, w) y = Min(g, far)",
        "h = MatMul(x, w) r = Relu(h) y = MatMul(r, w)",
        None,
    ),
    "last of equal maxima": (
        ROW,
        "a = ArgMax<axis = 1>(x) y = Cast<to = 1>(a)",
        "a = ArgMax<axis = 1, select_last_index = 1>(x) y = Cast<to = 1>(a)",
        None,
    ),
    "equality as a tie": (
        ROW,
        "c = Less(x, three) y = Where(c, x, zero)",
        "c = LessOrEqual(x, three) y = Where(c, x, zero)",
        None,
    ),
    "remainder's sign": (
        INTEGERS,
        "y = Mod(x, seven)",
        "y = Mod<fmod = 1>(x, seven)",
        {"x": np.arange(8)[None]},
    ),
    "integers through float": (
        INTEGERS,
        "y = Abs(x)",
        "f = Cast<to = 1>(x) a = Abs(f) y = Cast<to = 7>(a)",
        None,
    ),
    "last token by number": (SEQUENCE, "y = Gather<axis = 1>(x, last)", "y = Gather<axis = 1>(x, i15)", None),
    "slice to a length": (SEQUENCE, "y = Slice(x, i1, end, i1)", "y = Slice(x, i1, i16, i1)", None),
    "squeeze of any axis": (
        SEQUENCE,
        "u = Unsqueeze(x, i0) y = Squeeze(u, i0)",
        "u = Unsqueeze(x, i0) y = Squeeze(u)",
        {"x": noise(2, 5, 4)},
    ),
    "mean over the batch": (
        SEQUENCE,
        "y = ReduceMean<axes = [1]>(x)",
        "y = ReduceMean<axes = [0, 1]>(x)",
        None,
    ),
    "odd sizes rounded up": (
        PICTURE,
        "y = MaxPool" + POOL % "",
        "y = MaxPool" + POOL % ", ceil_mode = 1",
        None,
    ),
    "padding for even sizes": (
        PICTURE,
        'y = Conv<auto_pad = "SAME_UPPER", strides = [2,2]>(x, k)',
        "y = Conv<pads = [0,0,1,1], strides = [2,2]>(x, k)",
        None,
    ),
    "loop run once": (ROW, LOOP % "Add(v, v)", "y = Add(x, x)", POSITIVE),
    "loop's later turns": (ROW, LOOP % "Add(v, v)", LOOP % "Add(v, x)", POSITIVE),
    "loop that the sample skips": (ROW, LOOP % "Add(v, v)", LOOP % "Mul(v, v)", {"x": POSITIVE["x"] / 2}),
}
RIGHT = {
    "relu6 in two steps": (ROW, "r = Relu(x) y = Min(r, six)", "y = Clip(x, zero, six)"),
    "sigmoid by tanh": (
        ROW,
        "y = Sigmoid(x)",
        "h = Mul(x, half) t = Tanh(h) p = Add(t, one) y = Mul(p, half)",
    ),
    "hard swish": (
        ROW,
        "p = Add(x, three) c = Clip(p, zero, six) m = Mul(x, c) y = Div(m, six)",
        "y = HardSwish(x)",
    ),
    "square": (ROW, "t = Add(one, one) y = Pow(x, t)", "y = Mul(x, x)"),
    "layer norm": (
        ROW,
        "m = ReduceMean<axes = [1]>(x) d = Sub(x, m) s = Mul(d, d) "
        "v = ReduceMean<axes = [1]>(s) e = Add(v, eps) r = Sqrt(e) y = Div(d, r)",
        "y = LayerNormalization<epsilon = 1e-6>(x, row)",
    ),
    "softmax before argmax": (
        ROW,
        "s = Softmax(x) a = ArgMax<axis = 1>(s) y = Cast<to = 1>(a)",
        "a = ArgMax<axis = 1>(x) y = Cast<to = 1>(a)",
    ),
    "shift before softmax": (ROW, "a = Add(x, three) y = Softmax(a)", "y = Softmax(x)"),
    "scale moved past relu": (ROW, "m = Mul(x, three) y = Relu(m)", "r = Relu(x) y = Mul(r, three)"),
    "relu moved past pooling": (
        PICTURE,
        "r = Relu(x) y = MaxPool<kernel_shape = [2,2]>(r)",
        "p = MaxPool<kernel_shape = [2,2]>(x) y = Relu(p)",
    ),
    "tanh within its bounds": (
        ROW,
        "t = Tanh(x) m = Mul(t, three) y = Min(m, six)",
        "t = Tanh(x) y = Mul(t, three)",
    ),
    "square never negative": (ROW, "s = Mul(x, x) y = Relu(s)", "y = Mul(x, x)"),
    "sum of exponentials": (
        ROW,
        "e = Exp(x) s = ReduceSum(e, i1) y = Abs(s)",
        "e = Exp(x) y = ReduceSum(e, i1)",
    ),
    "threshold moved": (
        ROW,
        "d = Div(x, three) c = Greater(d, half) y = Where(c, x, zero)",
        "t = Mul(three, half) c = Greater(x, t) y = Where(c, x, zero)",
    ),
    "magnitude by maximum": (ROW, "n = Neg(x) y = Max(x, n)", "y = Abs(x)"),
    "body tidied": (ROW, LOOP % "Add(v, v)", LOOP % "Sum(v, v)"),
    "shape read elsewhere": (SEQUENCE, "r = Relu(x) s = Shape(r) y = Reshape(r, s)", "y = Relu(x)"),
}


def built(header, text):
    return model(f"{header} {{{text}}}", **{key: value for key, value in WEIGHTS.items() if key in text})


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_model_that_agrees_on_the_sample_is_caught_with_a_counterexample(name):
    header, *texts, sample = WRONG[name]
    first, second = (built(header, text) for text in texts)
    bench = Workbench(first, sample, against=second)
    assert bench.compare(search=False).verdict in AGREES
    assert bench.compare().verdict in CAUGHT and differ(first, second, bench.compare().counterexample)


@pytest.mark.parametrize("name", RIGHT)
@pytest.mark.parametrize("order", [1, -1])
def test_a_right_model_passes(name, order):
    header, *texts = RIGHT[name]
    first, second = (built(header, text) for text in texts[::order])
    assert (result := Workbench(first, against=second).compare()).verdict in AGREES, result
