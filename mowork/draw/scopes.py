"""The modules that nodes belong to, read from their names."""

from collections.abc import Iterable, Mapping

from mowork.draw.overlay import Item
from mowork.graph.scopes import Scope, scope_in_name

Scopes = Mapping[Item, Scope]


def find_scopes(items: list[Item]) -> Scopes:
    """Converters add helpers with bare names, such as Shape__129: those join the module that they serve.

    So does a weight's DequantizeLinear, which is named after the weight.
    """
    nodes = [item for item in items if item.kind == "node"]
    nodes = [item for item in nodes if item.incoming or item.latest.op_type != "DequantizeLinear"]
    scopes = {item: scope for item in nodes if (scope := scope_in_name(item.latest)) is not None}
    if scopes:
        for item in reversed(items):
            _inherit_scope(item, (edge.target for edge in item.outgoing), scopes)
        for item in items:
            _inherit_scope(item, (edge.source for edge in item.incoming), scopes)
    return {item: scopes.get(item, ()) for item in items}


def common(scopes: Iterable[Scope]) -> Scope:
    distinct = set(scopes)
    first, last = min(distinct, default=()), max(distinct, default=())
    differ = (depth for depth, (a, b) in enumerate(zip(first, last, strict=False)) if a != b)
    return first[: next(differ, len(first))]


def _inherit_scope(item: Item, neighbours: Iterable[Item], scopes: dict[Item, Scope]) -> None:
    if item.kind == "node" and item not in scopes:
        shared = common(scopes[other] for other in neighbours if other in scopes)
        if shared:
            scopes[item] = shared
