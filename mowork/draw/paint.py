"""How boxes and arrows look."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mowork.analysis.numeric.comparison import NodeError
from mowork.analysis.numeric.sample_shapes import SampleShapes
from mowork.draw.cards import (
    HEADER,
    LINK_WIDTH,
    LINKS_IN_A_ROW,
    PADDING,
    ROW,
    ROW_SIZE,
    SHADOW,
    TITLE_SIZE,
    Card,
)
from mowork.draw.ids import SIDES
from mowork.draw.layout import Route
from mowork.draw.legend import SIGNS
from mowork.draw.measure import Measure, Scale, Shade
from mowork.draw.pages import Page, PageTree
from mowork.draw.scene import LABEL_SIZE, Arrow, Scene, SceneBox, scene_of
from mowork.draw.shapes import Curve, Figure, Pane, Rect, Shape, Text, Triangle
from mowork.draw.wording import text_width

RADIUS = 6


Errors = Mapping[str, NodeError]
Colouring = Errors | Measure


class BoxError(NamedTuple):
    """The worst among a box's nodes, in multiples of the tolerance."""

    introduced: float = 0
    carried: float = 0

    @property
    def mark(self) -> str:
        return "faulty" if self.introduced > 1 else "tainted" if self.carried > 1 else ""

    @property
    def fill(self) -> str | None:
        return f"heat-{1 + (self.carried > 30) + (self.carried > 1000)}" if self.carried > 1 else None


def panes(
    tree: PageTree, page: Page, view: str, colouring: Colouring | None, sampled: SampleShapes | None = None
) -> list[Pane]:
    scene = coloured_scene(tree, page, colouring)
    errors, scale = read_colouring(tree, page, colouring)
    muted = len(tree.sides) == 2 and any(item.mark or item.holds_changes for item in page.items)
    painted, steps = [], scale.legend() if scale else ()
    for title in SIDES if view == "side-by-side" else [view]:
        sides = (title,) if title in tree.sides else tree.sides
        figures, marks = [], set()
        for index, (arrow, route) in enumerate(zip(scene.arrows, scene.layout.routes, strict=True)):
            if side := shown_side(arrow.labels, sides):
                mark = arrow_mark(tree, arrow)
                label, tooltip = arrow.texts(tree, side, sampled)
                marks |= {mark, "sampled" * (label != arrow.labels[side])}
                shapes = tuple(_arrow(route, label, mark, arrow.is_faint))
                figures.append(Figure(f"edge {mark}".strip(), index, tooltip, route.tip, shapes))
        for index, (box, centre) in enumerate(zip(scene.boxes, scene.layout.centres, strict=True)):
            if side := shown_side(box.cards, sides):
                error = worst_error(box, errors if title != "before" else None)
                marks |= {box.mark, error.mark, *box.changes_inside}
                shade = scale.shade(box, side) if scale else None
                shapes = tuple(_box(box, box.cards[side], muted, error, shade, centre[0]))
                classes = " ".join(filter(None, ["box", box.kind, box.mark, error.mark]))
                figures.append(Figure(classes, index, box.cards[side].tooltip, centre, shapes))
        size = scene.layout.width, scene.layout.height
        painted.append(Pane(title.capitalize(), *size, figures, frozenset(marks), steps))
    return painted


def coloured_scene(tree: PageTree, page: Page, colouring: Colouring | None) -> Scene:
    """A copy of a block stands apart if an error starts in it, or if its colour or number is not its neighbour's."""
    if isinstance(colouring, Measure):
        scale = Scale(colouring, None, tree.sides)
        return scene_of(tree, page, lambda box: [scale.shade(box, side) for side in tree.sides])

    def look(box: SceneBox) -> object:
        error = worst_error(box, colouring)
        return box if error.mark == "faulty" else error.fill

    return scene_of(tree, page, look)


def read_colouring(
    tree: PageTree, page: Page, colouring: Colouring | None
) -> tuple[Errors | None, Scale | None]:
    if isinstance(colouring, Measure):
        return None, Scale(colouring, coloured_scene(tree, page, colouring), tree.sides)
    return colouring, None


def shown_side(present: Mapping[str, object], sides: tuple[str, ...]) -> str | None:
    return next((side for side in reversed(sides) if side in present), None)


def arrow_mark(tree: PageTree, arrow: Arrow) -> str:
    if len(arrow.labels) == len(tree.sides):
        return ""
    return "added" if "after" in arrow.labels else "removed"


def worst_error(box: SceneBox, errors: Errors | None) -> BoxError:
    if not errors:
        return BoxError()
    found = [errors[item.name] for item in box.members if item.id.startswith("node:") and item.name in errors]
    return BoxError(max((e.introduced for e in found), default=0), max((e.carried for e in found), default=0))


def change_badges(box: SceneBox) -> list[tuple[str, str]]:
    """The text and mark of the box's own sign, and of the counts of changes inside it."""
    inside = box.changes_inside
    own = [(SIGNS[box.mark], box.mark)] if box.mark else []
    return own + [(f"{sign}{inside[mark]:,}", mark) for mark, sign in SIGNS.items() if inside[mark]]


def error_badge(box: SceneBox) -> str:
    return f"error starts {'inside' if len(box.members) > 1 else 'here'}"


def _arrow(route: Route, label: str, mark: str, is_faint: bool) -> Iterator[Shape]:
    colour = mark or ("line" if route.routed and not is_faint else "border")
    tip_x, tip_y = route.tip
    curve = tuple((x - tip_x, y - tip_y) for x, y in route.curve)
    yield Curve(curve, colour, (1.4 if mark else 1) if route.routed else 0.5, dashed=mark == "removed")
    x, y = curve[-1]
    yield Triangle(((0, 0), (x - y / 2, y + x / 2), (x + y / 2, y - x / 2)), colour)
    if route.label and label:
        yield Text(route.label[0] + 5 - tip_x, route.label[1] - tip_y, label, mark or "faint", LABEL_SIZE)


