"""Min and Max pairs with constant bounds: the matcher that `relu1` and `clip` share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mowork.engine import Expression, Operation, Refusal, op
from mowork.engine.patterns.numbers import fits, is_uniform
from mowork.graph import Snapshot, is_op
from mowork.rewrites.reasons import condensed, read_elsewhere, why_variable

NO_PAIR = "no Min feeds a Max in this model, and no Max feeds a Min"

_BOUND = {"Min": "the upper bound", "Max": "the lower bound"}
_CLIP_SINCE = {"float32": 0, "float16": 0, "float64": 12} | {
    f"{sign}int{bits}": 12 for sign in ("", "u") for bits in (8, 32, 64)
}
"""The first opset in which ONNX Runtime has a Clip for each type."""


@dataclass(frozen=True)
class Clamp:
    nodes: list[ir.Node]
    lower: np.generic
    upper: np.generic
    clip: Operation
    """What the last node's output equals, written with one Clip."""
    note: str


@dataclass(frozen=True)
class _MinOrMax:
    """A Min or a Max, with its inputs sorted into constant bounds and the rest."""

    node: ir.Node
    bounds: list[np.ndarray]
    operands: list[ir.Value]

    @property
    def bound(self) -> np.generic:
        return (min if self.node.op_type == "Min" else max)(array.flat[0] for array in self.bounds)


def find_clamps(model: Snapshot) -> Iterator[Clamp | Refusal]:
    lasts = model.nodes("Min", "Max")
    found = (_match(model, x, last) for last in lasts for x in dict.fromkeys(filter(None, last.inputs)))
    return condensed(filter(None, found))


def _match(model: Snapshot, between: ir.Value, last: ir.Node) -> Clamp | Refusal | None:
    """The clamp that ends in `last` and reaches it through its input `between`, perhaps by Transposes."""
    nodes = [last]
    node = between.producer()
    while node is not None and is_op(node, "Transpose", "Min", "Max"):
        nodes.insert(0, node)
        node = node.inputs[0].producer() if node.op_type == "Transpose" and node.inputs[0] else None
    if nodes[0] is last or nodes[0].op_type == "Transpose":
        return None
    first, second = _read_side(model, nodes[0]), _read_side(model, last)
    if first.node.op_type == last.op_type:
        both = first.bounds and second.bounds
        return Refusal(nodes, f"both nodes are a {last.op_type}, so one side stays open") if both else None
    if not first.bounds or not second.bounds:
        return Refusal(nodes, _why_unbounded(model, second if first.bounds else first, between))
    if not first.operands:
        return Refusal(nodes, "it clamps a constant, which is work for fold-constants")
    lower, upper = (first.bound, second.bound) if last.op_type == "Min" else (second.bound, first.bound)
    if lower > upper:  # type: ignore[operator]
        return Refusal(nodes, f"the lower bound, {show(lower)}, is above the upper bound, {show(upper)}")
    since = _CLIP_SINCE.get(lower.dtype.name)
    if since is None or since > model.opset(last):
        before = f" before opset {since}" if since else ""
        return Refusal(nodes, f"ONNX Runtime has no Clip for {lower.dtype.name}{before}")
    others = [value for value in second.operands if value is not between]
    clip = op("Clip", _clip_input(model, first, nodes[1:-1], second, between), lower, upper)
    kept = read_elsewhere(first.node.outputs[0], nodes[1]) and first.node.graph is last.graph
    note = f"the {first.node.op_type} stays, because its result is needed elsewhere too" if kept else ""
    return Clamp(nodes, lower, upper, op(last.op_type, clip, *others) if others else clip, note)


def show(bound: np.generic) -> str:
    """The shortest text that tells the bound from its neighbours: 6, or 1.0000001."""
    return str(bound).removesuffix(".0")


def _read_side(model: Snapshot, node: ir.Node) -> _MinOrMax:
    side = _MinOrMax(node, [], [])
    for value in filter(None, node.inputs):
        array = model.constant(value)
        if array is not None and is_uniform(array):
            side.bounds.append(array)
        else:
            side.operands.append(value)
    return side


def _why_unbounded(model: Snapshot, side: _MinOrMax, between: ir.Value) -> str:
    # The likeliest bound is a constant, else a default, else the last input.
    candidates = [value for value in reversed(side.operands) if value is not between] or [between]
    value = max(candidates, key=lambda value: (model.tensor(value) is not None, value.is_initializer()))
    why = why_variable(model, value) if model.tensor(value) is None else "not the same number everywhere"
    return f"{_BOUND[side.node.op_type]} is {why}"


def _clip_input(
    model: Snapshot, first: _MinOrMax, transposes: list[ir.Node], second: _MinOrMax, between: ir.Value
) -> Expression:
    """What goes into the Clip: everything that the pair does but the clamping."""
    x: Expression
    readers = [*transposes, second.node][1:]
    if any(read_elsewhere(node.outputs[0], reader) for node, reader in zip(transposes, readers, strict=True)):
        x = between  # The Transpose stays, and clamping one side twice is cheaper than a second one.
    else:
        x = op(first.node.op_type, *first.operands) if len(first.operands) > 1 else first.operands[0]
        x = _broadcast(model, x, first.operands[0], first, 0)
        for node in transposes:
            x = op("Transpose", x, **node.attributes)  # type: ignore[arg-type]
    return _broadcast(model, x, between, second, max(array.ndim for array in first.bounds))


def _broadcast(
    model: Snapshot, x: Expression, like: ir.Value, side: _MinOrMax, least_rank: int
) -> Expression:
    """Clip's bounds are single numbers, so an Expand takes over where a bound could enlarge `x`."""
    sizes = np.broadcast_shapes(*(array.shape for array in side.bounds))
    if not sizes or model.opset(side.node) < 8:  # Until then, Min and Max could not broadcast.
        return x
    shape = model.shape(like) or (None,) * least_rank
    return x if fits(sizes, shape) else op("Expand", x, np.array(sizes, np.int64))
