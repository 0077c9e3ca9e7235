"""Nodes, and pairs of Transposes, that leave their input unchanged."""

from collections.abc import Iterator

import onnx_ir as ir

from mowork.engine import Edit, Refusal, op
from mowork.graph import Snapshot, has_references, is_op
from mowork.graph.protos import declared_shape
from mowork.graph.traits import draws_randomly
from mowork.rewrites.reasons import read_elsewhere, setting


def no_ops(model: Snapshot, live: set[ir.Node]) -> Iterator[Edit | Refusal]:
    source: dict[ir.Value, ir.Value] = {}
    renamed: set[ir.Value] = set()
    for node in model.nodes("Identity", "Dropout", "Cast", "Concat", "Transpose"):
        x = node.inputs[0] if node in live and node.inputs else None
        if x is None or has_references(node):
            continue
        y = node.outputs[0]
        if node.op_type == "Transpose" and (pair := _transpose_pair(x, node)):
            yield pair
        elif node.op_type == "Dropout" and (reason := _why_dropout_stays(model, node)):
            yield Refusal(node, reason)
        elif _is_copy(model, x, node):
            origin = source.get(x, x)
            free = origin.producer() and origin.graph is node.graph and not origin.is_graph_output()
            if node.op_type == "Identity" and y.is_graph_output() and (not free or origin in renamed):
                yield Refusal(node, "an output needs a name of its own, which this Identity gives it")
                continue
            if y.is_graph_output() and free and read_elsewhere(x, node) and _states_unproven_sizes(model, y):
                reason = "the output states fixed sizes that the tensor's other readers cannot rely on"
                yield Refusal(node, reason)
                continue
            source[y] = origin
            renamed.update([origin] if y.is_graph_output() else [])
            yield Edit(node, x)


def _is_copy(model: Snapshot, x: ir.Value, node: ir.Node) -> bool:
    if node.op_type == "Cast":  # Inside a function, the type of x can differ from call to call.
        return model.function_of(node) is None and model.dtype(x) == setting(node, "to")
    if node.op_type == "Transpose":
        return _keeps_order(setting(node, "perm"))
    return node.op_type != "Concat" or len(node.inputs) == 1


def _states_unproven_sizes(model: Snapshot, output: ir.Value) -> bool:
    """Runtimes ignore a stale shape on an output, but would fold it into a Shape that reads the same tensor."""
    stated = {axis: size for axis, size in enumerate(declared_shape(output) or ()) if isinstance(size, int)}
    return bool(stated) and not stated.items() <= set(enumerate(model.shape(output) or ()))


def _why_dropout_stays(model: Snapshot, node: ir.Node) -> str:
    if draws_randomly(model, node) or (model.opset(node) < 7 and not setting(node, "is_test")):
        return "this Dropout is in training mode, or can be switched to it"
    if any(mask.uses() or mask.is_graph_output() for mask in node.outputs[1:]):
        return "this Dropout's mask is needed"
    return ""


def _transpose_pair(x: ir.Value, second: ir.Node) -> Edit | None:
    first = x.producer()
    if first is None or not is_op(first, "Transpose") or has_references(first) or first.inputs[0] is None:
        return None
    # Without `perm`, a Transpose reverses the axes.
    inner, outer = setting(first, "perm"), setting(second, "perm")
    reverse = range(len(inner or outer or ()))[::-1]
    if not sorted(inner or reverse) == sorted(outer or reverse) == sorted(reverse):
        return None
    order = [(inner or reverse)[axis] for axis in outer or reverse]
    if _keeps_order(order):
        return Edit([first, second], first.inputs[0])
    if read_elsewhere(x, second):
        return None
    return Edit([first, second], op("Transpose", first.inputs[0], perm=order))


def _keeps_order(axes: list[int] | None) -> bool:
    return axes is not None and list(axes) == list(range(len(axes)))