def _box(
    box: SceneBox, card: Card, muted: bool, error: BoxError, shade: Shade | None, room: float
) -> Iterator[Shape]:
    """`room` is how far the picture reaches to the left of the box's centre."""
    width, height = box.size
    introduced, carried = error
    left, top = -(width // 2), -(height // 2)
    pill = box.kind in ("input", "output", "opset", "port")
    # In a diff, a changed node keeps its mark's colour, and shows its error in its body.
    warm_body = carried > 1 and muted and bool(box.mark and card.rows) and not pill
    header, ink = _header_colours(box, card, muted, None if warm_body else error.fill)
    body = header if pill or not card.rows else "heat-1" if warm_body else "card"
    if shade and not pill:  # Operators lose their colours, and marks keep only their outlines and signs.
        header, ink, muted = shade.fill or "card", "text", True
        body = "card" if card.rows else header
    frame = Rect(left, top, width, height, body, radius=min(height / 2, 16) if pill else RADIUS)

    if box.kind == "group":
        frame = frame._replace(width=width - SHADOW, height=height - SHADOW)
        yield frame._replace(x=left + SHADOW, y=top + SHADOW, fill="pill", stroke="border")
    yield frame
    if not pill and card.rows:
        yield frame._replace(height=HEADER, fill=header, square_below=True)
    stroke = "error" if introduced > 1 else box.mark or "border"
    thickness = 3 if introduced > 1 else 1.6 if box.mark else 1
    dashed = box.mark == "removed" or box.kind == "port"
    yield frame._replace(fill=None, stroke=stroke, thickness=thickness, dashed=dashed)

    if pill:
        title_y = top + HEADER / 2 + 2 * bool(card.rows)
        yield Text(0, title_y, card.title, ink, TITLE_SIZE, bold=box.kind != "port", centred=True)
        for index, row in enumerate(card.rows):
            yield Text(0, top + 31 + ROW * index, row.text, row.colour, ROW_SIZE, centred=True)
    else:
        yield from _contents(card, frame, ink, muted)
    yield from _badges(box, frame, introduced, shade.label if shade else "", room)


def _header_colours(box: SceneBox, card: Card, muted: bool, heat: str | None) -> tuple[str, str]:
    if heat:
        return heat, "text"
    if box.kind == "port":
        return "canvas", "faint"
    if box.kind != "node":
        return f"{box.mark}-tint" if box.mark else "pill", "text"
    if not muted:
        return card.family, "white"
    if box.mark == "removed":  # Pale and dashed: it differs from an added box in grey too.
        return "removed-tint", "removed"
    return (box.mark, "canvas") if box.mark else (f"{card.family}-tint", "text")


def _contents(card: Card, frame: Rect, ink: str, muted: bool) -> Iterator[Shape]:
    left, right = frame.x + PADDING, frame.x + frame.width - PADDING
    title_x = left if card.rows else (left + right) / 2
    yield Text(title_x, frame.y + HEADER / 2, card.title, ink, TITLE_SIZE, bold=True, centred=not card.rows)
    for index, row in enumerate(card.rows):
        y = frame.y + HEADER + 3 + ROW * (index + 0.5)
        link = index if row.tensor or row.page else None
        if row.label:
            yield Text(left, y, row.label, row.colour, ROW_SIZE, bold=True, row=link)
        yield Text(left + row.indent, y, row.text, row.colour, ROW_SIZE, row=link)
    for index, copy in enumerate(card.copies):
        line, column = divmod(index, LINKS_IN_A_ROW)
        x, y = left + LINK_WIDTH * (column + 0.5), frame.y + HEADER + 3 + ROW * (len(card.rows) + line + 0.5)
        yield Text(
            x, y, copy.text, copy.colour, ROW_SIZE, bold=True, centred=True, row=len(card.rows) + index
        )
    if card.family_counts:
        yield Text(right - 2, frame.y + HEADER / 2 - 1, "›", "accent", 18, bold=True, centred=True, row=-1)
        per_node = (right - left) / sum(count for _, count in card.family_counts)
        for family, count in card.family_counts:
            yield Rect(left, frame.y + frame.height - 11, count * per_node, 4, family + "-tint" * muted)
            left += count * per_node


def _badges(box: SceneBox, frame: Rect, introduced: float, number: str, room: float) -> Iterator[Shape]:
    """Marks in signs and words, for readers who cannot tell the colours apart."""

    def badge(left: float, middle: float, text: str, colour: str) -> tuple[Rect, Text]:
        width = max(15, text_width(text, 10, True) + 9)
        pill = Rect(left, middle - 7.5, width, 15, colour, "canvas", 7.5, 1.5)
        return pill, Text(left + width / 2, middle, text, "canvas", 10, bold=True, centred=True)

    left = frame.x - 7
    for text, colour in change_badges(box):
        pill, sign = badge(left, frame.y - 2, text, colour)
        yield from (pill, sign)
        left += pill.width + 1
    if number:
        right = frame.x + frame.width + 7
        yield from badge(max(left, right - text_width(number, 10, True) - 9), frame.y - 3, number, "faint")
    if introduced > 1:
        # Left of the edge that leaves the box, as far as the picture has room.
        text = error_badge(box)
        left = max(2 - room, -text_width(text, 10, True) - 14)
        yield from badge(left, frame.y + frame.height + 4, text, "error")
