"""How boxes and arrows look."""

from collections.abc import Iterator, Mapping

from mowork.analysis.numeric.comparison import NodeError
from mowork.draw.cards import HEADER, PADDING, ROW, ROW_SIZE, SHADOW, TITLE_SIZE, Card
from mowork.draw.ids import SIDES
from mowork.draw.layout import Route
from mowork.draw.pages import Page, PageTree
from mowork.draw.scene import LABEL_SIZE, Arrow, SceneBox, scene_of
from mowork.draw.shapes import Curve, Figure, Pane, Rect, Shape, Text, Triangle
from mowork.draw.wording import text_width

SIGNS = {"added": "+", "removed": "−", "changed": "~"}
RADIUS = 6


Errors = Mapping[str, NodeError]


def panes(tree: PageTree, page: Page, view: str, errors: Errors | None) -> list[Pane]:
    scene = scene_of(tree, page)
    muted = len(tree.sides) == 2 and any(item.mark or item.holds_changes for item in page.items)
    painted = []
    for title in SIDES if view == "side-by-side" else [view]:
        sides = (title,) if title in tree.sides else tree.sides
        figures = []
        for index, (arrow, route) in enumerate(zip(scene.arrows, scene.layout.routes, strict=True)):
            if side := shown_side(arrow.labels, sides):
                mark = arrow_mark(tree, arrow)
                shapes = tuple(_arrow(route, arrow.labels[side], mark))
                figures.append(Figure(f"edge {mark}".strip(), index, arrow.tooltips[side], route.tip, shapes))
        for index, (box, centre) in enumerate(zip(scene.boxes, scene.layout.centres, strict=True)):
            if side := shown_side(box.cards, sides):
                introduced, carried = _worst(box, errors if title != "before" else None)
                fault = "faulty" if introduced > 1 else "tainted" if carried > 1 else ""
                shapes = tuple(_box(box, box.cards[side], muted, introduced, carried, centre[0]))
                classes = " ".join(filter(None, ["box", box.kind, box.mark, fault]))
                figures.append(Figure(classes, index, box.cards[side].tooltip, centre, shapes))
        painted.append(Pane(title.capitalize(), scene.layout.width, scene.layout.height, figures))
    return painted


def shown_side(present: Mapping[str, object], sides: tuple[str, ...]) -> str | None:
    return next((side for side in reversed(sides) if side in present), None)


def arrow_mark(tree: PageTree, arrow: Arrow) -> str:
    if len(arrow.labels) == len(tree.sides):
        return ""
    return "added" if "after" in arrow.labels else "removed"


def _worst(box: SceneBox, errors: Errors | None) -> tuple[float, float]:
    if not errors:
        return 0, 0
    found = [errors[item.name] for item in box.members if item.id.startswith("node:") and item.name in errors]
    return max((e.introduced for e in found), default=0), max((e.carried for e in found), default=0)


def _arrow(route: Route, label: str, mark: str) -> Iterator[Shape]:
    colour = mark or ("line" if route.routed else "border")
    tip_x, tip_y = route.tip
    curve = tuple((x - tip_x, y - tip_y) for x, y in route.curve)
    yield Curve(curve, colour, (1.4 if mark else 1) if route.routed else 0.5, dashed=mark == "removed")
    x, y = curve[-1]
    yield Triangle(((0, 0), (x - y / 2, y + x / 2), (x + y / 2, y - x / 2)), colour)
    if route.label and label:
        yield Text(route.label[0] + 5 - tip_x, route.label[1] - tip_y, label, mark or "faint", LABEL_SIZE)


def _box(
    box: SceneBox, card: Card, muted: bool, introduced: float, carried: float, room: float
) -> Iterator[Shape]:
    """`room` is how far the picture reaches to the left of the box's centre."""
    width, height = box.size
    left, top = -(width // 2), -(height // 2)
    pill = box.kind in ("input", "output", "opset", "port")
    # In a diff, a changed node keeps its mark's colour, and shows its error in its body.
    warm_body = carried > 1 and muted and bool(box.mark and card.rows) and not pill
    header, ink = _header_colours(box, card, muted, 0 if warm_body else carried)
    body = header if pill or not card.rows else "heat-1" if warm_body else "card"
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
    yield from _badges(box, frame, introduced, room)


def _header_colours(box: SceneBox, card: Card, muted: bool, carried: float) -> tuple[str, str]:
    if carried > 1:
        return f"heat-{1 + (carried > 30) + (carried > 1000)}", "text"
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
    if card.family_counts:
        yield Text(right - 2, frame.y + HEADER / 2 - 1, "›", "accent", 18, bold=True, centred=True, row=-1)
        per_node = (right - left) / sum(count for _, count in card.family_counts)
        for family, count in card.family_counts:
            yield Rect(left, frame.y + frame.height - 11, count * per_node, 4, family + "-tint" * muted)
            left += count * per_node


def _badges(box: SceneBox, frame: Rect, introduced: float, room: float) -> Iterator[Shape]:
    """Marks in signs and words, for readers who cannot tell the colours apart."""

    def badge(left: float, middle: float, text: str, colour: str) -> tuple[Rect, Text]:
        width = max(15, text_width(text, 10, True) + 9)
        pill = Rect(left, middle - 7.5, width, 15, colour, "canvas", 7.5, 1.5)
        return pill, Text(left + width / 2, middle, text, "canvas", 10, bold=True, centred=True)

    inside = box.changes_inside
    marks = [(SIGNS[box.mark], box.mark)] if box.mark else []
    marks += [(f"{sign}{inside[mark]:,}", mark) for mark, sign in SIGNS.items() if inside[mark]]
    left = frame.x - 7
    for text, colour in marks:
        pill, sign = badge(left, frame.y - 2, text, colour)
        yield from (pill, sign)
        left += pill.width + 1
    if introduced > 1:
        # Left of the edge that leaves the box, as far as the picture has room.
        text = f"error starts {'inside' if len(box.members) > 1 else 'here'}"
        left = max(2 - room, -text_width(text, 10, True) - 14)
        yield from badge(left, frame.y + frame.height + 4, text, "error")
