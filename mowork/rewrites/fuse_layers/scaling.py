"""Arithmetic with constants beside a linear layer goes into its weight and bias."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine import Constant, Edit, Refusal, op
from mowork.graph import ARITHMETIC, Snapshot
from mowork.graph.protos import SMALL_BYTES
from mowork.rewrites.arithmetic import read_arithmetic, stored_operand
from mowork.rewrites.layers import channel_view, scaled_weight
from mowork.rewrites.peepholes import made_by, made_only_for, rank, remade
from mowork.rewrites.reasons import setting

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization")
_WIDE = (ir.DataType.FLOAT, ir.DataType.DOUBLE)
_LONGEST_RUN = 8
_SAFE_FACTORS = 1e-12, 1e12
"""Beyond them, a product could overflow or vanish in one order and not in the other."""


@dataclass
class _Affine:
    """`nodes` compute scale · x + shift."""

    nodes: list[Any]
    x: Any
    scale: np.ndarray
    shift: np.ndarray

    def per_channel(self, count: int, dimensions: int, axis: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Both as `count` numbers, unless they vary along another axis or would enlarge the tensor."""
        shape = np.broadcast_shapes(self.scale.shape, self.shift.shape)
        shape = (1,) * (dimensions - len(shape)) + shape
        if len(shape) > dimensions or np.prod(shape) != shape[axis] or shape[axis] not in (1, count):
            return None
        return np.resize(self.scale, count), np.resize(self.shift, count)


def _affines(model: Snapshot, last: Any) -> list[_Affine]:
    """The runs of arithmetic that end in `last`, shortest first."""
    runs, node = [_Affine([], None, np.ones(()), np.zeros(()))], last
    while node and (stored := model.tensor(stored_operand(node))) is not None and stored.dtype in _WIDE:
        is_per_channel = stored.size == max(stored.shape.numpy(), default=1)
        step, run = read_arithmetic(model, node) if is_per_channel else None, runs[-1]
        if step is None or not step.normalizes or len({step.constant.size, run.scale.size, 1}) > 2:
            break
        number, x = step.constant.astype(np.float64), node.inputs[int(step.constant_first)]
        if step.scales:
            scale, shift = number if step.op_type == "Mul" else 1 / number, np.zeros_like(number)
        else:
            sign = -1 if step.op_type == "Sub" else 1
            scale, shift = (sign, number) if step.constant_first else (1, sign * number)  # type: ignore[assignment]
        factors = run.scale * scale * np.ones_like(number)
        if factors.size != max(factors.shape, default=1):
            break
        if not np.all((_SAFE_FACTORS[0] < np.abs(factors)) & (np.abs(factors) < _SAFE_FACTORS[1])):
            break
        runs.append(_Affine([node, *run.nodes], x, factors, run.shift + run.scale * shift))
        node = made_only_for(node, x, *ARITHMETIC) if len(runs) <= _LONGEST_RUN else None
    return runs[1:]


def _parameters(model: Snapshot, layer: Any) -> tuple[ir.TensorProtocol, np.ndarray] | None:
    """The weight and the bias, if both are constants."""
    weight_value, bias_value = (*layer.inputs, None, None)[1:3]
    weight, bias = (
        model.tensor(weight_value),
        np.zeros(1) if bias_value is None else model.constant(bias_value),
    )
    if weight is None or bias is None or weight.dtype not in _WIDE or bias.ndim > 1:
        return None
    return weight, bias.astype(np.float64) * setting(layer, "beta", 1)


def _is_shared(model: Snapshot, layer: Any) -> bool:
    """A scaled copy of a large weight that has another reader would make the file larger."""
    weight = model.tensor(layer.inputs[1])
    return weight is not None and weight.nbytes > SMALL_BYTES and len(layer.inputs[1].uses()) > 1


