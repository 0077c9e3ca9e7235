import itertools

import numpy as np
import onnx
import pytest
from support import noise, parse, run

from mowork import Workbench

PHOTO = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
CAMERA = {"dtype": "uint8", "layout": "NHWC", "reverse_channels": True}


def classifier(**versions):
    return parse(
        "m (float[N, 3, 4, 5] x) => (float[N, 2, 4, 5] y) { y = Conv(x, w) }", w=noise(2, 3, 1, 1), **versions
    )


def reason(bench, **parameters):
    (match,) = bench.enable("input-format", **parameters).matches("input-format")
    assert not match.applied
    return match.reason


@pytest.mark.parametrize(
    ("dtype", "layout", "reverse"),
    list(itertools.product(["uint8", "float16", "float64"], ["NCHW", "NHWC"], [False, True])),
)
def test_takes_what_the_caller_will_feed(dtype, layout, reverse):
    bench = Workbench(classifier(), PHOTO).enable(
        "input-format", dtype=dtype, layout=layout, reverse_channels=reverse
    )
    frames = np.stack([PHOTO, PHOTO[::-1]])
    fed = (
        (frames[..., ::-1] if reverse else frames).transpose(["NHWC".index(a) for a in layout]).astype(dtype)
    )
    onnx.checker.check_model(bench.proto(), full_check=True)
    expected = run(classifier(), {"x": frames.transpose(0, 3, 1, 2).astype(np.float32)})["y"]
    np.testing.assert_array_equal(run(bench.proto(), {"x": fed})["y"], expected)
    np.testing.assert_array_equal(bench.feeds()["x"], fed[:1], strict=True)
    assert bench.compare().verdict == "identical"


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_rounding_a_resized_picture_is_a_change(dtype):
    bench = Workbench(classifier(), PHOTO[:3, :3], preprocessing="imagenet").enable("mean-std")
    assert bench.enable("input-format", **CAMERA | {"dtype": dtype}).compare().verdict == "changed"


@pytest.mark.parametrize("sample", [None, PHOTO, {"x": noise(2, 3, 4, 5)}])
def test_a_caller_that_still_normalises_reverses_its_values(sample):
    bench = Workbench(classifier(), sample, preprocessing="imagenet")
    before = bench.feeds()["x"]
    bench.enable("input-format", layout="NHWC", reverse_channels=True)
    np.testing.assert_array_equal(bench.feeds()["x"], before[:, ::-1].transpose(0, 2, 3, 1))
    assert bench.compare().verdict == "identical"


def test_a_bgr_model_takes_over_its_callers_reversal():
    bench = (
        Workbench(classifier(), PHOTO, preprocessing="vgg")
        .enable("mean-std")
        .enable("input-format", **CAMERA)
    )
    np.testing.assert_array_equal(bench.feeds()["x"][0], PHOTO)
    assert bench.compare().verdict == "identical"


def test_random_inputs_become_pixels_for_uint8():
    assert Workbench(classifier()).enable("input-format", **CAMERA).compare().verdict == "identical"


def test_refusals():
    assert "mean-std first" in reason(Workbench(classifier(), preprocessing="unit"), dtype="uint8")
    assert "already" in reason(Workbench(classifier()), dtype="float32", layout="NCHW")
    assert "not another order" in reason(Workbench(classifier()), layout="HWC")
    ambiguous = parse("m (float[1, 3, 3, 3] x) => (float[1, 3, 3, 3] y) { y = Neg(x) }")
    assert "which axis" in reason(Workbench(ambiguous), layout="NHWC")
    whole = parse("m (uint8[1, 4, 5, 3] x) => (float[1, 4, 5, 3] y) { y = Cast<to = 1>(x) }")
    assert "would survive" in reason(Workbench(whole), dtype="float32")
    tokens = parse("m (int64[1, 7] x) => (int64[1, 7] y) { y = Neg(x) }")
    assert "would survive" in reason(Workbench(tokens), dtype="uint8", input="x")
    echo = parse("m (float[1, 3, 4, 5] x) => (float[1, 3, 4, 5] x, float[1, 3, 4, 5] y) { y = Neg(x) }")
    assert "also an output" in reason(Workbench(echo), dtype="uint8")


@pytest.mark.parametrize("name", ["mnist_cntk", "ultraface_rfb320_pytorch", "mtcnn_rnet_keras"])
def test_real_models_take_camera_frames(corpus, name):
    path = corpus / "models" / f"{name}.onnx"
    bench = Workbench(path, preprocessing={"mean": 127, "std": 128})
    expected = run(path, bench.feeds())
    bench.enable("mean-std").enable("input-format", **CAMERA).enable("fold-preprocessing")
    onnx.checker.check_model(bench.proto(), full_check=True)
    assert [feed.dtype for feed in bench.feeds().values()] == [np.uint8]
    for key, output in run(bench.proto(), bench.feeds()).items():
        np.testing.assert_allclose(output, expected[key], atol=1e-4)
    assert bench.compare().verdict in ("identical", "close")


def test_another_input_by_name():
    model = parse("m (float[N, 7] x) => (float[N, 7] y) { y = Neg(x) }")
    assert "`input`" in reason(Workbench(model), dtype="uint8")
    bench = Workbench(model).enable("input-format", dtype="uint8", input="x")
    assert bench.feeds()["x"].dtype == np.uint8
    assert bench.compare().verdict == "identical"
