"""Cutting a model, judged by plain ONNX Runtime."""

import numpy as np
import onnx
import pytest
from contract import operators, reasons
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from random_graphs import models
from support import noise, parse, run

import mowork
from mowork import MoworkError, Workbench

NET = parse(
    """g (float[N, 3, 4, 4] x) => (float[N, 5] y) {
        c = Conv(x, w)
        low = Max(c, minus)
        r = Min(low, one)
        f = Flatten(r)
        y = MatMul(f, u)
    }""",
    w=noise(3, 3, 1, 1),
    u=noise(48, 5),
    minus=np.float32(-1),
    one=np.float32(1),
)
X = {"x": noise(2, 3, 4, 4)}


def tensors(model, feeds, names):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    known = {value.name for value in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=key) for key in names if key not in known)
    return run(model, feeds)


@pytest.mark.parametrize(
    ("ends", "inputs", "outputs", "count"),
    [
        ({"inputs": ["c"], "outputs": ["f"]}, ["c"], ["f"], 3),
        ({"inputs": "r"}, ["r"], ["y"], 2),
        ({"outputs": "['r', 'c']"}, ["x"], ["r", "c"], 3),
        ({"outputs": "Flatten"}, ["x"], ["f"], 4),
        ({"add_outputs": "c; f"}, ["x"], ["y", "c", "f"], 5),
        ({"inputs": "u"}, ["x", "u"], ["y"], 5),
    ],
)
def test_the_cut_model_gives_the_originals_tensors(ends, inputs, outputs, count):
    bench = Workbench(NET, X).enable("cut", **ends)
    result, feeds = bench.proto(), bench.feeds()
    onnx.checker.check_model(result, full_check=True)
    assert (list(feeds), list(bench.caller), len(result.graph.node)) == (inputs, inputs, count)
    found, expected = run(result, feeds), tensors(NET, X, outputs)
    assert list(found) == outputs == [output.name for output in bench.compare().outputs]
    for key in outputs:
        np.testing.assert_allclose(found[key], expected[key], atol=1e-5)
    assert bench.compare().verdict in ("identical", "close")
    assert len(bench.diff().removed) == 5 - count and not bench.diff().added and not bench.diff().changed


@pytest.mark.parametrize("start", ["c", "f"])
@pytest.mark.parametrize("preprocessing", [None, "imagenet"])
def test_a_cut_model_reopens_with_the_same_caller(tmp_path, start, preprocessing):
    bench = Workbench(NET, preprocessing=preprocessing).enable("cut", inputs=[start])
    reopened = Workbench(bench.save(tmp_path / "cut.onnx"))
    assert reopened.caller == bench.caller
    assert (
        Workbench(reopened.enable("relu1").save(tmp_path / "again.onnx", force=True)).caller == bench.caller
    )


def test_a_cut_tensor_takes_a_picture_once_its_preprocessing_is_declared(tmp_path):
    path = Workbench(NET).enable("cut", inputs=["c"]).save(tmp_path / "cut.onnx")
    assert (Workbench(path).caller.pictures, Workbench(path, preprocessing="imagenet").caller.pictures) == (
        [],
        ["c"],
    )


def test_the_diff_and_the_caller_name_the_new_ends():
    bench = Workbench(NET, X).enable("cut", inputs=["c"], outputs=["f"])
    assert bench.diff().interface == [
        "Input x: float32 [N, 3, 4, 4] is gone",
        "Input c: float32 [N, 3, 4, 4] is new",
        "Output y: float32 [N, 5] is gone",
        "Output f: float32 [N, 48] is new",
    ]
    assert bench.caller.describe() == {"c": ["Feed float32 [N, 3, 4, 4]"]}
    assert not bench.proto().graph.initializer[2:]
    np.testing.assert_array_equal(bench.tensor("c").after, bench.tensor("c").before)


