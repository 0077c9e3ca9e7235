import json

import numpy as np
import onnx
import pytest
from contract import decibels
from narrow_models import (
    CLASSIFIER,
    HEAD,
    MLP,
    NORM,
    PICTURE,
    ROWS,
    anonymous,
    halved,
    named,
    quantised,
    scaled,
)
from onnxruntime.quantization import QuantFormat, QuantType
from support import noise, parse, run

import mowork
from mowork import Edit, Workbench, op

UNSIGNED = {"activation_type": QuantType.QUInt8, "reduce_range": True}
STATIC = {
    "QDQ": {"reduce_range": True},
    "QDQ by channel": UNSIGNED | {"per_channel": True},
    "QOperator": UNSIGNED | {"quant_format": QuantFormat.QOperator},
}


def blamed(first, feeds, second):
    result = Workbench(first, feeds, against=second).compare()
    assert result.verdict == "diverged", result
    return result.first_divergence.node


@pytest.mark.parametrize("keep_io_types", [False, True])
@pytest.mark.parametrize(("model", "feeds"), [(MLP, ROWS), (HEAD, PICTURE), (CLASSIFIER, PICTURE)])
def test_healthy_float16_is_close_either_way_round(model, feeds, keep_io_types):
    second = halved(model, keep_io_types=keep_io_types)
    for pair in ((model, second), (second, model)):
        result = Workbench(pair[0], feeds, against=pair[1]).compare()
        assert result.verdict == "close" and 45 < result.quality.outputs["y"].sqnr < 90


@pytest.mark.parametrize("rename", [lambda model: model, anonymous], ids=["named", "renamed"])
@pytest.mark.parametrize("options", STATIC.values(), ids=STATIC)
def test_healthy_int8_is_changed_by_what_the_deployed_file_loses(options, rename):
    second = rename(quantised(CLASSIFIER, PICTURE, **options))
    bench = Workbench(CLASSIFIER, PICTURE, against=second)
    result = bench.compare()
    old, new = (run(model, PICTURE, optimise=True)["y"] for model in (CLASSIFIER, second))
    figures = result.quality.outputs["y"]
    assert result.verdict == "changed" and figures.sqnr == pytest.approx(decibels(old, new), abs=0.05)
    assert figures.cosine == pytest.approx(np.vdot(old, new) / np.linalg.norm(old) / np.linalg.norm(new))
    assert {"n_c", "n_d", "n_y"} <= {layer.node for layer in result.layers}
    for tensor in ("r", "w"):
        pair = bench.tensor(tensor)
        assert pair.held_as.dtype.itemsize == 1 and 25 < decibels(pair.before, pair.after) < 70


def test_dynamic_int8_compares_through_its_scales():
    bench = Workbench(MLP, ROWS, against=quantised(MLP, reduce_range=True))
    assert bench.compare().verdict == "changed"
    assert {layer.node for layer in bench.compare().layers} == {"n_h", "n_y"}
    assert all(25 < bench.tensor(name).figures.sqnr < 70 for name in ("h", "a"))


@pytest.mark.parametrize("zero_points", [False, True])
def test_four_bit_weights_compare_through_their_scales(zero_points):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    source = onnx.ModelProto.FromString(MLP.SerializeToString())
    quantiser = MatMulNBitsQuantizer(source, block_size=16, is_symmetric=not zero_points)
    quantiser.process()
    bench = Workbench(MLP, ROWS, against=quantiser.model.model)
    assert bench.compare().verdict == "changed" and len(bench.compare().layers) == 2
    assert 17 < bench.tensor("a").figures.sqnr < 27


def test_blocked_int4_weights_compare_through_their_scales():
    steps, scales = np.clip(np.rint(noise(32, 8) * 3), -8, 7), np.abs(noise(2, 8)) + 1
    weight = (steps * np.repeat(scales, 16, 0) + noise(32, 8, seed=1) * 0.3).astype(np.float32)
    signature = "g (float[N, 32] x) => (float[N, 8] y)"
    first = parse(signature + "{ y = MatMul(x, w) }", 21, 10, w=weight)
    body = "{ d = DequantizeLinear<axis = 0, block_size = 16>(q, s) y = MatMul(x, d) }"
    second = parse(signature + body, 21, 10, s=scales)
    second.graph.initializer.append(onnx.helper.make_tensor("q", 22, [32, 8], steps.astype(int).ravel()))
    bench = Workbench(first, ROWS, against=second)
    assert bench.compare().verdict == "changed"
    np.testing.assert_allclose(bench.tensor("q").after, steps * np.repeat(scales, 16, 0), 1e-6)
    assert bench.tensor("q").name_before == "w"


