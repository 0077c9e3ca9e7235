"""Nodes that take a tensor apart, join tensors or enlarge one."""

from typing import Any

import numpy as np

from mowork.engine import Edit, op
from mowork.graph import Snapshot, is_op
from mowork.rewrites.peepholes import from_front, integers, made_by, made_only_for, rank, remade
from mowork.rewrites.reasons import read_elsewhere, setting

_Ranges = dict[int, tuple[int, int, int]]
"""A Slice's start, end and step, by axis."""
_END = 2**63 - 1


def whole(model: Snapshot, node: Any) -> Edit | None:
    """An Expand, Tile, Pad, Split or Slice that gives just what it was given."""
    shape = model.symbolic.shape(node.inputs[0])
    is_same = shape is not None and shape == model.symbolic.shape(node.outputs[0])
    if node.op_type == "Pad":  # Cropping one side and padding the other keeps the shape too.
        pads = integers(model, node, "pads", 1)
        is_same = pads is not None and not any(pads)
    elif node.op_type == "Split":
        is_same = len(node.outputs) == 1
    elif node.op_type == "Slice":
        ranges = _ranges(model, node)
        takes_all = ranges is not None and all(each == (0, _END, 1) for each in ranges.values())
        is_same = takes_all or (is_same and set(integers(model, node, "steps", 4, 1) or [0]) == {1})
    return Edit(node, node.inputs[0], note="it changes nothing") if is_same else None


def whole_gather(model: Snapshot, node: Any) -> Edit | None:
    shape, axis = model.symbolic.shape(node.inputs[0]) or (), setting(node, "axis", 0)
    if -len(shape) <= axis < len(shape) and _counts_up(model, node.inputs[1], (shape[axis],)):
        return Edit(node, node.inputs[0], note="it takes every element, in order")
    return None


def whole_scatter(model: Snapshot, node: Any) -> Edit | None:
    shape, updates = model.symbolic.shape(node.inputs[0]), node.inputs[2]
    replaces = setting(node, "reduction", "none") == "none" and shape == model.symbolic.shape(updates)
    if shape and replaces and _counts_up(model, node.inputs[1], (shape[0], 1)):
        return Edit(node, updates, note="it overwrites every element, in order")
    return None


def _counts_up(model: Snapshot, value: Any, shape: tuple[Any, ...]) -> bool:
    tensor = model.tensor(value)
    if tensor is None or tensor.shape.numpy() != shape:
        return False
    return np.array_equal(tensor.numpy().ravel(), np.arange(shape[0]))


def _ranges(model: Snapshot, node: Any) -> _Ranges | None:
    starts, ends = integers(model, node, "starts", 1), integers(model, node, "ends", 2)
    if starts is None or ends is None:
        return None
    axes = from_front(integers(model, node, "axes", 3, range(len(starts))), rank(model, node.inputs[0]))
    steps = integers(model, node, "steps", 4, [1] * len(starts))
    if axes is None or steps is None or not len(set(axes)) == len(starts) == len(ends) == len(steps):
        return None
    return dict(zip(axes, zip(starts, ends, steps, strict=True), strict=True))


def merge_slices(model: Snapshot, last: Any) -> Edit | None:
    chain, ranges = [last], _ranges(model, last)
    while ranges and (node := made_only_for(chain[0], chain[0].inputs[0], "Slice")):
        if (merged := _composed(_ranges(model, node), ranges)) is None:
            break
        chain, ranges = [node, *chain], merged
    if len(chain) == 1 or not ranges:
        return None
    starts, ends, steps = np.array(list(ranges.values()), np.int64).T.copy()
    axes = np.array(list(ranges), np.int64)
    new = op("Slice", chain[0].inputs[0], starts, ends, axes, *([steps] if (steps != 1).any() else []))
    return Edit(chain, new, note="one Slice takes the same elements")


def _composed(first: _Ranges | None, second: _Ranges) -> _Ranges | None:
    if first is None:
        return None
    merged = first | second
    for axis in first.keys() & second.keys():
        (start, end, step), (inner_start, inner_end, inner_step) = first[axis], second[axis]
        if step != 1 or min(start, end, inner_start, inner_end, inner_step) < 0:
            return None
        merged[axis] = min(start + inner_start, _END), min(end, start + inner_end), inner_step
    return dict(sorted(merged.items()))


def slice_of_one(model: Snapshot, squeeze: Any) -> Edit | None:
    """TensorFlow's x[i]. Only for a small tensor, since Gather copies an inner axis more slowly than Slice."""
    node = made_only_for(squeeze, squeeze.inputs[0], "Slice")
    if node is None or rank(model, node.inputs[0]) != 1 or not (ranges := _ranges(model, node)):
        return None
    start, end, step = ranges.get(0, (0, 0, 0))
    if (end, step) != (start + 1, 1) or start < 0 or rank(model, squeeze.outputs[0]) != 0:
        return None
    new = op("Gather", node.inputs[0], np.array(start, np.int64))
    return Edit([node, squeeze], new, note="Gather takes one element and drops the axis")


