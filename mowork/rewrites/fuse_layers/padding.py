"""A Pad before a convolution or a pooling becomes that node's `pads`."""

from typing import Any

import numpy as np

from mowork.engine import Edit, Refusal
from mowork.graph import Snapshot
from mowork.rewrites.peepholes import from_front, integers, made_by, made_only_for, rank, remade
from mowork.rewrites.reasons import setting


def into_window(model: Snapshot, layer: Any) -> Edit | Refusal | None:
    pad = made_only_for(layer, layer.inputs[0], "Pad")
    if pad is None or len(layer.outputs) > 1 or (widths := _widths(model, pad)) is None:
        return None
    own = np.array(setting(layer, "pads", [0] * widths[:, 2:].size))
    if own.size != widths[:, 2:].size:
        return None
    pads = own + widths[:, 2:].ravel()
    if reason := _obstacle(model, pad, layer, widths, pads):
        return Refusal([pad, layer], reason)
    counting = {"count_include_pad": 1} if layer.op_type == "AveragePool" else {}
    new = remade(layer, pad.inputs[0], *layer.inputs[1:], pads=pads, auto_pad=None, **counting)
    return Edit([pad, layer], new, note=f"the {layer.op_type} pads by itself")


def _widths(model: Snapshot, pad: Any) -> np.ndarray | None:
    """One row for the front of every axis, and one for the back."""
    pads = integers(model, pad, "pads", 1)
    if pads is None or len(pads) % 2:
        return None
    if len(pad.inputs) < 4 or pad.inputs[3] is None:
        return np.reshape(pads, (2, -1))
    count = rank(model, pad.inputs[0])
    axes = from_front(integers(model, pad, "axes", 3), count)
    if count is None or axes is None or len(pads) != 2 * len(axes) or max(axes, default=0) >= count:
        return None
    widths = np.zeros((2, count), int)
    widths[:, axes] = np.reshape(pads, (2, -1))
    return widths


def _obstacle(model: Snapshot, pad: Any, layer: Any, widths: np.ndarray, pads: np.ndarray) -> str:
    kind, value = layer.op_type, model.operand(pad, "value", 2, 0)
    if setting(pad, "mode", "constant") != "constant" or value is None or value.size != 1:
        return "the Pad does not fill with one known number"
    if (widths < 0).any() or widths[:, :2].any():
        return "the Pad crops, or pads the batch or the channels"
    if setting(layer, "auto_pad", "NOTSET") not in ("NOTSET", "VALID") or setting(layer, "ceil_mode"):
        return f"the {kind} works out its padding from the size of its input"
    if kind.endswith("Pool") and (pads >= np.tile(setting(layer, "kernel_shape"), 2)).any():
        return "runtimes refuse padding that is as wide as the window"
    if kind == "MaxPool":
        is_lowest = value == -np.inf or (value == 0 and made_by(pad.inputs[0], "Relu"))
        is_dense = set(setting(layer, "dilations", [1])) == {1}
        return (
            ""
            if is_lowest and is_dense
            else "MaxPool ignores its own padding, but the Pad's can be the largest"
        )
    if value != 0 or (kind == "ConvInteger" and any(layer.inputs[2:3])):
        return f"the Pad fills with another number than the {kind} does"
    if kind == "AveragePool" and any(setting(layer, "pads", ())) and not setting(layer, "count_include_pad"):
        return "the AveragePool counts the Pad's zeros, but not its own"
    return ""
