"""The graph to draw: one model, or the two models laid over each other."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from mowork.draw.ids import DiffIds
from mowork.graph import is_op, reads
from mowork.graph.topology import bodies
from mowork.graph.traits import MEASURING
from mowork.runtime import check_stop


@dataclass(eq=False, slots=True, kw_only=True)
class InBothModels:
    """What something is in each model, or None. A dict for each would keep the garbage collector busy."""

    before: Any = None
    after: Any = None

    @property
    def sides(self) -> dict[str, Any]:
        """Only those that have it."""
        if self.before is None:
            return {"after": self.after}
        return {"before": self.before} if self.after is None else {"after": self.after, "before": self.before}

    @property
    def latest(self) -> Any:
        return self.before if self.after is None else self.after


@dataclass(eq=False, slots=True)
class Item(InBothModels):
    """A node, an input, an output or a changed opset."""

    id: str
    kind: str
    mark: str = ""
    incoming: list[Edge] = field(default_factory=list)
    outgoing: list[Edge] = field(default_factory=list)
    bodies: tuple[tuple[str, Overlay], ...] = ()
    holds_changes: bool = False
    holds_data: bool = False
    """Whether it depends on an input's values, and not only on sizes and constants."""

    @property
    def name(self) -> str:
        return self.id.partition(":")[2]

    @property
    def differs(self) -> bool:
        """Whether it has a mark, or something in its bodies has."""
        return bool(self.mark) or self.holds_changes


@dataclass(eq=False, slots=True)
class Edge(InBothModels):
    """A tensor, on its way to one reader."""

    source: Item
    target: Item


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
        opsets = [Item(key, "opset", "changed") for key in self.ids.opsets]
        for item in opsets:
            for side in self.sides:
                setattr(item, side, self.ids.opsets[item.id][side])
        return Overlay(opsets + self._join({side: self.ids.models[side].graph for side in self.sides}).items)

    def _join(self, graphs: Mapping[str, ir.Graph]) -> Overlay:
        fed = {side: [v for v in graph.inputs if not v.is_initializer()] for side, graph in graphs.items()}
        inputs = self._items("input", fed)
        nodes = [item for item in self._items("node", graphs) if not self._is_inlined(item)]
        outputs = self._items("output", {side: graph.outputs for side, graph in graphs.items()})
        for side, sources in self._sources.items():
            for item in inputs + nodes:
                if (part := getattr(item, side)) is not None:
                    for value in part.outputs if item.kind == "node" else [part]:
                        sources[value] = item
        for item in nodes + outputs:
            check_stop()
            self._connect(item, graphs)
        ordered = _in_order(inputs + nodes + outputs)
        for item in ordered:
            reads_data = any(edge.source.holds_data for edge in item.incoming)
            reads_size = reads_data and item.kind == "node" and is_op(item.latest, *MEASURING)
            item.holds_data = item.kind == "input" or (reads_data and not reads_size)
        has_functions = any(model.model.functions for model in self.ids.models.values())
        for item in nodes:
            if has_functions or any(map(bodies, item.sides.values())):
                item.bodies = tuple(self._bodies(item))
                inner = (member for _, body in item.bodies for member in body.items)
                item.holds_changes = any(member.differs for member in inner)
        return Overlay(ordered)

    def _items(self, kind: str, parts: Mapping[str, Iterable[Any]]) -> list[Item]:
        by_id: dict[str, Item] = {}
        for side in reversed(list(parts)):
            for part in parts[side]:
                if (key := self.ids.of(kind, side, part)) not in by_id:
                    by_id[key] = Item(key, kind)
                setattr(by_id[key], side, part)
        for item in by_id.values():
            if len(item.sides) == len(self.sides):
                item.mark = self.ids.mark(item.id)
            # A node that entered or left a body has a partner, but not in this graph.
            elif item.before is None:
                item.mark = "added"
            else:
                item.id, item.mark = f"old-{kind}:{item.before.name}", "removed"
        return list(by_id.values())

    def _is_inlined(self, item: Item) -> bool:
        """A Constant is shown inside the boxes that read it."""
        if not is_op(item.latest, "Constant"):
            return False
        for side, node in item.sides.items():
            value = node.outputs[0]
            if value.is_graph_output() or not value.uses() or self.ids.models[side].tensor(value) is None:
                return False
        return True

    def _connect(self, item: Item, graphs: Mapping[str, ir.Graph]) -> None:
        edges: dict[tuple[Item, int | None, int], Edge] = {}
        for side, part in item.sides.items():
            uses: dict[ir.Value, int] = {}
            for value in reads(part) if item.kind == "node" else [part]:
                if (source := self._sources[side].get(value)) is not None:
                    uses[value] = uses.get(value, 0) + 1
                    key = (source, value.index(), uses[value])
                    if key not in edges:
                        edges[key] = Edge(source, item)
                        item.incoming.append(edges[key])
                        if value.graph is graphs[side]:
                            source.outgoing.append(edges[key])
                    setattr(edges[key], side, value)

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
        stack, next_edge = [end], [0]
        while stack:
            incoming, at = stack[-1].incoming, next_edge[-1]
            next_edge[-1] += 1
            if at == len(incoming):
                next_edge.pop()
                ordered.append(stack.pop())
            elif (source := incoming[at].source) in waiting:
                waiting.remove(source)
                stack.append(source)
                next_edge.append(0)
    return ordered
