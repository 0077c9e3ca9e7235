import numpy as np
import onnx
import onnx_ir as ir
import pytest
from contract import count, hold, operators, reasons
from support import noise, parse, run

import mowork

NORM = "BatchNormalization {} (c, gamma, beta, mean, variance)"


def statistics(channels, dtype=np.float32, **given):
    made = {key: noise(channels, seed=seed) for seed, key in enumerate(["gamma", "beta", "mean"], 1)}
    made["variance"] = noise(channels, seed=4) ** 2 + 0.01
    return {key: np.asarray(array, dtype) for key, array in (made | given).items()}


def layer(call, x="N, 4, 5, 5", norm="", channels=6, kind="float", outputs="", inputs="", **weights):
    free = ", ".join(["?"] * len(x.split(",")))
    body = f"c = {call} y = {NORM.format(norm)}"
    text = f"g ({kind}[{x}] x{inputs}) => ({kind}[{free}] y{outputs}) {{ {body} }}"
    dtype = {"float": np.float32, "double": np.float64, "float16": np.float16}[kind]
    settings = {key: weights.pop(key) for key in ("opset", "ir_version") if key in weights}
    return parse(text, **settings, **statistics(channels, dtype, **weights))


W = noise(6, 4, 3, 3)


@pytest.mark.parametrize("bias", ["", ", b"])
@pytest.mark.parametrize(
    ("call", "x", "shape"),
    [
        ("Conv <pads = [1, 1, 1, 1], strides = [2, 2]>", "N, 4, 5, 5", (6, 4, 3, 3)),
        ("Conv <group = 2>", "N, 4, 5, 5", (6, 2, 3, 3)),
        ("Conv <group = 6, dilations = [2, 2]>", "N, 6, 5, 5", (6, 1, 2, 2)),
        ("Conv", "N, 4, 7", (6, 4, 3)),
        ('Conv <auto_pad = "SAME_UPPER">', "N, 4, 3, 3, 3", (6, 4, 2, 2, 2)),
        ("ConvTranspose <strides = [2, 2]>", "N, 4, 3, 3", (4, 6, 2, 2)),
        ("ConvTranspose", "N, 6, 3, 3", (6, 6, 2, 2)),
        ("ConvTranspose <group = 2>", "N, 4, 3, 3", (4, 3, 2, 2)),
        ("ConvTranspose <group = 3>", "N, 9, 5", (9, 2, 3)),
        ("Gemm", "N, 6", (6, 6)),
        ("Gemm <transB = 1>", "N, 6", (6, 6)),
        ("Gemm <alpha = 0.5, beta = -2.0, transB = 1>", "N, 4", (6, 4)),
        ("Gemm <transA = 1, beta = 0.0>", "4, 3", (4, 6)),
    ],
)
def test_each_kind_of_layer(call, x, shape, bias):
    model = layer(f"{call} (x, w{bias})", x, "<epsilon = 0.1>", w=noise(*shape), b=noise(6, seed=9))
    bench = hold(model, "fold-batchnorm")
    assert operators(bench) == [call.split()[0]]
    assert len(bench.diff().changed) == 1


@pytest.mark.parametrize("shape", [(), (1,), (1, 6), (3, 1), (3, 6)])
def test_gemm_bias_that_broadcasts(shape):
    model = layer("Gemm <beta = 0.3> (x, w, b)", "3, 4", w=noise(4, 6), b=noise(*shape, seed=5))
    assert operators(hold(model, "fold-batchnorm")) == ["Gemm"]


@pytest.mark.parametrize("opset", [7, 9, 14, 15, 21])
def test_each_opset(opset):
    assert operators(hold(layer("Conv(x, w)", w=W, opset=opset), "fold-batchnorm")) == ["Conv"]


def test_other_float_types_keep_their_type():
    hold(layer("Gemm(x, w)", "N, 4", kind="double", w=noise(4, 6)), "fold-batchnorm", tolerance=1e-7)
    bench = hold(layer("Conv(x, w)", kind="float16", w=W), "fold-batchnorm", tolerance=3e-3)
    assert {tensor.data_type for tensor in bench.proto().graph.initializer} == {onnx.TensorProto.FLOAT16}


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"w": W * 300, "gamma": np.full(6, 300), "variance": np.ones(6)}, "overflows float16"),
        (
            {"w": W, "mean": np.full(6, 3e4), "gamma": np.full(6, 9), "variance": np.ones(6)},
            "bias would overflow",
        ),
        ({"w": W / 1e3, "gamma": np.ones(6), "variance": np.full(6, 6e4)}, "too small for float16"),
        ({"w": W, "variance": -np.ones(6)}, "variance is zero or negative"),
    ],
)
def test_numbers_that_would_not_survive(given, reason):
    bench = mowork.Workbench(layer("Conv(x, w)", kind="float16", **given)).enable("fold-batchnorm")
    assert reason in reasons(bench, "fold-batchnorm")
    assert not bench.diff()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"outputs": ", float[N, 6, 3, 3] c"}, "needed elsewhere"),
        ({"inputs": ", float[6] mean"}, "its mean is also a model input"),
        ({"inputs": ", float[6, 4, 3, 3] w"}, "cleanup(freeze_inputs=True)"),
        ({"call": "Relu(x)", "channels": 4}, "it follows Relu"),
        ({"call": "Conv(x, w, b)", "inputs": ", float[6] b"}, "the Conv's bias is an input"),
    ],
)
def test_refusals(settings, reason):
    bench = hold(layer(**{"call": "Conv(x, w)", "w": W} | settings), "fold-batchnorm")
    assert count(bench, "fold-batchnorm") == 0
    assert reason in reasons(bench, "fold-batchnorm")


