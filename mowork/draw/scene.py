"""One page as boxes and arrows, laid out."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

import onnx_ir as ir

from mowork.analysis.numeric.sample_shapes import SampleShapes
from mowork.draw import operators
from mowork.draw.cards import Card, group_card, item_card, repeat_card, with_bodies
from mowork.draw.layout import Layout, LayoutEdge, lay_out
from mowork.draw.overlay import Edge, Item
from mowork.draw.pages import Page, PageTree
from mowork.draw.repeats import find_repeats
from mowork.draw.wording import shorten, text_width
from mowork.graph import name
from mowork.runtime import check_stop
from mowork.units import counted

LABEL_SIZE = 9
MOST_PORTS = 9
"""How many stubs stand for tensors that enter the page, and how many for those that leave."""
MOST_PARALLEL = 4
SAMPLED = "Sizes in [ ] are those of the sample's run."
_ROOM_FOR_A_SIZE = 20


@dataclass(eq=False)
class SceneBox:
    """A node, an input, an output, a group, or a port: a stub for an item on another page."""

    id: str
    kind: str
    cards: dict[str, Card]
    mark: str = ""
    page: Page | None = None
    members: list[Item] = field(default_factory=list)
    groups: list[Page] = field(default_factory=list)
    """The group that it stands for, or all the copies of a repeated block. A click opens `page`, the first."""

    @cached_property
    def size(self) -> tuple[int, int]:
        widths, heights = zip(*(card.size() for card in self.cards.values()), strict=True)
        return max(widths), max(heights)

    @cached_property
    def changes_inside(self) -> Counter[str]:
        inside = (item for item in self.members if item.id != self.id and item.kind == "node")
        return Counter(item.mark for item in inside if item.mark and item.mark != self.mark)


@dataclass
class Arrow:
    tail: int
    head: int
    tensors: dict[str, str]
    """The id, for each side that has the arrow. So are the labels and the tooltips."""
    labels: dict[str, str]
    tooltips: dict[str, str]
    is_data: bool
    """False for shapes, axes and the like, which the arrow keys follow last."""
    is_faint: bool
    """Whether it carries only sizes and constants."""
    unknown: dict[str, ir.Value] = field(default_factory=dict)
    """For each side, the tensor, if its label lacks a size."""

    def texts(self, tree: PageTree, side: str, sampled: SampleShapes | None) -> tuple[str, str]:
        """The label and the tooltip, with the sample's sizes. The layout has left room for those."""
        model, value = tree.ids.models[side], self.unknown.get(side)
        if value is None or operators.sample_shape(model, value, sampled) is None:
            return self.labels[side], self.tooltips[side]
        label = operators.type_label(model, value, sampled)
        return label, f"{self.tooltips[side]}\n{SAMPLED}"


@dataclass
class Scene:
    boxes: list[SceneBox]
    arrows: list[Arrow]
    layout: Layout


def scene_of(tree: PageTree, page: Page, look: Callable[[SceneBox], object] = lambda box: None) -> Scene:
    """Copies of a block share a box where `look` gives the same for a box of each."""
    if page is not tree.main:
        tree.divide_all()
    if page.repeats is None:
        page.repeats = find_repeats(tree, page)

    def look_of(copy: Page) -> object:
        return look(SceneBox(copy.key, "group", {}, "", copy, list(with_bodies(copy.items)), [copy]))

    runs = tuple(tuple(alike) for run in page.repeats for _, alike in groupby(run, look_of))
    if runs not in page.scenes:
        page.scenes[runs] = _compose(tree, page, {copy: list(run) for run in runs for copy in run})
    return page.scenes[runs]


