import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import noise

from mowork.analysis.error import measure

NAN, INF = np.nan, np.inf
f32 = np.float32


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        (f32([1, NAN, INF]), f32([1, NAN, INF]), "identical"),
        (f32([]), f32([]), "identical"),
        (np.array(["a"], object), np.array(["a"], object), "identical"),
        ([f32([1]), f32([2])], [f32([1]), f32([2])], "identical"),
        (f32([0.0]), f32([-0.0]), "passes"),
        (f32([1, NAN, -INF]), f32([1.000001, NAN, -INF]), "passes"),
        (f32([1e30, 2e30]), f32([1.000001e30, 2e30]), "passes"),
        (f32([0, 3, 4]), f32([1e-8, 3, 4]), "passes"),
        (np.float16([1]), np.float16([1.002]), "passes"),
        ([{"cat": 0.5}], [{"cat": 0.5000001}], "passes"),
        (f32([1]), f32([1.002]), "fails"),
        (f32([1e-20]), f32([2e-20]), "fails"),
        (np.float64([1]), np.float64([1.000001]), "fails"),
        (f32([-1e9, -1e9, -1e9, 1]), f32([-1e9, -1e9, -1e9, 1.01]), "fails"),
        (f32([3e38]), f32([-3e38]), "fails"),
        (np.complex64([1j]), np.complex64([-1j]), "fails"),
        (f32([1, 2]), f32([1, NAN]), "holds nan in place of 2.0"),
        (f32([INF]), f32([-INF]), "holds -inf in place of inf"),
        (np.int64([2**60]), np.int64([2**60 + 1]), "differs in 1 of 1 values"),
        (np.array([True, False]), np.array([True, True]), "differs in 1 of 2 values"),
        (np.array(["a"], object), np.array(["b"], object), "differs in 1 of 1 values"),
        (f32([[1]]), f32([1]), "has shape [1] instead of [1, 1]"),
        (f32([]), f32([1]), "has shape [1] instead of [0]"),
        (f32([1]), np.float64([1]), "has type float64 instead of float32"),
        ([f32([1])], [], "has 0 elements instead of 1"),
        (f32([1]), None, "is missing instead of a tensor"),
    ],
)
def test_every_kind_of_result_gets_a_true_answer(before, after, outcome):
    error = measure(before, after)
    found = "identical" if error.identical else error.fault or ("passes" if error.excess() <= 1 else "fails")
    assert found == outcome
    assert not error.fault or error.excess(1e9) == math.inf


def test_integer_errors_do_not_wrap():
    assert measure(np.uint8([1]), np.uint8([255])).absolute == 254
    assert measure(np.int8([-128]), np.int8([127])).absolute == 255


def test_it_finds_the_worst_element_of_a_large_tensor():
    before = noise(3, 300, 300)
    after = before.copy()
    after[2, 17, 5] += 0.5
    error = measure(before, after)
    assert (error.where, error.differing, error.absolute) == ((2, 17, 5), 1, pytest.approx(0.5))


@given(arrays(f32, 6, elements=st.floats(width=32)), arrays(f32, 6, elements=st.floats(width=32)))
def test_only_equal_values_have_no_error_and_the_needed_tolerance_passes(before, after):
    error = measure(before, after)
    assert (error.absolute == 0) == np.array_equal(before, after, equal_nan=True)
    assert not math.isnan(error.needed)
    assert math.isinf(error.needed) or error.excess(error.needed) <= 1


@pytest.mark.parametrize("masked", [1, 500, 4090])
def test_a_mask_that_moves_by_one_step_excuses_nothing_beside_it(masked):
    before = np.where(np.arange(4096) < masked, f32(-1e9), noise(4096))
    after = np.where(before < -1e8, np.nextafter(before, f32(0)), before)
    assert measure(before, after).excess() <= 1
    after[-1] += 0.01
    assert measure(before, after).excess() > 1


@pytest.mark.parametrize("dtype", [f32, np.float16])
@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_boxes_do_not_excuse_the_scores_beside_them(dtype, axes):
    before = np.random.default_rng(0).random((1, 100, 5)) * [640, 640, 640, 640, 1]
    after = before + np.array([0, 0, 0, 0, 0.005 if dtype is f32 else 0.3])
    assert measure(*(side.transpose(axes).astype(dtype) for side in (before, after))).excess() > 1
