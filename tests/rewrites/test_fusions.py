"""gelu, layer-norm, hard-swish, prelu and l2-norm: what exporters write, and what only looks like it."""

import numpy as np
import onnx
import pytest
from contract import count, hold, operators, reasons
from support import DATA, noise, parse, run

import mowork
from mowork.rewrites import BUILT_IN

FUSED = {
    "gelu": (20, ["Gelu"]),
    "layer-norm": (17, ["LayerNormalization"]),
    "hard-swish": (14, ["HardSwish"]),
    "prelu": (7, ["PRelu"]),
    "l2-norm": (1, ["ReduceL2", "Max", "Div"]),
}
EXAMPLES = {rewrite.name: rewrite.example for rewrite in BUILT_IN}


def exported(*names):
    """Tiny modules as PyTorch's two exporters and tf2onnx wrote them, with the tensors renamed."""
    texts = [
        (name, text) for name in names for text in (DATA / f"spellings/{name}.txt").read_text().split("\n\n")
    ]
    return [pytest.param(name, parse(text), id=f"{name}-{parse(text).graph.name}") for name, text in texts]


def example(name, *changes):
    text = EXAMPLES[name]
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return parse(text)


@pytest.mark.parametrize(("name", "model"), exported(*FUSED))
def test_what_exporters_write(name, model):
    since, left = FUSED[name]
    if model.opset_import[0].version < since:
        [refusal] = mowork.Workbench(model).matches(name)
        assert (refusal.offer.rewrite, refusal.offer.parameters) == ("opset", {"version": since})
        model = onnx.version_converter.convert_version(model, since)
    x = noise(2, 3, 2, 4)
    feeds = [{"x": x * size} for size in (0, 1e-14, 1e-7, 1e-3, 1e4)]
    bench = hold(model, name, feeds=feeds)
    assert operators(bench) == left
    assert not bench.matches(name).refused
    assert count(mowork.Workbench(bench.proto()).enable(name), name) == 0


@pytest.mark.parametrize("name", FUSED)
def test_float16(name):
    model = example(name, ("1e-12", "1e-4")) if name == "l2-norm" else example(name)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    del model.graph.value_info[:]
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            halves = onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(halves, tensor.name))
    assert operators(hold(model, name, tolerance=2e-3)) == FUSED[name][1]


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("gelu", [("1.4142135", "1.5")], "the divisor is 1.5, not 1.414"),
        ("gelu", [("1.4142135", "1.414")], "the divisor is 1.414, not 1.4142"),
        ("gelu", [("{0.5}", "{0.6}")], "the factor is 0.6, not 0.5"),
        ("gelu", [("{1}", "{1.000001}")], "the number added is 1.000001, not 1"),
        ("gelu", [("float half", "float[1, 1, 1] half"), ("[N, 8] y", "[1, N, 8] y")], "may enlarge"),
        ("gelu", [("8] x)", "8] x, float half)")], "callers may override it"),
        ("gelu", [("float", "double")], "no Gelu for float64"),
        ("hard-swish", [("{3}", "{2}")], "the number added is 2, not 3"),
        ("hard-swish", [("8] x)", "8] x, float[N, 8] z)"), ("Mul(x", "Mul(z")], "reads another tensor"),
        ("hard-swish", [("float", "double")], "no HardSwish for float64"),
        ("layer-norm", [("[-1]", "[0]")], "not the last of 2"),
        ("layer-norm", [("[-1]> (squared", "[0]> (squared")], "axes is"),
        ("layer-norm", [("[-1]> (x", "[-1], keepdims = 0> (x")], "keepdims is 0, not 1"),
        ("layer-norm", [("{2}", "{4}")], "the exponent is 4, not 2"),
        ("layer-norm", [("[N, 4]", "[N, C]")], "not fixed"),
        (
            "layer-norm",
            [("float epsilon = {0.00001}", "float[4] epsilon = {1, 2, 3, 4}")],
            "not one positive",
        ),
        (
            "layer-norm",
            [("Add(variance, epsilon)", "Sqrt(variance)"), ("Sqrt(padded)", "Add(padded, epsilon)")],
            "after the square root",
        ),
        ("layer-norm", [("float", "double")], "this is float64"),
        ("prelu", [("4] x", "1] x")], "may enlarge"),
        ("prelu", [("0.25", "inf")], "not finite"),
        ("prelu", [("float", "double")], "no PRelu for float64"),
        ("prelu", [("Mul(negative", "Mul(x"), ("Sub(positive", "Max(x"), ("0.5", "1.5")], "a slope is 1.5"),
        ("l2-norm", [("Max(", "Add(")], "it adds an epsilon"),
        ("l2-norm", [("total = ReduceSum", "total = ReduceSum <keepdims = 0>")], "keepdims is 0, not 1"),
    ],
)
def test_look_alikes_are_refused_with_the_reason(name, changes, words):
    [match] = mowork.Workbench(example(name, *changes)).enable(name).matches(name)
    assert not match.applied
    assert words in match.reason