def _compose(tree: PageTree, page: Page, copies: dict[Page, list[Page]]) -> Scene:
    owner: dict[Item, SceneBox] = {}
    namesakes: Counter[str] = Counter()
    boxes = []
    for part in page.parts:
        check_stop()
        if isinstance(part, Item):
            boxes.append(_item_box(tree, part))
            owner[part] = boxes[-1]
        elif (groups := copies.get(part, [part]))[0] is part:
            boxes.append(_group_box(tree, groups, namesakes))
            owner |= {item: boxes[-1] for group in groups for item in group.items}
    incoming = [edge for item in page.items for edge in item.incoming]
    leaving = [edge for item in page.items for edge in item.outgoing if edge.target not in owner]
    entries = _ports([edge for edge in incoming if edge.source not in owner], entering=True)
    exits = _ports(leaving, entering=False)
    boxes = [*dict.fromkeys(entries.values()), *boxes, *dict.fromkeys(exits.values())]
    position = {box: index for index, box in enumerate(boxes)}

    bundles: dict[tuple[SceneBox, SceneBox], list[Edge]] = {}
    for edge in incoming + leaving:
        tail, head = owner.get(edge.source) or entries[edge], owner.get(edge.target) or exits[edge]
        if tail is not head:
            bundles.setdefault((tail, head), []).append(edge)
    arrows = []
    for (tail, head), edges in bundles.items():
        apart = len(edges) <= MOST_PARALLEL and not {tail.kind, head.kind} & {"group", "port"}
        for bundle in [[edge] for edge in edges] if apart else [edges]:
            # An input or an output states its own type.
            stated = tail.kind == "input" or head.kind == "output"
            arrows.append(_arrow(tree, position[tail], position[head], bundle, stated))

    reached: Counter[int] = Counter()

    def layout_edge(arrow: Arrow) -> LayoutEdge:
        ports = [end for end in (arrow.tail, arrow.head) if boxes[end].kind == "port"]
        reached.update(ports)
        if any(reached[port] > MOST_PORTS for port in ports):  # It would bend the whole page around a stub.
            return LayoutEdge(arrow.tail, arrow.head, 0, 0)
        room = round(max(text_width(label, LABEL_SIZE) for label in arrow.labels.values())) + 6
        room += _ROOM_FOR_A_SIZE * max(
            (arrow.labels[side].count("?") or 4 for side in arrow.unknown), default=0
        )
        # The model after the change runs straight down, and what was removed stands aside.
        return LayoutEdge(arrow.tail, arrow.head, room, 3 if tree.sides[-1] in arrow.labels else 1)

    return Scene(boxes, arrows, lay_out(tuple(box.size for box in boxes), tuple(map(layout_edge, arrows))))


def _item_box(tree: PageTree, item: Item) -> SceneBox:
    cards = {side: item_card(tree, item, side) for side in item.sides}
    return SceneBox(item.id, item.kind, cards, item.mark, members=list(with_bodies([item])))


def _group_box(tree: PageTree, groups: list[Page], namesakes: Counter[str]) -> SceneBox:
    """`namesakes` counts the page's groups so far, by title."""
    part, is_repeated = groups[0], len(groups) > 1
    sides = [side for side in tree.sides if any(side in item.sides for item in part.items)]
    marks = {item.mark for item in part.items}
    cards = {
        side: repeat_card(tree, groups, side) if is_repeated else group_card(tree, part, side)
        for side in sides
    }
    mark = marks.pop() if len(marks) == 1 else ""
    # By titles and not by members, so that a group keeps its id when a rewrite changes what it holds.
    namesakes[part.title] += 1
    key = f"group:{[page.title for page in part.trail()[1:]]}:{namesakes[part.title]}"
    members = list(with_bodies([item for group in groups for item in group.items]))
    return SceneBox(key, "group", cards, mark, part, members, groups)


def _ports(edges: list[Edge], entering: bool) -> dict[Edge, SceneBox]:
    tensors: dict[tuple[Item, str], list[Edge]] = {}
    for edge in edges:
        value = edge.latest
        tensors.setdefault((edge.source, name(value)), []).append(edge)
    bundles = [(tensor, uses) for (_, tensor), uses in tensors.items()]
    if len(bundles) > MOST_PORTS:
        surplus = bundles[MOST_PORTS - 1 :]
        merged = [use for _, uses in surplus for use in uses]
        bundles[MOST_PORTS - 1 :] = [(f"{len(surplus):,} more tensors", merged)]
    ports: dict[Edge, SceneBox] = {}
    for tensor, uses in bundles:
        far = uses[0].source if entering else uses[0].target
        card = Card(f"{'from' if entering else 'to'} {shorten(name(far.latest), 30)}", tensor)
        if len({use.source for use in uses}) > 1:
            card.title = tensor
        sides = dict.fromkeys(side for use in uses for side in use.sides)
        ports |= dict.fromkeys(uses, SceneBox(far.id, "port", dict.fromkeys(sides, card)))
    return ports


def _is_data(edge: Edge) -> bool:
    target = edge.target
    uses = ((target.sides[side], value) for side, value in edge.sides.items() if target.kind == "node")
    return edge.source.holds_data and target.holds_data and all(operators.reads_as_data(*use) for use in uses)


def _arrow(tree: PageTree, tail: int, head: int, edges: list[Edge], stated: bool) -> Arrow:
    arrow = Arrow(
        tail, head, {}, {}, {}, any(map(_is_data, edges)), not any(e.source.holds_data for e in edges)
    )
    for side in tree.sides:
        values = list(dict.fromkeys(edge.sides[side] for edge in edges if side in edge.sides))
        if values:
            text = operators.type_label(tree.ids.models[side], values[0])
            arrow.labels[side] = counted(len(values), "tensor") if len(values) > 1 else "" if stated else text
            shape = tree.ids.models[side].shape(values[0])
            if arrow.labels[side] == text and (shape is None or None in shape):
                arrow.unknown[side] = values[0]
            arrow.tooltips[side] = "\n".join(name(value) for value in values[:12])
            arrow.tensors[side] = tree.ids.of("tensor", side, values[0])
    return arrow
