"""What each kind of box says."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mowork.draw import operators
from mowork.draw.flow import Flow, Item
from mowork.draw.pages import Page, PageTree
from mowork.draw.palette import family
from mowork.draw.wording import counted, rounded, shape_text, shorten, text_width
from mowork.graph.topology import name

TITLE_SIZE, ROW_SIZE = 12, 10
HEADER, ROW, PADDING = 24, 15, 9
MOST_WEIGHTS = 6
WEIGHTED = ("layer", "normalization")
"""Families whose weights are told by their shapes, however small."""
SHADOW = 4
"""How far the second card shows behind a group."""


class Row(NamedTuple):
    """A line in a box. A click on it inspects its `tensor` or opens its `page`."""

    label: str
    text: str
    colour: str = "text"
    tensor: str | None = None
    page: Page | None = None

    @property
    def indent(self) -> float:
        return text_width(self.label, ROW_SIZE, True) + 5 if self.label else 0


@dataclass
class Card:
    title: str
    tooltip: str
    rows: list[Row] = field(default_factory=list)
    family: str = "other"
    blend: list[tuple[str, int]] = field(default_factory=list)
    """For a group: how many of its nodes are of each family."""

    def size(self) -> tuple[int, int]:
        widths = [row.indent + text_width(row.text, ROW_SIZE) for row in self.rows]
        width = max(44, text_width(self.title, TITLE_SIZE, True) + 14 * bool(self.blend), *widths)
        height = HEADER + ROW * len(self.rows) + 6 * bool(self.rows) + 9 * bool(self.blend)
        behind = SHADOW * bool(self.blend)
        return round(width) + 2 * PADDING + behind, height + behind


def item_card(tree: PageTree, item: Item, side: str) -> Card:
    model, part = tree.pairing.models[side], item.sides[side]
    if item.kind != "node":
        return _end_card(tree, item, side)

    rows = []
    for index, value in enumerate(part.inputs):
        if value is not None and (tensor := model.weight(value)) is not None:
            values = operators.few_values(tensor, 0 if family(part.op_type) in WEIGHTED else 5)
            text = f"= {shorten(values, 36)}" if values else f"⟨{shape_text(tensor.shape.numpy())}⟩"
            slot = operators.slot(model, part, index)
            rows.append(Row(slot, text, tensor=tree.pairing.tensor_id(side, value)))
    if len(rows) > MOST_WEIGHTS:
        rows[MOST_WEIGHTS - 1 :] = [Row("", f"and {len(rows) - MOST_WEIGHTS + 1:,} more", "faint")]
    changed = item.mark == "changed" and side == "after"
    details = tree.pairing.details.get(item.name, [])[:2] if changed else []
    if text := operators.glance(part, told=[detail.partition(":")[0] for detail in details]):
        rows.append(Row("", shorten(text, 40), "faint"))
    rows += [Row("", shorten(detail, 48), "changed") for detail in details]
    for label, body in item.bodies[:MOST_WEIGHTS]:
        count = sum(member.kind == "node" and side in member.sides for member in body.items)
        rows.append(Row(shorten(label), f"{counted(count, 'node')} ›", "accent", page=tree.bodies[body]))
    colour = "control" if item.bodies else family(part.op_type)
    return Card(shorten(operators.label(part)), name(part), rows, colour)


def _end_card(tree: PageTree, item: Item, side: str) -> Card:
    def described(side: str) -> str:
        return shorten(operators.type_text(tree.pairing.models[side], item.sides[side], 16), 48)

    rows = [Row("", text, "faint")] if (text := described(side)) else []
    if item.mark == "changed" and side == "after" and "before" in item.sides:
        rows.append(Row("", f"was {described('before')}", "changed"))
    return Card(shorten(name(item.sides[side])), name(item.sides[side]), rows)


def group_card(tree: PageTree, group: Page, side: str) -> Card:
    model = tree.pairing.models[side]
    nodes = [item.sides[side] for item in within(group.items) if item.kind == "node" and side in item.sides]
    read = {value for node in nodes for value in node.inputs if value is not None}
    parameters = sum(tensor.size for value in read if (tensor := model.weight(value)) is not None)
    counts = Counter(operators.label(node) for node in nodes)
    size = counted(len(nodes), "node") if nodes else f"{len(group.items):,} inputs and outputs"
    rows = [Row("", size + f" · {rounded(parameters)} parameters" * (parameters >= 100))]
    # The operators that do the work say more than the commonest, which are often Cast and Unsqueeze.
    rank = {"control": -2, "layer": -1, "shape": 1, "type": 1}
    telling = sorted(counts, key=lambda op: (rank.get(family(op), 0), -counts[op]))
    if telling:
        text = ", ".join(f"{counts[op]:,} {shorten(op, 18)}" for op in telling[:3])
        rows.append(Row("", text + ", …" * (len(telling) > 3), "faint"))
    blend = sorted(Counter(family(node.op_type) for node in nodes).items()) or [("other", 1)]
    return Card(shorten(group.title, 48), group.title, rows, blend=blend)


def within(items: list[Item]) -> Iterator[Item]:
    """The items, and all in their bodies. A function counts once."""
    waiting, seen = [items], set[Flow]()
    while waiting:
        for item in waiting.pop():
            yield item
            for _, body in item.bodies:
                if body not in seen:
                    seen.add(body)
                    waiting.append(body.items)
