"""The graph to draw: one model, or the two models laid over each other."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from mowork.draw.ids import DiffIds
from mowork.graph import is_op, reads


@dataclass(eq=False, slots=True)
class Item:
    """A node, an input, an output or a changed opset. `sides` holds what it is in each model."""

    id: str
    kind: str
    sides: dict[str, Any]
    mark: str = ""
    incoming: list[Edge] = field(default_factory=list)
    outgoing: list[Edge] = field(default_factory=list)
    bodies: list[tuple[str, Overlay]] = field(default_factory=list)
    holds_changes: bool = False
    holds_data: bool = False
    """Whether it depends on an input's values, and not only on sizes and constants."""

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
class Overlay:
    """One graph's items, each after those that it reads, with each branch kept together."""

    items: list[Item]


class OverlayBuilder:
    """Joins the graphs of the given sides, and their bodies, so that parts with one id are one item."""

    def __init__(self, ids: DiffIds, sides: tuple[str, ...]) -> None:
        self.ids, self.sides = ids, sides
        self._sources: dict[str, dict[ir.Value, Item]] = {side: {} for side in sides}
        self._functions: dict[tuple[ir.Graph, ...], Overlay] = {}

    def main(self) -> Overlay:
        opsets = [
            Item(key, "opset", {side: opset[side] for side in self.sides}, "changed")
            for key, opset in self.ids.opsets.items()
        ]
        return Overlay(opsets + self._join({side: self.ids.models[side].graph for side in self.sides}).items)

    def _join(self, graphs: Mapping[str, ir.Graph]) -> Overlay:
        fed = {side: [v for v in graph.inputs if not v.is_initializer()] for side, graph in graphs.items()}
        inputs = self._items("input", fed)
        nodes = [item for item in self._items("node", graphs) if not self._is_inlined(item)]
        outputs = self._items("output", {side: graph.outputs for side, graph in graphs.items()})
        for item in inputs + nodes:
            for side, part in item.sides.items():
                for value in part.outputs if item.kind == "node" else [part]:
                    self._sources[side][value] = item
        for item in nodes + outputs:
            self._connect(item, graphs)
        ordered = _in_order(inputs + nodes + outputs)
        for item in ordered:
            reads_size = item.kind == "node" and is_op(item.latest, "Shape", "Size")
            reads_data = not reads_size and any(edge.source.holds_data for edge in item.incoming)
            item.holds_data = item.kind == "input" or reads_data
        for item in nodes:
            item.bodies = list(self._bodies(item))
            inner = (member for _, body in item.bodies for member in body.items)
            item.holds_changes = any(member.mark or member.holds_changes for member in inner)
        return Overlay(ordered)

    def _items(self, kind: str, parts: Mapping[str, Iterable[Any]]) -> list[Item]:
        by_id: dict[str, dict[str, Any]] = {}
        for side in reversed(list(parts)):
            for part in parts[side]:
                by_id.setdefault(self.ids.of(kind, side, part), {})[side] = part
        items = []
        for key, sides in by_id.items():
            if len(sides) == len(self.sides):
                items.append(Item(key, kind, sides, self.ids.mark(key)))
            elif "after" in sides:  # A node that entered or left a body has a partner, but not in this graph.
                items.append(Item(key, kind, sides, "added"))
            else:
                items.append(Item(f"old-{kind}:{sides['before'].name}", kind, sides, "removed"))
        return items

    def _is_inlined(self, item: Item) -> bool:
        """A Constant is shown inside the boxes that read it."""
        if not is_op(item.latest, "Constant"):
            return False
        values = [(self.ids.models[side], node.outputs[0]) for side, node in item.sides.items()]
        return all(
            model.tensor(v) is not None and v.uses() and not v.is_graph_output() for model, v in values
        )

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

    def _bodies(self, item: Item) -> Iterator[tuple[str, Overlay]]:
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
            functions = self.ids.models[side].model.functions
            if functions and node.op_identifier() in functions:
                called[side] = functions[node.op_identifier()].graph
        for key, graphs in held.items():
            yield key, self._join(graphs)
        if called:
            identity = tuple(called.values())
            if identity not in self._functions:
                # Registered first, so that a function that calls itself is drawn once.
                self._functions[identity] = Overlay([])
                self._functions[identity].items = self._join(called).items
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
