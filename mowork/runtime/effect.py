"""How far a tensor is from another, as a signal-to-noise ratio."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

_GAP = 10
"""A part is small when it is this many times below every slice of the rest."""
_FEWEST_IN_PART = 8
_DEAD = 1e-6
"""Of the largest value. Training leaves channels that are zero in all but name."""
_MOST_DECIBELS = 150
"""About float32's own rounding. A higher figure comes from values near zero, as in a saturated softmax."""
MASK = -1e8
"""A value below this masks a score out, and is no number to be held exactly."""
_LEAST_MASK = 6e4
"""Float16 cannot hold a mask of -1e9, and converters clamp it to -1e4 or to the least that it can."""


def decibels(signal: float, noise: float) -> float:
    """Of two powers. Infinite without noise, and minus infinity if the noise is infinite or all there is."""
    if not noise:
        return math.inf
    return 10 * (math.log10(signal) - math.log10(noise)) if signal and noise < math.inf else -math.inf


def in_decibels(level: float) -> str:
    if _MOST_DECIBELS < level < math.inf:
        return f"over {_MOST_DECIBELS} dB"
    return f"{level + 0:.1f} dB".replace("-0.0", "0.0").replace("inf", "∞").replace("-", "−")


def powers(reference: np.ndarray, actual: np.ndarray) -> tuple[float, float]:
    """The sums of squares of the reference and of the error. A new NaN or infinity is infinite noise."""
    return moments(reference, actual)[:2]


def moments(reference: np.ndarray, actual: np.ndarray) -> tuple[float, float, float]:
    """The two `powers`, and the sum of the reference times the error."""
    if reference.shape != actual.shape:
        return 1.0, math.inf, 0.0
    old, new = reference.ravel(), actual.ravel()
    with np.errstate(all="ignore"):
        if old.dtype == new.dtype == np.float32:  # Several times quicker, where nothing is extreme.
            found = _sums(old, new - old)
            if 1e-12 < found[0] < _LEAST_MASK**2 and 1e-24 < found[1] < math.inf:
                return found
        old, new = old.astype(np.float64), new.astype(np.float64)
        if not -_LEAST_MASK < old.min(initial=0) <= old.max(initial=0) < math.inf:
            is_mask = (old <= -_LEAST_MASK) & (new <= -1e4) & _has_gap_below_zero(old)
            alike = is_mask | ((old == new) & np.isinf(old)) | (np.isnan(old) & np.isnan(new))
            old, new = old[~alike], new[~alike]
        found = _sums(old, gap := new - old)
    return found if math.isfinite(sum(found)) else (1.0, math.inf if gap.any() else 0.0, 0.0)


def _sums(old: np.ndarray, gap: np.ndarray) -> tuple[float, float, float]:
    """Not by `dot`, whose threads would compete with the runtime's."""
    signal, noise, product = (float(np.einsum("i,i", a, b)) for a, b in ((old, old), (gap, gap), (old, gap)))
    return signal, noise, product


def _has_gap_below_zero(values: np.ndarray) -> bool:
    """Masks stand far from all other values; a tensor that is merely large has no such gap."""
    return not ((values > -_LEAST_MASK) & (np.abs(values) > _LEAST_MASK / 30)).any()


def sqnr(reference: np.ndarray, actual: np.ndarray) -> float:
    """The signal-to-quantisation-noise ratio of a whole tensor, in dB."""
    return decibels(*powers(reference, actual))


def small_parts(reference: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The slices that are far smaller than the rest, as scores are beside boxes: an axis, and places on it."""
    sizes = np.abs(reference.astype(np.float32, copy=False))
    sizes = sizes if np.isfinite(sizes.max(initial=0)) else np.nan_to_num(sizes, posinf=0)
    for axis, length in enumerate(reference.shape if reference.size else ()):
        peaks = sizes.max(tuple(other for other in range(reference.ndim) if other != axis))
        if peaks.max() / _GAP < peaks.min():
            continue
        order = np.argsort(-peaks, kind="stable")[: np.count_nonzero(peaks > peaks.max() * _DEAD)]
        for last in np.flatnonzero(peaks[order[:-1]] / _GAP >= peaks[order[1:]]):
            rest = np.sort(order[last + 1 :])
            if peaks[order[last]] <= 1 and reference.min() >= 0:
                break  # Among probabilities, the small ones are small because they do not matter.
            # A few quiet channels here and there are no part with a meaning of its own.
            is_part = len(rest) * 20 >= length or 4 <= len(rest) == rest[-1] - rest[0] + 1
            if is_part and len(rest) * reference.size >= _FEWEST_IN_PART * length:
                yield axis, rest


def is_real(tensor: Any) -> bool:
    """Whether it is a tensor of numbers that have an SQNR."""
    return isinstance(tensor, np.ndarray) and tensor.dtype.kind not in "OUSc"
