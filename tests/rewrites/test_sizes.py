"""Fixing and freeing sizes, judged by plain ONNX Runtime."""

import numpy as np
import onnx
import pytest
from contract import reasons
from support import noise, parse, run

from mowork import MoworkError, Workbench
from mowork.cli import main

I = lambda *numbers: np.array(numbers, np.int64)  # noqa: E731, E741
TWO = "g (float[batch, seq] a, float[batch, seq] b) => (float[batch, other] y) { y = Add(a, b) }"


def stated(value):
    return [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]


def freed(shape, body, out="float[A, B]", **weights):
    model = parse(f"g (float{shape} x) => ({out} y) {{ {body} }}", **weights)
    return model, Workbench(model).enable("sizes", shapes={"x": ["N", *shape[1:]]})


@pytest.mark.parametrize(
    "shapes",
    [
        {"batch": 4, "seq": 5},
        "batch=4, seq=5",
        "batch: 4; seq: 5",
        {"a": [4, 5]},
        "a[4,5]",
        "a=4x5",
        {"b": np.array([4, 5])},
    ],
)
def test_a_dimension_is_fixed_in_every_input_and_in_the_outputs(shapes):
    bench = Workbench(parse(TWO)).enable("sizes", shapes=shapes)
    graph = bench.proto().graph
    assert [stated(value) for value in (*graph.input, *graph.output)] == [[4, 5]] * 3
    assert bench.compare().verdict == "identical" and bench.feeds()["a"].shape == (4, 5)
    assert (
        Workbench(parse(TWO), recipe=type(bench.recipe).parse(bench.recipe.json())).proto() == bench.proto()
    )


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"bach": 4}, "Did you mean 'batch'"),
        ({"a": [1, 2, 3]}, "needs 2 sizes"),
        ({"batch": 2.5}, "is no size"),
        ({"batch": -3}, "is no size"),
        ({"batch": 2, "a": [3, 4]}, "both 2 and 3"),
        ([1, 2], "Say which input"),
    ],
)
def test_bad_shapes_name_their_cause(shapes, words):
    with pytest.raises(MoworkError, match=words):
        Workbench(parse(TWO)).enable("sizes", shapes=shapes)


def test_a_sample_of_another_size_is_no_divergence():
    result = (
        Workbench(parse(TWO), {"a": noise(2, 3), "b": noise(2, 3)})
        .enable("sizes", shapes={"seq": 5})
        .compare()
    )
    assert result.verdict == "not run" and "Give a sample of that shape" in result.reason