def after_layer(model: Snapshot, last: Any) -> Edit | None:
    runs = _affines(model, last)
    layer = made_only_for(runs[-1].nodes[0], runs[-1].x, *_LAYERS) if runs else None
    if layer is None or not _infers(layer) or (parameters := _parameters(model, layer)) is None:
        return None
    run, (weight, bias), kind = runs[-1], parameters, layer.op_type
    shape, dtype = weight.shape.numpy(), weight.dtype.numpy()
    view = (
        (1, 1, shape[0], 1)
        if kind == "BatchNormalization" and len(shape) == 1
        else channel_view(layer, shape)
    )
    dimensions = rank(model, run.x) if kind in ("MatMul", "BatchNormalization") else len(shape)
    if view is None or (kind == "MatMul" and len(shape) != 2) or (kind != "MatMul" and (dimensions or 0) < 2):
        return None
    numbers = run.per_channel(view[0] * view[2], dimensions or 1, -1 if kind == "MatMul" else 1)
    if numbers is None or bias.size not in (1, len(numbers[0])):
        return None
    scale, shift = numbers
    scales = bool((scale != 1).any())
    if scales and _is_shared(model, layer):
        return None
    new_weight = layer.inputs[1]
    if scales:
        new_weight = Constant(scaled_weight(weight, view, scale), f"{new_weight.name}_scaled")
    new_bias = (bias * scale + shift).astype(dtype)
    if kind != "MatMul":
        own = {"beta": None} if kind == "Gemm" else {}
        new = remade(layer, layer.inputs[0], new_weight, new_bias, *layer.inputs[3:], **own)
    elif len(run.nodes) > (has_bias := bool(shift.any())):
        new = op("MatMul", layer.inputs[0], new_weight)
        new = op("Add", new, new_bias) if has_bias else new
    else:
        return None
    return Edit([layer, *run.nodes], new, note=f"the {kind}'s weight and bias take it in")


def _infers(layer: Any) -> bool:
    return len(layer.outputs) == 1 and not setting(layer, "training_mode") and setting(layer, "spatial", 1)


def before_norm(model: Snapshot, norm: Any) -> Edit | None:
    """A bias between a layer and its BatchNormalization is a smaller mean."""
    last, mean = (
        made_only_for(norm, norm.inputs[0], "Add", "Sub"),
        model.constant((*norm.inputs, None)[3:4][0]),
    )
    run = next(iter(_affines(model, last)), None)
    if run is None or mean is None or not _infers(norm) or not made_by(run.x, "MatMul"):
        return None
    dimensions = rank(model, run.x) or 0
    numbers = run.per_channel(mean.size, dimensions, 1) if dimensions > 1 else None
    if numbers is None or (numbers[0] != 1).any():
        return None
    new = remade(norm, run.x, *norm.inputs[1:3], (mean - numbers[1]).astype(mean.dtype), *norm.inputs[4:])
    return Edit([last, norm], new, note="the mean takes in the bias")


def before_conv(model: Snapshot, conv: Any) -> Edit | Refusal | None:
    runs = _affines(model, made_only_for(conv, conv.inputs[0], *ARITHMETIC))
    if not runs or (parameters := _parameters(model, conv)) is None or _is_shared(model, conv):
        return None
    weight, bias = parameters
    shape, groups = weight.shape.numpy(), setting(conv, "group", 1)
    is_padded = any(setting(conv, "pads", ())) or setting(conv, "auto_pad", "NOTSET").startswith("SAME")
    is_padded = is_padded and (any(setting(conv, "pads", ())) or set(shape[2:]) != {1})
    for run in reversed(runs):
        source = model.symbolic.shape(run.x)
        if channel_view(conv, shape) is None or (run.shift.any() and is_padded) or _ends_activation(run):
            continue
        numbers = run.per_channel(groups * shape[1], len(shape), 1)
        is_whole = source is not None and len(source) == len(shape) and source[1] == groups * shape[1]
        if numbers is None or not (is_whole or run.scale.shape in ((), (1,))):
            continue
        scale, shift = (each.reshape(groups, 1, -1, 1) for each in numbers)
        view = groups, shape[0] // groups, shape[1], -1
        new_bias = (*conv.inputs, None)[2]
        if shift.any():
            added = (weight.numpy().reshape(view).sum(axis=3, keepdims=True, dtype=np.float64) * shift).sum(
                axis=2
            )
            new_bias = (bias + added.ravel()).astype(weight.dtype.numpy())
        new_weight = Constant(scaled_weight(weight, view, scale), f"{conv.inputs[1].name}_scaled")
        new = remade(conv, run.x, new_weight, *([] if new_bias is None else [new_bias]))
        return Edit([*run.nodes, conv], new, note="the Conv's weight and bias take it in")
    if is_padded and runs[0].shift.any():
        return Refusal(
            [*runs[0].nodes, conv], "the Conv adds zeros at the border, which the shift must not reach"
        )
    return None


def _ends_activation(run: _Affine) -> bool:
    """Such as the half in GELU, without which a runtime would no longer recognise it and run it as one."""
    product = made_by(run.x, "Mul")
    return product is not None and stored_operand(product) is None
