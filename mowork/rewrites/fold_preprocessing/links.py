"""The steps that may lie between a picture and its first Conv, each read from the graph."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx_ir as ir

from mowork.graph import Snapshot
from mowork.graph.inputs import ARITHMETIC
from mowork.graph.snapshot import is_op


@dataclass(frozen=True, eq=False)
class Link:
    """One step. By `kind`:

    - "scale" multiplies by `array`, "shift" adds it, and "subtract from" takes the tensor from it;
    - "reorder" takes the channels in the order `array`, and "transpose" the axes;
    - "zero pad" adds zeros; "copy" (Identity, or a Pad that repeats the border) adds no new value;
    - "opaque" (a Cast, or a Pad of another value) treats all channels alike, but is not linear.
    """

    kind: Literal["scale", "shift", "subtract from", "reorder", "transpose", "zero pad", "copy", "opaque"]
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


def read_link(model: Snapshot, node: ir.Node, axis: int, rank: int, channels: int) -> Link | None:
    """`node` as a link, given its output's rank, channel axis and number of channels."""
    source = node.inputs[0] if node.inputs else None
    if source is None:
        return None
    if is_op(node, *ARITHMETIC):
        return _arithmetic(model, node, axis, rank, channels)
    if is_op(node, "Transpose"):
        perm = list(node.attributes.get_ints("perm", range(rank)[::-1]))
        return Link("transpose", (node,), source, perm[axis], np.array(perm)) if len(perm) == rank else None
    if is_op(node, "Identity", "Cast"):
        return Link("opaque" if node.op_type == "Cast" else "copy", (node,), source, axis, np.empty(0))
    if is_op(node, "Pad"):
        return _pad(model, node, source, axis, rank)
    if is_op(node, "Concat"):
        return _split_and_concat(model, node, axis, rank, channels)
    order = _channel_order(model, node, axis, rank, channels)
    is_permutation = order is not None and order.ndim == 1 and sorted(order) == list(range(channels))
    return Link("reorder", (node,), source, axis, np.asarray(order)) if is_permutation else None


def _arithmetic(model: Snapshot, node: ir.Node, axis: int, rank: int, channels: int) -> Link | None:
    slot = 0 if model.tensor(node.inputs[1]) is not None else 1
    source, constant = node.inputs[slot], model.constant(node.inputs[1 - slot])
    if source is None or constant is None or constant.dtype.kind in "iub" or constant.ndim > rank:
        return None
    if model.opset() < 7 or (node.op_type, slot) == ("Div", 1):
        return None
    array = constant.astype(np.float64).reshape((1,) * (rank - constant.ndim) + constant.shape)
    if not np.isfinite(array).all() or array.shape[axis] not in (1, channels):
        return None
    if is_op(node, "Mul", "Div"):
        if array.size != array.shape[axis] or not array.all():
            return None
        return Link("scale", (node,), source, axis, array if node.op_type == "Mul" else 1 / array)
    if (node.op_type, slot) == ("Sub", 1):
        return Link("subtract from", (node,), source, axis, array)
    return Link("shift", (node,), source, axis, array if node.op_type == "Add" else -array)


def _operand(
    model: Snapshot, node: ir.Node, key: str, slot: int, default: object = None
) -> np.ndarray | None:
    """What is an attribute in old opsets and an input in new ones. None if it is not a constant."""
    if key in node.attributes:
        return np.asarray(node.attributes[key].value)
    if slot < len(node.inputs) and node.inputs[slot] is not None:
        return model.constant(node.inputs[slot])
    return None if default is None else np.asarray(default)


def _pad(model: Snapshot, node: ir.Node, source: ir.Value, axis: int, rank: int) -> Link | None:
    pads, axes = _operand(model, node, "pads", 1), _operand(model, node, "axes", 3, range(rank))
    if (
        pads is None
        or axes is None
        or pads.size != 2 * axes.size
        or pads.reshape(2, -1)[:, axes % rank == axis].any()
    ):
        return None
    if node.attributes.get_string("mode", "constant") != "constant" or not pads.any():
        return Link("copy", (node,), source, axis, pads)
    value = _operand(model, node, "value", 2, 0)
    return Link("opaque" if value is None or value.any() else "zero pad", (node,), source, axis, pads)


def _channel_order(model: Snapshot, node: ir.Node, axis: int, rank: int, channels: int) -> np.ndarray | None:
    if is_op(node, "Gather") and node.attributes.get_int("axis", 0) % rank == axis:
        indices = model.constant(node.inputs[1])
        return None if indices is None else np.where(indices < 0, indices + channels, indices)
    if not is_op(node, "Slice"):
        return None
    keys = ("starts", "ends", "axes", "steps")
    operands = [_operand(model, node, key, slot) for slot, key in enumerate(keys, 1)]
    numbers = [int(operand.item()) for operand in operands if operand is not None and operand.size == 1]
    if len(numbers) != 4 or numbers[2] % rank != axis or not numbers[3]:
        return None
    return np.arange(channels)[numbers[0] : numbers[1] : numbers[3]]


def _split_and_concat(model: Snapshot, concat: ir.Node, axis: int, rank: int, channels: int) -> Link | None:
    parts = [part for part in concat.inputs if part is not None]
    split = parts[0].producer()
    if split is None or not is_op(split, "Split") or (source := split.inputs[0]) is None:
        return None
    sizes = _operand(model, split, "split", 1, 1)
    on_channels = all(node.attributes.get_int("axis", 0) % rank == axis for node in (split, concat))
    if not on_channels or sizes is None or (sizes != 1).any() or len(parts) != channels:
        return None
    if set(parts) != set(split.outputs) or len(split.outputs) != channels:
        return None
    return Link("reorder", (split, concat), source, axis, np.array([part.index() for part in parts]))
