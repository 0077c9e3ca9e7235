"""What each kind of box says."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mowork.analysis.diff.interface import InterfaceChange
from mowork.draw import operators
from mowork.draw.overlay import Item, Overlay
from mowork.draw.pages import Page, PageTree
from mowork.draw.palette import family
from mowork.draw.wording import shape_text, shorten, text_width
from mowork.graph import name
from mowork.units import counted, rounded

TITLE_SIZE, ROW_SIZE = 12, 10
HEADER, ROW, PADDING = 24, 15, 9
MOST_WEIGHTS = 6
WEIGHTED = ("layer", "normalization")
"""Families whose weights are shown by their shapes, however small."""
LINKS_IN_A_ROW, LINK_WIDTH = 12, 20
SHADOW = 4
"""How far the second card shows behind a group."""


class CardRow(NamedTuple):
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
    rows: list[CardRow] = field(default_factory=list)
    family: str = "other"
    family_counts: list[tuple[str, int]] = field(default_factory=list)
    """For a group: how many of its nodes are of each family."""
    copies: list[CardRow] = field(default_factory=list)
    """For a repeated block: a link to each copy. They stand side by side, below the rows."""

    def size(self) -> tuple[int, int]:
        widths = [row.indent + text_width(row.text, ROW_SIZE) for row in self.rows]
        widths.append(LINK_WIDTH * min(len(self.copies), LINKS_IN_A_ROW))
        lines = len(self.rows) + -(-len(self.copies) // LINKS_IN_A_ROW)
        width = max(44, text_width(self.title, TITLE_SIZE, True) + 14 * bool(self.family_counts), *widths)
        height = HEADER + ROW * lines + 6 * bool(self.rows) + 9 * bool(self.family_counts)
        behind = SHADOW * bool(self.family_counts)
        return round(width) + 2 * PADDING + behind, height + behind


def item_card(tree: PageTree, item: Item, side: str) -> Card:
    model, part = tree.ids.models[side], item.sides[side]
    changes = tree.ids.changes.get(item.id, []) if item.mark == "changed" and side == "after" else []
    if item.kind == "opset":
        rows = [CardRow("", shorten(part.name), "faint")]
        if side == "after":
            rows.append(CardRow("", f"was {tree.ids.opsets[item.id]['before'].version}", "changed"))
        return Card(f"Opset {part.version}", part.name, rows)
    if item.kind != "node":
        rows = [CardRow("", text, "faint")] if (text := operators.type_label(model, part)) else []
        rows += [CardRow("", text, "changed") for change in changes for text in _what_it_was(tree, change)]
        return Card(shorten(name(part)), name(part), rows)

    rows = []
    for index, value in enumerate(part.inputs):
        if value is not None and (tensor := model.weight(value)) is not None:
            values = operators.few_values(tensor, 0 if family(part.op_type) in WEIGHTED else 5)
            text = f"= {shorten(values, 36)}" if values else f"⟨{shape_text(tensor.shape.numpy())}⟩"
            slot = operators.slot(model, part, index)
            rows.append(CardRow(slot, text, tensor=tree.ids.of("tensor", side, value)))
    if len(rows) > MOST_WEIGHTS:
        rows[MOST_WEIGHTS - 1 :] = [CardRow("", f"and {len(rows) - MOST_WEIGHTS + 1:,} more", "faint")]
    if text := operators.main_attributes(part, without=[change.subject for change in changes[:2]]):
        rows.append(CardRow("", shorten(text, 40), "faint"))
    rows += [CardRow("", shorten(str(change), 48), "changed") for change in changes[:2]]
    for label, body in item.bodies[:MOST_WEIGHTS]:
        count = sum(member.kind == "node" and side in member.sides for member in body.items)
        rows.append(CardRow(shorten(label), f"{counted(count, 'node')} ›", "accent", page=tree.bodies[body]))
    colour = "control" if item.bodies else family(part.op_type)
    return Card(shorten(operators.label(part)), name(part), rows, colour)


def _what_it_was(tree: PageTree, change: InterfaceChange) -> Iterator[str]:
    if change.before and change.renamed:
        yield f"was {shorten(name(change.before))}"
    if change.before and change.retyped:
        yield f"was {operators.type_label(tree.ids.models['before'], change.before)}"
    if change.moved:
        yield "position {} → {}".format(*change.moved)
    if change.rewired:
        yield "from another node"


def group_card(tree: PageTree, group: Page, side: str) -> Card:
    model = tree.ids.models[side]
    members = (item for item in with_bodies(group.items) if item.kind == "node")
    nodes = [node for item in members if (node := getattr(item, side)) is not None]
    read = {value for node in nodes for value in node.inputs}
    parameters = sum(tensor.size for value in read if (tensor := model.weight(value)) is not None)
    counts = Counter(operators.label(node) for node in nodes)
    size = counted(len(nodes), "node") if nodes else f"{len(group.items):,} inputs and outputs"
    rows = [CardRow("", size + (f" · {rounded(parameters)} parameters" if parameters >= 100 else ""))]
    # The operators that do the work say more than the commonest, which are often Cast and Unsqueeze.
    rank = {"control": -2, "layer": -1, "shape": 1, "type": 1}
    ranked = sorted(counts, key=lambda op: (rank.get(family(op), 0), -counts[op]))
    if ranked:
        text = ", ".join(f"{counts[op]:,} {shorten(op, 18)}" for op in ranked[:3])
        rows.append(CardRow("", text + (", …" if len(ranked) > 3 else ""), "faint"))
    family_counts = sorted(Counter(family(node.op_type) for node in nodes).items()) or [("other", 1)]
    return Card(shorten(group.title, 48), group.title, rows, family_counts=family_counts)


def repeat_card(tree: PageTree, copies: list[Page], side: str) -> Card:
    """The first copy's card, with their number and a link to each."""
    card, titles = group_card(tree, copies[0], side), [copy.title for copy in copies]
    stem = titles[0].rstrip("0123456789")
    numbers = [title.removeprefix(stem) for title in titles]
    if all(re.fullmatch(r"\d{1,3}", number) for number in numbers):
        card.title = shorten(f"{titles[0]}–{numbers[-1]}", 48)
    else:
        numbers = [str(number + 1) for number in range(len(copies))]
    card.title += f" × {len(copies)}"
    card.tooltip = card.title
    card.rows[0] = CardRow("", f"{card.rows[0].text} each")
    card.copies = [CardRow("", text, "accent", page=copy) for text, copy in zip(numbers, copies, strict=True)]
    return card


def with_bodies(items: list[Item]) -> Iterator[Item]:
    """The items, and all in their bodies. A function counts once."""
    waiting, seen = [items], set[Overlay]()
    while waiting:
        for item in waiting.pop():
            yield item
            for _, body in item.bodies:
                if body not in seen:
                    seen.add(body)
                    waiting.append(body.items)
