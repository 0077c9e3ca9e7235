"""Conditions that several rewrites check, and the wording of their refusals."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import onnx_ir as ir

from mowork.engine import Refusal
from mowork.engine.caller_record import KEY
from mowork.errors import listed
from mowork.graph import Snapshot, has_references, is_op
from mowork.samples.caller import Caller

SET_BY_CALL = "it depends on an attribute of the function, which each call can choose"
OVERRIDABLE = (
    "also a model input, so callers may override it. cleanup(freeze_inputs=True) makes it a constant"
)
_MOST_ALIKE = 5
Found = TypeVar("Found")


class Refused(Exception):
    """Raised with the reason, deep in a rewrite that then yields it as a Refusal."""


def title(node: ir.Node) -> str:
    return f"{node.op_type} {node.name!r}"


def no_picture(caller: Caller) -> Refusal:
    return Refusal([], f"no input looks like a picture: choose with `input`, from {listed(caller)}")


def done_before(what: str) -> str:
    return f"{what}, says the model's {KEY!r} metadata. Start from the model that it was made from"


def why_not_convertible(model: Snapshot, value: ir.Value) -> str:
    """Why no arithmetic or Cast can go between a model input and its readers; empty if it can."""
    dtype = model.dtype(value)
    if dtype is None or not (dtype.is_floating_point() or dtype.is_integer()):
        return "it is not a tensor of numbers"
    return "it is also an output of the model, under the same name" if value.is_graph_output() else ""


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


def setting(node: ir.Node, key: str, default: Any = None) -> Any:
    """The value of an attribute; None if the function's caller chooses it."""
    return node.attributes[key].value if key in node.attributes else default


def read_elsewhere(value: ir.Value, reader: ir.Node) -> bool:
    """Whether `value` is needed by more than `reader`, or reaches it from outside its body."""
    others = any(use.node is not reader for use in value.uses())
    return others or value.is_graph_output() or value.graph is not reader.graph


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
            yield Refusal(nodes, reason, site=f"{len(alike)} places")
