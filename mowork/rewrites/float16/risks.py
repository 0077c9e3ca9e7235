"""The layers whose values float16 cannot be trusted to hold."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from mowork.graph import Snapshot, is_op, name, reachable
from mowork.graph.topology import producers
from mowork.rewrites.float16.layers import MOVING, WEIGHTED, operands
from mowork.rewrites.narrowing.layers import Layer, stored
from mowork.rewrites.narrowing.ranges import Range
from mowork.rewrites.reasons import setting, title
from mowork.runtime.effect import MASK

_LARGEST = float(np.finfo(np.float16).max)
_HEADROOM, _HEADROOM_IF_MADE_UP = 4, 16
"""Other inputs than the samples may give values this many times as large, and their squares that twice over."""
_SMALLEST = float(np.finfo(np.float16).smallest_normal) / 16
"""Below it, fewer than two digits are left."""
_PASSING_MASKS = (*MOVING, "Add", "Sub", "Mul", "Where", "Cast", "Concat", "Max", "Min", "Trilu")


def find_risks(
    model: Snapshot, layers: Sequence[Layer], ranges: Mapping[str, Range], is_made_up: bool
) -> dict[str, str]:
    masks, rounded, squared = _masks(model), _rounded(model), _squared(model)
    headroom = _HEADROOM_IF_MADE_UP if is_made_up else _HEADROOM

    def check(what: str, value: ir.Value) -> str:
        return _out_of_range(what, ranges[name(value)], headroom**2 if value in squared else headroom)

    found = {}
    for layer in layers:
        node = layer.head
        reasons = [
            check("its square" if _squares(model, node) else "its result", v) for v in node.outputs if v.name
        ]
        for value in operands(model, node).values():
            if stored(model, value):
                reasons.append(_out_of_range("its constant", ranges[name(value)], 1))
            elif value in masks:
                reasons.append(f"it reads a mask that can be {masks[value]:.3g}, far beyond float16's 65,504")
            else:
                reasons.append(check("its input", value))
        if node in rounded:
            reasons.append(f"it leads to {title(rounded[node])}, and float16 counts exactly only to 2,048")
        if reason := next(filter(None, reasons), ""):
            found[layer.site] = reason
    return found


def _out_of_range(what: str, seen: Range, headroom: float) -> str:
    shown = f"{seen.peak:,.0f}" if 1 < seen.peak < 1e9 else f"{seen.peak:.3g}"
    if seen.peak > _LARGEST:
        return f"{what} reaches {shown}, and float16 ends at 65,504"
    if seen.peak * headroom > _LARGEST:
        return f"{what} reaches {shown}, and {headroom} times that would pass float16's 65,504"
    if 0 < seen.peak < _SMALLEST:
        return f"{what} is {shown} at most, and float16 loses its digits below 6e-05"
    return ""


def _squares(model: Snapshot, node: ir.Node) -> bool:
    if is_op(node, "Pow"):
        return np.array_equal(np.ravel(np.asarray(model.constant(node.inputs[1]))), [2])
    return is_op(node, "Mul") and node.inputs[0] is node.inputs[1]


def _squared(model: Snapshot) -> set[ir.Value]:
    """Squares and their sums, as a norm has them up to its root."""
    found: set[ir.Value] = set()
    for node in model.graph:
        is_sum = is_op(node, "ReduceMean", "ReduceSum") or (
            is_op(node, "Add") and any(stored(model, value) for value in node.inputs)
        )
        if _squares(model, node) or (is_sum and not found.isdisjoint(node.inputs)):
            found.update(node.outputs)
    return found


def _masks(model: Snapshot) -> dict[ir.Value, float]:
    """The tensors that a huge negative constant can reach. Samples without padding would not show it."""
    found: dict[ir.Value, float] = {}
    for node in model.graph:
        if is_op(node, "ConstantOfShape") and (fill := setting(node, "value")) is not None:
            held = [_lowest(fill)]
        elif is_op(node, *_PASSING_MASKS):
            held = [found.get(value) or _lowest(model.tensor(value)) for value in node.inputs if value]
        else:
            continue
        if min(held) <= MASK:
            found |= dict.fromkeys(node.outputs, min(held))
    return found


def _lowest(tensor: ir.TensorProtocol | None) -> float:
    """Of a single float. Minus infinity is the same in float16."""
    if tensor is None or tensor.size != 1 or tensor.dtype != ir.DataType.FLOAT:
        return 0.0
    return float(np.nan_to_num(tensor.numpy().item(), neginf=0))


def _rounded(model: Snapshot) -> dict[ir.Node, ir.Node]:
    """The arithmetic that ends in a whole number, such as an index, with the node that rounds it."""

    def arithmetic(node: ir.Node) -> list[ir.Node]:
        floats = (v for v in node.inputs if v and v not in seen and model.dtype(v) == ir.DataType.FLOAT)
        return [before for before in producers(floats) if not is_op(before, *WEIGHTED)]

    found: dict[ir.Node, ir.Node] = {}
    seen: set[ir.Value] = set()
    for node in model.graph:
        to_integer = is_op(node, "Cast") and setting(node, "to") in (ir.DataType.INT32, ir.DataType.INT64)
        if to_integer or is_op(node, "Floor", "Ceil", "Round"):
            before = list(reachable([node], arithmetic))
            found |= dict.fromkeys(before, node)
            seen.update(value for member in before for value in member.outputs)
    return found
