"""float16, judged by onnx.reference, which really rounds and overflows."""

import numpy as np
import onnx
import pytest
from contract import count, decibels, in_float, narrowed, operators, reasons
from hypothesis import Phase, given, settings
from onnx.reference import ReferenceEvaluator
from random_graphs import models
from support import SOUND_TRAPS, TRAPS, noise, parse

import mowork
from mowork.rewrites.narrowing import choice

NORM = """g (float[1, 64] x) => (float[1, 64] y) {
    [first] h = MatMul(x, w) [square] s = Mul(h, h) [mean] m = ReduceMean<axes = [-1]>(s) [root] r = Sqrt(m)
    [divide] n = Div(h, r) [second] y = MatMul(n, u)
}"""
X = {"x": noise(1, 64)}


def norm(scale=50, opset=17):
    return parse(NORM, opset, w=noise(64, 64) * scale, u=noise(64, 64, seed=1) / 10)


def exactly(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)[0]


@pytest.mark.parametrize("opset", [7, 11, 17])
def test_it_steps_around_an_overflow_and_halves_the_file(opset, tmp_path):
    model = norm(opset=opset)
    bench = narrowed(model, "float16", X)
    assert list(in_float(bench)) == ["square", "mean", "root"]
    peak = (X["x"] @ (noise(64, 64) * 50)).__abs__().max() ** 2
    assert in_float(bench)["square"].startswith(f"its square reaches {peak:,.0f}"[:-2])
    path = bench.save(tmp_path / "out.onnx")
    assert np.allclose(exactly(onnx.load(path), X), exactly(model, X), atol=2e-2)
    assert path.stat().st_size < 0.6 * model.ByteSize()


def test_ticking_the_square_ruins_it_and_the_verdict_says_so():
    bench = narrowed(norm(), "float16", X).enable_match("float16", "square")
    assert not exactly(bench.proto(), X).any() and bench.compare().verdict == "diverged"


def test_casts_stand_only_where_float32_meets_float16():
    bench = narrowed(norm(0.1), "float16", X)
    assert operators(bench) == ["Cast", "MatMul", "Mul", "ReduceMean", "Sqrt", "Div", "MatMul", "Cast"]
    assert (
        operators(bench.disable_match("float16", "mean").disable_match("float16", "root")).count("Cast") == 4
    )


def test_any_choice_of_layers_gives_a_sound_model():
    model, rng = norm(0.1), np.random.default_rng(0)
    bench = mowork.Workbench(model, X)
    sites = [match.site for match in bench.matches("float16")]
    for _ in range(12):
        result = bench.enable("float16", exclude=[site for site in sites if rng.random() < 0.5]).proto()
        onnx.checker.check_model(result, full_check=True)
        assert decibels(exactly(model, X), exactly(result, X)) > 50


def test_a_shared_weight_stays_one_weight():
    model = parse(
        "g (float[1, 64] x) => (float[1, 64] y) {h = MatMul(x, w) y = MatMul(h, w)}", w=noise(64, 64)
    )
    assert len(narrowed(model, "float16", X).proto().graph.initializer) == 1


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("[a] y = Add(x, tiny)", "its constant is 1e-12 at most"),
        ("[a] y = Mul(x, large)", "4 times that would pass"),
        ("m = Mul(padding, mask) [a] s = Add(x, m) y = Softmax(s)", "a mask that can be -1e+09"),
        ("[a] s = Mul(x, x) i = Cast<to = 7>(s) y = Cast<to = 1>(i)", "counts exactly only to 2,048"),
        ("[a] s = Add(x, shift) [b] y = Sub(s, shift)", "it alone brings the outputs down to"),
    ],
)
def test_what_would_hurt_stays_in_float_with_its_reason(body, words):
    constants = "<float tiny = {1e-12}, float large = {1e4}, float mask = {-1e9}, float shift = {3000}>"
    model = parse(f"g (float[1, 64] x, float[1, 64] padding) => (float[1, 64] y) {constants} {{{body}}}")
    assert words in in_float(narrowed(model, "float16", X | {"padding": X["x"] * 0}))["a"]


