"""How nodes connect, counting what Loop and If bodies capture from outside."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeVar

import onnx_ir as ir

from mowork.errors import MoworkError, listed

if TYPE_CHECKING:
    import networkx as nx

Item = TypeVar("Item")
_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS


def bodies(node: ir.Node) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    for attribute in node.attributes.data.values():  # The plain dict is several times quicker.
        kind = attribute.type
        if (kind is _GRAPH or kind is _GRAPHS) and not attribute.is_ref():
            found += [attribute.value] if kind is _GRAPH else attribute.value
    return found


def walk(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """Each node, followed by the nodes in its bodies."""
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from walk(body)


def reads(node: ir.Node) -> list[ir.Value]:
    """The node's inputs, then the outer values that its bodies capture."""
    found = [value for value in node.inputs if value is not None]
    for body in bodies(node):
        inner = [value for member in body for value in reads(member)]
        found += dict.fromkeys(value for value in inner if value.graph is not body)
    return found


def enclosing(owners: Mapping[ir.Graph | None, ir.Node], node: ir.Node) -> list[ir.Graph | None]:
    """The graphs whose tensors the node can read: its own, then those around it."""
    graphs = [node.graph]
    while graphs[-1] in owners:
        graphs.append(owners[graphs[-1]].graph)
    return graphs


def producers(values: Iterable[ir.Value | None]) -> list[ir.Node]:
    return [node for value in values if value is not None and (node := value.producer()) is not None]


def reachable(starts: Iterable[Item], following: Callable[[Item], Iterable[Item]]) -> Iterator[Item]:
    """`starts` and all that follows from them, breadth first and each once.

    networkx would first need the whole graph converted, which takes longer than a toggle should.
    """
    queue = list(dict.fromkeys(starts))
    seen = set(queue)
    for item in queue:
        yield item
        for other in following(item):
            if other not in seen:
                seen.add(other)
                queue.append(other)


def upstream(values: Iterable[ir.Value], stop: Callable[[ir.Value], bool] = lambda _: False) -> set[ir.Node]:
    """The nodes that compute `values`, going back no further than the values where `stop` holds."""
    return set(reachable(producers(values), lambda node: producers(v for v in reads(node) if not stop(v))))


def take_upstream(last: ir.Node, pool: set[ir.Node]) -> list[ir.Node]:
    """The nodes of `pool` that lead to `last` within it, then `last`. They are removed from `pool`."""
    nodes = list(reachable([last], lambda node: filter(pool.__contains__, producers(reads(node)))))
    pool.difference_update(nodes)
    return nodes[::-1]


def downstream(graph: Iterable[ir.Node], tensors: Iterable[str]) -> list[str]:
    """The names of the graph's tensors that are computed from `tensors`, in order."""
    reached: set[str | None] = set(tensors)
    found: list[str] = []
    for node in graph if reached else ():
        if any(value.name in reached for value in reads(node)):
            found += [value.name for value in node.outputs if value.name]
            reached.update(value.name for value in node.outputs)
    return found


def to_networkx(graph: ir.Graph) -> nx.DiGraph[str]:
    """The graph's own nodes by name, with `op_type`. An edge lists the `tensors` that it carries."""
    import networkx as nx  # A tenth of a second that most commands never need.

    result: nx.DiGraph[str] = nx.DiGraph()
    result.add_nodes_from((name(node), {"op_type": node.op_type}) for node in graph)
    for node in graph:
        for value in dict.fromkeys(reads(node)):
            source = value.producer()
            if source is not None and source.graph is graph:
                result.add_edge(name(source), name(node))
                result.edges[name(source), name(node)].setdefault("tensors", []).append(value.name)
    return result


def name(item: ir.Node | ir.Value) -> str:
    """The name of a node or tensor. In a snapshot, each has one of its own."""
    return item.name or ""


def sort(graph: ir.Graph) -> None:
    """Put each node after those that it reads, or say why that cannot be done."""
    if _first_undefined(graph, set()) is None:
        return
    try:
        graph.sort()
    except ValueError as error:
        raise MoworkError(
            f"the graph has a cycle: {listed(_cycle(graph), 8)} feed each other. "
            "ONNX graphs cannot; a repeated computation belongs in a Loop."
        ) from error
    if unknown := _first_undefined(graph, set()):
        raise MoworkError(f"{unknown}, which nothing in scope produces.")


def _first_undefined(graph: ir.Graph, known: set[ir.Value]) -> str | None:
    own = [*graph.inputs, *graph.initializers.values()]
    known.update(own)
    for node in graph:
        for value in node.inputs:
            if value is not None and value not in known:
                return f"node {node.name!r} reads the tensor {value.name!r}"
        for body in bodies(node):
            if unknown := _first_undefined(body, known):
                return unknown
        own += node.outputs
        known.update(node.outputs)
    missing = [value.name for value in graph.outputs if value not in known]
    known.difference_update(own)
    return f"a graph has the output {missing[0]!r}" if missing else None


def _cycle(graph: ir.Graph) -> list[str]:
    import networkx as nx

    for scope in [graph, *(body for node in walk(graph) for body in bodies(node))]:
        edges = to_networkx(scope)
        if not nx.is_directed_acyclic_graph(edges):
            return [repr(edge[0]) for edge in nx.find_cycle(edges)]
    return ["its nodes"]
