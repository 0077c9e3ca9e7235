"""Unique names. Once every node and tensor has one, a name is an identity that survives cloning."""

from collections.abc import Iterable

import onnx_ir as ir

from mowork.graph.topology import name


class Names:
    """Hands out names that are not taken."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self._counts: dict[str, int] = {}

    def fresh(self, wish: str) -> str:
        candidate = wish
        while candidate in self.taken:
            self._counts[wish] = self._counts.get(wish, 1) + 1
            candidate = f"{wish}_{self._counts[wish]}"
        self.taken.add(candidate)
        return candidate


def make_unique(graphs: list[ir.Graph]) -> None:
    """Rename repeats. The first graph's interface, being first, keeps its names."""
    _rename_repeats([node for graph in graphs for node in graph])
    _rename_repeats([value for graph in graphs for value in defined(graph)])


def defined(graph: ir.Graph) -> list[ir.Value]:
    """The graph's own tensors. Optional outputs that were left out have no name, and are not among them."""
    outputs = [value for node in graph for value in node.outputs if value.name]
    return list(dict.fromkeys([*graph.inputs, *graph.initializers.values(), *outputs]))


def _rename_repeats(items: list[ir.Node | ir.Value]) -> None:
    names, seen = Names(map(name, items)), {""}
    for item in items:
        if name(item) in seen:
            item.name = names.fresh(name(item) or getattr(item, "op_type", "tensor"))
        seen.add(name(item))
