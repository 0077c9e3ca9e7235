"""Nodes and functions that no output depends on."""

from collections.abc import Iterator

import onnx_ir as ir

from mowork.engine import Edit
from mowork.graph import Snapshot, bodies, reachable
from mowork.graph.topology import producers, take_upstream


def uncalled_functions(model: Snapshot) -> list[ir.Function]:
    called = {node.op_identifier() for node in model.nodes()} if model.model.functions else set()
    return [function for key, function in model.model.functions.items() if key not in called]


def live_nodes(model: Snapshot, uncalled: list[ir.Function]) -> set[ir.Node]:
    skipped = {function.graph for function in uncalled}
    outermost = [graph for graph in model.graphs if graph not in model.owners and graph not in skipped]
    return set(reachable(_roots(outermost), lambda node: producers(node.inputs) + _roots(bodies(node))))


def _roots(graphs: list[ir.Graph]) -> list[ir.Node]:
    """The nodes that give outputs, and those that give nothing, which are there for a side effect."""
    effects = [node for graph in graphs for node in graph if not any(value.name for value in node.outputs)]
    return producers(value for graph in graphs for value in graph.outputs) + effects


def dead_ends(model: Snapshot, live: set[ir.Node], uncalled: list[ir.Function]) -> Iterator[Edit]:
    """One site for each node that nothing reads, with the dead nodes that lead to it."""
    dead = {node for node in model.nodes() if node not in live}
    dead.difference_update(node for function in uncalled for node in function)
    for last in model.nodes() if dead else ():
        owner = model.owners.get(last.graph)
        if last not in dead or (owner and owner not in live) or any(value.uses() for value in last.outputs):
            continue
        yield Edit(take_upstream(last, dead), note="it reaches no output")