@pytest.mark.parametrize("root", ["1.4142", "1.41421", "1.414214"])
def test_a_root_as_people_type_it(root):
    assert operators(hold(example("gelu", ("1.4142135", root)), "gelu")) == ["Gelu"]


@pytest.mark.parametrize(
    ("changes", "left"),
    [
        ([("Add(scaled, bias)", "Add(scaled, x)")], "LayerNormalization Add"),
        ([("Mul(normal, scale)", "Mul(normal, x)")], "LayerNormalization Mul Add"),
        ([("Mul(normal, scale)", "Mul(normal, two)")], "LayerNormalization Mul Add"),
        ([("4] y)", "4] y, float[N, 4] normal)")], "LayerNormalization Mul Add"),
        ([("4] y)", "4] y, float[N, 1] mean)")], "ReduceMean LayerNormalization"),
        ([("float[4] scale", "float[1, 4] scale")], "LayerNormalization"),
    ],
)
def test_layer_norm_takes_only_what_belongs_to_it(changes, left):
    assert operators(hold(example("layer-norm", *changes), "layer-norm")) == left.split()


def test_layer_norm_keeps_its_precision_far_from_zero():
    hold(example("layer-norm"), "layer-norm", feeds=[{"x": noise(3, 4) + 1000}], tolerance=1e-3)


def test_a_leaky_relu_spelt_with_max():
    model = parse("m (float[N, 4] x) => (float[N, 4] y) <float a = {0.2}> {s = Mul(x, a) y = Max(s, x)}")
    assert operators(hold(model, "prelu")) == ["PRelu"]


@pytest.mark.parametrize(("name", "model"), exported("l2-norm"))
def test_lp_normalization_is_written_on_request(name, model):
    result = mowork.Workbench(model).enable(name, fuse=True).proto()
    assert [node.op_type for node in result.graph.node] == ["LpNormalization"]
    for x in (noise(2, 3, 2, 4), np.zeros((2, 3, 2, 4), np.float32)):
        np.testing.assert_allclose(run(result, {"x": x})["y"], run(model, {"x": x})["y"], atol=1e-6)


def test_lp_normalization_does_not_drop_an_epsilon_that_matters():
    bench = mowork.Workbench(example("l2-norm", ("1e-12", "0.1"))).enable("l2-norm", fuse=True)
    assert "too large to leave out" in reasons(bench, "l2-norm")


@pytest.mark.parametrize("opset", [7, 11])
def test_l2_norm_in_an_old_opset(opset):
    changes = [('"": 17', f'"": {opset}'), ("ReduceSum(squared, last)", "ReduceSum <axes = [1]> (squared)")]
    changes += [("Max(total, epsilon)", "Clip <min = 1e-12> (total)")] * (opset == 7)
    assert count(hold(example("l2-norm", *changes), "l2-norm"), "l2-norm") == 1


def test_in_a_function_and_in_a_branch():
    body = "r = Constant <value_float = 1.4142135> () o = Constant <value_float = 1.0> ()"
    body += " h = Constant <value_float = 0.5> () d = Div(x, r) e = Erf(d) a = Add(e, o) m = Mul(x, a) g = Mul(m, h)"
    model = parse(
        f"""<ir_version: 9, opset_import: ["": 20, "local": 1]>
        m (float[N, 4] x, bool c) => (float[N, 4] y, float[N, 4] z) {{
            y = local.act(x)
            z = If(c) <then_branch = t () => (float[N, 4] g) {{ {body} }}, else_branch = f () => (n) {{ n = Neg(x) }}>
        }}
        <domain: "local", opset_import: ["": 20]> act (x) => (g) {{ {body} }}"""
    )
    assert count(hold(model, "gelu"), "gelu") == 2
