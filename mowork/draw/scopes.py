"""The modules that nodes belong to, read from their names."""

import re
from collections.abc import Iterable, Mapping

from mowork.draw.overlay import Item

Scope = tuple[str, ...]
Scopes = Mapping[Item, Scope]


def find_scopes(items: list[Item]) -> Scopes:
    """Converters add helpers with bare names, such as Shape__129: those join the module that they serve."""
    nodes = (item for item in items if item.kind == "node")
    scopes = {item: scope for item in nodes if (scope := _scope_in_name(item)) is not None}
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


def _scope_in_name(item: Item) -> Scope | None:
    # PyTorch's newer exporter writes ": Net/layer1: Sequential/conv: aten.conv2d" here.
    if namespace := item.latest.metadata_props.get("namespace"):
        return tuple(filter(None, (part.partition(":")[0] for part in namespace.split("/")[:-1])))
    # TFLite joins the names of fused operators, and tf2onnx prefixes the nodes that it copies.
    own = re.sub(r"^copy__\d+/", "", item.name.partition(";")[0])
    for separator in "/.":
        if separator in own:
            return tuple(filter(None, own.split(separator)[:-1]))
    return None


def _inherit_scope(item: Item, neighbours: Iterable[Item], scopes: dict[Item, Scope]) -> None:
    if item.kind == "node" and item not in scopes:
        shared = common(scopes[other] for other in neighbours if other in scopes)
        if shared:
            scopes[item] = shared
