"""What a graph requires of its inputs beyond their stated types: sizes that are free only in name, and operands."""

from collections.abc import Callable, Iterator
from math import prod

import numpy as np
import onnx_ir as ir

from mowork.graph import protos
from mowork.graph.inputs import uses_downstream
from mowork.graph.snapshot import Snapshot, is_op
from mowork.graph.symbolic.shape_rules import BROADCASTING
from mowork.graph.topology import name
from mowork.shapes import Shape

Size = int | str | None
_BROADCASTING = (*BROADCASTING, "PRelu", "LayerNormalization")
_RECURRENT = ("LSTM", "GRU", "RNN")
# For each operator, the (input slot, axis) that must be equally long.
_ALIKE = {
    "MatMul": [((0, -1), (1, -2))],
    "MatMulInteger": [((0, -1), (1, -2))],
    "ConvTranspose": [((0, 1), (1, 0))],
    "BatchNormalization": [((0, 1), (1, 0))],
    "InstanceNormalization": [((0, 1), (1, 0))],
    "SoftmaxCrossEntropyLoss": [((0, 0), (1, 0)), ((0, 2), (1, 1)), ((0, 3), (1, 2))],
    "NegativeLogLikelihoodLoss": [((0, 0), (1, 0)), ((0, 2), (1, 1)), ((0, 3), (1, 2))],
    **{op: [((0, 2), (1, 2)), ((0, 1), (4, 0)), ((0, 1), (5, 1)), ((0, 1), (6, 1))] for op in _RECURRENT},
}


def required_shapes(model: Snapshot) -> dict[str, Shape]:
    """The inputs' shapes, with the sizes that a weight or a Reshape fixes, and one name for those that must agree."""
    stated = {name(value): shape for value in model.inputs if (shape := model.shape(value)) is not None}
    shapes = {
        key: tuple(f"axis {axis} of {key}" if size is None else size for axis, size in enumerate(shape))
        for key, shape in stated.items()
    }
    free = {size for shape in shapes.values() for size in shape if isinstance(size, str)}
    types = protos.infer_types(model.model, shapes) if free else {}
    same: dict[Size, Size] = {}

    def resolve(size: Size) -> Size:
        while size in same:
            size = same[size]
        return size

    def shape_of(value: ir.Value | None) -> Shape:
        if value is None:
            return ()
        return types.get(name(value), (None, None))[1] or model.shape(value) or ()

    for node in model.graph if free else ():
        for pair in equal_sizes(model, node, [shape_of(value) for value in node.inputs]):
            first, second = sorted(map(resolve, pair), key=lambda size: size not in free)
            if first in free and first != second and (second in free or isinstance(second, int)):
                same[first] = second
    tied = {*same, *same.values()}
    return {
        key: tuple(resolve(new) if new in tied else old for old, new in zip(stated[key], shape, strict=True))
        for key, shape in shapes.items()
    }


def equal_sizes(model: Snapshot, node: ir.Node, shapes: list[Shape]) -> Iterator[tuple[Size, Size]]:
    """The pairs of sizes that the node needs to be equal, given its inputs' shapes."""

    def size(slot: int, axis: int) -> Size:
        shape = shapes[slot] if slot < len(shapes) else ()
        return shape[axis] if -len(shape) <= axis < len(shape) else None

    setting: Callable[[str, int], int] = node.attributes.get_int
    if is_op(node, *_ALIKE):
        yield from ((size(*first), size(*second)) for first, second in _ALIKE[node.op_type])
    elif is_op(node, "Gemm"):
        yield size(0, 1 - setting("transA", 0)), size(1, setting("transB", 0))
    elif is_op(node, "Conv") and isinstance(channels := size(1, 1), int):
        yield size(0, 1), channels * setting("group", 1)
    elif is_op(node, "Concat") and (rank := len(shapes[0])):
        axes = [axis for axis in range(rank) if axis != setting("axis", 0) % rank]
        yield from ((size(0, axis), size(slot, axis)) for axis in axes for slot in range(1, len(shapes)))
    elif is_op(node, *_BROADCASTING):
        for axis in range(-max(map(len, shapes)), 0):
            sizes = [found for slot in range(len(shapes)) if (found := size(slot, axis)) not in (1, None)]
            yield from ((sizes[0], other) for other in sizes[1:])
    elif is_op(node, "Reshape") and (target := model.operand(node, "shape", 1)) is not None:
        unknown = [found for found in shapes[0] if not isinstance(found, int)]
        known = prod(found for found in shapes[0] if isinstance(found, int))
        wanted = prod(int(length) for length in target.flat if length > 0)
        # With a -1 in the target, any multiple would do. Earlier free axes are taken for a batch of 1.
        is_solvable = len(unknown) == 1 or (len(unknown) == 2 and unknown[0] == shapes[0][0])
        if is_solvable and 0 < known < wanted and not wanted % known and target.all():
            yield unknown[-1], wanted // known


def operand_values(model: Snapshot) -> dict[str, np.ndarray]:
    """Valid values for the inputs that are an operator's axes, shape, bounds and the like."""
    found: dict[str, np.ndarray] = {}
    for value in model.inputs:
        shape = model.shape(value)
        count = prod(size if isinstance(size, int) else 1 for size in shape or ())
        for node, slot in uses_downstream(model, [value], lambda node, _: is_op(node, "Cast", "Identity")):
            schema = model.schema(node) if slot and node.inputs[0] is not None and 0 < count <= 64 else None
            if schema and slot < len(schema.inputs):
                data = tuple(n if isinstance(n, int) else 1 for n in model.shape(node.inputs[0]) or ())  # type: ignore[arg-type]
                if (values := _operand(node, schema.inputs[slot].name, data, count)) is not None:
                    found.setdefault(name(value), np.array(values))
    return found


def _operand(node: ir.Node, role: str, data: tuple[int, ...], count: int) -> list[int] | None:
    """`data` is the shape of the node's first input, and `count` how many values are needed."""
    padded = [*[1] * count, *data][-count:]
    match role:
        case "axes" if node.op_type == "Squeeze":
            return [axis for axis, size in enumerate(data) if size == 1] or None
        case "axes":
            return list(range(count))
        case "shape" if node.op_type == "Reshape":
            return [*padded[:-1], -1]
        case "shape":
            return padded
        case "sizes" | "scales":
            is_spatial = [axis >= 2 or count < len(data) for axis in range(count)]
            lengths = padded if role == "sizes" else [1] * count
            return [length * (1 + doubled) for length, doubled in zip(lengths, is_spatial, strict=True)]
        case "split" if data:
            length = data[node.attributes.get_int("axis", 0) % len(data)]
            return [length // count + (part < length % count) for part in range(count)]
        case "starts" | "axis":
            return [0]
        case "ends":
            return [2]
        case "steps" | "pads":
            return [1]
    return None
