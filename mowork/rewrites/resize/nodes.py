"""Nodes that do to a frame what the caller's resize does."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mowork.engine import Expression, Input, Operation, op
from mowork.rewrites.resize.sizes import crop_start, integers, letterbox_pads, scaled_size
from mowork.samples.preprocessing import KeepAspect, Preprocessing, Resize
from mowork.samples.resampling import LETTERBOX, Resample

_PLANES = "NCHW"
"""ONNX Runtime resizes every way only in this layout."""


def resized(frame: Input, prep: Preprocessing, resize: Resize | KeepAspect | Resample) -> Expression:
    """The input that `prep` describes, from a frame that is fed alike but has any size."""
    layout, dtype = str(prep.layout), ir.DataType.from_numpy(np.dtype(prep.dtype))
    missing = [axis for axis, letter in enumerate(_PLANES) if letter not in layout]
    present = "".join(letter for letter in _PLANES if letter in layout)
    x: Expression = frame if dtype == ir.DataType.FLOAT else op("Cast", frame, to=ir.DataType.FLOAT)
    x = _transposed(x, layout, present)
    x = op("Unsqueeze", x, integers(*missing)) if missing else x
    x = _resized_planes(x, prep, resize)
    if prep.size("H") and prep.size("W"):  # Shape inference cannot tell that the size is fixed again.
        x = op("Reshape", x, integers(*(prep.size(letter) or 0 for letter in _PLANES)))
    x = op("Squeeze", x, integers(*missing)) if missing else x
    x = _transposed(x, present, layout)
    x = op("Round", x) if prep.is_integer else x
    if prep.is_integer and prep.normalization:
        x = op("Clip", x, *np.array([dtype.min, dtype.max], np.float32))
    x = x if dtype == ir.DataType.FLOAT else op("Cast", x, to=dtype)
    assert isinstance(x, Operation)
    return _grouped(x, f"{frame.name}/resize", {})


def level(prep: Preprocessing, grey: float) -> np.ndarray:
    """What the caller feeds for a grey pixel: one number, or [1, C, 1, 1]."""
    fed = prep.normalization.apply(np.array([grey]))
    return fed.reshape(1, -1, 1, 1) if fed.size > 1 else fed.reshape(())


def _resized_planes(x: Expression, prep: Preprocessing, resize: Resize | KeepAspect | Resample) -> Expression:
    shape = op("Shape", x)
    size = scaled_size(op("Gather", shape, integers(2, 3)), resize)
    target = op("Concat", op("Gather", shape, integers(0, 1)), size, axis=0)
    if not isinstance(resize, Resample):
        return _resize(x, target, mode="linear", coordinate_transformation_mode="asymmetric")
    is_cubic = resize.interpolation == "bicubic"
    settings: dict[str, object] = {"mode": "cubic" if is_cubic else "linear"}
    if resize.antialias:
        settings |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5 if is_cubic else None}
    if is_cubic and resize.antialias:  # The width goes first, and its overshoot is cut off, as in Pillow.
        parts = op("Gather", shape, integers(0, 1, 2)), op("Gather", size, integers(1))
        x = _clamped(_resize(x, op("Concat", *parts, axis=0), **settings), prep)
    x = _resize(x, target, **settings)
    if resize.crop:
        start = crop_start(size, resize)
        x = op("Slice", x, start, op("Add", start, integers(*resize.crop)), integers(2, 3))
    x = _clamped(x, prep) if is_cubic else x
    if resize.mode != LETTERBOX:
        return x
    pads, grey = letterbox_pads(size, resize), level(prep, resize.pad)
    if grey.ndim:  # Pad takes one value for all channels.
        return op("Add", op("Pad", op("Sub", x, grey), pads), grey)
    return op("Pad", x, pads, grey)


def _resize(x: Expression, target: Expression, **settings: object) -> Expression:
    # Opsets 11 and 12 want empty tensors for the inputs that are not used, and later ones allow them.
    unused = np.zeros(0, np.float32)
    return Operation("Resize", (x, unused, unused, target), settings)


def _clamped(x: Expression, prep: Preprocessing) -> Expression:
    ends = level(prep, 0), level(prep, 255)
    low, high = np.minimum(*ends), np.maximum(*ends)
    return op("Min", op("Max", x, low), high) if low.ndim else op("Clip", x, low, high)


def _transposed(x: Expression, source: str, target: str) -> Expression:
    return x if source == target else op("Transpose", x, perm=[source.index(axis) for axis in target])


def _grouped(operation: Operation, prefix: str, done: dict[Operation, Operation]) -> Operation:
    """Named so that the drawing shows them as one group."""
    if operation not in done:
        inputs = [_grouped(x, prefix, done) if isinstance(x, Operation) else x for x in operation.inputs]
        done[operation] = replace(operation, inputs=tuple(inputs), name=f"{prefix}/{operation.op_type}")
    return done[operation]
