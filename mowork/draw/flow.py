"""The graph to draw: one model, or the two models laid over each other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import onnx_ir as ir

from mowork.draw.pairing import Pairing
from mowork.graph.snapshot import is_op
from mowork.graph.topology import name, reads


@dataclass(eq=False, slots=True)
class Item:
    """A node, or one of a graph's inputs or outputs. `sides` holds its ir.Node or ir.Value in each model."""

    id: str
    kind: str
    sides: dict[str, Any]
    mark: str = ""
    incoming: list[Edge] = field(default_factory=list)
    outgoing: list[Edge] = field(default_factory=list)
    bodies: list[tuple[str, Flow]] = field(default_factory=list)
    holds_changes: bool = False

    @property
    def name(self) -> str:
        return self.id.partition(":")[2]

    @property
    def latest(self) -> Any:
        return self.sides["after" if "after" in self.sides else "before"]


@dataclass(eq=False, slots=True)
class Edge:
    source: Item
    target: Item
    sides: dict[str, ir.Value]


@dataclass(eq=False)
class Flow:
    """One graph's items, each after those that it reads, with each branch kept together."""

    items: list[Item]


class Merger:
    def __init__(self, pairing: Pairing, sides: tuple[str, ...]) -> None:
        self.pairing, self.sides = pairing, sides
        self._sources: dict[str, dict[ir.Value, Item]] = {side: {} for side in sides}
        self._functions: dict[tuple[ir.Graph, ...], Flow] = {}

    def main(self) -> Flow:
        return self._flow({side: self.pairing.models[side].graph for side in self.sides}, nested=False)

    def _flow(self, graphs: Mapping[str, ir.Graph], nested: bool = True, mark: str = "") -> Flow:
        inputs = list(self._ends("input", graphs, nested, mark))
        nodes = self._nodes(graphs)
        outputs = list(self._ends("output", graphs, nested, mark))
        for item in inputs + nodes:
            for side, part in item.sides.items():
                for value in part.outputs if item.kind == "node" else [part]:
                    self._sources[side][value] = item
        for item in nodes + outputs:
            self._connect(item, graphs)
        for item in nodes:
            item.bodies = list(self._bodies(item))
            inner = (member for _, body in item.bodies for member in body.items)
            item.holds_changes = any(member.mark or member.holds_changes for member in inner)
        return Flow(_in_order(inputs + nodes + outputs))

    def _nodes(self, graphs: Mapping[str, ir.Graph]) -> list[Item]:
        items: dict[str, Item] = {}
        for side in reversed(list(graphs)):
            for node in graphs[side]:
                key, mark = self.pairing.node_id(side, node), self.pairing.mark(side, node)
                if mark != "changed" and self._is_inlined(side, node):
                    continue
                if len(self.sides) == 2 and mark in ("", "changed"):
                    partner = self.pairing.partner(side, node)
                    if partner is None or partner.graph not in graphs.values():  # It left or entered a body.
                        key, mark = (
                            (key, "added") if side == "after" else (f"old-node:{node.name}", "removed")
                        )
                if key not in items:
                    items[key] = Item(key, "node", {}, mark)
                items[key].sides[side] = node
        return list(items.values())

    def _is_inlined(self, side: str, node: ir.Node) -> bool:
        """A Constant is shown inside the boxes that read it."""
        if not is_op(node, "Constant"):
            return False
        value = node.outputs[0]
        stored = self.pairing.models[side].tensor(value) is not None
        return stored and bool(value.uses()) and not value.is_graph_output()

    def _ends(self, kind: str, graphs: Mapping[str, ir.Graph], nested: bool, mark: str) -> Iterator[Item]:
        """A body's inputs and outputs pair by position, and a model's by name."""

        def ends(graph: ir.Graph) -> list[ir.Value]:
            return (
                list(graph.outputs)
                if kind == "output"
                else [v for v in graph.inputs if not v.is_initializer()]
            )

        pairs: list[dict[str, Any]]
        if nested:
            rows = zip_longest(*map(ends, graphs.values()))
            pairs = [{side: v for side, v in zip(graphs, row, strict=True) if v is not None} for row in rows]
        else:
            named: dict[str, dict[str, ir.Value]] = {}
            for side, model in self.pairing.models.items():
                for value in ends(model.graph):
                    named.setdefault(name(value), {})[side] = value
            pairs = list(named.values())
        for pair in pairs:
            if shown := {side: value for side, value in pair.items() if side in graphs}:
                label = name(pair["after"] if "after" in pair else pair["before"])
                yield Item(f"{kind}:{label}", kind, shown, mark if nested else self._end_mark(pair))

    def _end_mark(self, pair: dict[str, ir.Value]) -> str:
        if len(pair) == 1:
            return "added" if "after" in pair else "removed"
        before, after = (
            (
                value.dtype,
                [size if isinstance(size, int) and size >= 0 else None for size in value.shape or ()],
            )
            for value in pair.values()
        )
        # An output's declared shape is only an annotation, which tools fill in and drop.
        differs = before != after if pair["after"].is_graph_input() else before[0] != after[0]
        return "changed" if differs else ""

    def _connect(self, item: Item, graphs: Mapping[str, ir.Graph]) -> None:
        edges: dict[tuple[Item, int | None, int], Edge] = {}
        for side, part in item.sides.items():
            uses: dict[ir.Value, int] = {}
            for value in reads(part) if item.kind == "node" else [part]:
                if (source := self._sources[side].get(value)) is not None:
                    uses[value] = uses.get(value, 0) + 1
                    key = (source, value.index(), uses[value])
                    if key not in edges:
                        edges[key] = Edge(source, item, {})
                        if value.graph is graphs[side]:
                            source.outgoing.append(edges[key])
                    edges[key].sides[side] = value
        item.incoming = list(edges.values())

    def _bodies(self, item: Item) -> Iterator[tuple[str, Flow]]:
        held: dict[str, dict[str, ir.Graph]] = {}
        called: dict[str, ir.Graph] = {}
        for side in self.sides:
            if (node := item.sides.get(side)) is None:
                continue
            for key, attribute in node.attributes.items():
                if isinstance(attribute.value, ir.Graph):
                    held.setdefault(key, {})[side] = attribute.value
                elif attribute.type is ir.AttributeType.GRAPHS:
                    for index, body in enumerate(attribute.value or ()):
                        held.setdefault(f"{key} {index}", {})[side] = body
            functions = self.pairing.models[side].model.functions
            if functions and node.op_identifier() in functions:
                called[side] = functions[node.op_identifier()].graph
        for key, graphs in held.items():
            yield key, self._flow(graphs, mark="" if item.mark == "changed" else item.mark)
        if called:
            identity = tuple(called.values())
            if identity not in self._functions:
                # Registered first, so that a function that calls itself is drawn once.
                self._functions[identity] = Flow([])
                self._functions[identity].items = self._flow(called).items
            yield "function", self._functions[identity]


def _in_order(items: list[Item]) -> list[Item]:
    """Depth first from the outputs. This also copes with the cycles that overlaying two models can make."""
    waiting = set(items)
    ordered = []
    for end in [item for item in items if not item.outgoing] + items:
        if end not in waiting:
            continue
        waiting.remove(end)
        stack = [(end, iter(end.incoming))]
        while stack:
            source = next((edge.source for edge in stack[-1][1] if edge.source in waiting), None)
            if source is None:
                ordered.append(stack.pop()[0])
            else:
                waiting.remove(source)
                stack.append((source, iter(source.incoming)))
    return ordered
