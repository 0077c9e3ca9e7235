import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mowork import MoworkError
from mowork.samples.caller import Caller
from mowork.samples.preprocessing import Preprocessing
from mowork.samples.ranges import read_ranges, show_ranges

FLOATS = Preprocessing("float32", (4,))
ONE = Caller({"x": FLOATS})
SEVERAL = Caller({"x": FLOATS, "ids:0": Preprocessing("uint8", (4,)), "s": Preprocessing("object", (1,))})


@pytest.mark.parametrize(
    "typed",
    [
        *(
            {"x": (-1, 2)},
            {"x": "-1..2"},
            [-1, 2],
            "-1,2",
            "x[-1, 2]",
            "x=-1..2",
            "x = (−1; 2)",
            "x: -1 to 2",
        ),
        *('{"x": [-1, 2]}', "-1:2", "x=-1:2", " -1 - 2\r\n", "-1-2", "x:-1,2", "[-1.0 4/2]", "x=-1e0...2,"),
    ],
)
def test_reads_a_range_as_people_type_it(typed):
    assert read_ranges(typed, ONE) == {"x": (-1, 2)}


@pytest.mark.parametrize(
    "typed",
    ["x[0,inf], ids:0[0.5,999]", "x=0.. ids:0=1..255", "x: 0, None; ids:0: 1-255", "x=[0,∞),ids:0[1,255]"],
)
def test_several_inputs_and_open_ends(typed):
    assert read_ranges(typed, SEVERAL) == {"x": (0, math.inf), "ids:0": (1, 255)}


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=2, max_size=2))
def test_shown_ranges_read_back(ends):
    ranges = {"x": tuple(sorted(ends))}
    assert read_ranges(show_ranges(ranges), SEVERAL) == ranges


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ((0, 1), "The inputs are"),
        ({"X": (0, 1)}, "no input 'X'"),
        ({"x": (1, 0)}, "least first"),
        ({"x": 1}, "not two numbers"),
        ({"x": (0, math.nan)}, "not two numbers"),
        ("x=0,5..1,5", "point for decimals"),
        ("x=0..1, x=0..2", "twice"),
        ({"ids:0": (0.2, 0.8)}, "holds no value"),
        ({"s": (0, 1)}, "no range"),
    ],
)
def test_bad_ranges(typed, message):
    with pytest.raises(MoworkError, match=message):
        read_ranges(typed, SEVERAL)
