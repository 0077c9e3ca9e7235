"""Wording that the refusals of patterns and of other rewrites share."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import onnx_ir as ir

from mowork.engine.edit import Offer, Refusal
from mowork.graph import Snapshot, has_references, is_op

SET_BY_CALL = "it depends on an attribute of the function, which each call can choose"
OVERRIDABLE = (
    "also a model input, so callers may override it. cleanup(freeze_inputs=True) makes it a constant"
)
_MOST_ALIKE = 5
Found = TypeVar("Found")


def why_variable(model: Snapshot, value: ir.Value) -> str:
    """Why `value` is no constant, to follow "the bound is"."""
    node = value.producer()
    if model.is_overridable(value):
        return OVERRIDABLE
    if node is None:
        return "an input, not a constant"
    if is_op(node, "Constant") and has_references(node):
        return "set by an attribute of the function, which each call can choose"
    if is_op(node, "DequantizeLinear"):
        return "quantised"
    if node.inputs and all(model.tensor(source) is not None for source in node.inputs if source is not None):
        return f"computed from constants by {node.op_type}. Switch on fold-constants, or see why it refuses"
    return "computed while the model runs, not a constant"


def needs_opset(nodes: Sequence[ir.Node], what: str, version: int, present: int, site: str = "") -> Refusal:
    offer = Offer("opset", {"version": version})
    reason = f"{what} needs opset {version}, and the model has {present}. Switch on {offer}"
    return Refusal(nodes, reason, site=site, offer=offer)


def condensed(found: Iterable[Found | Refusal]) -> Iterator[Found | Refusal]:
    """The refusals come last, and many for one reason become one, so that the rare ones can still be seen."""
    by_reason: dict[str, list[Refusal]] = {}
    for item in found:
        if isinstance(item, Refusal):
            by_reason.setdefault(item.reason, []).append(item)
        else:
            yield item
    for reason, alike in by_reason.items():
        if len(alike) <= _MOST_ALIKE:
            yield from alike
        else:
            nodes = list(dict.fromkeys(node for refusal in alike for node in refusal.matched))
            yield Refusal(nodes, reason, site=f"{len(alike)} places", offer=alike[0].offer)
