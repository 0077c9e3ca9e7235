"""Find each first Conv, and the chain of operations before it that may be changed."""

from collections.abc import Iterator, Mapping

import onnx_ir as ir

from mowork.graph import ARITHMETIC, Snapshot, is_op, name
from mowork.graph.inputs import uses_downstream
from mowork.graph.traits import MEASURING
from mowork.rewrites.fold_preprocessing.convolution import input_channels, kernel_shape, not_constant
from mowork.rewrites.fold_preprocessing.operations import ChainOp, can_fold, read_op
from mowork.rewrites.reasons import title

_CONVS = ("Conv", "ConvTranspose")
_ENDS = (*_CONVS, "ConvInteger", "QLinearConv", "Gemm", "MatMul", *MEASURING)


def first_convs(model: Snapshot) -> list[ir.Node]:
    """The Convs that an input reaches before any other layer. One in a function may have other callers."""

    def passes(node: ir.Node, slot: int) -> bool:
        return not is_op(node, *_ENDS) and node.op_identifier() not in model.model.functions

    uses = uses_downstream(model, model.inputs, passes) if model.nodes(*_CONVS) else ()
    return list(dict.fromkeys(node for node, slot in uses if slot == 0 and is_op(node, *_CONVS)))


def chain_before(model: Snapshot, conv: ir.Node) -> tuple[list[ChainOp], str]:
    """The operations before `conv`, in the order they run; and why they go back no further, if worth saying."""
    if model.function_of(conv):
        return [], "it is in a function, whose other callers would change too"
    if (kernel := kernel_shape(model, conv)) is None:
        return [], "the shape of its weights is not known"
    channels = input_channels(conv, kernel)
    chain: list[ChainOp] = []
    value, axis, stop = conv.inputs[0], 1, ""
    while value is not None and (node := value.producer()) is not None:
        if node.graph is not conv.graph:
            stop = f"it is in a body, and {title(node)} is outside"
            break
        if (op := read_op(model, node, axis, len(kernel), channels)) is None:
            stop = _why_chain_ends(model, node)
            break
        if op.is_arithmetic and (fixed := [k.nodes[0] for k in chain if k.kind == "nonlinear"]):
            stop = f"{title(node)} cannot move past {title(fixed[0])}, which would then give other values"
            break
        chain.append(op)
        value, axis = op.source, op.axis
    chain.reverse()
    while can_fold(chain) and (reshaping := _first_reshaping(model, chain, len(kernel), channels)):
        stop = f"{title(reshaping.nodes[-1])} changes the shape of the tensor"
        chain = chain[chain.index(reshaping) + 1 :]
    return chain, stop


def _why_chain_ends(model: Snapshot, node: ir.Node) -> str:
    if not is_op(node, *ARITHMETIC):
        return ""
    for operand in node.inputs:
        if operand is not None and model.is_overridable(operand):
            return not_constant(model, operand)
    return f"{title(node)} before it is not a shift by a constant, nor a scaling by one for each channel"


def _first_reshaping(model: Snapshot, chain: list[ChainOp], rank: int, channels: int) -> ChainOp | None:
    """The first operation that also broadcasts the tensor or drops channels, which folding it would undo."""
    known = model.shape(chain[0].source)
    shape = [None] * rank if known is None else list(known)
    if len(shape) != rank:
        return chain[0]
    for op in chain:
        if op.can_fold and isinstance(count := shape[op.axis], int) and count != channels:
            return op
        if op.is_arithmetic and any(old == 1 != new for old, new in zip(shape, op.array.shape, strict=True)):
            return op
        if op.kind == "transpose":
            shape = [shape[axis] for axis in op.array]
    return None


def unshared_tails(chains: Mapping[ir.Node, list[ChainOp]]) -> Iterator[tuple[ir.Node, list[ChainOp], str]]:
    """For each Conv, the operations after the last one whose result another node needs; and the reason."""
    chains, reasons = dict(chains), dict.fromkeys(chains, "")
    shortened = True
    while shortened:
        shortened = False
        folding = {*chains, *(node for chain in chains.values() for op in chain for node in op.nodes)}
        for conv, chain in chains.items():
            for index in reversed(range(len(chain))):
                if reason := _needed_elsewhere(chain[index], folding):
                    chains[conv], reasons[conv], shortened = chain[index + 1 :], reason, True
                    break
    return ((conv, chain, reasons[conv]) for conv, chain in chains.items())


def _needed_elsewhere(op: ChainOp, folding: set[ir.Node]) -> str:
    for value in (output for node in op.nodes for output in node.outputs):
        if value.is_graph_output():
            return f"{name(value)!r} is an output, so the nodes that make it must stay"
        for reader, slot in value.uses():
            if value is op.output and is_op(reader, *MEASURING) and reader.graph is value.graph:
                continue
            if reader not in folding or (slot and is_op(reader, *_CONVS)):
                return f"{title(reader)} also reads {name(value)!r}, so the nodes that make it must stay"
    return ""