def test_it_says_when_a_weight_cannot_shrink():
    model = parse(
        "g (float[1, 64] x) => (float[1, 64] y) {t = Transpose(w) y = MatMul(x, t)}", w=noise(64, 64)
    )
    bench = narrowed(model, "float16", X)
    assert "fold-constants" in bench.matches("float16")[0].note
    assert bench.enable("fold-constants").proto().ByteSize() < 0.6 * model.ByteSize()


def test_made_up_samples_leave_more_room_and_squares_most():
    model = norm(5)
    assert not in_float(narrowed(norm(2), "float16", X))
    assert list(in_float(narrowed(model, "float16", X))) == ["square", "mean"]
    bench, larger = narrowed(norm(2), "float16"), {"x": X["x"] * 15}
    assert decibels(exactly(norm(2), larger), exactly(bench.proto(), larger)) > 50


def test_every_sample_counts():
    assert not in_float(narrowed(norm(0.1), "float16", [X] * 9))
    assert "square" in in_float(narrowed(norm(0.1), "float16", [X, {"x": X["x"] * 200}, *[X] * 7]))


def test_it_leaves_int8_layers_whole():
    model = norm(0.1)
    bench = mowork.Workbench(model, X).enable("int8").enable("float16")
    assert {m.site for m in bench.matches("float16")} == {"square", "mean", "root", "divide"}
    assert decibels(exactly(model, X), exactly(bench.proto(), X)) > 30


def test_a_model_that_does_not_run_is_refused():
    model = parse("g (float[3] x) => (float[2] y) <int64[1] two = {2}> {h = Abs(x) y = Reshape(h, two)}")
    bench = mowork.Workbench(model, {"x": noise(3)}).enable("float16")
    assert count(bench, "float16") == 0 and "does not run on them" in reasons(bench, "float16")


@pytest.mark.parametrize("trap", SOUND_TRAPS)
def test_traps(trap):
    narrowed(TRAPS / trap, "float16")


@settings(max_examples=25, phases=[Phase.generate])
@given(models())
def test_random_graphs(model):
    narrowed(model, "float16")


def test_each_of_a_layers_reshapes_keeps_its_own_name():
    text = """g (float[N, 12] x) => (float[N, 2, 3] y, float[N, 3, 2] z) <int64[2] two = {6, 6}> {
        [layer] h = MatMul(x, w) [same] s = Reshape(h, keep) [split] a, b = Split<axis = 1>(s, two)
        n = Shape<end = 1>(a) parts = Constant<value_ints = [3, 2]>() deep = Concat<axis = 0>(n, parts)
        [first] c = Reshape(a, deep) y = Transpose<perm = [0, 2, 1]>(c) [second] z = Reshape(b, deep)
    }"""
    model = parse(text, w=noise(12, 12), keep=np.int64([0, 12]))
    bench = narrowed(model, "float16", {"x": noise(1, 12)})
    nodes = {node.name: node for node in bench.proto().graph.node}
    assert nodes["same"].input[0] == nodes["layer"].output[0]
    assert [nodes[key].input[0] for key in ("first", "second")] == nodes["split"].output
    assert bench.compare().verdict == "close"


def test_every_match_shows_as_a_change_and_each_sqnr_says_what_it_is_of():
    bench = mowork.Workbench("example:classifier").enable("float16")
    changed = {node.name for node in bench.diff().changed}
    assert changed >= {match.site for match in bench.matches("float16").applied}
    assert "alone" not in bench.compare().reason and "end to end" not in repr(bench.compare())
    result = bench.enable("int8").compare()
    assert " dB through int8 alone." in result.reason and " from end to end; " in repr(result)


def test_too_many_layers_to_rank_are_refused_before_any_is_run_alone(monkeypatch):
    monkeypatch.setattr(choice, "MOST_RANKED", 2)
    monkeypatch.setattr(choice.Meter, "effects", None)
    (refusal,) = mowork.Workbench(norm(), X).enable("float16", quality=140).matches("float16").refused
    assert "There are 3, and the limit is 2" in refusal.reason
    assert mowork.Workbench(norm(), X).enable("float16", quality=20).matches("float16").applied