def test_later_rewrites_work_on_the_cut_model():
    bench = Workbench(NET, X).enable("relu1").enable("cut", inputs=["c"], outputs=["f"])
    assert operators(bench) == ["Clip", "Flatten"] and bench.compare().verdict == "identical"
    plain = bench.feeds()["c"]
    bench.enable("input-format", input="c", dtype="float64")
    assert bench.feeds()["c"].dtype == np.float64 and bench.compare().verdict == "identical"
    bench.disable("input-format").enable("mean-std", input="c", mean=1, std=2)
    assert bench.compare().verdict in ("identical", "close"), bench.compare()
    np.testing.assert_allclose(
        run(bench.proto(), bench.feeds())["f"], plain.clip(-1, 1).reshape(2, -1), atol=1e-5
    )


def test_a_wrong_edit_behind_a_cut_is_found():
    def drop_min(model):
        for node in model.nodes("Min"):
            yield mowork.Edit(node, node.inputs[0])

    result = Workbench(NET, X).enable("cut", inputs=["c"], outputs=["f"]).enable(drop_min).compare()
    assert result.verdict == "diverged" and result.first_divergence.rewrite == "drop-min"
    assert list(result.counterexample) == ["x"]


def test_a_tail_that_cannot_run_is_cut_off():
    model = parse(
        '<ir_version: 8, opset_import: ["": 17, "own": 1]>'
        "g (float[2] x) => (float[2] y) { r = Relu(x) y = own.Decode(r) }"
    )
    bench = Workbench(model).enable("cut", outputs="r")
    assert bench.compare().verdict == "identical" and operators(bench) == ["Relu"]


def test_a_node_stays_for_its_other_output_and_random_tensors_are_the_same_draw():
    body = "n = RandomNormalLike(x) a, b = Split(n) y = Sub(a, b)"
    bench = Workbench(parse(f"g (float[4] x) => (float[2] y) {{ {body} }}")).enable("cut", inputs="a")
    onnx.checker.check_model(bench.proto(), full_check=True)
    assert bench.compare().verdict == "identical" and "still need x" in bench.matches("cut")[0].note


@pytest.mark.parametrize(
    ("ends", "words"),
    [
        ({}, "give `inputs`"),
        ({"inputs": "f", "outputs": "c"}, "no output needs 'f'"),
        ({"inputs": "y"}, "both an input and an output"),
        ({"outputs": "y"}, "already"),
    ],
)
def test_refusals(ends, words):
    assert words in reasons(Workbench(NET).enable("cut", **ends), "cut")


def test_a_wrong_name_is_an_error():
    with pytest.raises(MoworkError, match="Did you mean 'low'"):
        Workbench(NET).enable("cut", outputs=["lov"])


@settings(max_examples=15, phases=[Phase.generate])
@given(models(), st.data())
def test_any_cut_of_a_random_graph_agrees(model, data):
    names = st.sampled_from([key for node in model.graph.node for key in node.output if key])
    bench = Workbench(model).enable("cut", inputs=[data.draw(names)], add_outputs=[data.draw(names)])
    bench.enable("cleanup").enable("fold-constants")
    assert bench.compare().verdict in ("identical", "close"), bench.compare()
    found = run(bench.proto(), bench.feeds())
    for output in bench.compare().outputs:
        np.testing.assert_allclose(found[output.name], output.before, rtol=1e-4, atol=1e-3)


def test_behind_a_head_that_cannot_run_the_tensors_are_made_up():
    model = parse(
        '<ir_version: 8, opset_import: ["": 17, "own": 1]>'
        "g (uint8[N] x) => (float[2] y) <float[2] d> { d = own.Decode(x) i = Identity(d) y = Relu(i) }"
    )
    bench = Workbench(model).enable("cut", inputs="d").enable("cleanup")
    assert bench.compare().verdict == "identical" and "made up: d float32 [2]" in " ".join(
        bench.compare().notes
    )
    assert run(bench.proto(), bench.feeds())["y"].shape == (2,)


def test_two_models_are_compared_at_the_cut():
    other = onnx.ModelProto.FromString(NET.SerializeToString())
    other.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(noise(48, 5, seed=1), "u"))
    result = Workbench(NET, X, against=other).enable("cut", inputs="r").compare()
    assert result.verdict == "diverged" and result.first_divergence.node == "MatMul"