def test_an_overflow_is_blamed_where_it_begins():
    result = Workbench(NORM, ROWS, against=halved(NORM, keep_io_types=True)).compare()
    assert result.verdict == "diverged" and result.first_divergence.node == "n_square"
    assert "beyond float16" in result.reason and result.layers[0].own.saturated > 0.1
    assert set(result.node_errors()) == {"n_square"}
    json.loads(result.json(), parse_constant=pytest.fail)


def test_an_overflow_without_effect_is_no_fault():
    model = named(
        "g (float[N, 32] x) => (float[N, 32] y) { n = Mul(x, k) e = Exp(n) d = Add(e, one) y = Div(one, d) }",
        k=9,
        one=1,
    )
    assert Workbench(model, ROWS, against=halved(model)).compare().verdict == "close"


def test_a_mask_that_float16_cannot_hold_is_no_fault():
    model = named(
        """g (float[N, 32] x, float[N, 32] hide) => (float[N, 32] y) {
            m = Mul(hide, low) s = Add(x, m) y = Softmax(s) }""",
        low=-3e38,
    )
    feeds = ROWS | {"hide": (noise(8, 32, seed=1) > 0).astype(np.float32)}
    assert Workbench(model, feeds, against=halved(model)).compare().verdict == "close"


def test_cancellation_in_a_layer_is_no_fault_of_that_layer():
    model = named(
        "g (float[N, 32] x) => (float[N, 32] y) { a = Add(x, k) d = Sub(a, k) y = Add(d, a) }", k=300
    )
    assert Workbench(model, ROWS, against=halved(model)).compare().verdict == "close"


def test_boxes_do_not_hide_ruined_scores():
    assert blamed(HEAD, PICTURE, scaled(halved(HEAD, keep_io_types=True), "ws", -1)) == "n_cs"
    assert blamed(HEAD, PICTURE, quantised(HEAD, PICTURE)) == "n_y"
    healthy = quantised(HEAD, PICTURE, nodes_to_exclude=["n_y"])
    assert Workbench(HEAD, PICTURE, against=healthy).compare().verdict == "changed"


def test_an_outlier_is_blamed_and_ranked_first():
    weights = {f"w{k}": noise(32, 32, seed=k) * 0.25 for k in (1, 2, 3)}
    weights["w1"][:, 0], weights["w2"][0, 0] = 0, 300
    text = "{ a = MatMul(x, w1) r = Relu(a) b = MatMul(r, w2) s = Relu(b) y = MatMul(s, w3) }"
    model = named("g (float[N, 32] x) => (float[N, 32] y)" + text, **weights)
    result = Workbench(model, ROWS, against=quantised(model)).compare()
    assert result.first_divergence.node == result.layers[0].node == "n_b" and "n_b" in str(result)
    assert [layer.sqnr for layer in result.layers] == sorted(layer.sqnr for layer in result.layers)


def test_a_narrow_type_does_not_excuse_a_fault():
    assert blamed(MLP, ROWS, halved(scaled(MLP, "a", 1.05))) == "n_h"
    assert blamed(MLP, ROWS, quantised(scaled(MLP, "a", 1.05), ROWS, **STATIC["QDQ by channel"])) == "n_h"


def test_what_stays_float32_is_held_to_float32():
    wrong = scaled(MLP, "a", 1.001)
    assert blamed(MLP, ROWS, quantised(wrong, nodes_to_exclude=["n_h"])) == "n_h"
    assert blamed(MLP, ROWS, halved(wrong, keep_io_types=True, node_block_list=["n_h"])) == "n_h"


def test_the_search_still_probes_what_stays_float32():
    text = "g (float[N, 32] x) => (float[N, 32] y) {{ r = {} y = MatMul(r, w) }}"
    first, second = (
        named(text.format(a), w=noise(32, 32), low=0, top=6) for a in ("Clip(x, low, top)", "Relu(x)")
    )
    bench = Workbench(first, ROWS, against=quantised(second, reduce_range=True))
    assert bench.compare(search=False).verdict == "changed"
    assert bench.compare().verdict in ("diverged", "suspect")


def test_tensors_that_were_rescaled_on_purpose_are_not_paired():
    text = "g (float[N, 32] x) => (float[N, 32] y) { h = MatMul(x, a) r = Relu(h) y = MatMul(r, b) }"
    model = named(text, a=noise(32, 32, seed=1), b=noise(32, 32, seed=2))
    balanced = scaled(scaled(model, "a", 0.25), "b", 4)
    assert Workbench(model, ROWS, against=halved(balanced)).compare().verdict == "close"
    assert (
        Workbench(model, ROWS, against=quantised(balanced, ROWS, reduce_range=True)).compare().verdict
        == "changed"
    )


def test_a_lone_logit_near_zero_is_no_ruin():
    weight = noise(32, 1, seed=1)
    model = named("g (float[1, 32] x) => (float[1, 1] y) { r = Tanh(x) y = MatMul(r, w) }", w=weight)
    row = noise(1, 32) * 0.3
    row -= (row @ weight) * weight.T / np.sum(weight**2) * 0.999
    feeds = {"x": np.arctanh(row)}
    assert Workbench(model, feeds, against=quantised(model, reduce_range=True)).compare().verdict == "changed"


