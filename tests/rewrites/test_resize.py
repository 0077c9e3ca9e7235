"""The saved model, in plain ONNX Runtime, must do to any frame what the caller did."""

import json
from importlib import import_module

import numpy as np
import onnx
import pytest
from contract import agree, reasons
from detectors import detector
from hypothesis import given, settings
from hypothesis import strategies as st
from support import noise, parse, photo, picture_model, run

import mowork
from mowork.engine import op
from mowork.samples.preprocessing import Resize

FRAMES = [(48, 85), (85, 48), (16, 16), (19, 16), (3, 5), (1, 1), (10, 200)]
CALLERS = {
    "assumed": ("16, 24", "imagenet"),
    "torchvision": ("16, 16", "torchvision"),
    "clip": ("16, 16", "clip"),
    "yolo": ("16, 24", "yolo"),
    "bars by channel": ("16, 16", {"preset": "vgg", "resize": "letterbox", "antialias": True, "pad": 9}),
    "stretch": ("16, 24", {"preset": "unit", "interpolation": "bicubic"}),
    "plain bicubic": ("16, 16", {"preset": "clip", "antialias": False}),
    "longest edge": ("H, W", {"preset": "imagenet", "size": 16, "longest": 27}),
}


def preprocess(bench):
    module = {}
    exec(bench.caller.code(), module)
    return module["preprocess"]


def camera(bench):
    bench.enable("mean-std").enable("resize").enable("fold-preprocessing")
    return bench.enable("input-format", dtype="uint8", layout="NHWC", reverse_channels=True)


@pytest.mark.parametrize("name", CALLERS)
@pytest.mark.parametrize("takes_frames", [False, True])
def test_a_saved_model_takes_frames_of_any_size(name, takes_frames, tmp_path):
    size, preprocessing = CALLERS[name]
    bench = mowork.Workbench(picture_model(size), photo(30, 47), preprocessing=preprocessing)
    before = preprocess(bench)
    (camera(bench) if takes_frames else bench.enable("resize")).save(tmp_path / "m.onnx")
    assert bench.compare().verdict in ("identical", "close"), bench.compare()
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    for frame in (photo(*size) for size in FRAMES):
        raw = frame if name == "bars by channel" else frame[..., ::-1]
        feeds = {"x": raw[None].copy()} if takes_frames else preprocess(bench)(frame)
        expected = before(frame)["x"]
        found = run(tmp_path / "m.onnx", feeds, optimise=True)["y"]
        np.testing.assert_allclose(found, expected, atol=1e-4 * max(np.abs(expected).max(), 1))


@pytest.mark.parametrize("name", ["torchvision", "yolo", "longest edge"])
def test_sizes_round_as_the_callers_do(name):
    size, preprocessing = CALLERS[name]
    bench = mowork.Workbench(picture_model(size), preprocessing=preprocessing)
    before, model = preprocess(bench), camera(bench).proto()

    @settings(max_examples=40)
    @given(st.integers(1, 70), st.integers(1, 70))
    def check(height, width):
        frame = photo(height, width)
        found = run(model, {"x": frame[None, :, :, ::-1].copy()})["y"]
        np.testing.assert_allclose(found, before(frame)["x"], atol=3e-4)

    check()


@pytest.mark.parametrize(
    ("dtype", "shape", "layout"),
    [
        ("uint8", "1, 8, 8, 3", "NHWC"),
        ("int8", "1, 8, 8, 1", "NHWC"),
        ("float16", "2, 3, 8, 8", "NCHW"),
        ("double", "8, 8, 3", "HWC"),
        ("float", "N, 8, 8", "NHW"),
    ],
)
def test_other_types_and_layouts(dtype, shape, layout):
    model = parse(f"g ({dtype}[{shape}] x) => (float[{shape}] y) {{ y = Cast <to = 1> (x) }}", 18)
    frame, values = photo(21, 30), {} if "int" in dtype else {"divisor": 1}
    bench = mowork.Workbench(
        model, frame, preprocessing={"input": "x", "layout": layout, "crop": 8, "size": 9, **values}
    )
    expected = bench.feeds()["x"]
    assert bench.enable("resize").compare().verdict in ("identical", "close", "changed"), bench.compare()
    found = run(bench.proto(), preprocess(bench)(frame))["y"]
    np.testing.assert_allclose(found, expected, atol=1 if "int" in dtype else 0.2 if "16" in dtype else 1e-3)


