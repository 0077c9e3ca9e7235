"""Sizes that follow from the fixed sizes of the model's inputs, and can therefore be folded."""

from collections.abc import Iterator
from math import prod

import numpy as np
import onnx_ir as ir

from mowork.graph import Snapshot, has_references, is_op
from mowork.graph.traits import MEASURING
from mowork.rewrites.reasons import setting

_NodeResult = tuple[ir.Node, np.ndarray | None]
_FREE = -1
_INDEX_TYPES = {ir.DataType.INT64: np.int64, ir.DataType.INT32: np.int32}


def fixed_sizes(model: Snapshot) -> Iterator[_NodeResult]:
    """Each Shape and Size, and each selection from a Shape, with its result; None if a free size is in it."""
    shape_nodes = [node for node in model.nodes(*MEASURING) if model.function_of(node) is None]
    for node in shape_nodes:
        x = node.inputs[0] if node.inputs else None
        shape = model.symbolic.shape(x)
        sizes = np.array([size if isinstance(size, int) else _FREE for size in shape or ()], np.int64)
        if shape is None or (node.op_type == "Size" and _FREE in sizes):
            yield node, None
        elif node.op_type == "Size":
            yield node, np.array(prod(sizes), np.int64)
        else:
            yield from _fixed_parts(model, node, sizes[setting(node, "start") : setting(node, "end")])


def _fixed_parts(model: Snapshot, node: ir.Node, sizes: np.ndarray) -> Iterator[_NodeResult]:
    if _FREE not in sizes:
        yield node, sizes
        return
    if node.op_type == "Shape":
        yield node, None
    for reader, slot in node.outputs[0].uses():
        if slot == 0 and sizes.ndim == 1 and (part := _selected(model, reader, sizes)) is not None:
            yield from _fixed_parts(model, reader, part)


def _selected(model: Snapshot, node: ir.Node, sizes: np.ndarray) -> np.ndarray | None:
    if not is_op(node, "Cast", "Gather", "Slice") or has_references(node):
        return None
    if node.op_type == "Cast":
        return sizes.astype(_INDEX_TYPES[to]) if (to := setting(node, "to")) in _INDEX_TYPES else None
    if node.op_type == "Gather":
        at, rank = model.operand(node, "indices", 1), len(sizes)
        return None if at is None or ((at < -rank) | (at >= rank)).any() else np.asarray(sizes[at])
    starts, ends = model.operand(node, "starts", 1), model.operand(node, "ends", 2)
    if starts is None or ends is None or starts.size != 1 or np.any(model.operand(node, "steps", 4, 1) != 1):
        return None
    return sizes[starts.flat[0] : ends.flat[0]]
