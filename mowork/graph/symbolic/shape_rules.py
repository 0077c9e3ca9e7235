"""Output shapes for the operators where ONNX's inference loses a formula, and for the most frequent ones."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import zip_longest
from math import prod
from typing import Any

from mowork.graph.symbolic.formula import Size, at_least, broadcast, exact_quotient, floor_divide, minimum
from mowork.graph.symbolic.operands import Operands, Unknown, sliced_range

Partial = Sequence[Size | None]
_TO_THE_END = 2**31 - 1

BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Mean", "Where", "And", "Or", "Xor"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"),
)
_KEEPING = (
    *("Identity", "Cast", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Erf", "Gelu", "Softmax", "Clip", "Sqrt"),
    *("Sin", "Cos", "Exp", "Neg", "Not", "LayerNormalization", "BatchNormalization"),
)


def _product(sizes: Sequence[Any]) -> Size:
    return prod(sizes)


def _length(size: Size | None) -> Size | None:
    """A value that is used as a length. A negative one would mean something else."""
    return size if size is not None and at_least(size, 0) else None


def _broadcast(first: Partial, second: Partial) -> Partial:
    if first == second:
        return first
    return [broadcast(a, b) for a, b in zip_longest(first[::-1], second[::-1], fillvalue=1)][::-1]


def _elementwise(x: Operands) -> Partial:
    if x.setting("broadcast"):  # Before opset 7, only the second operand stretches.
        return x.shape()
    return broadcast_shapes([x.shape(slot) for slot in range(len(x.shapes))])


def broadcast_shapes(shapes: Sequence[Any]) -> Partial:
    return reduce(_broadcast, shapes)


def _matmul(x: Operands) -> Partial:
    a, b = x.shape(0), x.shape(1)
    return [*_broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())]


def _reshape(x: Operands) -> Partial:
    source, target = x.shapes[0], x.sizes("shape", 1)
    sizes = [_length(size) for size in target]
    for axis, size in enumerate(target):
        kept = source[axis] if source is not None and axis < len(source) else None
        if size == kept or (size == 0 and not x.setting("allowzero")):
            sizes[axis] = kept
    others = [size for size, wanted in zip(sizes, target, strict=True) if wanted != -1]
    if -1 in target and source is not None and None not in others:
        total, known = _product(source), _product(others)
        is_number = isinstance(known, int) and known > 0
        sizes[target.index(-1)] = floor_divide(total, known) if is_number else exact_quotient(total, known)  # type: ignore[arg-type]
    return sizes


def _flatten(x: Operands) -> Partial:
    axis = x.setting("axis", 1)
    return [_product(x.shape()[:axis]), _product(x.shape()[axis:])]


def _concat(x: Operands) -> Partial:
    shapes = [x.shape(slot) for slot in range(len(x.shapes))]
    # ONNX Runtime lets an empty operand differ on the other axes.
    full = [shape for shape in shapes if 0 not in shape] or shapes
    sizes: list[Size | None] = [
        next((size for size in alike if isinstance(size, int)), alike[0]) for alike in zip(*full, strict=True)
    ]
    sizes[x.setting("axis")] = sum(shape[x.setting("axis")] for shape in shapes)
    return sizes


def _slice(x: Operands) -> Partial:
    sizes: list[Size | None] = list(x.shape())
    for axis, start, end, step in x.slices():
        sizes[axis] = _sliced(x.shape()[axis], start, end, step)
    return sizes


def _sliced(size: Size, start: Size | None, end: Size | None, step: int) -> Size | None:
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(sliced_range(size, start, end, step))
    if start is None or end is None or step < 0:
        return None

    def position(index: Size) -> Size | None:
        if at_least(index, _TO_THE_END):
            return size
        if at_least(index, 0):
            return minimum(index, size)
        return _length(size + index) if at_least(-index, 1) else None

    first, last = position(start), position(end)
    length = None if first is None or last is None else last - first
    return None if length is None or not at_least(length, 0) else floor_divide(length + step - 1, step)


def _squeeze(x: Operands) -> Partial:
    shape = x.shape()
    if not (axes := {axis % len(shape) for axis in x.integers("axes", 1, ())}):
        if not all(isinstance(size, int) for size in shape):  # Any of the others may be 1.
            raise Unknown
        return [size for size in shape if size != 1]
    return [size for axis, size in enumerate(shape) if axis not in axes]


def _unsqueeze(x: Operands) -> Partial:
    sizes, axes = list(x.shape()), x.integers("axes", 1)
    for axis in sorted(axis % (len(sizes) + len(axes)) for axis in axes):
        sizes.insert(axis, 1)
    return sizes


def _gather(x: Operands) -> Partial:
    axis = x.setting("axis", 0) % len(x.shape())
    return [*x.shape()[:axis], *x.shape(1), *x.shape()[axis + 1 :]]


def _reduce(x: Operands) -> Partial:
    shape = x.shape()
    axes = {axis % len(shape) for axis in x.integers("axes", 1, ())}
    axes = axes or set(() if x.setting("noop_with_empty_axes") else range(len(shape)))
    return [
        1 if axis in axes else n
        for axis, n in enumerate(shape)
        if axis not in axes or x.setting("keepdims", 1)
    ]


def _range(x: Operands) -> Partial:
    start, limit, step = (None if array is None else array.item() for array in x.arrays)
    if start is None or limit is None or not isinstance(step, int) or step <= 0:
        return [None]
    return [floor_divide(limit - start + step - 1, step) if at_least(limit - start, 0) else None]


def _tile(x: Operands) -> Partial:
    return [None if n is None else size * n for size, n in zip(x.shape(), x.sizes("repeats", 1), strict=True)]


def _pad(x: Operands) -> Partial:
    sizes: list[Size | None] = list(x.shape())
    pads, axes = x.sizes("pads", 1), x.integers("axes", 3, range(len(sizes)))
    for axis, front, back in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        sizes[axis] = None if front is None or back is None else x.shape()[axis] + front + back
    return sizes


def _conv(x: Operands) -> Partial:
    channels, _, *kernel = x.shape(1)
    if x.shapes[0] is None:
        return [None, channels, *[None] * len(kernel)]
    batch, _, *sides = x.shape()
    rank, padding = len(sides), x.setting("auto_pad", "NOTSET")
    pads, strides = x.setting("pads", [0] * 2 * rank), x.setting("strides", [1] * rank)
    sizes: list[Size | None] = [batch, channels]
    for axis, dilation in enumerate(x.setting("dilations", [1] * rank)):
        side, stride = sides[axis], strides[axis]
        room = (
            side
            + (pads[axis] + pads[rank + axis]) * (padding == "NOTSET")
            - dilation * (kernel[axis] - 1)
            - 1
        )
        if padding.startswith("SAME"):
            sizes.append(floor_divide(side + stride - 1, stride))
        elif stride == 1:
            sizes.append(room + 1)
        else:  # Runtimes round differently where the kernel is larger than the padded input.
            fits = at_least(room, 0 if isinstance(room, int) else -1)
            sizes.append(floor_divide(room + stride, stride) if fits else None)
    return sizes


def _resize(x: Operands) -> Partial:
    if not x.has(3) or x.shapes[3] == (0,) or x.setting("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unknown
    sizes: list[Size | None] = list(x.shape())
    for axis, size in zip(x.setting("axes", range(len(sizes))), x.sizes("sizes", 3), strict=True):
        sizes[axis] = size
    return sizes


SHAPE_RULES: dict[str, Callable[[Operands], Partial]] = {
    **dict.fromkeys(_KEEPING, Operands.shape),
    **dict.fromkeys(BROADCASTING, _elementwise),
    "Shape": lambda x: [len(x.shape()[x.setting("start") : x.setting("end")])],
    "Transpose": lambda x: [x.shape()[axis] for axis in x.setting("perm", range(len(x.shape()))[::-1])],
    "Expand": lambda x: _broadcast(x.shape(), x.sizes("shape", 1)),
    "ConstantOfShape": lambda x: x.sizes("shape", 0),
    **dict.fromkeys(["ReduceMean", "ReduceSum", "ReduceMax"], _reduce),
    "Gemm": lambda x: [x.shape(0)[bool(x.setting("transA"))], x.shape(1)[not x.setting("transB")]],
    "MatMul": _matmul,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Concat": _concat,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Gather": _gather,
    "Range": _range,
    "Tile": _tile,
    "Pad": _pad,
    "Conv": _conv,
    "Resize": _resize,
    "STFT": lambda x: [x.shape()[0], None, None, 2],
}
"""For nodes with one output."""
