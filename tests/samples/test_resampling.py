"""The caller's resizes, judged by Pillow and by ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import parse, photo, picture_model, run

import mowork
from mowork.samples import pixels
from mowork.samples.resampling import Resample

FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
sides = st.integers(1, 60)


def seen(preprocessing, picture, size="H, W"):
    """The feed as grey levels, [H, W, 3]. The generated code must give the same."""
    bench, module = mowork.Workbench(picture_model(size), picture, preprocessing=preprocessing), {}
    exec(bench.caller.code(), module)
    fed = bench.feeds()["x"]
    np.testing.assert_array_equal(module["preprocess"](picture)["x"], fed)
    return bench.caller["x"].normalization.undo(fed[0].transpose(1, 2, 0))


@settings(max_examples=60)
@given(sides, sides, sides, sides, st.sampled_from(list(FILTERS)))
def test_an_antialiased_resize_is_pillows_but_for_its_rounding(height, width, rows, columns, interpolation):
    picture = photo(height, width) // 2 + 64  # Pillow's releases cut off overshoot in different orders.
    expected = Image.fromarray(picture).resize((columns, rows), FILTERS[interpolation])
    found = pixels.resample(picture, rows, columns, interpolation, True)
    assert np.abs(found - np.asarray(expected)).max() < 1.25


@pytest.mark.parametrize(("interpolation", "mode"), [("bilinear", "linear"), ("bicubic", "cubic")])
def test_a_plain_resize_is_onnxs(interpolation, mode):
    text = (
        f'g (float[1, 1, H, W] x) => (float[1, 1, A, B] y) {{ y = Resize <mode = "{mode}"> (x, , , size) }}'
    )
    model, picture = parse(text, size=[1, 1, 5, 17]), photo(13, 7)
    expected = run(model, {"x": picture[None, None, ..., 0].astype(np.float32)})["y"][0, 0]
    found = pixels.resample(picture, 5, 17, interpolation, False)[..., 0]
    np.testing.assert_allclose(found, expected.clip(0, 255), atol=1e-3)


@pytest.mark.parametrize(
    ("preset", "size", "interpolation", "resized", "corner"),
    [
        ("torchvision", (300, 451), "bilinear", (256, 384), (16, 80)),
        ("torchvision", (259, 256), "bilinear", (259, 256), (18, 16)),  # 17.5 rounds to even
        ("clip", (227, 224), "bicubic", (227, 224), (1, 0)),  # 1.5 rounds down
        ("clip", (100, 151), "bicubic", (224, 338), (0, 57)),
    ],
)
def test_presets_that_crop(preset, size, interpolation, resized, corner):
    picture, (top, left) = photo(*size), corner
    expected = np.asarray(Image.fromarray(picture).resize(resized[::-1], FILTERS[interpolation]))
    assert np.abs(seen(preset, picture) - expected[top : top + 224, left : left + 224]).mean() < 0.4


def test_the_yolo_preset_letterboxes_at_the_models_size():
    picture = photo(27, 64)
    found = seen("yolo", picture, "64, 64")
    np.testing.assert_array_equal(found[18:45], picture)
    assert (found[:18] == 114).all() and (found[45:] == 114).all()


@pytest.mark.parametrize(
    ("size", "expected"), [((480, 640), (800, 1066)), ((1920, 1080), (1333, 750)), ((800, 900), (800, 900))]
)
def test_a_longest_edge_limits_the_shortest(size, expected):
    assert pixels.shortest_edge_size(*size, 800, 1333) == expected


def test_a_preset_follows_the_models_size_and_values_beside_it_replace_its_own():
    def resize(preprocessing):
        return mowork.Workbench(picture_model("448, 448"), preprocessing=preprocessing).caller["x"].resize

    assert resize("torchvision") == Resample("shortest-edge", (512, 512), crop=(448, 448))
    assert resize({"preset": "torchvision", "size": "464"}).size == (464, 464)
    assert resize({"preset": "clip", "resize": "Stretch"}) == Resample("stretch", (448, 448), "bicubic")
    assert resize("imagenet") is None


def test_shapes_do_not_stretch_a_picture_before_its_own_resize():
    bench = mowork.Workbench(picture_model("32, 32"), photo(50, 90), preprocessing="torchvision")
    alone = bench.feeds()["x"]
    bench.shapes = {"x": (2, 3, 32, 32)}
    np.testing.assert_array_equal(bench.feeds()["x"], alone.repeat(2, axis=0))


def test_a_size_that_is_fixed_later_is_the_size_for_both_sides():
    bench = mowork.Workbench(picture_model(), photo(50, 90), preprocessing={"size": 40, "longest": 60})
    bench.enable("sizes", shapes={"H": 16, "W": 24})
    assert bench.compare().verdict == "identical" and bench.caller["x"].resize.result == (16, 24)


def test_a_second_model_that_takes_whole_pixels_is_cropped_alike():
    first = picture_model("16, 16")
    second = (
        mowork.Workbench(first).enable("mean-std", preset="imagenet").enable("input-format", dtype="uint8")
    )
    for keeps_record in (True, False):
        proto = second.proto()
        del proto.metadata_props[keeps_record:]
        bench = mowork.Workbench(first, photo(50, 90), preprocessing="torchvision", against=proto)
        assert bench.compare().verdict in ("identical", "close"), bench.compare()


@pytest.mark.parametrize(
    ("size", "preprocessing", "words"),
    [
        ("8, 8", {"resize": "stretch", "size": 9}, "9 high and 9 wide, but 'x' has the shape"),
        ("8, 8", {"size": 8, "longest": 12}, "a size that varies"),
        ("H, W", {"resize": "letterbox"}, "needs a `size`"),
        ("H, W", {"size": 8, "crop": 9}, "larger than"),
        ("H, W", {"size": 8, "pad": 0}, "only for a letterbox"),
        ("H, W", {"size": "8.5"}, "size cannot be"),
        ("H, W", {"size": 10**6}, "from 1 to 16384"),
        ("H, W", {"size": 8, "interpolation": "lanczos"}, "lanczos"),
    ],
)
def test_settings_that_cannot_hold_are_refused(size, preprocessing, words):
    with pytest.raises(mowork.MoworkError, match=words):
        mowork.Workbench(picture_model(size), preprocessing=preprocessing)


def test_a_sliver_that_would_fill_the_memory_is_refused():
    with pytest.raises(mowork.MoworkError, match="past the limit"):
        mowork.Workbench(picture_model(), photo(1, 20000), preprocessing="torchvision").feeds()


@pytest.mark.parametrize(("preset", "is_assumed"), [("imagenet", True), ("torchvision", False)])
def test_the_report_says_where_the_resize_is_assumed(preset, is_assumed, tmp_path):
    mowork.Workbench(picture_model("8, 8"), photo(9, 20), preprocessing=preset).report(tmp_path / "r.html")
    assert (tmp_path / "r.html").read_text().count("The resize is assumed") == 2 * is_assumed


def test_a_pixel_mask_hides_no_part_of_a_photo():
    text = "g (float[1, 3, 8, 8] x, int64[1, 8, 8] pixel_mask) => (float[1, 3, 8, 8] y) { y = Relu(x) }"
    assert mowork.Workbench(parse(text), photo(9, 9)).feeds()["pixel_mask"].all()
