import json

import numpy as np
import onnx
import pytest
from contract import operators
from PIL import Image
from support import DATA, TRAPS, noise, parse, photo, run

from mowork import MoworkError, Workbench
from mowork.rewrites.mean_std.vpu import to_float16

MEAN, STD = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])
PHOTO = photo(9, 13)


def identity(shape="N, 3, 4, 5", kind="float", **versions):
    return parse(f"m ({kind}[{shape}] x) => ({kind}[{shape}] y) {{ y = Identity(x) }}", **versions)


def pixels(*shape, dtype=np.float32):
    return np.random.default_rng(1).integers(0, 256, shape).astype(dtype)


def injected(model, sample=None, preprocessing=None, **parameters):
    bench = Workbench(model, sample, preprocessing=preprocessing).enable("mean-std", **parameters)
    assert bench.matches("mean-std").applied, bench.matches("mean-std")
    onnx.checker.check_model(bench.proto(), full_check=True)
    return bench


def refusal(model, **parameters):
    (match,) = Workbench(model).enable("mean-std", **parameters).matches("mean-std")
    assert not match.applied
    return match.reason


@pytest.mark.parametrize("versions", [{}, {"opset": 8, "ir_version": 3}])
@pytest.mark.parametrize(("shape", "axis"), [("N, 3, 4, 5", 1), ("N, 4, 5, 3", 3)])
def test_is_bit_equal_to_the_callers_arithmetic(shape, axis, versions):
    bench = injected(identity(shape, **versions), PHOTO, divisor=2, mean=MEAN, std=STD)
    x = np.moveaxis(pixels(2, 4, 5, 3), 3, axis)
    expected = np.moveaxis((np.moveaxis(x, axis, 3) / 2 - MEAN) / STD, 3, axis)
    np.testing.assert_array_equal(run(bench.proto(), {"x": x})["y"], expected)
    assert operators(bench) == ["Div", "Sub", "Div", "Identity"]
    assert bench.compare().verdict == "identical"
    assert "assumes" in bench.matches("mean-std")[0].note


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"preset": "unit"}, ["Div"]),
        ({"preset": "Inception"}, ["Div", "Sub"]),
        ({"mean": 0, "std": [1, 1, 1], "divisor": 3}, ["Div"]),
        ({"mean": "1 2 3", "multiplier": "1/255"}, ["Sub", "Mul"]),
        ({"preset": "imagenet", "multiplier": 2}, ["Div", "Sub", "Mul"]),
    ],
)
def test_leaves_out_neutral_steps(parameters, expected):
    bench = injected(identity(), **parameters)
    assert operators(bench)[:-1] == expected
    assert bench.compare().verdict == "identical"


def test_takes_the_callers_values():
    bench = Workbench(identity(), PHOTO, preprocessing="imagenet")
    before = bench.feeds()["x"]
    bench.enable("mean-std")
    assert bench.feeds()["x"].max() > 100
    np.testing.assert_array_equal(run(bench.proto(), bench.feeds())["y"], before)
    assert bench.compare().verdict == "identical"


def test_other_values_than_the_callers_are_a_change():
    assert injected(identity(), PHOTO, "imagenet", preset="inception").compare().verdict == "changed"


def test_arrays_are_the_originals_feed():
    x = noise(2, 3, 4, 5)
    bench = injected(identity(), {"x": x}, preset="imagenet")
    np.testing.assert_allclose(run(bench.proto(), bench.feeds())["y"], x, atol=1e-6)
    assert bench.compare().verdict in ("close", "identical")


def test_vgg_is_fed_bgr():
    bench = injected(identity("1, 9, 13, 3"), PHOTO, preset="vgg")
    np.testing.assert_array_equal(bench.feeds()["x"][0], PHOTO[..., ::-1])
    assert bench.compare().verdict == "identical"


