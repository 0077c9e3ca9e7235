"""The `ranges` argument: the least and the greatest value that each input of the original model can hold."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mowork.errors import MoworkError, listed, unknown
from mowork.samples.caller import Caller
from mowork.samples.preprocessing import Preprocessing
from mowork.samples.values import split_by_name

Range = tuple[float, float]
Ranges = Mapping[str, Range]
_BETWEEN = re.compile(r"\s*(?:\.{2,}|…|–|[:;,]|\bto\b|(?<=\d)-|\s-\s)\s*|\s+", re.IGNORECASE)
_SLACK = 1e-6  # Preprocessing in float32 may round a value just past an end.


def read_ranges(ranges: Any, caller: Caller) -> Ranges:
    """From {input: (low, high)}, or text such as `x[0, 1], y=-1..1`. A model's only input needs no name."""
    if ranges is None or (isinstance(ranges, str) and not ranges.strip()):
        return {}
    if (by_input := split_by_name(ranges)) is None:
        if len(caller) != 1:
            raise MoworkError(
                f"Give `ranges` as {{input name: (low, high)}}. The inputs are: {listed(caller, 12)}."
            )
        by_input = dict.fromkeys(caller, ranges)
    for name in by_input:
        if name not in caller:
            raise unknown("input", name, caller)
    return {name: _for_input(name, _ends(name, given), caller[name]) for name, given in by_input.items()}


def show_ranges(ranges: Ranges) -> str:
    """As text that `read_ranges` reads back."""
    return ", ".join(f"{name}[{low!r}, {high!r}]" for name, (low, high) in ranges.items())


def outside_ranges(feeds: Mapping[str, Any], ranges: Ranges) -> Iterator[tuple[str, Range]]:
    """Each input that leaves its range, with the least and the greatest value that it does hold."""
    for name, (low, high) in ranges.items():
        values = np.asarray(feeds.get(name, ()), np.float64)
        if (values := values[~np.isnan(values)]).size:
            slack = max(_SLACK, np.finfo(np.float16).eps if feeds[name].dtype == np.float16 else 0)
            slack = 0 if feeds[name].dtype.kind in "iub" else float(slack)
            if values.min() < low - slack * abs(low or 1) or values.max() > high + slack * abs(high or 1):
                yield name, (float(values.min()), float(values.max()))


def _ends(name: str, given: Any) -> Range:
    try:
        ends = (
            _BETWEEN.split(given.replace("−", "-").strip("[]() \t\r\n,;"))
            if isinstance(given, str)
            else given
        )
        # These have no first and last, or leave the last out.
        if isinstance(ends, range | set | Mapping | bytes):
            raise TypeError
        low, high = ends
        return _end(low, -math.inf), _end(high, math.inf)
    except (TypeError, ValueError, ArithmeticError):
        raise MoworkError(
            f"The range of {name!r} is {given!r}, which is not two numbers. Give its least and its greatest "
            "value, as in (0, 1) or -0.5..0.5, with a point for decimals, and inf for no limit."
        ) from None


def _end(given: Any, unlimited: float) -> float:
    if given is None or str(given).lower() in ("", "none", "null"):
        return unlimited
    numerator, slash, denominator = str(given).replace("∞", "inf").partition("/")
    number = float(numerator) / float(denominator if slash else 1) if isinstance(given, str) else float(given)
    if math.isnan(number):
        raise ValueError
    return number


def _for_input(name: str, ends: Range, prep: Preprocessing) -> Range:
    low, high = ends
    kind = np.dtype(prep.dtype).kind
    if kind in "Oc":
        raise MoworkError(f"{name!r} is not a tensor of real numbers, so it has no range. Leave it out.")
    if low > high:
        raise MoworkError(f"The range of {name!r} runs from {low:g} down to {high:g}. Give the least first.")
    most = float(np.finfo(prep.dtype if kind == "f" else "float32").max)
    least = -most
    if kind in "iub":
        least, most = (0, 1) if kind == "b" else (np.iinfo(prep.dtype).min, np.iinfo(prep.dtype).max)
        low, high = (
            end if math.isinf(end) else inward(end) for end, inward in ((low, math.ceil), (high, math.floor))
        )
    if max(low, least) > min(high, most):
        raise MoworkError(
            f"{name!r} is {prep.dtype}, which holds no value from {ends[0]:g} to {ends[1]:g}. Give the range "
            "of what the model is fed, after any preprocessing."
        )
    # An end past the type's own is no limit to a float, and the type's own end to an integer.
    if kind in "iub":
        return max(low, least), min(high, most)
    return low if low >= least else -math.inf, high if high <= most else math.inf
