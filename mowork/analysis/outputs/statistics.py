"""Inside a tensor: its statistics, its histogram, and its values as planes to look at."""

import math
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np

BINS = 40
MOST_VALUES = 2**24
"""Statistics of a larger tensor come from an even sample of it."""
_BLOCK = 2**15


def as_numbers(values: Any) -> np.ndarray | None:
    """As an array that NumPy can do sums on; None for text, sequences and maps."""
    if not isinstance(values, np.ndarray) or values.dtype.kind in "OUS":
        return None
    if values.dtype.kind == "c":
        return np.abs(values)
    is_numpys_own = values.dtype.kind in "fiub" and values.dtype.isbuiltin != 2
    return values if is_numpys_own else values.astype(np.float32)


class Statistics(NamedTuple):
    """Each side's figures, and its histogram on an axis from `low` to `high` that the sides share."""

    figures: dict[str, dict[str, Any]]
    bars: dict[str, list[int]]
    """Heights up to 100, on a square-root scale, or a spike at zero would hide the outliers."""
    low: float
    high: float
    sampled: bool


def statistics(sides: Mapping[str, Any], most: int = MOST_VALUES) -> Statistics:
    """Of the sides that hold numbers, reading at most `most` values of each."""
    arrays = {side: values for side, values in sides.items() if isinstance(values, np.ndarray)}
    figures, finite = {}, {}
    for side, values in arrays.items():
        if (numbers := as_numbers(even_sample(values, most))) is not None:
            is_finite = np.isfinite(numbers := np.ascontiguousarray(numbers))
            finite[side] = numbers if is_finite.all() else numbers[is_finite]
            figures[side] = _figures(numbers, finite[side])
    finite = {side: values for side, values in finite.items() if values.size}
    low = min((float(figures[side]["min"]) for side in finite), default=0)
    high = max((float(figures[side]["max"]) for side in finite), default=0)
    parts = {side: _histogram(values, low, high) / values.size for side, values in finite.items()}
    tallest = max(map(np.max, parts.values()), default=1)
    bars = {side: np.ceil(100 * np.sqrt(part / tallest)).astype(int).tolist() for side, part in parts.items()}
    return Statistics(figures, bars, low, high, any(values.size > most for values in arrays.values()))


def even_sample(values: np.ndarray, most: int) -> np.ndarray:
    """The step shares no factor with the shape, or it would meet the same place in every kernel."""
    steps = count(math.ceil(values.size / most) or 1)
    return values.reshape(-1)[:: next(step for step in steps if math.gcd(step, values.size) == 1)]


def _figures(values: np.ndarray, finite: np.ndarray) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    if finite.size:
        with np.errstate(all="ignore"):
            mean = finite.mean(dtype=np.float64)
            squares = sum(np.square(block - mean).sum() for block in _blocks(finite))
            figures = {
                "min": finite.min(),
                "max": finite.max(),
                "mean": mean,
                "std": np.sqrt(squares / finite.size),
                "zeros": f"{100 * np.count_nonzero(finite == 0) / values.size:.3g}%",
            }
    nans = np.count_nonzero(np.isnan(values)) if finite.size < values.size else 0
    counts = {"NaN": nans, "infinite": values.size - finite.size - nans}
    return figures | {name: found for name, found in counts.items() if found}


def _histogram(values: np.ndarray, low: float, high: float) -> np.ndarray:
    counts = np.zeros(BINS + 1, np.intp)
    for block in _blocks(values):
        counts += np.bincount((shares(block, low, high) * BINS).astype(np.intp), minlength=BINS + 1)
    counts[-2] += counts[-1]  # `high` itself.
    return counts[:-1]


def _blocks(values: np.ndarray) -> Iterator[np.ndarray]:
    """Small enough for their float64 copies to stay in the processor's cache."""
    return (values[start : start + _BLOCK] for start in range(0, values.size, _BLOCK))


def shares(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """0 at `low` and 1 at `high`. Halved first, so that the widest range does not overflow."""
    with np.errstate(all="ignore"):
        found: np.ndarray = np.multiply(values, 0.5, dtype=np.float64)
        found -= low / 2
        found /= (high / 2 - low / 2) or 1
        return found


def looks_channels_last(shape: tuple[int, ...]) -> bool:
    if len(shape) < 3 or shape[-1] == shape[-2] or (len(shape) == 3 and shape[0] == 1):
        return False
    return shape[-3] == shape[-2] or (shape[-1] in (1, 3, 4) and shape[-3] not in (1, 3, 4))


def planes(values: np.ndarray, channels_last: bool, where: tuple[int, ...] | None) -> np.ndarray | None:
    """[channels, height, width] of the batch item that holds the index `where`; None if there is no plane."""
    if values.ndim < 2 or not values.size:
        return None
    if values.ndim == 2:
        return values[None]
    item = values[(where or (0,) * values.ndim)[:-3]]
    return np.moveaxis(item, -1, 0) if channels_last else item


def difference(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """|after − before|: zero where both hold the same NaN or infinity, and NaN where only one does."""
    with np.errstate(all="ignore"):
        gap = np.abs(after.astype(np.float64) - before)
    same = (before == after) | (np.isnan(before) & np.isnan(after))
    return np.where(same, 0, np.where(np.isfinite(gap), gap, np.nan))


def largest_difference(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """At each place, over all the channels. A few channels at a time, to need little memory."""
    step = max(1, 2**20 // before[0].size)
    largest = np.zeros(before.shape[1:])
    for at in range(0, len(before), step):
        largest = np.maximum(largest, difference(before[at : at + step], after[at : at + step]).max(axis=0))
    return largest
