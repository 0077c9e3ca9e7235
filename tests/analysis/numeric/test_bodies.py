"""Tensors in branches, loops and functions can be read and blamed."""

import numpy as np
import pytest
from tiny_models import f32, model, replacing

from mowork import MoworkError, Workbench, op

X = {"x": f32([1, 2])}
LOOP = """(float[2] x) => (float[2] y) <int64 n = {4}> {y = Loop(n, , x) <body = b (int64 i, bool c, float[2] v) =>
    (bool k, float[2] w) {k = Identity(c)  [double] d = Add(v, v)  [limit] m = Min(d, top)  [last] w = Abs(m)}>}"""
SCAN = """(float[2] x) => (float y) <float s = {0}> {y = Scan(s, x) <num_scan_inputs = 1, scan_input_directions = [1],
    body = b (float v, float e) => (float w) {d = Neg(e)  w = Add(v, d)}>}"""
CALLS = """(float[2] x) => (float[2] y) {a = l.F<slope = 0.5>(x)  y = l.F<slope = 0.25>(a)}
    <domain: "l", opset_import: ["": 17]> F <slope> (p) => (q) {n = Neg(p)
    [leak] d = LeakyRelu<alpha: float = @slope>(n)
    q = Neg(d)}"""
NESTED = """(float[2] x, bool c) => (float[2] y) {y = If(c) <then_branch = t () => (float[2] p) {
    p = If(c) <then_branch = u () => (float[2] r) {[deep] d = Mul(x, top)  r = Neg(d)},
               else_branch = v () => (float[2] s) {s = Neg(x)}>}, else_branch = e () => (float[2] q) {q = Abs(x)}>}"""


@pytest.mark.parametrize(
    ("text", "iteration", "expected"),
    [
        (LOOP, 0, [2, 4]),
        (LOOP, 2, [8, 16]),
        (LOOP, -1, [16, 32]),
        (SCAN, 0, -2),
        (SCAN, 1, -1),
        (CALLS, 0, [-0.5, -1]),
        (CALLS, 1, [-0.125, -0.25]),
    ],
)
def test_each_run_of_a_body_can_be_read(text, iteration, expected):
    pair = Workbench(model(text, top=f32(100)), X).tensor("d", iteration=iteration)
    assert pair.after.tolist() == expected and pair.iteration == iteration


def test_a_run_that_does_not_happen_is_named():
    with pytest.raises(MoworkError, match="iterations 0 to 3"):
        Workbench(model(LOOP, top=f32(100)), X).tensor("d", iteration=4)
    bench = Workbench(model(NESTED, top=f32(3)), X | {"c": np.array(True)})
    assert bench.tensor("d").after.tolist() == [3, 6]
    with pytest.raises(MoworkError, match="does not reach"):
        bench.tensor("q")


@pytest.mark.parametrize("route", ["edit", "pair"])
def test_a_fault_in_a_late_iteration_is_blamed_on_its_node(route):
    first = model(LOOP, top=f32(20))
    bench = Workbench(first, X).enable(replacing("Min", lambda d, _: op("Min", d, 10)))
    bench = bench if route == "edit" else Workbench(first, X, against=bench.proto())
    found = bench.compare(search=False).first_divergence
    assert (found.node, found.iteration) == ("limit", 2)
    assert bench.tensor(found.tensor, iteration=found.iteration).error.absolute == 6


@pytest.mark.parametrize("taken", [True, False])
def test_a_fault_in_a_nested_branch_is_blamed_whether_or_not_the_sample_takes_it(taken):
    first, second = (model(NESTED, top=f32(top)) for top in (3, 4))
    result = Workbench(first, X | {"c": np.array(taken)}, against=second).compare()
    assert result.first_divergence.node == "deep" and result.counterexample["c"]


def test_a_fault_in_a_function_is_blamed_on_its_node():
    second = model(CALLS.replace("LeakyRelu", "Elu"))
    assert Workbench(model(CALLS), X, against=second).compare().first_divergence.node == "leak"


def test_a_counter_has_the_rank_that_the_body_states():
    text = LOOP.replace("int64 i,", "int64[1] i,").replace("[double]", "d2 = Slice(v, i, n1)  [double]")
    assert Workbench(model(text, top=f32(9), n1=[9]), X).tensor("d2", iteration=1).after.tolist() == [4]
