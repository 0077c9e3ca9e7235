"""The matcher, through rewrites as a user writes them."""

import numpy as np
import pytest
from contract import agree, random_feeds
from hypothesis import given, settings
from hypothesis import strategies as st
from support import noise, parse, run

import mowork
from mowork import Variable, op

x, z, c = Variable("x"), Variable("z"), Variable("c", constant=True)
SWISH = op("Mul", x, op("Sigmoid", x))


def model_of(body, opset=17, kind="float", outputs="", **weights):
    text = f"m ({kind}[N, 4] x, {kind}[N, 4] z) => (y{outputs}) {{ {body} }}"
    arrays = {key: np.float32(value) if isinstance(value, float) else value for key, value in weights.items()}
    return parse(text, opset, **arrays)


def applied(model, pattern, replacement=None):
    """The matches and the operators that are left. Plain ONNX Runtime must see no change."""

    def own(snapshot):
        return mowork.substitute(snapshot, pattern, pattern if replacement is None else replacement)

    bench = mowork.Workbench(model).enable(own)
    matches, result = bench.matches("own"), bench.proto()
    if matches.applied:
        feeds = random_feeds(model, 3)
        agree(run(model, feeds), run(result, feeds), 1e-5)
    return matches, [node.op_type for node in result.graph.node]


def reasons(model, pattern, replacement=None):
    return [match.reason for match in applied(model, pattern, replacement)[0]]


@settings(max_examples=25)
@given(st.data())
def test_any_order_and_grouping_of_a_product(data):
    """x · tanh(x) · 3 / (2 · exp(z)), as a random tree of Mul, Div and Reciprocal."""
    terms = [
        ("x", 1),
        ("t", 1),
        ("e", -1),
        ("three", 1),
        data.draw(st.sampled_from([("two", -1), ("half", 1)])),
    ]
    lines = ["t = Tanh(x)", "e = Exp(z)"]
    while len(terms) > 1:
        (a, first), (b, second), *terms = data.draw(st.permutations(terms))
        lines.append(f"p{len(lines)} = {'Mul' if first == second else 'Div'}({a}, {b})")
        terms.append((f"p{len(lines) - 1}", first))
    last, power = terms[0]
    lines.append(f"y = {'Identity' if power > 0 else 'Reciprocal'}({last})")
    pattern = op("Div", op("Mul", op("Mul", x, op("Tanh", x)), 1.5), op("Exp", z))
    matches, _ = applied(model_of(" ".join(lines), three=3.0, two=2.0, half=0.5), pattern)
    assert [match.applied for match in matches] == [True]


def test_a_variable_may_stand_for_a_product():
    model = model_of("p = Mul(x, z) s = Sigmoid(p) m = Mul(s, p) y = Mul(m, two)", 24, two=2.0)
    assert applied(model, SWISH, op("Swish", x))[1] == ["Mul", "Swish", "Mul"]


def test_integers_are_not_regrouped():
    pattern = op("Div", op("Mul", x, z), 2)
    assert not applied(model_of("h = Div(x, two) y = Mul(h, z)", kind="int64", two=2), pattern)[0].applied
    assert applied(model_of("p = Mul(z, x) y = Div(p, two)", kind="int64", two=2), pattern)[0].applied


def test_a_difference_keeps_its_order_and_a_comparison_may_be_mirrored():
    assert not applied(model_of("r = Relu(x) y = Sub(r, z)"), op("Sub", z, op("Relu", x)))[0].applied
    pattern = op("Where", op("Greater", x, z), x, z)
    assert applied(model_of("b = Less(z, x) y = Where(b, x, z)"), pattern, op("Max", x, z))[1] == ["Max"]
    assert not applied(model_of("b = Less(x, z) y = Where(b, x, z)"), pattern)[0].applied


@pytest.mark.parametrize("axes", [[-1], Variable("axes")])
@pytest.mark.parametrize(
    ("opset", "call"), [(11, "ReduceSum <axes = [1]> (a)"), (18, "ReduceSum <keepdims = 1> (a, one)")]
)
def test_an_input_may_be_an_attribute(opset, call, axes):
    model = model_of(f"a = Abs(x) y = {call}", opset, one=[1])
    assert applied(model, op("ReduceSum", op("Abs", x), axes), op("ReduceL1", x, axes))[1] == ["ReduceL1"]


def test_attributes_that_are_not_named_must_be_the_default():
    model = model_of("r = LeakyRelu <alpha = 0.3> (x) y = Relu(r)")
    assert reasons(model, op("Relu", op("LeakyRelu", x))) == ["the LeakyRelu's alpha is 0.3, not 0.01"]
    rest = Variable("rest")
    pattern = op("Relu", op("LeakyRelu", x, attributes=rest))
    assert applied(model, pattern, op("LeakyRelu", op("Relu", x), attributes=rest))[1] == [
        "Relu",
        "LeakyRelu",
    ]
    assert applied(model, op("Relu", op("LeakyRelu", x, alpha=c)))[0].applied


