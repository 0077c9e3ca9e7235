"""How boxes and arrows look."""

from collections.abc import Iterator
from functools import lru_cache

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
from mowork.draw.looks import BoxLook, ColouredPage, Colouring
from mowork.draw.pages import Page, PageTree
from mowork.draw.scene import LABEL_SIZE, SceneBox
from mowork.draw.shapes import Curve, Figure, Pane, Rect, Shape, Text, Triangle
from mowork.draw.wording import text_width

RADIUS = 6
_PILLS = ("input", "output", "opset", "port")


def panes(
    tree: PageTree, page: Page, view: str, colouring: Colouring | None, sampled: SampleShapes | None = None
) -> list[Pane]:
    coloured = ColouredPage(tree, page, colouring, sampled)
    layout = coloured.scene.layout
    muted = len(tree.sides) == 2 and any(item.differs for item in page.items)
    painted = []
    for title in SIDES if view == "side-by-side" else [view]:
        boxes, arrows, marks = coloured.look(title)
        figures = []
        for index, arrow in arrows.items():
            route, classes = layout.routes[index], f"edge {arrow.mark}".strip()
            shapes = _arrow(route, arrow.mark, arrow.label, arrow.arrow.is_faint)
            figures.append(Figure(classes, index, arrow.tooltip, route.tip, shapes))
        for index, look in boxes.items():
            centre = layout.centres[index]
            classes = " ".join(filter(None, ["box", look.box.kind, look.box.mark, look.error.mark]))
            figures.append(
                Figure(classes, index, look.card.tooltip, centre, tuple(_box(look, muted, centre[0])))
            )
        painted.append(
            Pane(
                title.capitalize(),
                layout.width,
                layout.height,
                figures,
                frozenset(marks),
                coloured.scale_legend,
            )
        )
    return painted


@lru_cache(4096)  # Views, colourings and repeated blocks share their routes.
def _arrow(route: Route, mark: str, label: str, is_faint: bool) -> tuple[Shape, ...]:
    colour = mark or ("line" if route.routed and not is_faint else "border")
    tip_x, tip_y = route.tip
    curve = tuple((x - tip_x, y - tip_y) for x, y in route.curve)
    line = Curve(curve, colour, (1.4 if mark else 1) if route.routed else 0.5, dashed=mark == "removed")
    x, y = curve[-1]
    head = Triangle(((0, 0), (x - y / 2, y + x / 2), (x + y / 2, y - x / 2)), colour)
    if not (route.label and label):
        return line, head
    return (
        line,
        head,
        Text(route.label[0] + 5 - tip_x, route.label[1] - tip_y, label, mark or "faint", LABEL_SIZE),
    )


def _box(look: BoxLook, muted: bool, room: float) -> Iterator[Shape]:
    """`muted`: pale colours, so that changes stand out. `room`: how far the picture reaches left of the centre."""
    box, card, error, shade = look
    introduced, carried = error
    pill = box.kind in _PILLS
    # In a diff, a changed node keeps its mark's colour, and shows its error in its body.
    warm_body = carried > 1 and muted and bool(box.mark and card.rows) and not pill
    header, ink = _header_colours(box, card, muted, None if warm_body else error.fill)
    body = header if pill or not card.rows else "heat-1" if warm_body else "card"
    if shade and not pill:  # Operators lose their colours, and marks keep only their outlines and signs.
        header, ink, muted = shade.fill or "card", "text", True
        body = "card" if card.rows else header
    has_header = not pill and bool(card.rows)
    frame, rectangles = _frame(
        box.kind, box.mark, box.size, body, header if has_header else None, introduced > 1
    )
    yield from rectangles
    if pill:
        title_y = frame.y + HEADER / 2 + 2 * bool(card.rows)
        yield Text(0, title_y, card.title, ink, TITLE_SIZE, bold=box.kind != "port", centred=True)
        for index, row in enumerate(card.rows):
            yield Text(0, frame.y + 31 + ROW * index, row.text, row.colour, ROW_SIZE, centred=True)
    else:
        yield from _contents(card, frame, ink, muted)
    yield from _badges(look, frame, room)


@lru_cache(4096)
def _frame(
    kind: str, mark: str, size: tuple[int, int], body: str, header: str | None, is_faulty: bool
) -> tuple[Rect, list[Rect]]:
    """The rectangle that holds a box's contents, and all its rectangles from back to front."""
    width, height = size
    left, top = -(width // 2), -(height // 2)
    frame = Rect(left, top, width, height, body, radius=min(height / 2, 16) if kind in _PILLS else RADIUS)
    rectangles = []
    if kind == "group":
        frame = frame._replace(width=width - SHADOW, height=height - SHADOW)
        rectangles.append(frame._replace(x=left + SHADOW, y=top + SHADOW, fill="pill", stroke="border"))
    rectangles.append(frame)
    if header:
        rectangles.append(frame._replace(height=HEADER, fill=header, square_below=True))
    stroke, thickness = ("error", 3) if is_faulty else (mark, 1.6) if mark else ("border", 1)
    dashed = mark == "removed" or kind == "port"
    return frame, [*rectangles, frame._replace(fill=None, stroke=stroke, thickness=thickness, dashed=dashed)]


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


def _badges(look: BoxLook, frame: Rect, room: float) -> Iterator[Shape]:
    """Marks in signs and words, for readers who cannot tell the colours apart."""

    def badge(left: float, middle: float, text: str, colour: str) -> tuple[Rect, Text]:
        width = max(15, text_width(text, 10, True) + 9)
        pill = Rect(left, middle - 7.5, width, 15, colour, "canvas", 7.5, 1.5)
        return pill, Text(left + width / 2, middle, text, "canvas", 10, bold=True, centred=True)

    left = frame.x - 7
    for text, colour in look.change_badges():
        pill, sign = badge(left, frame.y - 2, text, colour)
        yield from (pill, sign)
        left += pill.width + 1
    if number := look.shade and look.shade.label:
        right = frame.x + frame.width + 7
        yield from badge(max(left, right - text_width(number, 10, True) - 9), frame.y - 3, number, "faint")
    if text := look.error_badge():
        # Left of the edge that leaves the box, as far as the picture has room.
        left = max(2 - room, -text_width(text, 10, True) - 14)
        yield from badge(left, frame.y + frame.height + 4, text, "error")
