import numpy as np
import pytest
from support import noise, parse, run

from mowork import MoworkError, Workbench
from mowork.runtime import Subgraph

HEADER = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3, "own": 1]> m '
PHOTO = np.random.default_rng(0).integers(0, 256, (70, 100, 3), np.uint8)


def model(text, **weights):
    return parse(HEADER + text, **weights)


def decoder(mask_length, past="past"):
    built = model(
        f"""(int64[batch, sequence] input_ids, float[batch, 1, {past}, 1] past_key, int64[batch, T] attention_mask,
            int64[batch, sequence] position_ids) => (y) {{
            p = Gather(table, position_ids)  t = Gather(table, input_ids)  e = Add(p, t)  k = Unsqueeze(e, axes)
            all = Concat<axis = 2>(past_key, k)  f = Cast<to = 1>(attention_mask)  u = Unsqueeze(f, axes)
            y = Mul(all, u) }}""",
        axes=[1, 3],
        table=noise(100),
    )
    built.graph.input[2].type.tensor_type.shape.dim[1].dim_param = mask_length
    return built


WINDOW = model(
    "(float[batch, time] x) => (y) { u = Unsqueeze(x, a)  y = Conv<strides = [128]>(u, w) }",
    a=[1],
    w=noise(4, 1, 256),
)
STATE = model(
    "(float[?, 8] x, float[2, ?, 8] state) => (y) { u = Unsqueeze(x, a)  y = Concat<axis = 0>(state, u) }",
    a=[0],
)
SKIP = model(
    """(float[1, 3, h, w] x) => (y) { p = MaxPool<kernel_shape = [64, 64], strides = [64, 64], ceil_mode = 1>(x)
    r = Resize(p, , s)  y = Add(x, r) }""",
    s=np.float32([1, 1, 64, 64]),
)
AT_ONCE = {
    **{f"a mask called {size!r}": decoder(size) for size in ("past + sequence", "past + 1", "total", "")},
    "an unnamed cache": decoder("", "?"),
    "a state": STATE,
    "labels": model(
        "(float[8, 4] scores, int64[8] target) => (y) { y = SoftmaxCrossEntropyLoss(scores, target) }"
    ),
    "categories": model(
        '(string[9] s) => (y) { y = ai.onnx.ml.OneHotEncoder<cats_strings = ["cat", "dog"], zeros = 0>(s) }'
    ),
    "numbered categories": model(
        "(int64[n, 1] k) => (y) { y = ai.onnx.ml.OneHotEncoder<cats_int64s = [30, 70], zeros = 0>(k) }"
    ),
    "a sequence": model("(seq(float[2, n]) s) => (y) { y = ConcatFromSequence<axis = 0>(s) }"),
    "an optional": model("(optional(float[2]) s) => (y) { y = OptionalGetElement(s) }"),
}
ON_RETRY = {
    "a long window": WINDOW,
    "sides that are multiples": SKIP,
    "a width that a weight fixes": model(
        "(float[n, k] x) => (y) { r = Relu(x)  y = MatMul(r, w) }", w=noise(37, 2)
    ),
    "a size that a Reshape fixes": model("(float[n, k] x) => (y) { y = Reshape(x, s) }", s=[-1, 7, 11]),
    "no stated rank": model("(float[] x) => (y) { y = Transpose<perm = [2, 0, 1]>(x) }"),
    "a shape": model("(float[2, 3, 4] x, int64[2] s) => (y) { y = Reshape(x, s) }"),
    "an index after arithmetic": model(
        "(int64[30] k) => (y) { i = Add(k, k)  y = Gather(w, i) }", w=noise(3)
    ),
    "a mask named like the tokens": decoder("sequence"),
    "a divisor like a picture": model("(int8[3, 20, 20] k) => (y) { y = Div(k, k) }"),
}


@pytest.fixture
def runs(monkeypatch):
    calls, original = [], Subgraph.run
    monkeypatch.setattr(Subgraph, "run", lambda *args: calls.append(1) or original(*args))
    return calls


