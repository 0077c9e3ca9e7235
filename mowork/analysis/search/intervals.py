"""The least and the greatest value that each tensor can hold, carried through the graph from the inputs'."""

from collections.abc import Callable, Mapping
from math import inf, isnan, prod
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from mowork.graph import Snapshot, has_references, is_op
from mowork.graph.extraction import named_bodies
from mowork.graph.traits import PICKING


class Interval(NamedTuple):
    low: float = -inf
    high: float = inf

    def within(self, other: "Interval") -> "Interval":
        return Interval(max(self.low, other.low), min(self.high, other.high))

    def __mul__(self, other: "Interval") -> "Interval":  # type: ignore[override]
        return hull(*(a * b if a and b else 0 for a in self for b in other))

    def __add__(self, other: "Interval") -> "Interval":  # type: ignore[override]
        return Interval(self.low + other.low, self.high + other.high)

    def __neg__(self) -> "Interval":
        return Interval(-self.high, -self.low)


ANY, UNIT, SIGNED_UNIT, NOT_NEGATIVE = Interval(), Interval(0, 1), Interval(-1, 1), Interval(0, inf)
_SIZE = Interval(0, 2**31 - 1)


def hull(*numbers: float) -> Interval:
    return ANY if not numbers or any(map(isnan, numbers)) else Interval(min(numbers), max(numbers))


def of_array(array: np.ndarray) -> Interval:
    return hull(float(array.min()), float(array.max())) if array.size and array.dtype.kind in "fiub" else ANY


def of_type(dtype: np.dtype) -> Interval:
    if dtype.kind in "iu":
        return Interval(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return UNIT if dtype.kind == "b" else ANY


def _each(rules: Mapping[str, Interval]) -> dict[str, Interval]:
    return {op_type: interval for op_types, interval in rules.items() for op_type in op_types.split()}


_FIXED = _each(
    {
        "Softmax Hardmax HardSigmoid Bernoulli EyeLike": UNIT,
        "Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not IsNaN IsInf": UNIT,
        "Sin Cos Sign Softsign Erf LpNormalization": SIGNED_UNIT,
        "ReduceL1 ReduceL2 ReduceSumSquare GlobalLpPool LpPool Cosh": NOT_NEGATIVE,
        "Shape Size ArgMax ArgMin NonZero NonMaxSuppression": _SIZE,
        "LogSoftmax": Interval(-inf, 0),
        "HardSwish Gelu Mish": Interval(-0.375, inf),
    }
)
_RISING: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
    "Log": lambda x: np.log(np.maximum(x, 0)),
    **{key: getattr(np, key.lower()) for key in ("Tanh", "Exp", "Floor", "Ceil", "Round")},
}
# Each value of the first output is one of the first input's, or a mean of some.
_KEEPS_RANGE = (*PICKING, "Compress", "TopK", "GlobalAveragePool", "ReduceMax", "ReduceMin", "ReduceMean")


