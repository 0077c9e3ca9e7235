import re

import numpy as np
import pytest
from support import noise, parse, photo

import mowork
from mowork.analysis.outputs.detections import read_boxes
from mowork.ui.outputs import outputs

CORNERS = pytest.approx((0.25, 0.375, 0.75, 0.625))


def yolo(is_v5, classes=3):
    """At 64 × 64: one object of class 2, found twice."""
    rows = np.full((84 * (3 if is_v5 else 1), 4 + is_v5 + classes), 0.001, np.float32)
    rows[:, :4] = 20
    rows[5:7, :4] = (32, 32, 32, 16), (33, 32, 32, 16)
    rows[5:7, -1] = 0.9, 0.8
    if is_v5:
        rows[5:7, 4] = 1
    return (rows if is_v5 else rows.T)[None]


def yolo_model():
    text = """g (float[1, 3, 64, 64] x) => (float[1, 7, 84] y) <float zero = {0}> {
        mean = ReduceMean <keepdims = 0> (x)
        none = Mul(mean, zero)
        y = Add(table, none)
    }"""
    return parse(text, 18, table=yolo(False))


def detr(no_object):
    logits, boxes = np.full((1, 10, 4), -6, np.float32), np.full((1, 10, 4), 0.1, np.float32)
    logits[0, :, -1] = no_object
    logits[0, 3], boxes[0, 3] = (-6, -6, 8, -6), (0.5, 0.5, 0.5, 0.25)
    return logits, boxes


def confident(arrays):
    return [(b.category, b.corners) for b in read_boxes(arrays, (64, 64)) if b.score > 0.5]


@pytest.mark.parametrize("is_v5", [False, True])
def test_yolo_in_pixels_in_shares_and_with_masks(is_v5):
    table, axis = yolo(is_v5), 2 if is_v5 else 1
    assert confident({"a": table}) == [(2, CORNERS)]
    weights = noise(*np.delete(table.shape, axis), 2).swapaxes(axis, 2)
    assert confident({"a": np.concatenate([table, weights], axis), "b": noise(1, 2, 16, 16)}) == [
        (2, CORNERS)
    ]
    table.swapaxes(axis, 2)[..., :4] /= 64
    assert confident({"a": table}) == [(2, CORNERS)]


def test_yolo_with_one_class_or_its_own_suppression():
    assert confident({"a": yolo(True, 1)}) == confident({"a": yolo(False, 1)}) == [(0, CORNERS)]
    assert confident({"a": np.float32([[[16, 24, 48, 40, 0.9, 7], [0] * 6]])}) == [(7, CORNERS)]


@pytest.mark.parametrize("names", [("logits", "pred_boxes"), ("scores", "boxes"), ("4557", "4556")])
@pytest.mark.parametrize("no_object", [7, -5], ids=["softmax", "sigmoid"])
def test_detr_whatever_its_outputs_are_called(names, no_object):
    assert confident(dict(zip(names, detr(no_object), strict=True))) == [(2, CORNERS)]


@pytest.mark.parametrize(
    "array", [noise(1, 197, 64), np.abs(noise(1, 49, 64)) * 9, np.full((1, 40, 10), 0.1)]
)
def test_features_and_probabilities_are_no_boxes(array):
    assert read_boxes({"a": array}, (224, 224)) is None


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize(
    ("preset", "inset"),
    [("yolo", [25, 25, 25, 25]), ("clip", [37.5, 37.5, 37.5, 37.5]), ("unit", [37.5, 25, 37.5, 25])],
)
def test_a_box_is_drawn_where_it_lies_on_the_photo(preset, inset, moved):
    bench = mowork.Workbench(yolo_model(), photo(100, 200), preprocessing=preset)
    page = outputs((bench.enable("resize") if moved else bench).compare(search=False))
    drawn = [[float(n) for n in re.findall(r"[\d.]+", box)] for box in re.findall(r'inset: ([^"]*)', page)]
    assert drawn == [inset] * (1 + moved)


@pytest.mark.parametrize("size", [(400, 600), (600, 300), (100, 900)])
def test_the_boxes_frame_is_the_photo(size, page, tmp_path):
    mowork.Workbench(yolo_model(), photo(*size), preprocessing="yolo").report(tmp_path / "r.html")
    page.goto((tmp_path / "r.html").as_uri())
    frame, image = (page.locator(f".mw-photo {part}").bounding_box() for part in ("> div", "img"))
    assert frame == pytest.approx(image, abs=1)