@pytest.mark.parametrize(("shape", "layout"), [("1, 3, 4, 5", (0, 1, 2)), ("1, 4, 5, 3", (1, 2, 0))])
@pytest.mark.parametrize("form", ["array", "npy", "png"])
@pytest.mark.parametrize("target", ["onnx", "vpu"])
def test_mean_image(shape, layout, form, target, tmp_path):
    image = pixels(3, 4, 5)
    np.save(tmp_path / "mean.npy", image)
    Image.fromarray(image.transpose(1, 2, 0).astype(np.uint8)).save(tmp_path / "mean.png")
    mean = image if form == "array" else str(tmp_path / f"mean.{form}")
    bench = injected(identity(shape), mean=mean, std=2, target=target)
    x = bench.feeds()["x"]
    np.testing.assert_array_equal(run(bench.proto(), {"x": x})["y"], (x - image.transpose(layout)) / 2)
    bench.recipe.save(tmp_path / "recipe.json")
    assert str(tmp_path) not in (tmp_path / "recipe.json").read_text()
    assert Workbench(identity(shape), recipe=tmp_path / "recipe.json").proto() == bench.proto()


def test_each_input_has_its_own_values():
    model = parse(
        "m (float[1, 3, 2, 2] data, float[1, 2] info, float[1, 3, 2, 2] other)"
        "=> (float[1, 3, 2, 2] a, float[1, 2] b, float[1, 3, 2, 2] c)"
        "{ a = Identity(data)  b = Identity(info)  c = Identity(other) }"
    )
    bench = injected(model, mean="data[1,2,3],info[4]", std={"info": [2, 4]})
    feeds = bench.feeds()
    a, b, c = run(bench.proto(), feeds).values()
    np.testing.assert_array_equal(a, feeds["data"] - np.float32([1, 2, 3])[:, None, None])
    np.testing.assert_array_equal(b, (feeds["info"] - 4) / [2, 4])
    np.testing.assert_array_equal(c, feeds["other"])
    assert bench.compare().verdict == "identical"
    assert [m.site for m in injected(model, mean=1).matches("mean-std")] == ["data", "other"]
    assert [m.site for m in injected(model, mean=1, input="info").matches("mean-std")] == ["info"]


@pytest.mark.parametrize(("kind", "dtype"), [("float16", np.float16), ("double", np.float64)])
def test_constants_have_the_models_type(kind, dtype):
    bench = injected(identity(kind=kind), PHOTO, preset="imagenet")
    x = bench.feeds()["x"]
    expected = (x.astype(float) - MEAN[:, None, None]) / STD[:, None, None]
    np.testing.assert_allclose(
        run(bench.proto(), {"x": x})["y"], expected, atol=10 * np.finfo(dtype).eps + 1e-6
    )
    assert bench.compare().verdict in ("close", "identical")


def test_goes_after_an_integer_inputs_cast():
    model = parse(
        "m (uint8[1, 4, 5, 3] x) => (float[1, 3, 4, 5] y, int64[4] s)"
        "{ s = Shape(x)  t = Transpose<perm = [0, 3, 1, 2]>(x)  y = Cast<to = 1>(t) }"
    )
    bench = injected(model, mean=MEAN)
    x = pixels(1, 4, 5, 3, dtype=np.uint8)
    np.testing.assert_array_equal(run(bench.proto(), {"x": x})["y"], (x - MEAN).transpose(0, 3, 1, 2))
    assert bench.compare().verdict == "changed"


def test_a_body_that_captures_the_input_moves_too():
    model = parse(
        """m (float[1, 3, 2, 2] x, bool c) => (float[1, 3, 2, 2] y) {
            y = If(c) <then_branch = t () => (float[1, 3, 2, 2] a) { a = Identity(x) },
                       else_branch = e () => (float[1, 3, 2, 2] b) { b = Neg(x) }> }"""
    )
    x = pixels(1, 3, 2, 2)
    y = run(injected(model, mean=7).proto(), {"x": x, "c": np.array(False)})["y"]
    np.testing.assert_array_equal(y, 7 - x)


def test_finds_the_channel_axis_from_use_and_says_that_the_model_normalises():
    path = TRAPS / "preprocess_nhwc_with_skip.onnx"
    bench = injected(path, mean=MEAN)
    x = pixels(1, 3, 3, 3)
    np.testing.assert_array_equal(run(bench.proto(), {"x": x})["y"], run(path, {"x": x - MEAN})["y"])
    assert "already normalises" in bench.matches("mean-std")[0].note


def test_sees_a_normalisation_behind_a_loop():
    bench = injected(TRAPS / "preprocess_tf_detector_loop.onnx", preset="inception")
    assert "already normalises" in bench.matches("mean-std")[0].note
    assert bench.compare().verdict == "changed"


