"""Nodes that work out a resized frame's height and width. In float64, so that they round as Python does."""

import numpy as np
import onnx_ir as ir

from mowork.engine import Expression, op
from mowork.samples.preprocessing import KeepAspect, Resize
from mowork.samples.resampling import LETTERBOX, STRETCH, Resample


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def scaled_size(sides: Expression, resize: Resize | KeepAspect | Resample) -> Expression:
    """`sides` and the result are a height and a width, as int64."""
    if isinstance(resize, Resize):
        return integers(resize.height, resize.width)
    if isinstance(resize, KeepAspect):
        sides = op("Cast", sides, to=ir.DataType.FLOAT)
        short, long = _least(sides), op("ReduceMax", sides)
        limits = [
            op("Div", np.float32(n), side) for n, side in ((resize.shortest, short), (resize.longest, long))
        ]
        return _rounded(op("Mul", sides, op("Min", *limits)), np.float32(1))
    if resize.mode == STRETCH:
        return integers(*resize.size)
    if resize.mode == LETTERBOX:
        sides = op("Cast", sides, to=ir.DataType.DOUBLE)
        scale = _least(op("Div", np.array(resize.size, np.float64), sides))
        return _rounded(op("Mul", sides, scale), np.float64(1))
    if resize.longest:
        return _within_longest(op("Cast", sides, to=ir.DataType.DOUBLE), resize.size[0], resize.longest)
    short = op("Cast", _least(op("Cast", sides, to=ir.DataType.DOUBLE)), to=ir.DataType.INT64)
    return op("Div", op("Mul", sides, integers(resize.size[0])), short)


def crop_start(size: Expression, resize: Resample) -> Expression:
    spare = op("Sub", size, integers(*resize.crop or ()))
    if resize.crop_offset == "floor":
        return op("Div", spare, integers(2))
    half = op("Div", op("Cast", spare, to=ir.DataType.DOUBLE), np.float64(2))
    return op("Cast", op("Round", half), to=ir.DataType.INT64)


def letterbox_pads(size: Expression, resize: Resample) -> Expression:
    """For a Pad of an NCHW tensor."""
    spare, none = op("Sub", integers(*resize.size), size), integers(0, 0)
    before = op("Div", spare, integers(2))
    return op("Concat", none, before, none, op("Sub", spare, before), axis=0)


def _within_longest(sides: Expression, shortest: int, longest: int) -> Expression:
    short, long = _least(sides), op("ReduceMax", sides)
    wanted, limit = np.array([shortest], np.float64), np.array([longest], np.float64)
    is_too_long = op("Greater", op("Mul", op("Div", long, short), wanted), limit)
    exact = op("Where", is_too_long, op("Div", op("Mul", limit, short), long), wanted)
    new_short, whole = _rounded(exact, np.float64(1)), op("Cast", sides, to=ir.DataType.INT64)
    new_long = op("Cast", op("Div", op("Mul", exact, long), short), to=ir.DataType.INT64)
    scaled = op("Where", op("Greater", sides, short), new_long, new_short)
    return op("Where", op("Equal", op("Round", exact), short), whole, scaled)


def _least(values: Expression) -> Expression:
    return op("ReduceMin", values)


def _rounded(sides: Expression, least: np.generic) -> Expression:
    return op("Cast", op("Max", op("Round", sides), least), to=ir.DataType.INT64)
