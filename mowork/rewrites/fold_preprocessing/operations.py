"""The operations that may lie between a picture and its first Conv, each read from the graph."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx_ir as ir

from mowork.graph import ARITHMETIC, Snapshot, is_op
from mowork.rewrites.arithmetic import read_arithmetic


@dataclass(frozen=True, eq=False)
class ChainOp:
    """One operation. By `kind`:

    - "scale" multiplies by `array`, "shift" adds it, and "subtract from" takes the tensor from it;
    - "reorder" takes the channels in the order `array`, and "transpose" the axes;
    - "zero pad" adds zeros; "copy" (Identity, or a Pad that repeats the border) adds no new value;
    - "nonlinear" (a Cast, or a Pad of another value) treats all channels alike, but is not linear.
    """

    kind: Literal["scale", "shift", "subtract from", "reorder", "transpose", "zero pad", "copy", "nonlinear"]
    nodes: tuple[ir.Node, ...]
    source: ir.Value
    axis: int
    """The channel axis of `source`."""
    array: np.ndarray

    @property
    def output(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    @property
    def is_arithmetic(self) -> bool:
        return self.kind in ("scale", "shift", "subtract from")

    @property
    def can_fold(self) -> bool:
        return self.is_arithmetic or self.kind == "reorder"


def can_fold(chain: list[ChainOp]) -> bool:
    return any(op.can_fold for op in chain)


def read_op(model: Snapshot, node: ir.Node, axis: int, rank: int, channels: int) -> ChainOp | None:
    """What `node` does, given its output's rank, channel axis and number of channels."""
    source = node.inputs[0] if node.inputs else None
    if source is None:
        return None
    if is_op(node, *ARITHMETIC):
        return _arithmetic(model, node, axis, rank, channels)
    if is_op(node, "Transpose"):
        perm = np.array(node.attributes.get_ints("perm", range(rank)[::-1]))
        return ChainOp("transpose", (node,), source, int(perm[axis]), perm) if len(perm) == rank else None
    if is_op(node, "Identity", "Cast"):
        return ChainOp("nonlinear" if node.op_type == "Cast" else "copy", (node,), source, axis, np.empty(0))
    if is_op(node, "Pad"):
        return _pad(model, node, source, axis, rank)
    if is_op(node, "Concat"):
        return _split_concat(model, node, axis, rank, channels)
    order = _channel_order(model, node, axis, rank, channels)
    is_permutation = order is not None and order.ndim == 1 and sorted(order) == list(range(channels))
    return ChainOp("reorder", (node,), source, axis, np.asarray(order)) if is_permutation else None


def _arithmetic(model: Snapshot, node: ir.Node, axis: int, rank: int, channels: int) -> ChainOp | None:
    found = read_arithmetic(model, node)
    if found is None or found.constant.dtype.kind in "iub" or not found.normalizes or model.opset() < 7:
        return None
    source, shape = node.inputs[found.constant_first], found.constant.shape
    array = found.constant.astype(np.float64).reshape((1,) * (rank - len(shape)) + shape)
    if source is None or array.ndim > rank or array.shape[axis] not in (1, channels):
        return None
    if found.scales:
        factor = array if node.op_type == "Mul" else 1 / array
        return ChainOp("scale", (node,), source, axis, factor) if array.size == array.shape[axis] else None
    if node.op_type == "Sub" and found.constant_first:
        return ChainOp("subtract from", (node,), source, axis, array)
    return ChainOp("shift", (node,), source, axis, array if node.op_type == "Add" else -array)


def _pad(model: Snapshot, node: ir.Node, source: ir.Value, axis: int, rank: int) -> ChainOp | None:
    pads, axes = model.operand(node, "pads", 1), model.operand(node, "axes", 3, range(rank))
    if pads is None or axes is None or pads.size != 2 * axes.size:
        return None
    if pads.reshape(2, -1)[:, axes % rank == axis].any():  # It adds channels.
        return None
    if node.attributes.get_string("mode", "constant") != "constant" or not pads.any():
        return ChainOp("copy", (node,), source, axis, pads)
    value = model.operand(node, "value", 2, 0)
    return ChainOp("nonlinear" if value is None or value.any() else "zero pad", (node,), source, axis, pads)


def _channel_order(model: Snapshot, node: ir.Node, axis: int, rank: int, channels: int) -> np.ndarray | None:
    if is_op(node, "Gather") and node.attributes.get_int("axis", 0) % rank == axis:
        indices = model.constant(node.inputs[1])
        return None if indices is None else np.where(indices < 0, indices + channels, indices)
    if not is_op(node, "Slice"):
        return None
    keys = ("starts", "ends", "axes", "steps")
    operands = [model.operand(node, key, slot) for slot, key in enumerate(keys, 1)]
    numbers = [int(operand.item()) for operand in operands if operand is not None and operand.size == 1]
    if len(numbers) != 4 or numbers[2] % rank != axis or not numbers[3]:
        return None
    return np.arange(channels)[numbers[0] : numbers[1] : numbers[3]]


def _split_concat(model: Snapshot, concat: ir.Node, axis: int, rank: int, channels: int) -> ChainOp | None:
    parts = [part for part in concat.inputs if part is not None]
    split = parts[0].producer()
    if split is None or not is_op(split, "Split") or (source := split.inputs[0]) is None:
        return None
    sizes = model.operand(split, "split", 1, 1)
    on_channels = all(node.attributes.get_int("axis", 0) % rank == axis for node in (split, concat))
    if not on_channels or sizes is None or (sizes != 1).any() or len(parts) != channels:
        return None
    if set(parts) != set(split.outputs) or len(split.outputs) != channels:
        return None
    return ChainOp("reorder", (split, concat), source, axis, np.array([part.index() for part in parts]))
