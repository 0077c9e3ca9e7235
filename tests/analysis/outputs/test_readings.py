"""Outputs as people read them, and the inside of a tensor."""

import base64
import io
import re

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image
from support import noise, parse

import mowork
from mowork.analysis.error import Output, measure
from mowork.analysis.numeric.tensors import TensorPair
from mowork.analysis.outputs import statistics
from mowork.analysis.outputs.classes import rank_classes
from mowork.analysis.outputs.detections import pair_boxes, read_boxes
from mowork.ui.outputs import outputs
from mowork.ui.tensor import tensor


def output(before, after, name="y"):
    before, after = np.float32(before), np.float32(after)
    return Output(name, before, after, measure(before, after))


def shown(before, after, **options):
    return str(tensor(TensorPair("t", "t", before, after), **options))


def difference_map(html):
    data = re.search(r'mw-difference">\s*<img src="data:image/png;base64,([^"]+)', html)[1]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB")).astype(int).sum(axis=-1)


def test_top_classes_of_both_sides_are_listed():
    scores = np.arange(12)[None]
    (ranking,) = rank_classes([output(scores, -scores)], dict(enumerate("abcdefghijkl")))
    assert [guess.label for guess in ranking.guesses] == list("abcdelkjih")
    assert (ranking.best_before, ranking.best_after) == ("l", "a")


def test_labels_that_are_one_short_are_not_used():
    (ranking,) = rank_classes([output([[0, 0, 1]], [[0, 0, 1]])], {0: "cat", 1: "dog"})
    assert ranking.best_after == "class 2"
    assert "2 labels for 3 classes" in ranking.note


def test_a_regression_beside_the_probabilities_is_not_ranked():
    found = [output([[3, -1, 2, 5]], [[3, -1, 2, 5]], "box"), output([[0.1, 0.9]], [[0.1, 0.9]], "face")]
    assert [ranking.output for ranking in rank_classes(found, None)] == ["face"]


def tensorflow_boxes(order):
    return read_boxes(
        {
            "detection_boxes:0": np.float32([[0.1, 0.2, 0.3, 0.4], [0.5, 0.5, 0.9, 0.9], [0, 0, 0, 0]])[
                None, order
            ],
            "detection_scores:0": np.float32([[0.8, 0.8, 0]])[:, order],
            "detection_classes:0": np.float32([[1, 2, 1]])[:, order],
        },
        (300, 300),
    )


def test_boxes_are_compared_as_sets():
    pairs = pair_boxes(tensorflow_boxes([0, 1, 2]), tensorflow_boxes([1, 0, 2]))
    assert [before == after for before, after in pairs] == [True, True]
    assert pairs[0][0].corners == pytest.approx((0.2, 0.1, 0.4, 0.3))


def test_a_lost_box_has_no_partner():
    pairs = pair_boxes(tensorflow_boxes([0, 1]), tensorflow_boxes([0]))
    assert [(before.category, after and after.category) for before, after in pairs] == [(1, 1), (2, None)]


def test_boxes_in_pixels_are_scaled_to_the_picture():
    found = {"boxes": np.float32([[20, 10, 100, 50]]), "labels": np.int64([3]), "scores": np.float32([0.9])}
    (box,) = read_boxes(found, (100, 200))
    assert (box.category, box.corners) == (3, pytest.approx((0.1, 0.1, 0.5, 0.5)))


@given(
    arrays.arrays(np.float32, arrays.array_shapes(min_dims=0, max_dims=2, min_side=0).map(lambda s: (*s, 4))),
    arrays.arrays(np.float32, arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)),
)
def test_any_outputs_give_finite_boxes_or_none(corners, scores):
    boxes = read_boxes({"boxes": corners, "scores": scores}, (8, 8)) or []
    assert all(np.isfinite(box.corners).all() for box in boxes)
    assert all(before == after for before, after in pair_boxes(boxes, boxes))


def test_the_astronauts_face_is_found_among_raw_anchors(corpus):
    bench = mowork.Workbench(
        corpus / "models/ultraface_rfb320_pytorch.onnx",
        corpus / "photos/astronaut.png",
        preprocessing={"mean": 127, "std": 128},
    )
    boxes = read_boxes({found.name: found.after for found in bench.compare().outputs}, (240, 320))
    ((face, _),) = pair_boxes(boxes, boxes)
    assert face.corners == pytest.approx((0.35, 0.12, 0.53, 0.34), abs=0.02)
    assert 'class="mw-box after"' in outputs(bench.compare())


@pytest.mark.parametrize("size", [12, 400])
def test_a_mean_folded_into_a_padded_conv_shows_as_a_ring(size):
    weights = np.abs(noise(4, 3, 3, 3))
    head = f"g (float[1, 3, {size}, {size}] x) => (float[1, 4, {size}, {size}] y)"
    right = parse(
        head + "{ c = Sub(x, m)  y = Conv <pads = [1, 1, 1, 1]> (c, w) }", m=np.float32(2), w=weights
    )
    wrong = parse(
        head + "{ y = Conv <pads = [1, 1, 1, 1]> (x, w, b) }", w=weights, b=-2 * weights.sum((1, 2, 3))
    )
    light = difference_map(tensor(mowork.Workbench(right, against=wrong).tensor("y")))
    assert min(light[0].min(), light[-1].min(), light[:, 0].min(), light[:, -1].min()) > 200
    assert light[1:-1, 1:-1].max() < 100


def test_maps_open_on_the_page_with_the_worst_channel():
    before = noise(2, 5, 5, 20)
    after = before.copy()
    after[1, 2, 3, 17] += 1
    html = shown(before, after)
    assert "Channels 16 to 19 of 20" in html
    assert np.unravel_index(difference_map(html).argmax(), (5, 5)) == (2, 3)


def test_a_shared_nan_is_no_difference_and_a_new_one_is():
    gap = statistics.difference(np.float32([np.nan, np.inf, 1, 1]), np.float32([np.nan, np.inf, np.nan, 3]))
    np.testing.assert_array_equal(gap, [0, 0, np.nan, 2])


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (np.float32([[1, 2]]), np.float32([[1, np.nan]]), "Green is NaN"),
        (np.int64([2**60, 1]), np.int64([2**60 + 1, 1]), str(2**60 + 1)),
        (np.array([[True, False]]), np.array([[True, True]]), "differs in 1 of 2 values"),
        (np.zeros((0, 3), np.float32), np.zeros((0, 3), np.float32), "float32 [0, 3]"),
        (noise(1, 3, 4, 4), noise(1, 6, 6, 2), "has shape [1, 6, 6, 2] instead of [1, 3, 4, 4]"),
        (np.array(["<a>"], object), np.array(["b"], object), "&lt;a&gt;"),
        ([noise(2)], [noise(2), noise(2)], "sequence of 2"),
        (noise(2, 2).astype(ir.DataType.BFLOAT16.numpy()), noise(2, 2), "bfloat16 [2, 2]"),
    ],
)
def test_unusual_tensors_get_a_true_answer(before, after, words):
    assert words in shown(before, after)


@st.composite
def any_two_tensors(draw):
    dtype = draw(st.sampled_from(["float16", "float32", "float64", "int8", "uint64", "bool", "complex64"]))
    shapes = arrays.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=3)
    before = draw(arrays.arrays(dtype, shapes))
    return before, draw(arrays.arrays(dtype, st.just(before.shape) | shapes))


@pytest.mark.filterwarnings("error")
@given(any_two_tensors(), st.sampled_from([None, True, False]))
def test_any_two_tensors_can_be_shown(sides, channels_last):
    assert str(list(sides[1].shape)) in shown(*sides, channels_last=channels_last)
