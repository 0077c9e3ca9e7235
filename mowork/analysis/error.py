"""How far apart two results are. The measures are kept apart from the tolerance, which can change later.

A float passes when |after − before| ≤ tolerance × (|before| + the tensor's typical magnitude).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.result import finite

TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
_NARROWER = 0.25
_BLOCK = 1 << 16
_HUGE = 1e30
"""Past this, sums and differences could overflow float32."""
_LARGEST = 1e300
_MASK, _SAMPLED = 1e3, 512
_FEWEST_IN_SLICE, _MOST_STRICTER = 8, 100


@dataclass(frozen=True)
class Error:
    identical: bool = True
    absolute: float = 0.0
    relative: float = 0.0
    """The largest |after − before| / |before|, where before is not zero."""
    needed: float = 0.0
    """The smallest tolerance that would pass; infinite if none would."""
    tolerance: float = 0.0
    """The default for the type."""
    differing: int = 0
    where: tuple[int, ...] | None = None
    """The index of the worst element."""
    fault: str = ""
    """A difference that no tolerance covers, in words."""
    mismatch: bool = False
    """Whether the shapes, types or lengths differ, so that one result cannot stand in for the other."""

    def excess(self, tolerance: float | None = None) -> float:
        """The error as a multiple of the tolerance: above 1 is beyond rounding."""
        allowed = self.tolerance if tolerance is None else tolerance
        return 0.0 if not self.needed else self.needed / allowed if allowed else math.inf

    def at_least(self, tolerance: float) -> Error:
        """For a tensor that was computed by way of a narrower type than its own."""
        return replace(self, tolerance=tolerance) if tolerance > self.tolerance else self

    def data(self) -> dict[str, Any]:
        return {
            "identical": self.identical,
            "max_absolute_error": finite(self.absolute),
            "max_relative_error": finite(self.relative),
        }

    def __str__(self) -> str:
        if self.identical or self.fault:
            return self.fault or "bit-equal"
        return f"differs by up to {self.absolute:.3g}" + (f" at {list(self.where)}" if self.where else "")


def failure(fault: str) -> Error:
    return Error(False, math.inf, math.inf, math.inf, fault=fault)


def _mismatch(found: str, wanted: object) -> Error:
    return replace(failure(f"{found} instead of {wanted}"), mismatch=True)


def default_tolerance(dtype: np.dtype) -> float:
    if dtype.kind == "c":
        dtype = np.empty(0, dtype).real.dtype
    return TOLERANCES.get(dtype.name, _NARROWER) if is_float(dtype) else 0.0


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "c" or (
        dtype.kind not in "OUS" and ir.DataType.from_numpy(dtype).is_floating_point()
    )


@dataclass(frozen=True)
class Output:
    name: str
    before: Any
    after: Any
    error: Error


def measure(before: Any, after: Any, slack: float = 0.0, by_slice: bool = True) -> Error:
    """Compare two results of a model: arrays, or sequences and maps of them. Floats are forgiven `slack`.

    With `by_slice`, a row or channel that is small throughout is judged by its own size.
    """
    if before is after:
        return Error()
    if not (isinstance(before, np.ndarray) and isinstance(after, np.ndarray)):
        return _measure_containers(before, after)
    if before.shape != after.shape:
        return _mismatch(f"has shape {list(after.shape)}", list(before.shape))
    is_text = before.dtype.kind in "OUS" and after.dtype.kind in "OUS"
    if before.dtype != after.dtype and not is_text:
        return _mismatch(f"has type {after.dtype}", before.dtype)
    old, new = before.ravel(), after.ravel()
    if np.array_equal(old, new) if is_text else _are_bit_equal(old, new):
        return Error()
    with np.errstate(all="ignore"):
        error = (
            _measure_floats(old, new, before.shape if by_slice else (), slack)
            if is_float(old.dtype)
            else _measure_exact(old, new)
        )
    where = error.where and tuple(map(int, np.unravel_index(error.where[0], before.shape)))
    return replace(error, where=where)


def are_identical(before: Any, after: Any) -> bool:
    """As `measure(...).identical`, without measuring arrays of numbers that differ."""
    if not all(isinstance(side, np.ndarray) and side.dtype.kind not in "OUS" for side in (before, after)):
        return measure(before, after).identical
    is_like = before.shape == after.shape and before.dtype == after.dtype
    return is_like and _are_bit_equal(before.ravel(), after.ravel())


def _are_bit_equal(old: np.ndarray, new: np.ndarray) -> bool:
    a, b = (array.view(f"u{min(array.itemsize, 8)}") for array in (old, new))
    return all((a[at : at + _BLOCK] == b[at : at + _BLOCK]).all() for at in range(0, a.size, _BLOCK))


def _measure_floats(old: np.ndarray, new: np.ndarray, shape: tuple[int, ...], slack: float) -> Error:
    tolerance = default_tolerance(old.dtype)
    wide = old.dtype if old.itemsize >= 4 else np.dtype(np.float32)
    magnitude = max(typical_magnitude(old), float(np.finfo(wide).tiny))
    absolute = relative = needed = 0.0
    differing = index = 0
    unlike: list[np.ndarray] = []
    # In blocks, which stay in the processor's cache and need no memory to speak of.
    for start in range(0, old.size, _BLOCK):
        a, b = (array[start : start + _BLOCK].astype(wide, copy=False) for array in (old, new))
        gap, size = np.abs(b - a), np.abs(a)
        if not ((largest := gap.max()) < _HUGE and size.max() < _HUGE):
            gap, size, special = _wide_gaps(a, b)
            largest = gap.max()
            unlike.append(start + special)
        differing += int(np.count_nonzero(gap != 0))
        absolute = max(absolute, float(largest))
        # Where before is zero this is NaN, which fmax passes over.
        relative = max(relative, float(np.fmax.reduce(gap * (size != 0) / size, initial=0)))
        ratios = (gap - slack if slack else gap) / (
            size + (magnitude if magnitude < _HUGE else np.float64(magnitude))
        )
        if ratios[worst := int(ratios.argmax())] > needed:
            needed, index = float(ratios[worst]), start + worst
    if count := sum(map(len, unlike)):
        index = int(next(found[0] for found in unlike if len(found)))
        fault = f"holds {new[index]} in place of {old[index]}" + (
            f", among {count} such values" if count > 1 else ""
        )
        return replace(failure(fault), differing=differing + count, where=(index,))
    if shape and needed * _MOST_STRICTER > tolerance and magnitude < _HUGE:
        needed, index = max(
            [(needed, index), *_small_slices(old.reshape(shape), new.reshape(shape), magnitude, slack)]
        )
    return Error(False, absolute, relative, needed, tolerance, differing, (index,))


def _wide_gaps(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """|new − old| and |old| in float64, zero at a NaN or an infinity; and where the two differ in those."""
    a, b = (array.astype(np.result_type(array, np.float64)) for array in (old, new))
    gap, size = (np.minimum(np.abs(array), _LARGEST) for array in (b - a, a))
    special = ~(np.isfinite(a) & np.isfinite(b))
    unlike = special & (a != b) & ~(np.isnan(a) & np.isnan(b))
    return np.where(special, 0, gap), np.where(special, 0, size), np.flatnonzero(unlike)


def typical_magnitude(values: np.ndarray) -> float:
    """The upper quartile of the values that are neither zero nor a mask: a large value far above all smaller ones."""

    def magnitudes(some: np.ndarray) -> np.ndarray:
        sizes = np.abs(some).astype(np.float64)
        return np.sort(sizes[(sizes > 0) & (sizes < np.inf)])

    sizes = magnitudes(values[spread_positions(values.size)])
    if values.size > _SAMPLED and (sizes.size < 16 or sizes[0] >= _MASK):
        sizes = magnitudes(values)
    masks = np.flatnonzero((sizes[1:] >= _MASK) & (sizes[1:] / 30 >= sizes[:-1]))
    last = masks[0] if masks.size else sizes.size - 1
    return float(sizes[last * 3 // 4]) if sizes.size else 0.0


@lru_cache(256)
def spread_positions(size: int) -> np.ndarray:
    return np.arange(size) if size <= _SAMPLED else np.random.default_rng(0).integers(0, size, _SAMPLED)


def _small_slices(
    old: np.ndarray, new: np.ndarray, magnitude: float, slack: float
) -> Iterator[tuple[float, int]]:
    """The worst of each row or channel that is small throughout, judged by its own size: scores beside boxes."""
    sizes = np.abs(old)
    for axis, length in enumerate(old.shape):
        if length == 1:
            continue
        rows = sizes.reshape(length, -1)
        sizes = rows.max(0)  # The later axes' peaks are found in this, which is far smaller.
        if old.size < _FEWEST_IN_SLICE * length:
            continue
        along = [-1 if other == axis else 1 for other in range(old.ndim)]
        peaks = rows.max(1).reshape(along).astype(np.float64)
        if (small := np.flatnonzero(peaks < magnitude)).size:
            a, b, peak = (
                np.take(x, small, axis) for x in (old, new, np.maximum(peaks, magnitude / _MOST_STRICTER))
            )
            ratios = np.nan_to_num(
                (np.abs(b.astype(np.result_type(b, np.float64)) - a) - slack) / (np.abs(a) + peak)
            )
            where = list(np.unravel_index(ratios.argmax(), ratios.shape))
            where[axis] = small[where[axis]]
            yield float(ratios.max()), int(np.ravel_multi_index(where, old.shape))


def _measure_exact(old: np.ndarray, new: np.ndarray) -> Error:
    moved = np.flatnonzero(old != new)
    fault = f"differs in {moved.size} of {old.size} values"
    if old.dtype.kind in "OUS":
        return replace(failure(fault), differing=moved.size, where=(int(moved[0]),))
    a, b = (x[moved] if x.dtype.kind == "u" else x[moved].astype(np.int64) for x in (old, new))
    gap = np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)  # Exact, even past 2**53.
    relative = float((gap / np.where(a != 0, np.abs(a.astype(float)), np.inf)).max())
    return Error(
        False, float(gap.max()), relative, math.inf, 0.0, moved.size, (int(moved[gap.argmax()]),), fault
    )


def _measure_containers(before: Any, after: Any) -> Error:
    if isinstance(before, dict) and isinstance(after, dict):
        if before.keys() != after.keys():
            return failure("has other keys")
        floats = all(isinstance(value, float) for value in before.values())
        old, new = (
            np.array([side[key] for key in before], np.float32 if floats else None)
            for side in (before, after)
        )
        return measure(old, new)
    if isinstance(before, list) and isinstance(after, list):
        if len(before) != len(after):
            return _mismatch(f"has {len(after)} elements", len(before))
        errors = map(measure, before, after)
        return max(errors, key=lambda error: (error.excess(), not error.identical), default=Error())
    return _mismatch(f"is {_kind(after)}", _kind(before))


def _kind(result: Any) -> str:
    return {np.ndarray: "a tensor", list: "a sequence", dict: "a map"}.get(type(result), "missing")
