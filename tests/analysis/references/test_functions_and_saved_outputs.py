import json

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import noise, parse, run

from mowork import MoworkError, Workbench

AGREES = ("identical", "close")
TANH = parse("g (float[N,8] x) => (float[N,8] y) {y = Tanh(x)}")
TWO = parse("g (float[N,4] a, float[N,4] b) => (float[N,4] d, float[N,4] s) {d = Sub(a, b) s = Add(a, b)}")
FEEDS = {"a": noise(2, 4), "b": noise(2, 4, seed=1)}


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a - b, a + b),
        lambda b, a: {"s": a + b, "d": a - b},
        lambda first, second: [first - second, None, [first + second]],
        lambda **given: {"one": given["a"] - given["b"], "two": given["a"] + given["b"]},
        lambda a, b: ((a - b).tolist(), a.astype(float) + b),
        lambda a, b: (a - b, np.add(a, b, out=a)),
    ],
)
def test_a_function_takes_and_gives_by_name_or_in_order(function):
    assert Workbench(TWO, FEEDS, against=function).compare().verdict in AGREES


@settings(max_examples=8)
@given(st.floats(1e-3, 10), st.integers(0, 7))
def test_one_wrong_value_is_found_where_it_is(size, column):
    offset = (np.arange(8) == column) * size
    result = Workbench(TANH, against=lambda x: np.tanh(x) + offset).compare()
    assert result.verdict == "diverged" and result.first_divergence.error.where[1] == column
    assert not result.first_divergence.is_located and json.loads(result.json())["reference"] == "the function"


def test_an_output_without_a_reference_is_named():
    assert "for s, which is left unchecked" in repr(Workbench(TWO, against=lambda a, b: a - b).compare())


@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda x: 1 / 0, "ZeroDivisionError"), (lambda x: None, "Nothing came"), (lambda x: object(), "array")],
)
def test_a_function_that_fails_is_bad_input(function, words):
    with pytest.raises(MoworkError, match=words):
        Workbench(TANH, against=function).compare()


def test_a_size_that_is_baked_in_is_found():
    baked = parse("g (float[N,4,2] x) => (float[?,?] y) {y = Reshape(x, s)}", s=[1, -1])
    bench = Workbench(baked, {"x": noise(1, 4, 2)}, against=lambda x: x.reshape(len(x), -1))
    assert bench.compare(search=False).verdict == "identical"
    result = bench.compare()
    assert result.verdict == "diverged" and "x of shape [3, 4, 2]" in result.tried
    assert run(baked, result.counterexample)["y"].shape == (1, 24)


def test_a_branch_that_is_baked_in_is_found():
    result = Workbench(TANH, against=lambda x: np.tanh(x) if x.max() > 0 else x).compare()
    assert result.verdict == "diverged" and result.counterexample["x"].max() <= 0


def test_inputs_that_the_function_refuses_or_that_are_out_of_range_are_not_held_against_the_model():
    def picky(x):
        assert len(x) == 1
        return np.tanh(np.clip(x, -1, 1))

    result = Workbench(TANH, against=picky, ranges={"x": (-1, 1)}).compare()
    assert result.verdict in AGREES and "other values" in result.tried and "other sizes" not in result.tried


def test_rewrites_are_still_judged_and_the_reference_can_be_undone():
    def breaks(model):
        model.graph.node[0].op_type = "Sin"
        return model

    bench = Workbench(TANH, against=np.tanh).enable(breaks)
    assert bench.compare().first_divergence.rewrite == "breaks"
    bench.disable(breaks).compare_with(np.sin)
    assert bench.compare().verdict == "diverged" and not bench.tensor("y").error.identical
    assert bench.undo().compare().verdict in AGREES


def test_the_tolerance_applies():
    bench = Workbench(TANH, against=lambda x: np.tanh(x) * 1.01)
    assert bench.compare(bench.compare().smallest_tolerance, search=False).verdict == "close"


def write_test_data(folder, wrong=None):
    for number in range(11):
        (place := folder / f"test_data_set_{number}").mkdir(parents=True)
        x = noise(2, 8, seed=number)
        for key, array in (("input", x), ("output", np.tanh(x) + (number == wrong))):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), place / f"{key}_0.pb")
    return folder


def test_a_test_data_folder_brings_its_own_samples(tmp_path):
    right, wrong = write_test_data(tmp_path / "right"), write_test_data(tmp_path / "wrong", wrong=10)
    assert Workbench(TANH, right, against=right).compare().verdict in AGREES
    bench = Workbench(TANH).compare_with(wrong)
    assert [sample.verdict() == "diverged" for sample in bench.compare().samples] == [False] * 10 + [True]
    with pytest.raises(MoworkError, match="are the sample"):
        bench.sample = {"x": noise(2, 8)}
    with pytest.raises(MoworkError, match="never overwritten"):
        bench.save(wrong / "test_data_set_3" / "output_0.pb", force=True)
    assert "differs from wrong" in bench.enable("cleanup").report(tmp_path / "r.html").read_text()


def test_saved_arrays_go_by_name_or_number_and_may_hold_the_inputs(tmp_path):
    outputs = run(TWO, FEEDS)
    np.savez(tmp_path / "numbered.npz", *outputs.values())
    np.savez(tmp_path / "both.npz", **outputs, **FEEDS)
    np.savez(tmp_path / "swapped.npz", d=outputs["s"], s=outputs["d"])
    assert Workbench(TWO, FEEDS, against=tmp_path / "numbered.npz").compare().verdict == "identical"
    assert Workbench(TWO, against=tmp_path / "both.npz").compare().verdict == "identical"
    assert Workbench(TWO, FEEDS, against=outputs).compare().verdict == "identical"
    assert Workbench(TWO, FEEDS, against=tmp_path / "swapped.npz").compare().verdict == "diverged"


@pytest.mark.parametrize(
    ("sample", "saved", "words"),
    [
        (None, {"d": 0}, "need the inputs"),
        (FEEDS, {"dd": 0}, "Did you mean 'd'"),
        ([FEEDS] * 2, {"d": 0}, "2 samples"),
    ],
)
def test_saved_outputs_that_do_not_fit_are_refused(sample, saved, words):
    with pytest.raises(MoworkError, match=words):
        Workbench(TWO, sample, against=saved)
