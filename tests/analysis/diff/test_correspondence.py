"""What became what, as the diff, the verdict and the Tensor tab all tell it."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TRAPS, noise, parse

import mowork

ROW = "g (float[2, 8] x) => (float[2, 8] y)"


def conv_bn():
    body = "[conv] c = Conv(x, w)  [norm] n = BatchNormalization(c, s, b, m, v)  [relu] y = Relu(n)"
    statistics = {key: abs(noise(4, seed=seed)) + 1 for seed, key in enumerate("sbmv")}
    return parse(
        f"g (float[1, 3, 4, 4] x) => (float[1, 4, 4, 4] y) {{ {body} }}", w=noise(4, 3, 1, 1), **statistics
    )


@pytest.mark.parametrize("route", ["edit", "pair"])
def test_a_folded_conv_gives_the_norms_output_and_holds_the_old_weights_successor(route):
    bench = mowork.Workbench(conv_bn()).enable("fold-batchnorm")
    bench = bench if route == "edit" else mowork.Workbench(conv_bn(), against=bench.proto())
    pairs, conv = bench.diff().pairs, bench.diff().after.node("conv")
    assert [pairs.tensors.earlier.get(v.name) for v in (*conv.inputs, *conv.outputs)] == ["x", "w", None, "n"]
    assert bench.tensor("conv").name_before == "n"
    weight = bench.tensor(conv.inputs[1].name)
    assert (weight.before == noise(4, 3, 1, 1)).all() and not weight.error.identical


def test_two_models_that_share_a_weights_name_each_show_their_own():
    first, second = (parse(ROW + "{ y = MatMul(x, w) }", w=noise(8, 8, seed=seed)) for seed in (1, 2))
    weight = mowork.Workbench(first, against=second).tensor("w")
    assert (weight.before == noise(8, 8, seed=1)).all() and (weight.after == noise(8, 8, seed=2)).all()


@pytest.mark.parametrize("other", ["b", "w"])
def test_swapped_operands_are_a_change(other):
    first, second = (
        parse(ROW + f"{{ a = Relu(x)  b = Exp(x)  [sub] y = Sub({order}) }}", w=noise(8))
        for order in (f"a, {other}", f"{other}, a")
    )
    details = mowork.Workbench(first, against=second).diff().data()["details"]
    assert details == {"sub": [f"input A: a → {other}", f"input B: {other} → a"]}

    def swap(model):
        yield mowork.Edit(node := model.node("sub"), mowork.op("Sub", *node.inputs[::-1]))

    assert mowork.Workbench(first).enable(swap).diff().data()["details"] == details


TWO = "g (float[4] {0}, float[4] {1}) => (float[4] {2}, float[4] {3}) {{ {4} = Relu(p)  {5} = Neg({6}) }}"


@pytest.mark.parametrize(
    ("names", "opset", "expected"),
    [
        ("pqababq", 17, []),
        ("pqbaabq", 17, ["Output a moved from position 0 to 1", "Output b moved from position 1 to 0"]),
        ("qpababq", 17, ["Input p moved from position 0 to 1", "Input q moved from position 1 to 0"]),
        ("pqabbaq", 17, ["Output a comes from another node", "Output b comes from another node"]),
        ("prababr", 17, ["Input q: float32 [4] became r: float32 [4]"]),
        ("pqababq", 18, ["Opset 17 became 18"]),
    ],
)
def test_changes_of_the_interface(names, opset, expected):
    diff = mowork.Workbench(parse(TWO.format(*"pqababq")), against=parse(TWO.format(*names), opset)).diff()
    assert diff.interface == expected and bool(diff) == bool(expected)


@pytest.mark.parametrize("unused", ["", "n = Neg(k)", "r = RandomNormal<shape = [2]>()  s = Add(r, k)"])
def test_a_model_with_unused_nodes_equals_its_copy(unused):
    text = ROW + f"{{ k = Constant<value = float[2] {{1, 2}}>()  {unused}  y = Relu(x) }}"
    assert not mowork.Workbench(parse(text), against=parse(text)).diff()
    assert mowork.Workbench(parse(text), against=parse(text.replace("{1, 2}", "{1, 3}"))).diff()


@pytest.mark.parametrize("path", sorted(TRAPS.glob("*.onnx")), ids=lambda path: path.stem)
def test_every_trap_equals_its_copy(path):
    assert not mowork.Workbench(path, against=path).diff()


@settings(max_examples=10)
@given(st.sets(st.sampled_from(["cleanup", "mean-std", "fold-batchnorm", "fold-preprocessing", "relu1"])))
def test_the_diff_and_the_tensor_tab_name_the_same_partners(rewrites):
    bench = mowork.Workbench("example:classifier")
    for name in rewrites:
        bench.enable(name)
    diff = bench.diff()
    assert {key: bench.tensor(key).name_before for key in diff.after.values} == {
        key: diff.pairs.tensors.earlier.get(key) for key in diff.after.values
    }


def test_results_give_their_own_json():
    bench = mowork.Workbench(conv_bn(), {"x": np.ones((1, 3, 4, 4), "f")}).enable("fold-batchnorm")
    assert json.loads(bench.compare().json())["verdict"] in ("identical", "close")
    assert json.loads(bench.diff().json())["removed"] == [{"name": "norm", "op_type": "BatchNormalization"}]
    assert json.loads(bench.matches("fold-batchnorm").json())[0]["status"] == "applied"
    assert json.loads(bench.tensor("y").json())["before"] == "y"
