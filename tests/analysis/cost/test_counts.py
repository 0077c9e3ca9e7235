"""FLOPs, weights and activation memory, against counts made by hand or by onnx's reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ENDLESS, parse, run
from tiny_models import model, noise, replacing

import mowork
from mowork.analysis.cost import counts


def cost(built, sample=None):
    return mowork.Workbench(built, sample).profile(seconds=0).after


@given(st.sampled_from([1, 2]), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_a_convolution_counts_two_for_each_product_that_it_sums(group, kernel, stride, is_transposed):
    operator, shape = ("ConvTranspose", (4, 6 // group)) if is_transposed else ("Conv", (6, 4 // group))
    built = model(
        f"(float[2,4,7,5] x) => (float[A,B,C,D] y) {{y = {operator}<group={group}, strides=[{stride},1]>(x, w)}}",
        w=np.ones((*shape, kernel, 2), "f"),
    )
    products = run(built, {"x": np.ones((2, 4, 7, 5), "f")})["y"].sum()
    assert cost(built).flops == 2 * products


@pytest.mark.parametrize(
    ("node", "x", "w"),
    [
        ("MatMul", (2, 1, 3, 4), (5, 4, 6)),
        ("MatMul", (4,), (4, 6)),
        ("Gemm<transA=1, transB=1>", (4, 3), (5, 4)),
        ('Einsum<equation="...ij, ...kj -> ...ik">', (2, 3, 4), (2, 5, 4)),
    ],
)
def test_so_does_a_matrix_product(node, x, w):
    built = model(f"(float{list(x)} x) => (y) {{y = {node}(x, w)}}", w=np.ones(w, "f"))
    assert cost(built).flops == 2 * run(built, {"x": np.ones(x, "f")})["y"].sum()


def test_quantised_operators_count_like_their_float_twins():
    built = model(
        """(uint8[1,3,8,8] x) => (int32[1,10] y) {
            c = QLinearConv<pads=[1,1,1,1]>(x, s, z, w, s, z, s, z) f = Flatten(c) y = MatMulInteger(f, u)}""",
        w=np.ones((4, 3, 3, 3), "B"),
        u=np.ones((256, 10), "B"),
        s=np.float32(1),
        z=np.uint8(0),
    )
    found = cost(built)
    assert (found.nodes["n_c"].flops, found.nodes["n_y"].flops) == (2 * 4 * 64 * 27, 2 * 256 * 10)
    assert (found.weights, found.memory) == (108 + 2560 + 5, 192 + 256 + 40)


def test_an_lstm_counts_both_matrices_at_every_step():
    text = '(float[5,2,3] x) => (y) {y = LSTM<hidden_size=4, direction="bidirectional">(x, w, r)}'
    found = cost(model(text, w=noise(2, 16, 3), r=noise(2, 16, 4)))
    assert found.flops == 5 * 2 * 2 * (2 * 16 * (3 + 4) + 18 * 4)


def test_attention_counts_as_its_two_products_and_softmax():
    inputs = "(float[2,3,5,4] q, float[2,3,7,4] k, float[2,3,7,6] v) => (y)"
    spelt = "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"
    assert (
        cost(model(inputs + "{y = Attention(q, k, v)}", 23)).flops
        == cost(model(f"{inputs} {{{spelt}}}")).flops
    )


def test_sizes_that_only_a_run_tells_are_used():
    built = model("(float[6] x) => (y) {i = NonZero(x) f = Cast<to=1>(i) y = Exp(f)}")
    assert cost(built, {"x": np.float32([0, 1, 0, 2, 3, 0])}).nodes["n_y"].flops == 3


def test_an_operator_without_a_formula_is_uncounted():
    profile = mowork.Workbench(model("(float[3,3] x) => (y) {r = Relu(x) y = Det(r)}")).profile(seconds=0)
    assert (profile.after.nodes["n_y"].flops, profile.after.uncounted) == (None, {"n_y": "no formula"})
    assert profile.totals()[0] == ["FLOPs", "≥ 9"] and "1 Det (no formula)" in repr(profile)


def test_a_model_that_cannot_run_is_counted_as_far_as_it_can_be():
    profile = mowork.Workbench(model("(float[8] x) => (y) {r = Relu(x) m = l.Magic(r) y = Exp(m)}")).profile()
    assert (profile.after.flops, profile.after.seconds) == (8, None)
    assert profile.after.uncounted == {"n_m": "no formula", "n_y": "sizes unknown"}
    assert "lower bound" in repr(profile) and "Not timed: ONNX Runtime does not know" in repr(profile)


BODIES = """(float[2,4] x, int64 n) => (y) {
    z = Loop(n, , x) <body = turn (int64 i, bool go, float[2,4] a) => (bool more, float[2,4] b) {
        more = Identity(go)
        first = Equal(i, zero)
        b = If(first) <then_branch = once () => (float[2,4] m) {[product] m = MatMul(a, w)},
                       else_branch = later () => (float[2,4] e) {[minus] e = Neg(a)}>
    }>
    h = l.Twice(z)
    y = l.Twice(h)
}
<domain: "l", opset_import: ["": 17]> Twice (p) => (q) {[double] q = Add(p, p)}"""


@pytest.mark.parametrize("turns", [0, 1, 4])
def test_bodies_count_as_often_as_they_run(turns):
    found = cost(model(BODIES, w=noise(4, 4), zero=np.int64(0)), {"x": noise(2, 4), "n": np.array(turns)})
    product, minus = 64 * (turns > 0), 8 * max(turns - 1, 0)
    assert [found.nodes[key].flops for key in ("product", "minus", "double", "n_y")] == [
        product,
        minus,
        16,
        8,
    ]
    assert found.nodes["n_z"].flops == found.flops - 16 == product + minus + turns
    assert not found.uncounted and found.nodes["n_z"].weights == 64 + 8


def test_an_endless_loop_is_uncounted(monkeypatch):
    monkeypatch.setattr(counts, "BODY_SECONDS", 0.1)
    monkeypatch.setattr("mowork.runtime.control._LOOP_SECONDS", 0.5)
    built = parse(ENDLESS)
    assert "not followed" in cost(built, {"x": noise(1)}).uncounted_operators().most_common()[0][0][1]


def test_a_tensor_lives_until_its_last_reader_and_a_view_takes_no_room():
    built = model(
        "(float[10,10] x) => (y) {a = Exp(x) v = Flatten(a) b = Neg(x) c = Abs(b) d = Add(v, c) y = ReduceSum(d)}"
    )
    found = cost(built)
    assert [node.memory for node in found.nodes.values()] == [800, 800, 1200, 1600, 1600, 804]
    assert found.memory == 1600


def test_a_shared_weight_counts_once_in_a_group_and_in_all():
    text = 'g (float[1,4] x) => (y) {["/a/0/M"] h = MatMul(x, w) ["/a/1/M"] k = MatMul(h, w) ["/b/R"] y = Relu(k)}'
    found = cost(parse(text, w=noise(4, 4)))
    assert {key: (group.flops, group.weights) for key, group in found.groups.items()} == {
        "a": (64, 64),
        "a/0": (32, 64),
        "a/1": (32, 64),
        "b": (4, 0),
    }
    assert (found.parameters, found.weights) == (16, 64)


def test_new_nodes_belong_to_the_module_of_those_that_they_replace():
    model = parse("g (float[2, 4] x) => (float[2, 4] y) { y = Relu(x) }")
    model.graph.node[0].metadata_props.add(key="namespace", value=": Net/block: Block/relu: aten.relu")
    bench = mowork.Workbench(model).enable(replacing("Relu", lambda x: mowork.op("Max", x, 0)))
    assert bench.profile(seconds=0).after.groups["block"].flops == 8


def test_a_dequantised_weight_counts_for_its_conv():
    after = mowork.Workbench("example:classifier").enable("int8").profile(seconds=0).after
    assert 24 * 24 * 9 < after.nodes["block2/conv"].weights < 24 * 24 * 9 * 1.1
    assert (
        after.operators["Conv"].weights
        > 0.8 * after.weights
        > 100 * after.operators["DequantizeLinear"].weights
    )
