"""Conditions that several rewrites check, and the wording of their refusals."""

from typing import Any

import onnx_ir as ir

from mowork.engine import Refusal
from mowork.engine.caller_record import KEY
from mowork.engine.refusals import OVERRIDABLE as OVERRIDABLE
from mowork.engine.refusals import SET_BY_CALL as SET_BY_CALL
from mowork.engine.refusals import condensed as condensed
from mowork.engine.refusals import why_variable as why_variable
from mowork.errors import listed
from mowork.graph import Snapshot, is_op
from mowork.samples.caller import Caller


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


def setting(node: ir.Node, key: str, default: Any = None) -> Any:
    """The value of an attribute; None if the function's caller chooses it."""
    return node.attributes[key].value if key in node.attributes else default


def read_elsewhere(value: ir.Value, reader: ir.Node) -> bool:
    """Whether `value` is needed by more than `reader`, or reaches it from outside its body."""
    others = any(use.node is not reader for use in value.uses())
    return others or value.is_graph_output() or value.graph is not reader.graph


def only_reader(node: ir.Node, *op_types: str) -> ir.Node | None:
    """The node that alone needs this one's result, if it is one of these operators."""
    reader = next(iter(node.outputs[0].consumers()), None)
    is_only = reader and is_op(reader, *op_types) and not read_elsewhere(node.outputs[0], reader)
    return reader if is_only else None
