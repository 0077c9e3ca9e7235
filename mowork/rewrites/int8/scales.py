"""The arithmetic of quantising: the scales of activations, and weights as whole numbers."""

from dataclasses import dataclass, field

import numpy as np

from mowork.rewrites.narrowing.ranges import Range

_SHIFT = 19
"""A float32's top 13 bits name its bin, so that the bins, 6% wide, need no range beforehand."""
_CENTRES = (
    ((np.arange(2 ** (32 - _SHIFT), dtype=np.uint32) << _SHIFT) + 2 ** (_SHIFT - 1))
    .astype(np.uint32)
    .view(np.float32)
)
_MARGIN = 0.5
"""Other inputs reach further than one sample, by about this share. More samples leave less to guess."""
_OUTLIER = 4
"""A column stands out when it is this many times the usual one."""
_CLIPPING_WEIGHT = 64
"""Clipping always errs the same way, where rounding errors cancel in the next sum."""


@dataclass
class Distribution(Range):
    counts: np.ndarray = field(default_factory=lambda: np.zeros(len(_CENTRES), np.int64))
    sums: np.ndarray | float = 0.0
    """For each channel, over `positions` values."""
    positions: int = 0
    samples: int = 0

    def add(self, tensor: np.ndarray) -> None:
        super().add(tensor)
        self.samples += 1
        self.counts += np.bincount(np.ravel(tensor).view(np.uint32) >> _SHIFT, minlength=len(_CENTRES))
        if (
            self.is_finite
            and tensor.ndim > 2
            and tensor.size
            and np.shape(self.sums) in ((), tensor.shape[1:2])
        ):
            self.sums = self.sums + tensor.reshape(*tensor.shape[:2], -1).sum(2).sum(0, np.float64)
            self.positions += tensor.size // tensor.shape[1]

    def scale_and_zero(self, least: float = -np.inf, most: float = np.inf) -> tuple[np.float32, np.uint8]:
        """For uint8. The rarest values are clipped where finer steps for the rest make up for it."""
        used = (self.counts > 0) & np.isfinite(_CENTRES) & (np.abs(_CENTRES) > 1e-30)
        values, counts = np.clip(_CENTRES[used].astype(np.float64), self.low, self.high), self.counts[used]
        limits = self.peak * np.geomspace(1, 1 / 8, 49)[:, None]
        lows, highs = np.maximum(self.low, -limits), np.minimum(self.high, limits)
        clipping = (values - np.clip(values, lows, highs)) ** 2
        rounding = np.minimum(((highs - lows) / 255) ** 2 / 12, values**2)
        best = np.argmin((_CLIPPING_WEIGHT * clipping + rounding) @ counts)
        room = 1 + _MARGIN / self.samples
        low, high = max(lows[best, 0] * room, min(least, 0)), min(highs[best, 0] * room, max(most, 0))
        scale = max((high - low) / 255, 1e-20) if high > low else 1.0
        return np.float32(scale), np.uint8(round(-low / scale))


@dataclass
class Columns(Range):
    """Of what a MatMul reads."""

    peaks: np.ndarray | float = 0.0

    def add(self, tensor: np.ndarray) -> None:
        super().add(tensor)
        if tensor.size and np.shape(self.peaks) in ((), tensor.shape[-1:]):
            self.peaks = np.maximum(self.peaks, np.abs(tensor).reshape(-1, tensor.shape[-1]).max(0))

    def smoothing(self) -> np.ndarray | None:
        """What to divide the columns by, and multiply the weight's rows by; None if no column stands out.

        A transformer has a few columns that are far larger than the rest, and would leave those few steps.
        Taking the root shares the burden with the weights, as SmoothQuant does.
        """
        usual = np.median(self.peaks)
        if not (self.is_finite and 0 < _OUTLIER * usual < self.peak):
            return None
        return np.asarray(np.sqrt(np.maximum(self.peaks / usual, 1)), np.float32)


def weight_scales(rows: np.ndarray, in_pairs: bool = False) -> np.ndarray:
    """One for each row, which holds an output's weights in the order in which they are summed.

    A processor without VNNI adds two neighbouring products in 16 bits, and saturates. With `in_pairs`, two
    neighbours add up to 128 at most, so that no input can cause that.
    """
    scales = np.abs(rows).max(1) / 127
    if in_pairs and rows.shape[1] > 1:
        scales = np.maximum(scales, np.abs(rows[:, 1:] + rows[:, :-1]).max(1) / 127)
    return np.where(scales > 0, np.maximum(scales, 1e-15), 1).astype(np.float32)


def whole_numbers(weight: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """`weight` in int8, with `scales` along its first axis."""
    with np.errstate(invalid="ignore"):  # The user may tick a layer against advice.
        rounded: np.ndarray = np.rint(weight / scales.reshape(-1, *[1] * (weight.ndim - 1))).astype(np.int8)
    return rounded
