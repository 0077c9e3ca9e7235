"""Say how a tensor differs from the one that it should equal, where that is simple."""

from itertools import combinations
from typing import Any

import numpy as np

from mowork.analysis.error import spread_positions

_MOST_VALUES = 2**22


def error_pattern(old: Any, new: Any) -> str:
    """Words to follow "it is": "scaled by 1.05". Empty if nothing simple fits."""
    if not all(isinstance(a, np.ndarray) and a.dtype.kind in "fiu" and a.size for a in (old, new)):
        return ""
    if old.size != new.size or old.size > _MOST_VALUES:
        return ""
    old, new = old.astype(np.float64), new.astype(np.float64)
    if not (np.isfinite(old).all() and np.isfinite(new).all()):
        return ""
    # A pattern must account for nearly all of the difference, however small that is.
    limit = np.abs(new - old).max() / 100 if old.shape == new.shape else np.abs(old).max() * 1e-4

    spread = np.unravel_index(spread_positions(new.size), new.shape) if new.ndim else ...

    def fits(guess: np.ndarray) -> bool:
        # A few values rule most guesses out.
        return guess.shape == new.shape and all(
            np.abs(new[at] - guess[at]).max() <= limit for at in (spread, ...)
        )

    for first, second in combinations(range(old.ndim), 2):
        if fits(old.swapaxes(first, second)):
            return f"transposed, with axes {first} and {second} swapped"
    if old.shape != new.shape:
        moves = [(1, -1), (-1, 1)] if old.ndim > 2 else []
        return "transposed, with the channels moved" if any(fits(np.moveaxis(old, *m)) for m in moves) else ""
    for axis, length in enumerate(old.shape):
        if length > 1 and fits(np.flip(old, axis)):
            is_channels = old.ndim > 2 and axis in (1, old.ndim - 1) and length in (3, 4)
            return (
                "right but for its channels being reversed" if is_channels else f"reversed along axis {axis}"
            )
    return (_linear(old, new, limit) if old.size > 2 else "") or _border(np.abs(new - old) > limit)


def _linear(old: np.ndarray, new: np.ndarray, limit: float) -> str:
    if np.ptp(new - old) <= limit:
        return f"offset by {np.mean(new - old):.4g}"
    # The second and third kind of mean is a channel's own: weights are scaled, and the bias is not.
    channels = [tuple(np.delete(range(old.ndim), axis)) for axis in (1, -1) if old.ndim > 1]
    for axes in [(), None, *channels]:
        if axes and np.prod([old.shape[axis] for axis in axes]) < 4:
            continue
        x, y = (a if axes == () else a - a.mean(axes, keepdims=True) for a in (old, new))
        scale = float((x * y).sum() / ((x * x).sum() or 1))
        if x.any() and np.abs(y - scale * x).max() <= limit:
            if axes == ():
                return f"scaled by {scale:.4g}"
            offset = "in each channel" if axes else f"by {np.mean(new - scale * old):.4g}"
            return f"{f'scaled by {scale:.4g} and ' * (f'{scale:.4g}' != '1')}offset {offset}"
    return ""


def _border(wrong: np.ndarray) -> str:
    for axes in [(-2, -1), (-3, -2)] if wrong.ndim == 4 else [(-1,)] if wrong.ndim == 3 else []:
        shortest = min(wrong.shape[axis] for axis in axes)
        for width in range(1, min(shortest // 4, 8) + 1):
            inner = tuple(slice(width, -width) if a in axes else slice(None) for a in range(-wrong.ndim, 0))
            if not wrong[inner].any() and wrong.sum() >= shortest:
                return f"wrong only at the border, {width} deep"
    return ""
