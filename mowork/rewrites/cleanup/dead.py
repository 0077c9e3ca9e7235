"""Nodes and functions that no output depends on."""

from collections.abc import Iterator

import onnx_ir as ir

from mowork.engine import Edit
from mowork.graph import Snapshot
from mowork.graph.topology import reads


def uncalled_functions(model: Snapshot) -> list[ir.Function]:
    called = {node.op_identifier() for node in model.nodes()} if model.model.functions else set()
    return [function for key, function in model.model.functions.items() if key not in called]


def live_nodes(model: Snapshot, uncalled: list[ir.Function]) -> set[ir.Node]:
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


def dead_ends(model: Snapshot, live: set[ir.Node], uncalled: list[ir.Function]) -> Iterator[Edit]:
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
