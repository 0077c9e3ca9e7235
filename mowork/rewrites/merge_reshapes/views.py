"""Chains of nodes that change a tensor's shape or the order of its axes, but keep every element."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine import Edit, Expression, Operation, op
from mowork.graph import Snapshot, is_op
from mowork.graph.symbolic.formula import Size, at_least
from mowork.graph.symbolic.operands import Sizes
from mowork.graph.traits import PERMUTING
from mowork.rewrites.peepholes import from_front, integers, made_by, made_only_for, rank
from mowork.rewrites.reasons import read_elsewhere, setting
from mowork.rewrites.targets import constant_target

_LONGEST_CHAIN = 8
_ANY_RANK = 32
_REDUCING = tuple(f"Reduce{kind}" for kind in ("Mean", "Sum", "Max", "Min", "Prod", "L1", "L2", "SumSquare"))


def merge_chain(model: Snapshot, last: ir.Node) -> Edit | None:
    """The longest chain up to `last` that fewer nodes can replace."""
    chain: list[Any] = [last] if _only_moves(model, last) else []
    while 0 < len(chain) < _LONGEST_CHAIN:
        node = made_by(chain[0].inputs[0], *PERMUTING, "Gather")
        if node is None or not _only_moves(model, node):
            break
        chain.insert(0, node)
    for start in range(len(chain)):
        nodes = chain[start:]
        stays = [index for index, node in enumerate(nodes[:-1]) if _stays(node, nodes[index + 1])]
        freed = nodes[max(stays, default=-1) + 1 :]
        new = _shortest(model, nodes)
        if new is not None and _count(new) < len(freed):
            what = "is as before" if isinstance(new, ir.Value) else "takes fewer nodes"
            return Edit(freed, new, note=f"the result {what}")
    return None


def _only_moves(model: Snapshot, node: ir.Node) -> bool:
    """A Gather does if it picks the only element along its axis."""
    if node.op_type != "Gather":
        return True
    shape, axis = model.symbolic.shape(node.inputs[0]) or (), setting(node, "axis", 0)
    if not -len(shape) <= axis < len(shape) or shape[axis] != 1:
        return False
    return integers(model, node, "indices", 1) in ([0], [-1])


def _stays(node: ir.Node, reader: ir.Node) -> bool:
    return read_elsewhere(node.outputs[0], reader)


def _count(expression: object) -> int:
    return 1 + _count(expression.inputs[0]) if isinstance(expression, Operation) else 0


def _shortest(model: Snapshot, nodes: list[Any]) -> Expression | None:
    x, last = nodes[0].inputs[0], nodes[-1]
    source, result = model.symbolic.shape(x), model.symbolic.shape(last.outputs[0])
    if not any(node.op_type == "Transpose" for node in nodes):
        if source is not None and source == result:
            return x
        if len(nodes) == 1:
            return None
        return _by_axes(model, nodes) or _reshaped(model, x, source, last)
    if source is None or result is None or (order := _order(model, nodes, source)) is None:
        return None
    if order == sorted(order):
        return x if source == result else _reshaped(model, x, source, last)
    ones = [axis for axis, size in enumerate(source) if size == 1]
    if len(source) == len(result) and [size for size in result if size != 1] == [source[a] for a in order]:
        moved = iter(order)
        return op("Transpose", x, perm=[ones.pop(0) if size == 1 else next(moved) for size in result])
    perm = ones + order
    return _reshaped(model, op("Transpose", x, perm=perm), tuple(source[axis] for axis in perm), last)


def _order(model: Snapshot, nodes: list[Any], source: Sizes) -> list[int] | None:
    """The order in memory of the source's axes, after the chain. None if a Transpose divides one of them."""
    order = [axis for axis, size in enumerate(source) if size != 1]
    for node in nodes:
        if node.op_type == "Transpose":
            shape = model.symbolic.shape(node.inputs[0])
            if shape is None or (groups := _grouped(order, source, shape)) is None:
                return None
            perm = setting(node, "perm", range(len(shape))[::-1])
            if sorted(perm) != list(range(len(shape))):
                return None
            order = [axis for place in perm for axis in groups[place]]
    return order