def test_an_input_that_the_pattern_lacks_is_not_dropped():
    model = model_of("k = Clip(x, zero, six) y = Tanh(k)", zero=0.0, six=6.0)
    assert "upper bound is given" in reasons(model, op("Tanh", op("Clip", x, 0)))[0]


def test_outputs_other_than_the_first():
    halves = op("Split", x, outputs=2, axis=1)
    pattern = op("Mul", halves[0], op("Sigmoid", halves[1]))
    text = "a, b = Split <axis = 1> (x) s = Sigmoid({}) y = Mul({}, s)"
    assert applied(model_of(text.format("b", "a")), pattern)[0].applied
    assert not applied(model_of(text.format("a", "b")), pattern)[0].applied


def test_two_random_nodes_are_not_one():
    noisy = op("RandomNormalLike", x)
    model = model_of("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)")
    assert not applied(model, op("Sub", noisy, noisy), op("Sub", x, x))[0].applied


def test_other_readers():
    model = model_of("s = Sigmoid(x) y = Mul(x, s)", 24, outputs=", s")
    assert "needed elsewhere" in reasons(model, SWISH, op("Swish", x))[0]
    model = model_of("n = Neg(x) m = Neg(n) y = Add(m, n)")
    [match], left = applied(model, op("Neg", op("Neg", x)), x)
    assert "so it stays" in match.note and left == ["Neg", "Add"]


def test_a_chain_of_matches():
    model = model_of("s = Sigmoid(x) m = Mul(x, s) t = Sigmoid(m) y = Mul(t, m)", 24)
    assert applied(model, SWISH, op("Swish", x))[1] == ["Swish", "Swish"]


def test_only_near_misses_are_told():
    pattern = op("Div", op("Tanh", op("Add", x, 1)), 4)

    def told(body):
        return reasons(model_of(body, one=1.0, two=2.0, quarter=0.25, row=noise(4)), pattern)

    assert told("a = Add(x, one) t = Tanh(a) y = Mul(t, two)") == ["the factor is 2, not 0.25"]
    assert told("a = Add(x, row) t = Tanh(a) y = Mul(t, quarter)") == [
        "the number added is not a single number"
    ]
    assert told("a = Add(x, one) t = Tanh(a) y = Div(t, z)") == ["the divisor is an input, not a constant"]
    assert told("a = Add(x, one) t = Tanh(a) m = Mul(t, quarter) y = Mul(m, two)") == [""]
    assert told("a = Add(x, two) t = Tanh(a) y = Mul(t, two)") == ["nothing in this model matches"]


def test_many_near_misses_are_cut_short():
    lines = [f"a{i} = Add({f't{i - 1}' if i else 'x'}, c{i}) t{i} = Tanh(a{i})" for i in range(30)]
    model = model_of(" ".join(lines) + " y = Neg(t29)", **{f"c{i}": i + 2.0 for i in range(30)})
    matches, _ = applied(model, op("Tanh", op("Add", x, 1)))
    assert len(matches) == 9 and len(matches[-1].nodes) == 44


def test_a_long_product_is_given_up():
    lines = [f"p{i + 1} = Mul(p{i}, p{i})" for i in range(12)]
    pattern = op("Tanh", x)
    for index in range(9):
        pattern = op("Mul", pattern, op("Relu", x) if index == 8 else Variable(f"v{index}"))
    model = model_of("r = Relu(z) t = Tanh(x) p0 = Mul(r, t) " + " ".join(lines) + " y = Relu(p12)")
    assert "too many ways" in reasons(model, pattern)[-1]


@pytest.mark.parametrize(
    ("pattern", "replacement", "words"),
    [
        (op("Mul", x, op("Sigmod", x)), x, "Did you mean 'Sigmoid'"),
        (SWISH, op("Relu", z), "variable 'z', which is not in the pattern"),
        (x, x, "written with op"),
        (SWISH, lambda found: found.constant(x), "constant=True"),
        (SWISH, lambda found: None, "gives None"),
    ],
)
def test_mistakes_are_named(pattern, replacement, words):
    bench = mowork.Workbench(model_of("s = Sigmoid(x) y = Mul(x, s)"))

    def own(snapshot):
        return mowork.substitute(snapshot, pattern, replacement)

    with pytest.warns(UserWarning, match=words):
        bench.enable(own)
    assert not bench.diff()
