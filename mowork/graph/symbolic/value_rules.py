"""The values of small integer and boolean tensors, for the operators that exporters compute shapes with."""

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.graph.symbolic.formula import Size, at_least, exact_quotient, floor_divide
from mowork.graph.symbolic.operands import Operands, Unknown, sliced_range

BITS = {ir.DataType.INT64: 64, ir.DataType.INT32: 32, ir.DataType.BOOL: 2}
"""The types whose values are followed. Booleans are 0 and 1."""


def objects(values: Any) -> np.ndarray:
    return np.array(values, object)


def _elementwise(function: Callable[[Any, Any], Any]) -> Callable[[Operands], Any]:
    each = np.frompyfunc(lambda a, b: None if a is None or b is None else function(a, b), 2, 1)

    def rule(x: Operands) -> Any:
        if len(x.arrays) != 2 or "axis" in x.node.attributes:
            raise Unknown
        return each(x.array(0), x.array(1))

    return rule


def _divide(a: Size, b: Size) -> Size | None:
    """ONNX rounds towards zero, which is down only where the quotient is not negative."""
    return floor_divide(a, b) if isinstance(b, int) and b > 0 else exact_quotient(a, b)


def _modulo(a: Size, b: Size) -> Size | None:
    quotient = _divide(a, b)
    return None if quotient is None else a - b * quotient


def _equal(a: Size, b: Size) -> int | None:
    return 1 if a == b else 0 if at_least(a - b, 1) or at_least(b - a, 1) else None


def _less(a: Size, b: Size) -> int | None:
    return 1 if at_least(b - a, 1) else 0 if at_least(a - b, 0) else None


def _larger(a: Size, b: Size) -> Size | None:
    return a if at_least(a - b, 0) else b if at_least(b - a, 0) else None


def _where(x: Operands) -> Any:
    choose = np.frompyfunc(lambda when, a, b: a if when == 1 or a == b else b if when == 0 else None, 3, 1)
    return choose(x.array(0), x.array(1), x.array(2))


def _cast(x: Operands) -> np.ndarray:
    if x.setting("to") not in (ir.DataType.INT64, ir.DataType.INT32):
        raise Unknown
    return x.array()


def _slice(x: Operands) -> np.ndarray:
    array = x.array()
    for axis, start, end, step in x.slices():
        if not (isinstance(start, int) and isinstance(end, int)):
            raise Unknown
        array = array.take(np.array(sliced_range(array.shape[axis], start, end, step), int), axis)
    return array


def _gather(x: Operands) -> Any:
    indices = np.array(x.integers("indices", 1), int).reshape(x.array(1).shape)
    return x.array().take(indices, x.setting("axis", 0))


def _filled(x: Operands) -> np.ndarray:
    if (value := x.setting("value")) is None:
        raise Unknown
    return objects(int(value.numpy().item()))


def _product(x: Operands) -> Size:
    if None in (sizes := list(x.array().flat)) or x.array().ndim != 1 or x.setting("noop_with_empty_axes"):
        raise Unknown
    return prod(sizes)


ANY_SHAPE = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "ReduceProd")
"""Their rules give the values in any shape. The other rules give what broadcasts to the output."""
VALUE_RULES: dict[str, Callable[[Operands], Any]] = {
    **dict.fromkeys([*ANY_SHAPE, "Expand"], Operands.array),
    "Shape": lambda x: x.shape()[x.setting("start") : x.setting("end")],
    "Size": lambda x: prod(x.shape()),
    "Cast": _cast,
    "Slice": _slice,
    "Gather": _gather,
    "Concat": lambda x: np.concatenate([x.array(slot) for slot in range(len(x.arrays))], x.setting("axis")),
    "Transpose": lambda x: x.array().transpose(x.setting("perm")),
    "ConstantOfShape": _filled,
    "ReduceProd": _product,
    "Where": _where,
    "Add": _elementwise(operator.add),
    "Sub": _elementwise(operator.sub),
    "Mul": _elementwise(operator.mul),
    "Div": _elementwise(_divide),
    "Mod": _elementwise(_modulo),
    "Equal": _elementwise(_equal),
    "Less": _elementwise(_less),
    "Greater": _elementwise(lambda a, b: _less(b, a)),
    "Max": _elementwise(_larger),
    "Min": _elementwise(lambda a, b: None if (larger := _larger(a, b)) is None else a + b - larger),
}
