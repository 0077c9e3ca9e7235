from collections.abc import Iterator
from typing import Annotated

import onnx_ir as ir

from mowork.engine import Change, Constant, Edit, Option, Refusal, op, rewrite
from mowork.graph import Snapshot
from mowork.graph.snapshot import is_op
from mowork.graph.topology import name, reads
from mowork.graph.traits import draws_randomly
from mowork.rewrites.reasons import OVERRIDABLE, condensed, has_references, read_elsewhere, setting

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
cleanup (float[N, 3, 4] x) => (float[N, 3, 4] y) {
    turned = Transpose<perm = [0, 2, 1]>(x)
    back = Transpose<perm = [0, 2, 1]>(turned)
    same = Identity(back)
    unread = Neg(x)
    y = Relu(same)
}"""

_FREEZE = Option("Make constants of the initializers that are also inputs. Callers can no longer feed them.")


@rewrite(nothing="every node and weight in this model is needed", example=EXAMPLE, repeat=True)
def cleanup(model: Snapshot, freeze_inputs: Annotated[bool, _FREEZE] = False) -> Iterator[Edit | Refusal]:
    """Identity(x) = x, Transpose⁻¹(Transpose(x)) = x, and what reaches no output can go

    Always valid, and exact. Dropout outside training, a Cast to the type that x already has and a Concat
    of one tensor are identities too. An Identity stays where it gives an output a name of its own.
    """
    called = {node.op_identifier() for node in model.nodes()}
    uncalled = [function for key, function in model.model.functions.items() if key not in called]
    for function in uncalled:
        yield Edit(list(function), dict.fromkeys(function.outputs), site=f"function {function.name}")
    live = _live_nodes(model, uncalled)
    yield from _dead_ends(model, live, uncalled)
    found = [*_initializers(model, freeze_inputs), *_detours(model, live)]
    yield from (item for item in found if isinstance(item, Edit))
    yield from condensed(item for item in found if isinstance(item, Refusal))


def _live_nodes(model: Snapshot, uncalled: list[ir.Function]) -> set[ir.Node]:
    live: set[ir.Node] = set()
    waiting: list[ir.Node | None] = []

    def enter(graph: ir.Graph) -> None:
        waiting.extend(value.producer() for value in graph.outputs)
        # A node without outputs is there for some effect that ONNX cannot express.
        waiting.extend(node for node in graph if not any(value.name for value in node.outputs))

    owned: dict[ir.Node, list[ir.Graph]] = {}
    for graph in model.graphs:
        if graph in model.owners:
            owned.setdefault(model.owners[graph], []).append(graph)
        elif all(graph is not function.graph for function in uncalled):
            enter(graph)
    while waiting:
        node = waiting.pop()
        if node is not None and node not in live:
            live.add(node)
            waiting += [value.producer() for value in node.inputs if value is not None]
            for body in owned.get(node, ()):
                enter(body)
    return live


def _dead_ends(model: Snapshot, live: set[ir.Node], uncalled: list[ir.Function]) -> Iterator[Edit]:
    """One site for each node that nothing reads, with the dead nodes that lead to it."""
    dead = {node for node in model.nodes() if node not in live}
    dead.difference_update(node for function in uncalled for node in function)
    for last in model.nodes() if dead else ():
        owner = model.owners.get(last.graph)
        if last not in dead or (owner and owner not in live) or any(value.uses() for value in last.outputs):
            continue
        branch = [last]
        for node in branch:
            for source in (value.producer() for value in reads(node)):
                if source in dead:
                    dead.remove(source)
                    branch.append(source)
        yield Edit(branch[::-1], note="it reaches no output")


def _initializers(model: Snapshot, freeze: bool) -> Iterator[Edit | Refusal]:
    unused = []
    for value in (value for graph in model.graphs for value in graph.initializers.values()):
        used = value.is_graph_output() or bool(value.uses())
        if not model.is_overridable(value):
            unused += [] if used else [value]
        elif value.graph is not model.graph or value.const_value is None:
            continue  # A body's inputs go by position.
        elif freeze:
            yield _frozen(value, value.const_value) if used else Edit([], {value: None})
        else:
            yield Refusal([], f"this initializer is {OVERRIDABLE}", site=name(value))
    if unused := [value for value in unused if value.graph is model.graph or not value.is_graph_input()]:
        yield Edit([], dict.fromkeys(unused), site="unused initializers", note=f"{len(unused)} in all")


def _frozen(value: ir.Value, default: ir.TensorProtocol) -> Edit:
    key = name(value)
    change = Change(
        f"{key} is frozen, so the value fed for it is not used", expect=lambda _: {key: default.numpy()}
    )
    return Edit([], {value: Constant(default)}, change=change)


def _detours(model: Snapshot, live: set[ir.Node]) -> Iterator[Edit | Refusal]:
    """Nodes, and pairs of Transposes, whose result is there already."""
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
        elif _copies(model, x, node):
            origin = source.get(x, x)
            free = origin.producer() and origin.graph is node.graph and not origin.is_graph_output()
            if node.op_type == "Identity" and y.is_graph_output() and (not free or origin in renamed):
                yield Refusal(node, "an output needs a name of its own, which this Identity gives it")
                continue
            source[y] = origin
            renamed.update([origin] if y.is_graph_output() else [])
            yield Edit(node, x)


def _copies(model: Snapshot, x: ir.Value, node: ir.Node) -> bool:
    if node.op_type == "Cast":  # Inside a function, the type of x can differ from call to call.
        return model.function_of(node) is None and model.dtype(x) == setting(node, "to")
    if node.op_type == "Transpose":
        return _keeps_order(setting(node, "perm"))
    return node.op_type != "Concat" or len(node.inputs) == 1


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
