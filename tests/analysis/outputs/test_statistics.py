import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays, floating_dtypes

from mowork.analysis.outputs.statistics import BINS, statistics


def test_both_sides_share_one_axis():
    found = statistics({"before": np.float32([0, 1]), "after": np.float32([3, 4]), "text": np.array(["a"])})
    assert (found.low, found.high, found.sampled) == (0, 4, False)
    assert {side: np.flatnonzero(bars).tolist() for side, bars in found.bars.items()} == {
        "before": [0, BINS // 4],
        "after": [3 * BINS // 4, BINS - 1],
    }


def test_a_sample_meets_every_place_in_a_kernel():
    found = statistics({"both": np.tile(np.arange(9), 100)}, most=100)
    assert found.sampled and (found.low, found.high) == (0, 8)


@given(arrays(floating_dtypes(endianness="="), array_shapes(min_dims=0, min_side=0)))
def test_any_floats_have_true_bounds_and_bars_that_fit(values):
    found, finite = statistics({"both": values}), values[np.isfinite(values)]
    if finite.size:
        assert (found.low, found.high, max(found.bars["both"])) == (finite.min(), finite.max(), 100)
    else:
        assert not found.bars