def test_asks_for_an_ambiguous_layout():
    with pytest.raises(MoworkError, match="layout"):
        injected(identity("1, 3, 3, 3"), mean=MEAN)
    bench = injected(identity("1, 3, 3, 3"), PHOTO, mean=MEAN, layout="nhwc")
    x = bench.feeds()["x"]
    np.testing.assert_array_equal(run(bench.proto(), {"x": x})["y"], x - MEAN)
    assert bench.compare().verdict == "identical"


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"std": [1, 0, 1]}, "zero"),
        ({"std": 2, "multiplier": 2}, "not both"),
        ({"mean": [1, 2]}, "2 values.*3 channels"),
        ({"mean": float("nan")}, "finite"),
        ({"mean": np.zeros((3, 2, 2)) + 1}, r"\[3, 4, 5\]"),
        ({"mean": "missing.npy"}, "Cannot read"),
        ({"divisor": "127,5"}, "one number"),
        ({"preset": "imagnet"}, "imagenet"),
        ({"mean": 1, "input": "z"}, "no input 'z'"),
        ({"mean": 1, "layout": "HWC"}, "3 axes"),
        ({"scale": 2}, "no mean-std parameter"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(MoworkError, match=message):
        Workbench(identity()).enable("mean-std", **parameters)


def test_refusals():
    assert "give a preset" in refusal(identity())
    assert "change nothing" in refusal(identity(), mean=0, std=1)
    assert "`input`" in refusal(identity("2, 7"), mean=1)
    quantised = "m (uint8[1, 3, 2, 2] x) => (float[1, 3, 2, 2] y) { y = DequantizeLinear(x, s) }"
    assert "before any Cast" in refusal(parse(quantised, s=np.float32(0.5)), mean=1)
    assert "range of float16" in refusal(identity(kind="float16"), std=1e6)
    assert "bfloat16" in refusal(identity(kind="bfloat16"), mean=1)
    assert "one scale" in refusal(identity(), std="1, 2, 3", target="vpu")


@pytest.mark.parametrize("target", ["onnx", "vpu"])
def test_does_not_inject_the_same_twice(target):
    once = injected(identity(), mean=MEAN, std=2, target=target).proto()
    assert "already normalises" in refusal(once, mean=MEAN, std=2, target=target)
    del once.metadata_props[:]
    assert "already starts with" in refusal(once, mean=MEAN, std=2, target=target)


@pytest.mark.parametrize(("key", "negated"), [("f16_hex", False), ("negated_array_f16_hex", True)])
def test_vpu_float16_matches_every_finite_golden_row(key, negated):
    cases = json.loads((DATA / "golden" / "vpu_float16.json").read_text())["cases"]
    values = np.array([int(case["f32_hex"], 16) for case in cases], np.uint32).view(np.float32)
    finite = np.isfinite(values)
    given = 0 - values[finite] if negated else values[finite]
    expected = np.array([int(case[key], 16) for case in cases])[finite]
    np.testing.assert_array_equal(to_float16(given).view(np.uint16), expected)


@pytest.mark.parametrize("kind", ["float", "float16"])
def test_vpu_stages(kind):
    bench = injected(identity(kind=kind), PHOTO, divisor=255, mean=MEAN / 255, std=0.25, target="vpu")
    graph = bench.proto().graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    assert constants["x@mean-values"].dtype == np.float16
    assert constants["x@mean-values"].ravel().tolist() == [-123.6875, -116.25, -103.5]
    stages = [node.output[0] for node in graph.node if node.op_type in ("Add", "Mul")]
    assert stages == ["x@after-mean-values", "x@after-mean-values@after-std-scale"]
    x = bench.feeds()["x"]
    np.testing.assert_allclose(
        run(bench.proto(), {"x": x})["y"], (x - MEAN[:, None, None]) / 63.75, atol=5e-3
    )
    assert bench.compare().verdict == "changed"
    assert "device's own rounding is not known" in bench.matches("mean-std")[0].note


def test_vpu_scale_without_a_mean():
    bench = injected(identity(), multiplier=0.5, target="vpu")
    assert operators(bench) == ["Cast", "Mul", "Cast", "Identity"]
    assert bench.proto().graph.node[1].output == ["x@after-std-scale"]


def test_a_scalar_input():
    model = parse("m (float x) => (float y) { y = Neg(x) }")
    assert injected(model, mean=3, input="x").compare().verdict == "identical"