@pytest.mark.parametrize("name", AT_ONCE | ON_RETRY)
def test_made_up_inputs_run(name, runs):
    source = (AT_ONCE | ON_RETRY)[name]
    result = Workbench(source).compare()
    assert result.verdict == "identical"
    assert (len(runs) == 1) == (name in AT_ONCE)
    # Another workbench comes to the same inputs, without a verdict first.
    np.testing.assert_allclose(run(source, Workbench(source).feeds())["y"], result.outputs[0].before, 1e-5)


def test_the_inputs_that_ran_are_the_sample_everywhere(runs):
    bench = Workbench(WINDOW).enable("cleanup")
    assert bench.compare().verdict == "identical"
    count = len(runs)
    np.testing.assert_array_equal(
        bench.feeds()["x"], bench.disable("cleanup").compare().evidence.start.feeds["x"]
    )
    assert len(runs) <= count + 1
    np.testing.assert_array_equal(bench.tensor("u").after[:, 0], bench.feeds()["x"])


def test_a_wrong_second_model_is_not_excused_by_other_inputs():
    first, second = (
        model(f"(float[n, k] x) => (y) {{ y = {body} }}", s=[1, 1])
        for body in ("Identity(x)", "Reshape(x, s)")
    )
    assert Workbench(first, against=second).compare().verdict == "diverged"


def test_a_picture_is_resized_only_if_it_must_be():
    bench = Workbench(SKIP, PHOTO)
    assert "128 × 128" in bench.compare().notes[0]
    assert bench.feeds()["x"].shape == (1, 3, 128, 128)
    assert Workbench(SKIP, PHOTO[:64, :64]).feeds()["x"].shape == (1, 3, 64, 64)


def test_given_sizes_are_kept_and_the_message_says_what_was_fed():
    result = Workbench(WINDOW, shapes="time=100").compare()
    assert result.verdict == "not run"
    assert "made up: x float32 [1, 100]" in result.reason and "Give your own" in result.reason


def test_an_unknown_operator_is_not_put_down_to_the_input(runs):
    result = Workbench(model("(float[n, k] x) => (y) { y = own.Unknown(x) }")).compare()
    assert result.verdict == "not run" and "made up" not in result.reason
    assert len(runs) <= 2


def test_the_rest_is_made_up_to_fit():
    assert Workbench(STATE, {"x": noise(3, 8)}).feeds()["state"].shape == (2, 3, 8)
    tokenised = {"input_ids": [5, 6, 7], "attention_mask": [1] * 7, "token_type_ids": [0, 0, 0]}
    bench = Workbench(decoder("total"), tokenised)
    assert bench.feeds()["past_key"].shape == (1, 1, 4, 1)
    assert bench.feeds()["position_ids"].tolist() == [[4, 5, 6]]
    result = bench.compare()
    assert result.verdict == "identical"
    assert "token_type_ids" in result.notes[0] and "made up: past_key" in result.notes[1]


def test_any_sample_outside_its_range_is_named():
    source = model("(float[2] x) => (y) { y = Neg(x) }")
    bench = Workbench(source, [{"x": [0, 1]}, {"x": [0, 2]}], ranges="x=0..1")
    assert any("arrays 2, x runs from 0 to 2" in note for note in bench.compare().notes)
    bench.ranges = {"x": (0, 2)}
    assert not any("outside" in note for note in bench.compare().notes)


def test_a_map_is_given_or_made_up():
    source = model(
        '(map(string, float) counts) => (y) { y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["p", "q"]>(counts) }'
    )
    bench = Workbench(source).enable("cleanup")
    assert bench.compare().verdict == "identical"
    assert list(bench.feeds()["counts"]) == ["p", "q"] and run(source, bench.feeds())["y"].all()
    bench.sample = {"counts": {"q": 3}}
    assert bench.compare().outputs[0].after.tolist() == [[0, 3]]
    with pytest.raises(MoworkError, match="give a dict"):
        bench.sample = {"counts": [1, 2]}
