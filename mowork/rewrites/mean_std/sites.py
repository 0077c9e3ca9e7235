"""Where an input's normalisation goes, and whether the model has one already."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mowork.graph import Snapshot, is_op, name
from mowork.graph.inputs import uses_downstream
from mowork.graph.traits import MEASURING, REARRANGING
from mowork.rewrites.arithmetic import stored_operand
from mowork.rewrites.reasons import Refused, title, why_not_convertible
from mowork.samples import pixels

_FLOATS = (ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)


@dataclass(frozen=True)
class Site:
    """The input as a float tensor: the input itself, or a Cast of it."""

    value: ir.Value
    dtype: ir.DataType
    layout: str | None
    rank: int

    @property
    def name(self) -> str:
        return name(self.value)

    def broadcastable(self, term: float | tuple | np.ndarray) -> np.ndarray:
        """One number, one per channel or an [H, W, C] image, with this tensor's rank and order of axes."""
        array = np.asarray(term, np.float64)
        if array.ndim == 0 or self.layout is None:
            return array.reshape((1,) * self.rank)
        return pixels.arrange(array, "HWC"[-array.ndim :], self.layout)


def find_sites(model: Snapshot, input_name: str, layout: str | None) -> list[Site]:
    value = model.value(input_name)
    dtype, shape = model.dtype(value), model.shape(value)
    if reason := why_not_convertible(model, value):
        raise Refused(reason)
    assert dtype is not None
    if model.opset() < 7:
        raise Refused(f"opset {model.opset()} has no broadcasting: convert the model to opset 7 or later")
    site = Site(value, dtype, layout, len(layout or shape or ()))
    sites = list(_casts(model, site)) if dtype.is_integer() else ([site] if value.uses() else [])
    if not sites:
        raise Refused("the model never reads its values")
    if unusual := [site.dtype.name.lower() for site in sites if site.dtype not in _FLOATS]:
        raise Refused(f"it is {unusual[0]}, and ONNX Runtime computes only in float16, float32 and float64")
    return sites


def _casts(model: Snapshot, start: Site) -> list[Site]:
    """The Casts to float that an integer input reaches, with nothing on the way but a change of layout."""
    found, waiting = [], [start]
    for site in waiting:
        for node, _ in site.value.uses():
            output, layout = node.outputs[0], site.layout
            dtype = ir.DataType(node.attributes.get_int("to", 0)) if is_op(node, "Cast") else site.dtype
            if is_op(node, "Transpose") and layout:
                layout = "".join(layout[a] for a in node.attributes.get_ints("perm", range(site.rank)[::-1]))
            if dtype.is_floating_point():
                found.append(Site(output, dtype, layout, site.rank))
            elif is_op(node, "Transpose", "Identity"):
                waiting.append(Site(output, dtype, layout, site.rank))
            elif not is_op(node, *MEASURING):
                inside = model.outermost(node) is not node
                raise Refused(
                    f"{title(node)} reads it as {site.dtype.name.lower()}, before any Cast "
                    f"to float, so normalised values cannot reach it{': try remove-preprocessor first' * inside}"
                )
    return found


def own_normalization(model: Snapshot, input_name: str) -> list[str]:
    """The nodes that shift or scale the input by a constant before any layer reads it."""

    def passes(node: ir.Node, slot: int) -> bool:
        moves = is_op(node, "Concat") or (slot == 0 and is_op(node, *REARRANGING, "Resize", "Upsample"))
        return moves or stored_operand(node) is not None

    uses = uses_downstream(model, [model.value(input_name)], passes)
    return [title(node) for node, _ in uses if stored_operand(node) is not None]