class Intervals:
    """Never too narrow: a tensor that no rule covers can hold whatever its type can."""

    def __init__(self, model: Snapshot, inputs: Mapping[str, Interval]) -> None:
        self._model = model
        self._known = {model.value(key): interval for key, interval in inputs.items() if key in model.values}
        self._carry(model.graph)
        for key, function in model.model.functions.items():
            calls = [node for node in model.nodes() if node.op_identifier() == key]
            for parameter, *given in zip(function.inputs, *(call.inputs for call in calls), strict=False):
                self._known[parameter] = hull(*(end for value in given for end in self._of(value)))
            self._carry(function.graph)

    def __getitem__(self, tensor: str) -> Interval:
        return self._of(self._model.values.get(tensor))

    def _of(self, value: ir.Value | None) -> Interval:
        if value is not None and value not in self._known and (weight := self._model.weight(value)):
            self._known[value] = of_array(weight.numpy())
        return ANY if value is None else self._known.get(value, ANY)

    def _carry(self, graph: ir.Graph) -> None:
        for node in graph:
            branches = list(named_bodies(self._model, node).values())
            if is_op(node, "If", "Loop", "Scan"):
                self._known |= {body.inputs[0]: _SIZE for body in branches if is_op(node, "Loop")}
                for body in branches:
                    self._carry(body)
            if is_op(node, "If"):
                for value, *results in zip(node.outputs, *(body.outputs for body in branches), strict=False):
                    self._known[value] = hull(*(end for result in results for end in self._of(result)))
            elif not (node.domain or branches or is_op(node, "Constant") or has_references(node)):
                with np.errstate(all="ignore"):
                    found = hull(*self._rule(node, [self._of(value) for value in node.inputs]))
                for value in node.outputs if is_op(node, "Split") else node.outputs[:1]:
                    self._known[value] = found
                if is_op(node, "TopK", "MaxPool") and len(node.outputs) > 1:
                    self._known[node.outputs[1]] = _SIZE
            for value in node.outputs:
                if value.name and (dtype := self._model.dtype(value)) and not dtype.is_floating_point():
                    limits, found = of_type(dtype.numpy()), self._of(value)
                    wraps = found.within(limits) != found
                    self._known[value] = limits if wraps else Interval(*np.trunc(found).tolist())

    def _rule(self, node: ir.Node, operands: list[Interval]) -> Interval:
        kind, (x, y, z, *_) = node.op_type, [*operands, ANY, ANY, ANY]
        given = [value is not None for value in node.inputs] + [False] * 3
        if kind in _FIXED:
            return _FIXED[kind]
        if kind in _RISING:
            return Interval(*_RISING[kind](np.array(x, float)).tolist())
        if kind in _KEEPS_RANGE or (kind == "Dropout" and not given[2]):
            return x
        match kind:
            case "Cast":
                return UNIT if node.attributes.get_int("to") == ir.DataType.BOOL else x
            case "Add" | "Sum":
                return sum(operands[1:], x)
            case "Sub":
                return x + -y
            case "Neg":
                return -x
            case "Abs":
                return _magnitude(x)
            case "Mul":
                return _magnitude(x) * _magnitude(x) if node.inputs[0] is node.inputs[1] else x * y
            case "Div":
                return x * _reciprocal(y)
            case "Reciprocal":
                return _reciprocal(x)
            case "Pow" if y.low == y.high and (x.low >= 0 or y.low % 2 == 0):
                return hull(*np.power(np.array(_magnitude(x), float), y.low).tolist())
            case "Min" | "Max":
                pick = min if kind == "Min" else max
                return Interval(pick(i.low for i in operands), pick(i.high for i in operands))
            case "Clip":
                low = y if given[1] else hull(node.attributes.get_float("min", -inf))
                high = z if given[2] else hull(node.attributes.get_float("max", inf))
                return Interval(*(min(max(a, b), c) for a, b, c in zip(x, low, high, strict=True)))
            case "Concat" | "Mean":
                return hull(*(end for operand in operands for end in operand))
            case "Where":
                return hull(*y, *z)
            case "Range":
                return hull(*x, *y)
            case "Pad":
                return hull(*x, *(z if given[2] else hull(node.attributes.get_float("value", 0))))
            case "AveragePool" | "Trilu":
                return hull(*x, 0)
            case "Resize" | "Upsample" if node.attributes.get_string("mode", "nearest") != "cubic":
                return hull(*x, node.attributes.get_float("extrapolation_value", x.low))
            case "ReduceSum" | "CumSum":
                return x * Interval(0, self._count(node.inputs[0]))
            case "ConstantOfShape":
                return of_array(fill.numpy()) if (fill := node.attributes.get_tensor("value")) else hull(0)
            case "Conv" | "MatMul" if (weight := self._model.constant(node.inputs[1])) is not None:
                rows = (
                    weight.reshape(len(weight), -1)
                    if kind == "Conv"
                    else np.moveaxis(weight, max(weight.ndim - 2, 0), -1)[None]
                )
                return _weighted_sum(hull(*x, 0), rows) + (z if given[2] else hull(0))
            case "LayerNormalization":
                reach = self._count(node.inputs[1]) ** 0.5
                return Interval(-reach, reach) * y + (z if given[2] else hull(0))
        return ANY

    def _count(self, value: ir.Value | None) -> float:
        shape = None if value is None else self._model.shape(value)
        return inf if shape is None else prod(size if isinstance(size, int) else inf for size in shape)


def _magnitude(x: Interval) -> Interval:
    return Interval(max(x.low, -x.high, 0), max(-x.low, x.high))


def _reciprocal(x: Interval) -> Interval:
    if x.low > 0 or x.high < 0:
        return Interval(1 / x.high, 1 / x.low)
    return NOT_NEGATIVE if x.low == 0 else ANY


def _weighted_sum(x: Interval, rows: np.ndarray) -> Interval:
    rising, falling = (of_array(part(rows, 0).sum(-1, np.float64)) for part in (np.maximum, np.minimum))
    return x * rising + x * falling
