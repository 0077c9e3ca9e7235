"""int8, judged in plain ONNX Runtime with its optimiser on, as it is deployed."""

import numpy as np
import onnx
import onnxruntime
import pytest
from contract import count, decibels, in_float, narrowed, operators, reasons
from hypothesis import given
from hypothesis import strategies as st
from support import SOUND_TRAPS, TRAPS, noise, parse, run

import mowork
from mowork.rewrites.int8.scales import Distribution, weight_scales, whole_numbers
from mowork.rewrites.narrowing.quality import Meter
from mowork.runtime import Session

RESIDUAL = """g (float[N, 3, 16, 16] x) => (float[N, 5] y) {
    [stem] c = Conv<pads = [1, 1, 1, 1]>(x, w1) n = BatchNormalization(c, gamma, beta, beta, gamma)
    r = Clip(n, zero, six)
    [pool] p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    [depthwise] d = Conv<pads = [1, 1, 1, 1], group = 8>(p, w2, beta) [join] a = Add(d, p) q = Relu(a)
    [mean] m = GlobalAveragePool(q) f = Flatten(m) [head] y = Gemm<transB = 1>(f, w3)
}"""
PICTURES = [{"x": noise(1, 3, 16, 16, seed=seed)} for seed in range(5)]
ROWS = [{"x": noise(16, 64, seed=seed)} for seed in range(3)]


def residual(opset=17):
    weights = {"w1": noise(8, 3, 3, 3), "w2": noise(8, 1, 3, 3), "w3": noise(5, 8)}
    weights |= {"zero": np.float32(0), "six": np.float32(6)}
    return parse(RESIDUAL, opset, gamma=1 + abs(noise(8)), beta=noise(8, seed=1), **weights)


def chain(outlier=0):
    """Four layers. The third has a weight in each column that is huge, and meets only zeros."""
    weights = {f"w{k}": noise(64, 64, seed=k) / 8 for k in range(4)}
    if outlier:
        weights["w1"][:, 0], weights["w2"][0] = 0, outlier
    body = " ".join(f"[layer{k}] {'abcy'[k]} = MatMul({'xabc'[k]}, w{k})" for k in range(4))
    return parse(f"g (float[N, 64] x) => (float[N, 64] y) {{{body}}}", **weights)


def quality(model, bench, feeds):
    return decibels(run(model, feeds)["y"], run(bench.proto(), feeds, optimise=True)["y"])


@pytest.mark.parametrize("opset", [13, 17, 19, 21, 23])
def test_a_network_runs_in_int8_kernels_and_holds_on_another_sample(opset, tmp_path):
    model = residual(opset)
    bench = narrowed(model, "int8", PICTURES[:4])
    assert [m.site for m in bench.matches("int8").applied] == [
        "stem",
        "pool",
        "depthwise",
        "join",
        "head",
    ]
    assert quality(model, bench, PICTURES[4]) > 30
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(bench.save(tmp_path / "out.onnx"), options)
    fused = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert fused.count("QLinearConv") == 2 and not {"Conv", "BatchNormalization", "Add", "Gemm"} & set(fused)


def test_any_choice_of_layers_gives_a_sound_model():
    model, rng = residual(), np.random.default_rng(0)
    bench = mowork.Workbench(model, PICTURES)
    sites = [match.site for match in bench.matches("int8")]
    for _ in range(12):
        bench.enable("int8", exclude=[site for site in sites if rng.random() < 0.5])
        onnx.checker.check_model(bench.proto(), full_check=True)
        assert quality(model, bench, PICTURES[0]) > 30


def test_neither_a_switch_that_is_off_nor_a_tick_runs_the_model(monkeypatch):
    off, on = mowork.Workbench(residual()), narrowed(residual(), "int8", PICTURES)
    monkeypatch.setattr(Session, "run", None)
    assert [len(off.matches(name)) for name in ("int8", "float16")] == [5, 7]
    assert count(on.disable_match("int8", "stem"), "int8") == 4 and "BatchNormalization" in operators(on)