def test_a_class_number_is_judged_by_the_scores_behind_it():
    text = "g (float[N, 32] x) => (int64[N, 1] y) { h = MatMul(x, a) y = ArgMax<axis = 1>(h) }"
    model, feeds = named(text, a=noise(32, 32, seed=1)), {"x": noise(400, 32)}
    second = quantised(model, reduce_range=True)
    assert (run(model, feeds)["y"] != run(second, feeds)["y"]).any()
    assert Workbench(model, feeds, against=second).compare().verdict == "changed"
    assert blamed(model, feeds, quantised(scaled(model, "a", -1))) == "n_h"


def test_a_folder_gives_top1_agreement_and_the_saturated_share():
    second = quantised(CLASSIFIER, PICTURE, reduce_range=True)
    samples = [{"x": np.abs(noise(1, 3, 16, 16, seed=seed)) * np.float32(1.15)} for seed in range(5)]
    result = Workbench(CLASSIFIER, samples, against=second).compare()
    best = [[run(model, feeds, True)["y"].argmax() for feeds in samples] for model in (CLASSIFIER, second)]
    assert (result.quality.top1.same, result.quality.top1.total) == (np.equal(*best).sum(), 5)
    assert result.quality.outputs["y"].saturated > 0 and result.layers.samples == 5


def test_a_folder_gives_box_agreement():
    text = """g (float[1, 3, 4] x) => (float[1, 3, 4] boxes, float[1, 3] scores) {
        boxes = Mul(x, one) scores = ReduceMax<axes = [2], keepdims = 0>(x) }"""
    model = named(text, one=1)
    corners = np.float32([[[0.1, 0.1, 0.6, 0.6], [0.5, 0.5, 0.9, 0.9], [0, 0, 0.1, 0.1]]])
    result = Workbench(model, [{"x": corners}, {"x": corners * 0.99}], against=halved(model)).compare()
    assert str(result.quality.boxes) == "4 of 4" and result.quality.top1 is None


def test_a_lossy_rewrite_is_judged_by_its_loss_and_an_ordinary_one_is_not():
    def coarse(model, step=0.02):
        x, weight = model.node("n_h").inputs
        rounded = np.float32(np.round(model.constant(weight) / step) * step)
        yield Edit(model.node("n_h"), op("MatMul", x, rounded))

    assert Workbench(MLP, ROWS).enable(coarse).compare().verdict == "diverged"
    mowork.rewrite(coarse, name="coarser", lossy=True)
    bench = Workbench(MLP, ROWS).enable("coarser")
    assert bench.compare().verdict == "changed"
    assert [(layer.node, layer.site) for layer in bench.compare().layers] == [("n_h", "n_h")]
    assert bench.enable("coarser", step=5).compare().first_divergence.node == "n_h"


def test_ranking_reports_its_progress_and_matches_one_layer_at_a_time():
    result, calls = Workbench(MLP, ROWS, against=quantised(MLP)).compare(), []
    for layer in result.rank_layers(lambda *done: calls.append(done)):
        alone = run(quantised(MLP, nodes_to_quantize=[layer.node]), ROWS, optimise=True)["y"]
        assert layer.sqnr == pytest.approx(decibels(run(MLP, ROWS)["y"], alone), abs=0.2)
    assert calls == [(1, 2), (2, 2)]


@pytest.mark.parametrize("narrowed", [halved, quantised])
def test_a_changed_row_that_no_sample_reads_is_found(narrowed):
    text = "g (int64[4] ids) => (float[4, 16] y) { e = Gather(table, ids) y = Tanh(e) }"
    model, feeds = named(text, table=noise(50, 16)), {"ids": np.arange(4)}
    assert Workbench(model, feeds, against=narrowed(model)).compare().verdict in ("close", "changed")
    assert blamed(model, feeds, narrowed(scaled(model, "table", 1 - (np.arange(50) == 37)[:, None]))) == "n_e"


def test_a_second_model_with_int8_input_and_output_compares_through_their_scales():
    first = named("g (float[8, 32] x) => (float[8, 32] y) { y = Tanh(x) }")
    body = "{ d = DequantizeLinear(x, s, zero) t = Tanh(d) y = QuantizeLinear(t, u, zero) }"
    scales = {"s": np.float32(1 / 32), "u": np.float32(1 / 127), "zero": np.int8(0)}
    result = Workbench(
        first, ROWS, against=parse("g (int8[8, 32] x) => (int8[8, 32] y)" + body, **scales)
    ).compare()
    assert result.verdict == "changed" and result.quality.outputs["y"].sqnr > 35, result
