"""Find each first Conv, and the row of links before it that may be changed."""

from collections.abc import Iterator, Mapping

import onnx_ir as ir

from mowork.graph import Snapshot
from mowork.graph.inputs import ARITHMETIC, uses_downstream
from mowork.graph.snapshot import is_op
from mowork.graph.topology import name
from mowork.rewrites.fold_preprocessing.convolution import kernel_shape, not_constant
from mowork.rewrites.fold_preprocessing.links import Link, read_link

_CONVS = ("Conv", "ConvTranspose")
_ENDS = (*_CONVS, "ConvInteger", "QLinearConv", "Gemm", "MatMul", "Shape", "Size")


def first_convs(model: Snapshot) -> list[ir.Node]:
    """The Convs that an input reaches before any other layer. One in a function may have other callers."""

    def passes(node: ir.Node, slot: int) -> bool:
        return not is_op(node, *_ENDS) and node.op_identifier() not in model.model.functions

    uses = (use for value in model.inputs for use in uses_downstream(model, value, passes))
    return list(dict.fromkeys(node for node, slot in uses if slot == 0 and is_op(node, *_CONVS)))


def trace(model: Snapshot, conv: ir.Node) -> tuple[list[Link], str]:
    """The links before `conv`, in the order they run; and why they go back no further, if worth saying."""
    if model.function_of(conv):
        return [], "it is in a function, whose other callers would change too"
    if (kernel := kernel_shape(model, conv)) is None:
        return [], "the shape of its weights is not known"
    channels = kernel[0] if is_op(conv, "ConvTranspose") else kernel[1] * conv.attributes.get_int("group", 1)
    links: list[Link] = []
    value, axis, stop = conv.inputs[0], 1, ""
    while value is not None and (node := value.producer()) is not None:
        if node.graph is not conv.graph:
            stop = f"it is in a body, and {_title(node)} is outside"
            break
        if (link := read_link(model, node, axis, len(kernel), channels)) is None:
            stop = _why_no_link(model, node)
            break
        if link.is_arithmetic and (wall := next((k for k in links if k.kind == "opaque"), None)):
            stop = (
                f"{_title(node)} cannot move past {_title(wall.nodes[0])}, which would then give other values"
            )
            break
        links.append(link)
        value, axis = link.source, link.axis
    links.reverse()
    while any(link.can_fold for link in links) and (
        resizing := _resizing(model, links, len(kernel), channels)
    ):
        stop = f"{_title(resizing.nodes[-1])} changes the shape of the tensor"
        links = links[links.index(resizing) + 1 :]
    return links, stop


def _why_no_link(model: Snapshot, node: ir.Node) -> str:
    if not is_op(node, *ARITHMETIC):
        return ""
    for operand in node.inputs:
        if operand is not None and model.is_overridable(operand):
            return not_constant(model, operand)
    return f"{_title(node)} before it is not a shift by a constant, nor a scaling by one for each channel"


def _resizing(model: Snapshot, links: list[Link], rank: int, channels: int) -> Link | None:
    """The first link that also broadcasts the tensor or drops channels, which folding it would undo."""
    known = model.shape(links[0].source)
    shape = [None] * rank if known is None else list(known)
    if len(shape) != rank:
        return links[0]
    for link in links:
        if link.can_fold and isinstance(count := shape[link.axis], int) and count != channels:
            return link
        if link.is_arithmetic and any(
            old == 1 != new for old, new in zip(shape, link.array.shape, strict=True)
        ):
            return link
        if link.kind == "transpose":
            shape = [shape[axis] for axis in link.array]
    return None


def private_parts(chains: Mapping[ir.Node, list[Link]]) -> Iterator[tuple[ir.Node, list[Link], str]]:
    """For each Conv, its links after the last that something else needs; and who needs that one."""
    chains, reasons = dict(chains), dict.fromkeys(chains, "")
    shortened = True
    while shortened:
        shortened = False
        ours = {*chains, *(node for links in chains.values() for link in links for node in link.nodes)}
        for conv, links in chains.items():
            for index in reversed(range(len(links))):
                if reason := _needed_elsewhere(links[index], ours):
                    chains[conv], reasons[conv], shortened = links[index + 1 :], reason, True
                    break
    return ((conv, links, reasons[conv]) for conv, links in chains.items())


def _needed_elsewhere(link: Link, ours: set[ir.Node]) -> str:
    for value in (output for node in link.nodes for output in node.outputs):
        if value.is_graph_output():
            return f"{name(value)!r} is an output, so the nodes that make it must stay"
        for reader, slot in value.uses():
            is_measure = (
                value is link.output and is_op(reader, "Shape", "Size") and reader.graph is value.graph
            )
            if not is_measure and (reader not in ours or (slot and is_op(reader, *_CONVS))):
                return f"{_title(reader)} also reads {name(value)!r}, so the nodes that make it must stay"
    return ""


def _title(node: ir.Node) -> str:
    return f"{node.op_type} {name(node)!r}"
