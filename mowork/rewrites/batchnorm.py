"""Fold one BatchNormalization into the layer before it."""

import numpy as np
import onnx_ir as ir

from mowork.engine import Constant, Edit, Refusal, op
from mowork.graph import Snapshot, has_references, is_op
from mowork.rewrites.layers import channel_view, scaled_weight
from mowork.rewrites.reasons import SET_BY_CALL, read_elsewhere, setting, why_variable

_STATISTICS = ("scale", "bias", "mean", "variance")
_FLOAT16 = np.finfo(np.float16)


def folded_norm(model: Snapshot, norm: ir.Node) -> Edit | Refusal:
    layer = norm.inputs[0].producer() if norm.inputs and norm.inputs[0] else None
    if layer is None or not is_op(layer, "Conv", "ConvTranspose", "Gemm"):
        what = layer.op_type if layer else "an input"
        return Refusal(norm, f"it follows {what}, not a Conv, ConvTranspose or Gemm")
    folded = _obstacle(model, layer, norm) or _fold(model, layer, norm)
    return folded if isinstance(folded, Edit) else Refusal([layer, norm], folded)


def _obstacle(model: Snapshot, layer: ir.Node, norm: ir.Node) -> str:
    chosen = [a for key, a in layer.attributes.items() if key in ("group", "transB", "beta") and a.is_ref()]
    if chosen or has_references(norm):
        return SET_BY_CALL
    # Before opset 7 training is the default, and before opset 14 the further outputs ask for it.
    trains = setting(norm, "training_mode") or (model.opset(norm) < 7 and not setting(norm, "is_test"))
    if trains or any(value.name for value in norm.outputs[1:]):
        return "it is in training mode, where the statistics come from each batch"
    if not setting(norm, "spatial", 1) and layer.op_type != "Gemm":
        return "with spatial=0 each position has statistics of its own, which shared weights cannot hold"
    if layer.graph is not norm.graph:
        return f"the {layer.op_type} lies outside the body that holds the BatchNormalization"
    if read_elsewhere(layer.outputs[0], norm):
        return f"the {layer.op_type}'s result is needed elsewhere too, as it is before normalising"
    roles = [f"the {layer.op_type}'s weight", f"the {layer.op_type}'s bias"]
    needed = [*zip(roles, layer.inputs[1:], strict=False)]
    needed += zip((f"its {key}" for key in _STATISTICS), norm.inputs[1:], strict=False)
    for role, value in needed:
        if value is not None and model.tensor(value) is None:
            return f"{role} is {why_variable(model, value)}"
    return ""


def _fold(model: Snapshot, layer: ir.Node, norm: ir.Node) -> Edit | str:
    x, weight_value, bias_value = (*layer.inputs, None, None)[:3]
    weight, bias = model.tensor(weight_value), model.constant(bias_value)
    statistics = [np.asarray(model.constant(value), np.float64) for value in norm.inputs[1:]]
    view = None if weight is None else channel_view(layer, weight.shape.numpy())
    if weight is None or view is None or [a.shape for a in statistics] != [(view[0] * view[2],)] * 4:
        return f"its statistics do not fit the {layer.op_type}'s weight"
    if bias is not None and bias.shape[-1:] not in ((), (1,), statistics[0].shape):
        return f"the {layer.op_type}'s bias does not fit its weight"
    gamma, beta, mean, variance = statistics
    attributes = dict(layer.attributes)
    bias_factor = attributes.pop("beta").value if "beta" in attributes else 1
    dtype = weight.dtype.numpy()
    with np.errstate(all="ignore"):
        k = gamma / np.sqrt(variance + setting(norm, "epsilon", 1e-5))
        offset = bias_factor * bias.astype(np.float64) if bias is not None and bias_factor else 0
        new_bias = (k * (offset - mean) + beta).astype(dtype)
        factor = k.astype(np.promote_types(dtype, np.float32)).reshape(view[0], 1, view[2], 1)
    if not np.isfinite(factor).all():
        return "a variance is zero or negative, or a statistic is not finite"
    if not np.isfinite(new_bias).all():
        return f"the folded bias would overflow {dtype.name}"
    if dtype == np.float16 and (reason := _why_not_float16(weight.numpy().reshape(view), k, gamma)):
        return reason

    if layer.op_type == "Gemm" and model.opset(layer) < 7:
        attributes["broadcast"] = ir.AttrInt64("broadcast", 1)
    stem = weight_value.name if weight_value else ""
    lazy = scaled_weight(weight, view, factor)
    constants = Constant(lazy, f"{stem}_folded"), Constant(new_bias, f"{stem}_folded_bias")
    return Edit([layer, norm], op(layer.op_type, x, *constants, **attributes))  # type: ignore[arg-type]


def _why_not_float16(weight: np.ndarray, k: np.ndarray, gamma: np.ndarray) -> str:
    # Without their sign bit, floats sort as integers do, which NumPy compares far faster.
    largest = (weight.view(np.uint16) & 0x7FFF).max(axis=(1, 3)).view(np.float16).ravel() * np.abs(k)
    if not (largest <= _FLOAT16.max).all():
        return f"a folded weight would be {largest.max():.3g}, which overflows float16"
    matters = np.abs(gamma) > _FLOAT16.eps * np.abs(gamma).max()
    if (matters & (largest > 0) & (largest < _FLOAT16.smallest_normal)).any():
        return "a channel's folded weights would be too small for float16 to hold their digits"
    return ""
