"""Two models that mowork did not rewrite."""

import random

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from support import noise, parse

import mowork

CONVS = 10


def resnet(fused, fault=None):
    """A small residual network with twin branches; `fused` as an optimiser would leave it."""
    nodes, weights = [], {}

    def conv(source):
        index = sum(node.op_type == "Conv" for node in nodes)
        w = noise(8, 3 if index == 0 else 8, 3, 3, seed=index) * np.float32(
            0.15 * (1.05 if index == fault else 1)
        )
        scale, shift = 1 + noise(8, seed=index + 50) / 10 ** (1 + index % 2), noise(8, seed=index + 99) / 10
        key = f"conv{index}"
        if fused:
            weights.update({f"{key}.w": w * scale[:, None, None, None], f"{key}.b": shift})
            nodes.append(
                helper.make_node("Conv", [source, f"{key}.w", f"{key}.b"], [key], key, pads=[1] * 4, group=1)
            )
            return key
        weights.update(
            {
                f"{key}.w": w,
                f"{key}.s": scale,
                f"{key}.b": shift,
                "zero": np.zeros(8, "f"),
                "one": np.ones(8, "f"),
            }
        )
        nodes.append(helper.make_node("Conv", [source, f"{key}.w"], [key], key, pads=[1] * 4))
        return add("BatchNormalization", key, f"{key}.s", f"{key}.b", "zero", "one", epsilon=0.0)

    def add(op_type, *inputs, **attributes):
        nodes.append(helper.make_node(op_type, inputs, [f"t{len(nodes)}"], f"n{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    x = add("Relu", conv("x"))
    for _ in range(3):
        x = add("Relu", add("Add", conv(add("Relu", conv(x))), conv(x)))
    nodes.append(helper.make_node("GlobalAveragePool", [x], ["y"], "pool"))
    model = parse("g (float[N, 3, 12, 12] x) => (float[N, 8, 1, 1] y) { }", **weights)
    model.graph.node.extend(nodes)
    return model


def scrambled(model, seed=0):
    """Inner names are dealt out again, so that each one misleads, and the nodes are shuffled."""
    rng, graph = random.Random(seed), model.graph
    tensors = [t.name for t in graph.initializer] + [
        o for node in graph.node for o in node.output if o != "y"
    ]
    names = [node.name for node in graph.node]
    tensor_map, node_map = (
        dict(zip(old, rng.sample(old, len(old)), strict=True)) for old in (tensors, names)
    )
    for tensor in graph.initializer:
        tensor.name = tensor_map[tensor.name]
    for node in graph.node:
        node.name = node_map[node.name]
        for field in (node.input, node.output):
            field[:] = [tensor_map.get(name, name) for name in field]
    order = rng.sample(list(graph.node), len(graph.node))
    del graph.node[:]
    graph.node.extend(order)
    return model, node_map


def test_a_correct_fusion_raises_no_alarm_and_shows_as_a_change():
    bench = mowork.Workbench(resnet(False), against=scrambled(resnet(True))[0])
    comparison, diff = bench.compare(), bench.diff()
    assert (comparison.verdict, comparison.first_divergence) == ("close", None)
    assert [str(cause) for cause in diff.causes] == [f"Conv + BatchNormalization became Conv, {CONVS} times"]
    assert (len(diff.added), len(diff.removed), len(diff.changed), diff.unsure) == (0, CONVS, CONVS, set())


@pytest.mark.parametrize(("a", "b"), [(False, True), (True, False), (True, True), (False, False)])
@pytest.mark.parametrize("fault", range(CONVS))
def test_a_planted_fault_is_blamed_on_its_conv(a, b, fault):
    second, names = scrambled(resnet(b, fault), seed=fault)
    comparison = mowork.Workbench(resnet(a), against=second).compare()
    first = comparison.first_divergence
    assert (first.node, first.op_type, first.rewrite) == (names[f"conv{fault}"], "Conv", None)
    assert not (b and first.unsure)
    assert [name for name, error in comparison.node_errors().items() if error.introduced > 1] == [first.node]


@settings(max_examples=10)
@given(st.integers(0, 1000), st.booleans())
def test_names_and_order_alone_are_no_change(seed, fused):
    second, names = scrambled(resnet(fused), seed)
    bench = mowork.Workbench(resnet(fused), against=second)
    assert not bench.diff() and bench.compare().verdict == "identical"
    assert bench.diff().pairs.nodes.earlier == {new: old for old, new in names.items()}


def chain(middle, tail="Sigmoid(q)", output="y", x="x"):
    return parse(
        f"g (float[2, 8] {x}) => (float[?, ?] {output}) {{ p = Sin({x})  {middle}  [last] {output} = {tail} }}"
    )


@pytest.mark.parametrize(
    ("middle", "node", "cause"),
    [
        ("[m] q = LeakyRelu<alpha=0.2>(p)", "m", "LeakyRelu changed"),
        ("[m] q = Elu(p)", "m", "LeakyRelu became Elu"),
        ("r = LeakyRelu(p)  [m] q = Abs(r)", "m", "Abs was added"),
        ("r = LeakyRelu(p)  [m] q = Transpose(r)", "m", "Transpose was added"),
        ("[m] q = Identity(p)", "m", "LeakyRelu became Identity"),
    ],
)
def test_other_kinds_of_fault(middle, node, cause):
    bench = mowork.Workbench(chain("q = LeakyRelu<alpha=0.01>(p)"), against=chain(middle))
    first = bench.compare().first_divergence
    assert node in (first.node, *first.group)
    assert [str(found) for found in bench.diff().causes] == [cause]


def test_among_nodes_that_are_checked_together_the_one_with_new_weights_is_blamed():
    header, weights = (
        "g (float[1, 2, 16] x) => (float[1, 2, 16] y)",
        {"flat": np.int64([2, 16]), "back": np.int64([1, 2, 16])},
    )
    first = parse(header + "{ y = MatMul(x, w) }", w=noise(16, 16))
    second = parse(
        header + "{ p = Reshape(x, flat)  [dense] q = Gemm(p, w)  y = Reshape(q, back) }",
        w=noise(16, 16) * 1.05,
        **weights,
    )
    assert mowork.Workbench(first, against=second).compare().first_divergence.node == "dense"


def test_changed_attributes_and_weights_are_spelt_out():
    diff = mowork.Workbench(chain("q = Elu(p)"), against=chain("[m] q = Elu<alpha=0.3>(p)")).diff()
    assert diff.data()["details"] == {"m": ["alpha: default → 0.3"]}
    second = resnet(True)
    weight = numpy_helper.to_array(second.graph.initializer[2]).copy()
    weight[3, 2, 1, 0] += 0.25
    second.graph.initializer[2].CopyFrom(numpy_helper.from_array(weight, "conv1.w"))
    bench = mowork.Workbench(resnet(True), against=second)
    assert bench.diff().data()["details"] == {"conv1": ["input W: values changed by up to 0.25"]}
    assert bench.compare().first_divergence.node == "conv1"


def test_a_new_export_may_rename_its_interface():
    bench = mowork.Workbench(chain("q = Elu(p)"), against=chain("q = Elu(p)", output="out", x="data"))
    assert bench.compare().verdict == "identical" and list(bench.feeds()) == ["data"]
    assert len(bench.diff().interface) == 2


def test_a_model_that_takes_whole_pixels_agrees_with_its_source():
    camera = (
        mowork.Workbench("example:classifier")
        .enable("mean-std")
        .enable("input-format", dtype="uint8", layout="NHWC")
    )
    assert mowork.Workbench("example:classifier", against=camera.proto()).compare().verdict == "identical"


def test_a_lost_output_is_a_divergence():
    both = parse("g (float[4] x) => (float[4] y, float[4] z) { y = Sin(x)  z = Cos(x) }")
    one = parse("g (float[4] x) => (float[4] y) { y = Sin(x) }")
    assert "no longer an output" in mowork.Workbench(both, against=one).compare().reason


def test_twins_that_nothing_tells_apart_are_marked_unsure():
    twins = "g (float[4] x) => (float[4] y) {{ [{}] p = Sin(x)  [{}] q = Sin(x)  r = {}(p)  s = {}(q)  y = Sum(r, s) }}"
    diff = mowork.Workbench(
        parse(twins.format("a", "b", "Cos", "Cos")), against=parse(twins.format("c", "d", "Tan", "Tan"))
    ).diff()
    assert diff.unsure & {"c", "d"} and "guess" in repr(diff)


def test_a_quantised_model_is_changed_and_a_strict_tolerance_blames_its_layer(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    model = parse(
        "g (float[2, 16] x) => (float[2, 16] y) { p = Sin(x)  [dense] q = MatMul(p, w)  y = Relu(q) }",
        w=noise(16, 16),
    )
    onnx.save(model, tmp_path / "a.onnx")
    quantize_dynamic(tmp_path / "a.onnx", tmp_path / "b.onnx")
    bench = mowork.Workbench(tmp_path / "a.onnx", against=tmp_path / "b.onnx")
    assert bench.compare().verdict == "changed"
    comparison = bench.compare(tolerance=1e-4)
    assert comparison.first_divergence.tensor == "q" and comparison.first_divergence.node == "dense"
    assert bench.compare(tolerance=comparison.smallest_tolerance).verdict == "changed"


def test_another_optimiser_is_a_toggle():
    def optimise(model, fault: int = -1):
        assert isinstance(model, onnx.ModelProto)
        return resnet(True, fault)

    bench = mowork.Workbench(resnet(False)).enable(optimise)
    assert bench.compare().verdict == "close" and len(bench.diff().removed) == CONVS
    first = bench.enable("optimise", fault=4).compare().first_divergence
    assert (first.rewrite, first.node) == ("optimise", "conv4")
    assert not bench.disable(optimise).diff()


def test_many_twins_whose_results_are_hidden_raise_no_alarm():
    def twins(order):
        lines = [
            f"e{i} = Add(s{i}, one)  c{i} = Slice(x, s{i}, e{i})  t{i} = Sin(c{i})  z{i} = Floor(t{i})"
            for i in order
        ]
        lines.append(f"y = Max({', '.join(f'z{i}' for i in range(60))})")
        text = f"g (float[60, 40] x) => (float[1, 40] y) {{ {' '.join(lines)} }}"
        return parse(text, one=np.int64([1]), **{f"s{i}": np.int64([i]) for i in range(60)})

    sample = {"x": np.random.default_rng(0).uniform(0.5, 0.6, (60, 40)).astype("f")}
    bench = mowork.Workbench(twins(range(60)), sample, against=twins(range(59, -1, -1)))
    assert bench.compare().verdict == "identical"


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_model_agrees_with_its_own_float16_input_but_not_with_a_fault_behind_it():
    text = "g (float[1, 3, 8, 8] x) => (float[1, 4, 6, 6] y) { c = Conv(x, w)  y = Relu(c) }"
    w, sample = noise(4, 3, 3, 3), {"x": noise(1, 3, 8, 8, seed=1)}
    for factor, verdict in [(1, "close"), (1.005, "diverged")]:
        second = mowork.Workbench(parse(text, w=w * np.float32(factor))).enable(
            "input-format", dtype="float16"
        )
        result = mowork.Workbench(parse(text, w=w), sample, against=second.proto()).compare()
        assert result.verdict == verdict, result


def test_a_second_model_that_was_cut_is_blamed_at_its_input():
    model = parse(
        "g (float[1, 4] x) => (float[1, 2] y) { h = MatMul(x, w)  r = Relu(h)  y = Neg(r) }", w=noise(4, 2)
    )
    tail = mowork.Workbench(model).enable("cut", inputs=["h"]).proto()
    result = mowork.Workbench(model, {"x": noise(1, 4)}, against=tail).compare()
    assert result.verdict == "diverged" and result.first_divergence.tensor == "h"
    assert "cut it there too" in result.reason


@pytest.mark.parametrize(("axes", "verdict"), [("1", "changed"), ("0, 1", "diverged")])
def test_a_freed_batch_may_share_dynamic_scales_but_not_its_values(axes, verdict):
    text = "g (float[{}, 32] x) => (float[{}, 16] y) {{ h = MatMul(x, w) m = ReduceMax<axes=[{}]>(h) y = Sub(h, m) }}"
    w, sample = noise(32, 16), {"x": noise(1, 32, seed=1)}
    freed = mowork.Workbench(parse(text.format("N", "N", axes), w=w), sample).enable("int8").proto()
    assert "DynamicQuantizeLinear" in {node.op_type for node in freed.graph.node}
    result = mowork.Workbench(parse(text.format(1, 1, 1), w=w), sample, against=freed).compare()
    assert result.verdict == verdict, result


def test_tensors_that_are_equal_on_the_sample_alone_are_not_taken_for_each_other(corpus, tmp_path):
    """Each class's scores pass an idle filter, so the tensors on both sides of it hold the same values."""
    model = corpus / "detectors/ssd_coco_2018/model.onnx"
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(model, options)
    assert mowork.Workbench(model, against=tmp_path / "optimised.onnx").compare().verdict in (
        "identical",
        "close",
    )


@pytest.mark.parametrize(
    "second",
    [
        "y = LeakyRelu<alpha=0.3>(b)",
        "y = Elu<alpha=0.25>(b)",
        "c = Constant<value=float {0.3}>() y = PRelu(b, c)",
        "y = LeakyRelu<alpha=0.25>(x)",
    ],
)
def test_a_node_behind_rounding_is_still_judged_unless_it_is_the_very_same(second):
    def model(scale, last):
        head = '<ir_version: 8, opset_import: ["": 17]> g (float[4, 64] x) => (float[4, 64] y)'
        return onnx.parser.parse_model(
            f"{head} {{ k = Constant<value=float {{{scale}}}>() a = Mul(x, k) b = Sin(a) {last} }}"
        )

    first = (
        "c = Constant<value=float {0.25}>() y = PRelu(b, c)"
        if "PRelu" in second
        else "y = LeakyRelu<alpha=0.25>(b)"
    )
    original = model(7, first)
    rounded = mowork.Workbench(original, against=model(7.000001, first)).compare()
    assert rounded.verdict == "close" and [f.tensor for f in rounded.evidence.findings] == ["a"]
    assert (
        mowork.Workbench(original, against=model(7.000001, second)).compare().first_divergence.tensor == "y"
    )