@pytest.mark.parametrize(
    ("opset", "norm", "reason"),
    [
        (15, "y, m, v = " + NORM.format("<training_mode = 1>"), "training mode"),
        (9, "y, m, v, sm, sv = " + NORM.format(""), "training mode"),
        (6, "y = " + NORM.format(""), "training mode"),
        (7, "y = " + NORM.format("<spatial = 0>"), "spatial=0"),
    ],
)
def test_modes_that_cannot_fold(opset, norm, reason):
    text = f"g (float[N, 4, 5, 5] x) => (float[N, 6, 3, 3] y) {{ c = Conv(x, w) {norm} }}"
    bench = mowork.Workbench(parse(text, opset, w=W, **statistics(6)))
    assert reason in reasons(bench, "fold-batchnorm")


def network(body, inputs=""):
    return parse(
        f"g (float[N, 4, 5, 5] x{inputs}) => (float[N, 6, 3, 3] y) {{ {body} }}", w=W, **statistics(6)
    )


def test_two_in_a_row_fold_in_turn():
    model = network(f"a = Conv(x, w) c = {NORM.format('').replace('(c', '(a')} y = {NORM.format('')}")
    assert operators(hold(model, "fold-batchnorm")) == ["Conv"]


def test_weights_behind_other_nodes_fold_after_them():
    model = network(f"v = Identity(w) u = Neg(v) c = Conv(x, u) y = {NORM.format('')}")
    assert count(hold(model, "fold-batchnorm"), "fold-batchnorm") == 0
    assert operators(hold(model, "fold-batchnorm", "fold-constants")) == ["Conv"]


def test_in_a_body_and_across_its_edge():
    branches = f"""then_branch = a () => (float[N, 6, 3, 3] t) {{ t = {NORM.format("")} }},
        else_branch = b () => (float[N, 6, 3, 3] e) {{ d = Conv(x, w) e = {NORM.format("").replace("(c", "(d")} }}"""
    bench = hold(network(f"c = Conv(x, w) y = If(flag) <{branches}>", ", bool flag"), "fold-batchnorm")
    assert count(bench, "fold-batchnorm") == 1
    assert "outside the body" in reasons(bench, "fold-batchnorm")


@pytest.mark.parametrize(("epsilon", "folds"), [("epsilon = 0.5", 1), ("epsilon: float = @e", 0)])
def test_in_a_function(epsilon, folds):
    constants = " ".join(f"{k} = Constant <value_floats = [0.5, 2.0]> ()" for k in statistics(2))
    model = parse(f"""<ir_version: 8, opset_import: ["": 17, "local": 1]>
        g (float[N, 1, 6] x) => (float[N, 2, 3] y) {{ y = local.F <e = 0.3, s = [2]> (x) }}
        <domain: "local", opset_import: ["": 17]>
        F <e, s> (a) => (b) {{ {constants} w = Constant <value = float[2, 1, 1] {{1, 2}}> ()
            c = Conv <strides: ints = @s> (a, w) b = {NORM.format(f"<{epsilon}>")} }}""")
    assert count(hold(model, "fold-batchnorm"), "fold-batchnorm") == folds


def test_finding_sites_leaves_the_weights_unread(monkeypatch):
    bench, sizes, read = mowork.Workbench(layer("Conv(x, w)", w=W)), set(), ir.Tensor.numpy
    monkeypatch.setattr(ir.Tensor, "numpy", lambda tensor: sizes.add(tensor.size) or read(tensor))
    assert count(bench.enable("fold-batchnorm"), "fold-batchnorm") == 1
    assert sizes == {6}


@pytest.mark.parametrize("external_data", [False, True])
def test_folded_weights_are_saved(tmp_path, external_data):
    model = layer("Conv(x, w)", w=W)
    bench = mowork.Workbench(model).enable("fold-batchnorm")
    saved = bench.save(tmp_path / "out.onnx", external_data=external_data)
    np.testing.assert_allclose(run(saved, bench.feeds())["y"], run(model, bench.feeds())["y"], atol=1e-3)
