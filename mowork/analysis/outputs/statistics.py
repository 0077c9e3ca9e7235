"""Inside a tensor: its statistics, its histogram, and its values as planes to look at."""

from dataclasses import dataclass
from typing import Any

import numpy as np

BINS = 40
MOST_VALUES = 2**24
"""Statistics of a larger tensor come from an even sample of it."""


def as_numbers(values: Any) -> np.ndarray | None:
    """As an array that NumPy can do sums on; None for text, sequences and maps."""
    if not isinstance(values, np.ndarray) or values.dtype.kind in "OUS":
        return None
    if values.dtype.kind == "c":
        return np.abs(values)
    return (
        values if values.dtype.kind in "fiub" and values.dtype.isbuiltin == 1 else values.astype(np.float32)
    )


@dataclass(frozen=True)
class Statistics:
    finite: np.ndarray
    figures: dict[str, Any]

    @classmethod
    def of(cls, values: np.ndarray) -> "Statistics":
        flat = values.reshape(-1)[:: values.size // MOST_VALUES + 1]
        finite = flat[np.isfinite(flat)]
        figures: dict[str, Any] = {}
        if finite.size:
            with np.errstate(all="ignore"):
                figures = {
                    "min": finite.min(),
                    "max": finite.max(),
                    "mean": finite.mean(dtype=np.float64),
                    "std": finite.std(dtype=np.float64),
                    "zeros": f"{100 * np.count_nonzero(finite == 0) / flat.size:.3g}%",
                }
        counts = {"NaN": np.count_nonzero(np.isnan(flat)), "infinite": np.count_nonzero(np.isinf(flat))}
        return cls(finite, figures | {name: count for name, count in counts.items() if count})

    def histogram(self, low: float, high: float) -> np.ndarray:
        bins = (shares(self.finite, low, high) * BINS).astype(np.intp)
        return np.bincount(bins.clip(0, BINS - 1), minlength=BINS)


def shares(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """0 at `low` and 1 at `high`. Halved first, so that the widest range does not overflow."""
    with np.errstate(all="ignore"):
        return (values.astype(np.float64) / 2 - low / 2) / ((high / 2 - low / 2) or 1)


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