def _grouped(order: Sequence[int], source: Sizes, shape: Sizes) -> list[list[int]] | None:
    """For each axis of `shape`, the source's axes that it is made of."""
    waiting, groups = list(order), list[list[int]]()
    for size in shape:
        groups.append([])
        product: Size = 1
        while product != size:
            if not waiting:
                return None
            groups[-1].append(waiting.pop(0))
            product = product * source[groups[-1][-1]]
    return None if waiting else groups


def _by_axes(model: Snapshot, nodes: list[Any]) -> Expression | None:
    """Squeezes and Unsqueezes as one or none. Their axes tell that, even where the sizes are unknown."""
    x = nodes[0].inputs[0]
    known = rank(model, x)
    count = _ANY_RANK if known is None else known
    places: list[int | None] = list(range(count))
    for node in nodes:
        if not is_op(node, "Squeeze", "Unsqueeze") or not (given := integers(model, node, "axes", 1)):
            return None
        length = len(places) + len(given) * (node.op_type == "Unsqueeze")
        if (axes := from_front(given, None if known is None else length)) is None:
            return None
        if node.op_type == "Squeeze":
            places = [place for axis, place in enumerate(places) if axis not in axes]
        else:
            for axis in sorted(axes):
                places.insert(axis, None)
    removed = [axis for axis in range(count) if axis not in places]
    added = [axis for axis, place in enumerate(places) if place is None]
    if removed == added:
        return x
    if removed and added:
        return None
    return op("Squeeze" if removed else "Unsqueeze", x, np.array(removed or added, np.int64))


def _reshaped(model: Snapshot, x: Expression, source: Sizes | None, last: Any) -> Expression | None:
    """`x` in the shape of `last`'s result."""
    given = model.symbolic.values(last.inputs[1]) if last.op_type == "Reshape" else None
    sizes = [] if given is None else list(given.flat)
    target = constant_target(source, model.symbolic.shape(last.outputs[0]), may_mix=-1 in sizes)
    if target is not None:
        return op("Reshape", x, target)
    if last.op_type != "Reshape":
        return None
    if setting(last, "allowzero"):
        return op("Reshape", x, last.inputs[1], allowzero=1)
    # A 0 in the target copies a size of the input, which is now another tensor.
    if given is None or None in sizes or 0 in sizes:
        return None
    if -1 in sizes or all(at_least(size, 1) for size in sizes):
        return op("Reshape", x, last.inputs[1])
    can_say_so = model.opset(last) >= 14 and all(at_least(size, 0) for size in sizes)
    return op("Reshape", x, last.inputs[1], allowzero=1) if can_say_so else None


def keep_reduced_axes(model: Snapshot, unsqueeze: Any) -> Edit | None:
    return _other_keepdims(model, unsqueeze, 1)


def drop_reduced_axes(model: Snapshot, squeeze: Any) -> Edit | None:
    return _other_keepdims(model, squeeze, 0)


def _other_keepdims(model: Snapshot, last: Any, keepdims: int) -> Edit | None:
    reduce = made_only_for(last, last.inputs[0], *_REDUCING)
    if reduce is None or setting(reduce, "keepdims", 1) == keepdims:
        return None
    given = [integers(model, node, "axes", 1) for node in (reduce, last)]
    first, second = (from_front(axes, rank(model, reduce.inputs[0])) or axes for axes in given)
    if not first or not second or sorted(first) != sorted(second):
        return None
    new = op(reduce.op_type, *reduce.inputs, **{**reduce.attributes, "keepdims": keepdims})
    return Edit([reduce, last], new, note=f"keepdims={keepdims} gives the same shape")