def test_the_layer_that_hurts_stays_in_float_and_ticking_it_shows_why():
    model = chain(outlier=20)
    bench = narrowed(model, "int8", ROWS[:2])
    assert list(in_float(bench)) == ["layer2"] and " dB" in in_float(bench)["layer2"]
    assert quality(model, bench, ROWS[2]) > quality(model, bench.enable_match("int8", "layer2"), ROWS[2]) + 10


def test_a_quality_is_met_with_no_more_layers_in_float_than_it_takes():
    model = chain()
    bench = narrowed(model, "int8", ROWS[0])
    assert not in_float(bench)
    asked = quality(model, bench, ROWS[0]) + 2
    assert quality(model, bench.enable("int8", quality=f"{asked} dB"), ROWS[0]) >= asked
    assert 0 < len(in_float(bench)) < 4
    assert quality(model, bench.enable_match("int8", list(in_float(bench))[-1]), ROWS[0]) < asked
    assert count(bench.enable("int8", quality=150), "int8") == 0
    with pytest.raises(mowork.MoworkError, match="in dB above 0"):
        bench.enable("int8", quality="high")


def test_a_quality_is_met_on_every_sample():
    model = chain()
    model.graph.initializer[0].CopyFrom(
        onnx.numpy_helper.from_array(noise(64, 64) * (np.arange(64) > 0)[:, None], "w0")
    )
    hard = {"x": ROWS[1]["x"] + np.float32(900) * (np.arange(64) == 0)}
    bench = mowork.Workbench(model, [ROWS[0], hard, *[ROWS[0]] * 7]).enable("int8", quality=28)
    assert list(in_float(bench)) and quality(model, bench, hard) >= 28
    assert quality(model, bench.enable("int8", exclude=[]), hard) < 28


def test_scores_are_not_lost_beside_boxes():
    model = parse(
        """g (float[1, 3, 16, 16] x) => (float[1, 6, 16, 16] y) {
            c = Conv(x, w) r = Relu(c) box = Conv(r, wb) score = Conv(r, ws) [both] y = Concat<axis = 1>(box, score)
        }""",
        w=noise(8, 3, 1, 1),
        wb=noise(4, 8, 1, 1) * 640,
        ws=noise(2, 8, 1, 1),
    )
    bench = narrowed(model, "int8", PICTURES[0])
    old, new = (run(side, PICTURES[0], optimise=True)["y"][0, 4:] for side in (model, bench.proto()))
    assert list(in_float(bench)) == ["both"] and decibels(old, new) > 25


@pytest.mark.parametrize("attributes", ["transA = 1", "transB = 1, alpha = 0.5, beta = 2.0", "beta = 0.0"])
@pytest.mark.parametrize("opset", [11, 17])
def test_gemm(attributes, opset):
    text = f"g (float[64, 64] x) => (float[64, 64] y) {{y = Gemm<{attributes}>(x, w, b)}}"
    model, feeds = parse(text, opset, w=noise(64, 64), b=noise(64) * 9), {"x": noise(64, 64, seed=1)}
    bench = narrowed(model, "int8", feeds)
    assert count(bench, "int8") == 1 and quality(model, bench, feeds) > 33


def test_a_column_far_larger_than_the_rest_does_not_cost_them_their_steps():
    sizes = np.where(np.arange(64) == 3, 100, 1).astype(np.float32)
    model = parse(
        "g (float[N, 64] x) => (float[N, 64] y) {y = MatMul(x, w)}", w=noise(64, 64) / sizes[:, None]
    )
    first, second = ({"x": rows["x"] * sizes} for rows in ROWS[:2])
    bench = narrowed(model, "int8", first, exclude=[])
    assert count(bench, "int8") == 1 and quality(model, bench, second) > 24