CASES = {
    "flatten": ([1, 4, 1, 1], "y = Reshape(x, s)", "float[1, 4]", {"s": I(1, 4)}),
    "minus one": ([1, 2, 3], "y = Reshape(x, s)", "float[1, 6]", {"s": I(1, -1)}),
    "batch of two": ([2, 2, 3], "y = Reshape(x, s)", "float[2, 6]", {"s": I(2, 6)}),
    "merged with heads": (
        [1, 2, 3, 4],
        "m = Reshape(x, s) t = Transpose<perm = [0, 2, 1]>(m) y = Reshape(t, u)",
        "float[1, 2, 4, 3]",
        {"s": I(2, 3, 4), "u": I(1, 2, 4, 3)},
    ),
    "sequence first": (
        [1, 5, 8],
        "t = Transpose<perm = [1, 0, 2]>(x) h = Reshape(t, s) e = Softmax(h) r = Reshape(e, u) b = Reshape(r, v)"
        "y = Transpose<perm = [1, 0, 2]>(b)",
        "float[1, 5, 8]",
        {"s": I(5, 2, 4), "u": I(5, 8), "v": I(5, 1, 8)},
    ),
    "class token": ([1, 2, 3], "y = Concat<axis = 1>(c, x)", "float[1, 3, 3]", {"c": noise(1, 1, 3)}),
    "repeated constant": (
        [2, 2, 3],
        "a = Add(x, c) y = Concat<axis = 1>(c, a)",
        "float[2, 3, 3]",
        {"c": noise(1, 1, 3).repeat(2, 0)},
    ),
    "resize": ([1, 2, 3, 3], "y = Resize(x, , , s)", "float[1, 2, 6, 6]", {"s": I(1, 2, 6, 6)}),
    "expand": ([2, 1], "y = Expand(x, s)", "float[2, 3]", {"s": I(2, 3)}),
    "state": (
        [1, 5, 3],
        "t = Transpose<perm = [1, 0, 2]>(x) all, h = GRU<hidden_size = 2>(t, w, r, , , h0) y = Reshape(h, s)",
        "float[1, 2]",
        {"w": noise(1, 6, 3), "r": noise(1, 6, 2), "h0": noise(1, 1, 2), "s": I(1, 2)},
    ),
    "in a branch": (
        [1, 2, 3],
        "y = If(c) <then_branch = a () => (float[1, 6] p) { p = Reshape(x, s) },"
        "else_branch = b () => (float[1, 6] q) { q = Flatten(x) }>",
        "float[1, 6]",
        {"s": I(1, 6), "c": np.array(True)},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_item_of_a_freed_batch_gives_what_it_gave_alone(case):
    shape, body, out, weights = CASES[case]
    model, bench = freed(shape, body, out, **weights)
    assert not reasons(bench, "sizes") and bench.compare().verdict == "identical", bench.compare()
    onnx.checker.check_model(bench.proto(), full_check=True)
    assert stated(bench.proto().graph.output[0])[0] == "N"
    items = [noise(*shape, seed=seed) for seed in range(3)]
    expected = np.concatenate([run(model, {"x": item})["y"] for item in items])
    for optimise in (False, True):
        found = run(bench.proto(), {"x": np.concatenate(items)}, optimise)["y"]
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_freed_sides_are_mended_too():
    body = "u = Resize(x, , , s) y = Reshape(u, t)"
    model = parse(
        f"g (float[1, 2, 3, 4] x) => (float[1, 2, 48] y) {{ {body} }}", s=I(1, 2, 6, 8), t=I(1, 2, 48)
    )
    bench = Workbench(model).enable("sizes", shapes="x[N,2,H,W]")
    assert bench.compare().verdict == "identical"
    x = noise(2, 2, 5, 7)
    np.testing.assert_array_equal(
        run(bench.proto(), {"x": x})["y"], x.repeat(2, 2).repeat(2, 3).reshape(2, 2, -1)
    )


@pytest.mark.parametrize(
    ("body", "weights", "words"),
    [
        ("y = MatMul(w, x)", {"w": noise(2, 4)}, "MatMul 'MatMul' needs N to be 4"),
        ("y = Add(x, w)", {"w": noise(4, 6)}, "Add 'Add' needs N to be 4"),
        ("y = Reshape(x, s)", {"s": I(2, 12)}, "Reshape 'Reshape' splits a freed size"),
        ("y, z = Split(x, s)", {"s": I(1, 3)}, "Split 'Split' needs N to be 4"),
    ],
)
def test_a_node_that_needs_the_size_is_named(body, weights, words):
    _, bench = freed([4, 6], body, **weights)
    assert words in reasons(bench, "sizes") and not bench.diff()


@pytest.mark.parametrize(
    ("body", "node"),
    [
        ("r = Relu(x) m = ReduceMax(r) y = Sub(r, m)", "ReduceMax"),
        ("r = Relu(x) y = Softmax<axis = 0>(r)", "Softmax"),
        ("r = Relu(x) y = Slice(r, zero, one, zero)", "Slice"),
    ],
)
def test_a_batch_that_runs_but_mixes_its_items_diverges_at_that_node(body, node):
    _, bench = freed([1, 8], body, zero=I(0), one=I(1))
    result = bench.compare()
    assert result.verdict == "diverged" and result.first_divergence.node == node, result
    assert "[3, 8]" in result.reason


def test_a_freed_length_may_mix_its_positions():
    model = parse("g (float[4, 8] x) => (float[4, 8] y) { y = Softmax<axis = 0>(x) }")
    assert Workbench(model).enable("sizes", shapes={"x": ["time", 8]}).compare().verdict == "identical"


def test_later_rewrites_keep_the_freed_batch():
    shape, body, out, weights = CASES["class token"]
    _, bench = freed(shape, body, out, **weights)
    bench.enable("fold-constants").enable("cleanup")
    assert bench.compare().verdict == "identical"
    assert run(bench.proto(), {"x": noise(5, 2, 3)})["y"].shape == (5, 3, 3)


@pytest.mark.parametrize("words", [["shapes=batch=4,seq=5"], ["shapes=batch=4", "seq=5"], ["shapes=a[4,5]"]])
def test_on_the_command_line(words, tmp_path):
    onnx.save(parse(TWO), source := str(tmp_path / "in.onnx"))
    assert main(["rewrite", source, "--apply", "sizes", *words, "-o", str(tmp_path / "out.onnx")]) == 0
    assert stated(onnx.load(tmp_path / "out.onnx").graph.output[0]) == [4, 5]