@pytest.mark.parametrize(
    "sample", [None, photo(16, 16), noise(1, 3, 16, 16)], ids=["none", "square", "array"]
)
def test_a_crop_that_is_wrong_only_for_some_frames_diverges(sample, monkeypatch):
    nodes = import_module("mowork.rewrites.resize.nodes")
    right = nodes.crop_start
    bench = mowork.Workbench(picture_model("16, 16"), sample, preprocessing="clip")
    assert camera(bench).compare().verdict in ("identical", "close"), bench.compare()
    monkeypatch.setattr(nodes, "crop_start", lambda *given: op("Mul", right(*given), nodes.integers(0, 1)))
    bench = mowork.Workbench(picture_model("16, 16"), sample, preprocessing="clip").enable("resize")
    assert bench.compare().verdict == "diverged"


def test_an_array_is_read_as_a_frame_and_the_verdict_says_so():
    bench = mowork.Workbench(picture_model("16, 16"), noise(1, 3, 16, 16), preprocessing="torchvision")
    assert "read as a frame" in " ".join(bench.enable("resize").compare().notes)


def test_an_old_opset_is_refused_with_the_cure():
    bench = mowork.Workbench(picture_model("16, 16", 17), photo(30, 47), preprocessing="clip").enable(
        "resize"
    )
    (refusal,) = bench.matches("resize").refused
    assert "antialiasing needs opset 18" in refusal.reason and str(refusal.offer) == "opset(version=18)"
    assert json.loads(refusal.json())["offer"] == {"rewrite": "opset", "parameters": {"version": 18}}
    assert bench.enable("resize", antialias=False).compare().verdict == "changed"
    bench.disable("resize").enable("resize", antialias=None).enable("opset", version=18)
    assert bench.matches("resize").applied and bench.compare().verdict == "close"
    assert "needs opset 11" in reasons(mowork.Workbench(picture_model("8, 8", 10)).enable("resize"), "resize")


def test_a_preset_is_assumed_to_be_the_callers_also_after_mean_std():
    frame, model = photo(30, 47), picture_model("16, 16")
    expected = mowork.Workbench(model, frame, preprocessing="yolo").feeds()["x"]
    for first in ({}, {"preset": "unit"}):
        bench = mowork.Workbench(model, frame).enable("mean-std", **first).enable("resize", preset="yolo")
        assert bench.compare().verdict == "close" and "This assumes" in " ".join(bench.compare().notes)
        np.testing.assert_allclose(run(bench.proto(), preprocess(bench)(frame))["y"], expected, atol=1e-5)


def test_it_does_not_guess_the_bars_or_the_size():
    bench = mowork.Workbench(picture_model("8, 8")).enable("resize", mode="letterbox")
    assert "how the caller normalises" in reasons(bench, "resize")
    assert "size is free" in reasons(mowork.Workbench(picture_model()).enable("resize"), "resize")


@pytest.mark.parametrize("name", ["assumed", "torchvision", "yolo", "longest edge"])
def test_the_record_carries_the_resize_and_nothing_is_done_twice(name):
    size, preprocessing = CALLERS[name]
    model, frame = picture_model(size), photo(30, 47)
    bench = mowork.Workbench(model, frame, preprocessing=preprocessing).enable("mean-std")
    assert mowork.Workbench(bench.proto()).caller == bench.caller
    result = camera(bench).proto()
    again = mowork.Workbench(result, recipe=bench.recipe)
    assert again.caller == bench.caller and "already resizes" in reasons(again, "resize")
    for pair in ((model, result), (result, model)):
        for sample in (frame, None):
            comparison = mowork.Workbench(pair[0], sample, against=pair[1]).compare()
            assert comparison.verdict == "close", comparison


def test_remove_preprocessor_takes_the_plain_stretch_out_again():
    moved = (
        mowork.Workbench(picture_model("16, 24"), preprocessing="unit").enable("mean-std").enable("resize")
    )
    bench = mowork.Workbench(moved.proto(), photo(30, 47)).enable("remove-preprocessor")
    assert (bench.caller["x"].resize, bench.caller["x"].model_resize) == (Resize(16, 24), None)
    assert bench.compare().verdict == "close"
    assert bench.enable("resize").matches("resize").applied and bench.compare().verdict in (
        "identical",
        "close",
    )


def test_what_remove_preprocessor_took_out_goes_back_in():
    frame = photo(30, 47)
    model = detector(resizer="keep-aspect")
    bench = mowork.Workbench(model, frame).enable("remove-preprocessor", dtype="float32").enable("resize")
    assert bench.matches("resize").applied and bench.compare().verdict in ("identical", "close")
    before, after = run(model, {"image": frame[None]}), run(bench.proto(), preprocess(bench)(frame))
    agree(before, after, 1e-4)
    padded = mowork.Workbench(detector(resizer="padded")).enable("remove-preprocessor").enable("resize")
    assert "took the padding out" in reasons(padded, "resize")


def test_a_model_with_its_resize_inside_goes_to_float16():
    bench = camera(mowork.Workbench("example:classifier", preprocessing="torchvision")).enable(
        "opset", version=18
    )
    assert bench.enable("float16").compare().verdict in ("close", "changed"), bench.compare()