def _axis(model: Snapshot, node: Any) -> int:
    axis = setting(node, "axis", 0)
    return (from_front([axis], rank(model, node.inputs[0])) or [axis])[0]


def merge_concats(model: Snapshot, last: Any) -> Edit | None:
    """Takes in the operands of inner Concats on the same axis, and leaves out those that are empty on it."""
    axis, chain, operands, waiting = _axis(model, last), [last], [], [(last, v) for v in last.inputs[::-1]]
    while waiting:
        reader, value = waiting.pop()
        inner, shape = made_only_for(reader, value, "Concat"), model.symbolic.shape(value) or ()
        if inner and _axis(model, inner) == axis and len(value.uses()) == 1:
            chain.insert(0, inner)
            waiting += [(inner, operand) for operand in inner.inputs[::-1]]
        elif not (0 <= axis < len(shape) and shape[axis] == 0):
            operands.append(value)
    if not operands or (len(chain) == 1 and len(operands) == len(last.inputs)):
        return None
    new = operands[0] if len(operands) == 1 else remade(last, *operands)
    return Edit(chain, new, note="it joins the same elements")


def rejoined(model: Snapshot, concat: Any) -> Edit | None:
    split = made_by(concat.inputs[0], "Split")
    if (
        split is None
        or tuple(split.outputs) != tuple(concat.inputs)
        or _axis(model, split) != _axis(model, concat)
    ):
        return None
    return Edit(concat, split.inputs[0], note=f"it joins what {split.name} took apart")


def parted_again(model: Snapshot, split: Any) -> Edit | None:
    concat = made_by(split.inputs[0], "Concat")
    if (
        concat is None
        or len(concat.inputs) != len(split.outputs)
        or _axis(model, split) != _axis(model, concat)
    ):
        return None
    axis, pieces = _axis(model, split), dict(zip(split.outputs, concat.inputs, strict=True))
    for pair in pieces.items():
        after, before = (model.symbolic.shape(value) or () for value in pair)
        if not 0 <= axis < min(len(after), len(before)) or after[axis] != before[axis] or before[axis] == 0:
            return None
    return Edit(split, pieces, note=f"it takes apart what {concat.name} joined")


def sequence_element(model: Snapshot, node: Any) -> Edit | None:
    """PyTorch writes `chunk` and `split` as a sequence, from which it then takes each piece."""
    maker, places = made_by(node.inputs[0], "SequenceConstruct", "SplitToSequence"), _place(model, node)
    if maker is None or places is None:
        return None
    if maker.op_type == "SequenceConstruct":
        is_there = -len(maker.inputs) <= places < len(maker.inputs)
        return Edit(node, maker.inputs[places], note="it takes a known element") if is_there else None
    readers, lengths = maker.outputs[0].consumers(), _lengths(model, maker)
    if not lengths or maker.outputs[0].is_graph_output():
        return None
    split = op(
        "Split", maker.inputs[0], np.array(lengths, np.int64), axis=_axis(model, maker), outputs=len(lengths)
    )
    pieces = {}
    for reader in readers:
        place = _place(model, reader) if is_op(reader, "SequenceAt") and reader.graph is maker.graph else None
        if place is None or not -len(lengths) <= place < len(lengths):
            return None
        pieces[reader.outputs[0]] = split[place]
    return Edit([maker, *readers], pieces, note="Split gives the pieces without a sequence")


def _place(model: Snapshot, node: Any) -> int | None:
    position = integers(model, node, "position", 1)
    return position[0] if position else None


def _lengths(model: Snapshot, node: Any) -> list[int] | None:
    given = model.operand(node, "split", 1)
    if given is None or given.ndim:
        return None if given is None else given.tolist()
    shape, axis, step = model.symbolic.shape(node.inputs[0]) or (), _axis(model, node), int(given)
    if not 0 <= axis < len(shape) or not isinstance(size := shape[axis], int) or not 0 < size <= 1024 * step:
        return None
    return [min(step, size - start) for start in range(0, size, step)]


def joined_sequence(_: Snapshot, node: Any) -> Edit | None:
    maker = made_by(node.inputs[0], "SequenceConstruct")
    if maker is None or setting(node, "new_axis") or read_elsewhere(node.inputs[0], node):
        return None
    new = op("Concat", *maker.inputs, axis=setting(node, "axis"))
    return Edit([maker, node], new, note="Concat joins them without a sequence")
