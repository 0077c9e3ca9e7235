"""Infer an input's layout and its valid values from how the graph uses it."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from mowork.graph.snapshot import Snapshot, has_references, is_op
from mowork.graph.topology import reachable
from mowork.graph.traits import REARRANGING
from mowork.shapes import Shape

ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_KEEPS_CHANNELS = (
    *ARITHMETIC,
    *("Cast", "Identity", "Clip", "Min", "Max", "Relu", "Dropout", "QuantizeLinear", "DequantizeLinear"),
    *("DynamicQuantizeLinear", "Resize", "Upsample"),
)
_KEEPS_AXES = (*_KEEPS_CHANNELS, "Pad", "Slice", "Split", "Concat")
_CHANNELS_FIRST = (
    *("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "DeformConv", "MaxPool", "AveragePool", "LRN"),
    *("GlobalAveragePool", "GlobalMaxPool", "BatchNormalization", "InstanceNormalization", "SpaceToDepth"),
)
# (operator, input slot): the input must be positive, or is a count that is best kept small.
_POSITIVE = {("Div", 1), ("Mod", 1), ("Sqrt", 0), ("Log", 0), ("Reciprocal", 0)}
_COUNTS = {("Loop", 0), ("Range", 1), ("ConstantOfShape", 0), ("Expand", 1), ("Tile", 1), ("TopK", 1)}

_LOSSES = ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")
_PREPARING_KEYS = ("ArrayFeatureExtractor", "StringNormalizer", "Tokenizer")
# The attributes that hold what an operator can look up.
_KEYS = {
    "OneHotEncoder": ("cats_strings", "cats_int64s"),
    "CategoryMapper": ("cats_strings", "cats_int64s"),
    "LabelEncoder": ("keys_strings", "keys_int64s", "keys_floats", "keys_tensor", "classes_strings"),
    "DictVectorizer": ("string_vocabulary", "int64_vocabulary"),
    "TfIdfVectorizer": ("pool_strings", "pool_int64s"),
}

_InputAxes = tuple[int | None, ...]
"""Which of the input's axes each of a tensor's own is."""


class Axes(NamedTuple):
    layout: str | None = None
    """A letter for each axis, such as "NCHW"."""
    channels: int | None = None
    """How many the first Conv takes, which matters if the input leaves that free."""
    is_guess: bool = False


def uses_downstream(
    model: Snapshot, starts: Iterable[ir.Value], passes: Callable[[ir.Node, int], bool]
) -> Iterator[tuple[ir.Node, int]]:
    """Each (node, input slot) that `starts` reach through nodes where `passes` holds, calls and bodies."""

    def following(value: ir.Value) -> Iterator[ir.Value]:
        for node, slot in value.uses():
            yield from node.outputs if passes(node, slot) else _function_input(model, node, slot)
        if value.is_graph_output() and (body := value.graph) is not None and body in model.owners:
            from_end = len(body.outputs) - body.outputs.index(value)  # a Loop's body has its condition first
            yield from model.owners[body].outputs[::-1][from_end - 1 : from_end]

    return (use for value in reachable(starts, following) for use in value.uses())


def _function_input(model: Snapshot, node: ir.Node, slot: int) -> list[ir.Value]:
    function = model.model.functions.get(node.op_identifier())
    return list(function.inputs)[slot : slot + 1] if function else []


def find_axes(model: Snapshot, value: ir.Value) -> Axes:
    """From how the graph uses the input, or else from its shape."""
    shape = model.shape(value)
    rank = 4 if shape is None else len(shape)
    found = set(_axes_from_use(model, value, rank))
    if len({axes.layout for axes in found}) == 1:
        return max(found, key=lambda axes: axes.channels or 0)
    if shape is None:
        return Axes()
    by_shape = _axes_from_shape(shape, model.dtype(value))
    return by_shape._replace(is_guess=True) if found else by_shape


def _axes_from_use(model: Snapshot, start: ir.Value, rank: int) -> Iterator[Axes]:
    # With each tensor: its axes, and whether it has all the channels.
    waiting: list[tuple[ir.Value, _InputAxes, bool]] = [(start, tuple(range(rank)), True)]
    seen = {start}
    for value, axes, all_channels in waiting:
        for node, slot in value.uses():
            if is_op(node, *_CHANNELS_FIRST):
                if slot == 0 and 3 <= len(axes) <= 5:
                    yield from _axes_for_layer(model, node, axes, rank, all_channels)
                continue
            inner = _function_input(model, node, slot)
            moved = axes if inner else _axes_after(model, node, slot, axes)
            if moved is not None:
                keeps_channels = bool(inner) or is_op(node, *_KEEPS_CHANNELS, "Transpose", "Unsqueeze")
                following = [other for other in inner or node.outputs[:1] if other not in seen]
                seen.update(following)
                waiting += [(other, moved, all_channels and keeps_channels) for other in following]


def _axes_after(model: Snapshot, node: ir.Node, slot: int, axes: _InputAxes) -> _InputAxes | None:
    if (slot and not is_op(node, *ARITHMETIC, "Concat")) or has_references(node):
        return None
    if is_op(node, "Transpose"):
        perm = node.attributes.get_ints("perm", range(len(axes))[::-1])
        return tuple(axes[axis] for axis in perm) if sorted(perm) == list(range(len(axes))) else None
    if is_op(node, "Unsqueeze"):
        if (added := model.operand(node, "axes", 1)) is None:
            return None
        widened = list(axes)
        for axis in sorted(int(axis) % (len(axes) + added.size) for axis in added.flat):
            widened.insert(axis, None)
        return tuple(widened)
    if is_op(node, "Gather"):
        indices = model.tensor(node.inputs[1])
        return axes if indices is not None and len(indices.shape) == 1 else None
    return axes if is_op(node, *_KEEPS_AXES) else None


def _axes_for_layer(
    model: Snapshot, node: ir.Node, axes: _InputAxes, rank: int, all_channels: bool
) -> Iterator[Axes]:
    kernel = model.weight(node.inputs[1]) if is_op(node, "Conv") else None
    if kernel is not None and len(kernel.shape) != len(axes):
        return
    spatial = [axis for axis in range(rank) if axis not in axes[:2]]
    letters = {axes[0]: "N", axes[1]: "C"} | dict(zip(spatial[::-1], "WHD", strict=False))
    group = node.attributes.get("group")
    known = all_channels and not (group and group.is_ref())
    channels = kernel.shape.numpy()[1] * (group.value if group else 1) if kernel and known else None
    yield Axes("".join(letters[axis] for axis in range(rank)), channels)


def _axes_from_shape(shape: Shape, dtype: ir.DataType | None) -> Axes:
    if dtype is None or not (dtype.is_floating_point() or dtype.is_integer()):
        return Axes()
    holds_pixels = dtype.is_floating_point() or dtype.bitwidth == 8
    if len(shape) == 4 and (holds_pixels or 3 in (shape[1], shape[3])):
        for channels in (3, 1, 4):
            first, last = shape[1] == channels, shape[3] == channels
            if first or last:
                return Axes("NCHW" if first else "NHWC", is_guess=first and last)
        return Axes("NCHW", is_guess=True)
    # A first size of 1, an unknown one (None), or one named like N or batch.
    has_batch = bool(shape) and (shape[0] == 1 or str(shape[0]).lower().startswith(("n", "b")))
    if len(shape) == 3 and holds_pixels and (dtype.bitwidth == 8 or not has_batch) and 3 in shape[::2]:
        return Axes("HWC" if shape[2] == 3 else "CHW", is_guess=shape[0] == shape[2])
    if len(shape) in (1, 2) and isinstance(shape[-1], int):
        return Axes("NC"[-len(shape) :])
    return Axes()


def valid_range(model: Snapshot, value: ir.Value) -> tuple[float, float] | None:
    """A range that is safe for an index, a count or a divisor; None if the input is none of them."""
    dtype = model.dtype(value)
    is_integer = dtype is not None and dtype.is_integer()
    ranges: list[tuple[float, float]] = []
    for node, slot in uses_downstream(model, [value], _rearranges):
        if is_op(node, "Gather", "GatherElements") and slot == 1:
            ranges.append((0, _table_length(model, node) - 1))
        elif is_op(node, *_LOSSES) and slot == 1 and (classes := _length(model, node.inputs[0], 1)):
            ranges.append((0, classes - 1))
        elif is_op(node, "Scatter", "ScatterElements") and slot == 1:
            ranges.append((0, _table_length(model, node) - 1))
        elif (node.op_type, slot) in _POSITIVE:
            ranges.append((1, 8) if is_integer else (0.5, 1.5))
        elif (node.op_type, slot) in _COUNTS:
            ranges.append((1, 1) if node.op_type == "TopK" else (2, 3))
    if not ranges:
        return None
    high = min(high for _, high in ranges)
    return min(max(low for low, _ in ranges), high), high


def _table_length(model: Snapshot, gather: ir.Node) -> int:
    axis = gather.attributes.get("axis")
    return 1 if axis and axis.is_ref() else _length(model, gather.inputs[0], axis.value if axis else 0) or 1


def _length(model: Snapshot, value: ir.Value | None, axis: int) -> int | None:
    shape = None if value is None else model.shape(value)
    length = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
    return length if isinstance(length, int) else None


def _rearranges(node: ir.Node, slot: int) -> bool:
    return not slot and is_op(node, *REARRANGING)


def _keeps_keys(node: ir.Node, slot: int) -> bool:
    return _rearranges(node, slot) or node.op_type in _PREPARING_KEYS


def categories(model: Snapshot, value: ir.Value) -> tuple[int | float | str, ...]:
    """The keys that encoders look the input up in. Of several encoders' keys, those that all know, if any."""
    known: list[list[int | float | str]] = []
    dtype = model.dtype(value)
    for node, slot in uses_downstream(model, [value], _keeps_keys):
        for key in () if slot or has_references(node) else _KEYS.get(node.op_type, ()):
            if (attribute := node.attributes.get(key)) is None:
                continue
            keys = attribute.value.numpy().ravel().tolist() if key == "keys_tensor" else attribute.value
            keys = [each.decode(errors="replace") if isinstance(each, bytes) else each for each in keys]
            if keys and (dtype is None or isinstance(keys[0], str) == (dtype == ir.DataType.STRING)):
                known.append([each for each in keys if each == each])
    # Where only some columns are categories, the others must keep their range of values.
    is_mixed = dtype is not None and dtype.is_floating_point() and _length(model, value, -1) != 1
    if not known or (is_mixed and len(value.uses()) > 1):
        return ()
    shared = set(known[0]).intersection(*known[1:])
    return tuple(dict.fromkeys(each for keys in known for each in keys if each in shared or not shared))