def test_an_embedding_and_a_shared_weight_shrink_to_a_quarter():
    text = "g (int64[N] ids) => (float[N, 64] y) {e = Gather(table, ids) h = MatMul(e, w) y = MatMul(h, w)}"
    model = parse(
        text, table=noise(200, 64) * np.geomspace(0.1, 9, 200, dtype="f4")[:, None], w=noise(64, 64)
    )
    bench = narrowed(model, "int8", {"ids": np.arange(0, 200, 7)}, exclude=[])
    assert bench.proto().ByteSize() < 0.33 * model.ByteSize()
    assert quality(model, bench, {"ids": np.array([1])}) > 28


def test_a_model_that_gives_only_classes_is_judged_by_its_scores():
    model = chain(outlier=20)
    model.graph.node.append(onnx.helper.make_node("ArgMax", ["y"], ["best"], axis=1, keepdims=0))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("best", onnx.TensorProto.INT64, ["N"]))
    assert list(in_float(mowork.Workbench(model, ROWS).enable("int8"))) == ["layer2"]


def test_an_infinity_keeps_its_layer_in_float():
    feeds = {"x": np.where(PICTURES[0]["x"] > 3, np.inf, PICTURES[0]["x"]).astype(np.float32)}
    assert "an infinity" in in_float(mowork.Workbench(residual(), feeds).enable("int8"))["stem"]


@pytest.mark.parametrize(("opset", "words"), [(10, "needs opset 11"), (12, "needs opset 13")])
def test_an_old_opset_is_refused_with_the_way_out(opset, words):
    model = chain() if opset == 10 else residual()
    model.opset_import[0].version = opset
    assert words in reasons(narrowed(model, "int8"), "int8")


@pytest.mark.parametrize("trap", SOUND_TRAPS)
def test_traps(trap):
    narrowed(TRAPS / trap, "int8")


@given(st.integers(0, 999), st.floats(-3, 3))
def test_no_two_neighbouring_products_can_saturate_16_bits(seed, shift):
    rows = noise(4, 9, seed=seed) + np.float32(shift)
    numbers = whole_numbers(rows, weight_scales(rows, in_pairs=True)).astype(int)
    assert 255 * np.abs(numbers[:, 1:] + numbers[:, :-1]).max() < 2**15 and np.abs(numbers).max() <= 127


@given(st.integers(0, 999), st.floats(-30, 30), st.floats(-3, 3))
def test_a_scale_covers_a_tensor_without_outliers(seed, exponent, shift):
    values = ((noise(200, seed=seed) + shift) * 2**exponent).astype(np.float32)
    (seen := Distribution()).add(values)
    scale, zero = seen.scale_and_zero()
    assert decibels(values, (np.clip(np.rint(values / scale) + zero, 0, 255) - zero) * scale) > 35


def test_an_old_opset_is_refused_with_an_offer_that_lifts_the_refusal():
    text = "g (float[1, 3, 8, 8] x) => (float[1, 4, 6, 6] y) { y = Conv(x, w) }"
    bench = mowork.Workbench(parse(text, opset=9, w=noise(4, 3, 3, 3)), {"x": noise(1, 3, 8, 8)})
    (refusal,) = bench.enable("int8").matches("int8")
    assert bench.enable(refusal.offer.rewrite, **refusal.offer.parameters).matches("int8").applied


@pytest.mark.filterwarnings("ignore:.*made-up values")
def test_a_deep_chain_in_which_no_one_layer_helps_is_built_only_a_few_times(monkeypatch):
    layers = " ".join(
        f"a{i} = MatMul(x{i}, w{i}) b{i} = Min(a{i}, high) x{i + 1} = Max(b{i}, low)" for i in range(100)
    )
    weight = np.random.default_rng(0).standard_normal((8, 8), np.float32) * np.float32(2 / 8**0.5)
    weights = {f"w{i}": weight for i in range(100)}
    text = f"g (float[1, 8] x0) => (float[1, 8] x100) {{ {layers} }}"
    model = parse(text, 17, low=np.float32(-1), high=np.float32(1), **weights)
    builds, build = [], Meter._narrowed
    monkeypatch.setattr(Meter, "_narrowed", lambda *arguments: builds.append(1) or build(*arguments))
    assert mowork.Workbench(model).enable("int8").matches("int8").applied
    assert len(builds) <= 25
