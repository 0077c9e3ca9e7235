"""Shapes as PNG or PDF, through the renderer that Graphviz carries: Cairo, or Quartz on macOS."""

import sys
from collections.abc import Mapping, Sequence

import graphviz

from mowork.draw import process
from mowork.draw.layout import POINTS_PER_INCH, Point
from mowork.draw.shapes import Curve, Pane, Rect, Text, Triangle, moved
from mowork.draw.wording import dot_text, text_width

SECONDS = 60
MOST_PIXELS = 60e6
LONGEST_SIDE = 32000  # Cairo's limit, in pixels


def to_cairo(pane: Pane, colours: Mapping[str, str], format: str) -> bytes:
    """Lines and fills go in as the graph's background; text, which is not safe there, as pinned nodes."""
    graph = graphviz.Graph(node_attr={"shape": "none", "fixedsize": "shape", "margin": "0", "height": "0.02"})
    background = []

    def pen(operation: str, text: str) -> str:
        return f"{operation} {len(text)} -{text}"

    def path(operation: str, points: Sequence[Point]) -> str:
        return f"{operation} {len(points)} " + " ".join(f"{x:.1f} {pane.height - y:.1f}" for x, y in points)

    shapes = (moved(shape, *figure.at) for figure in pane.figures for shape in figure.shapes)
    for index, shape in enumerate(shapes):
        if isinstance(shape, Text):
            width = text_width(shape.text, shape.size, shape.bold)
            graph.node(
                str(index),
                dot_text(shape.text),
                pos=f"{shape.x + (0 if shape.centred else width / 2):.1f},{pane.height - shape.y:.1f}",
                width="0.02",
                fontname=font_name(sys.platform, shape.bold),
                fontsize=str(shape.size),
                fontcolor=colours[shape.fill],
            )
            continue
        fill = None if isinstance(shape, Curve) else shape.fill
        stroke = None if isinstance(shape, Triangle) else shape.stroke
        background.append(pen("c", colours[stroke] if stroke else "#00000000"))
        background.append(pen("C", colours[fill] if fill else "#00000000"))
        if isinstance(shape, Triangle):
            background.append(path("P", shape.points))
            continue
        background.append(pen("S", f"setlinewidth({shape.thickness})"))
        background.append(pen("S", "dashed" if shape.dashed else "solid"))
        points = _outline(shape) if isinstance(shape, Rect) else shape.points
        background.append(path("b" if fill else "B", points))

    for name, corner in (("low", "1,1"), ("high", f"{pane.width - 1:.0f},{pane.height - 1:.0f}")):
        graph.node(name, "", pos=corner, width="0.02")
    drawing = " \\\n".join(background) + " "  # DOT limits the length of a line.
    graph.attr(notranslate="true", pad="0", bgcolor=colours["canvas"], _background=drawing)
    if format == "png":
        within_area = (MOST_PIXELS / pane.width / pane.height) ** 0.5
        zoom = min(2, within_area, LONGEST_SIDE / max(pane.width, pane.height))
        graph.attr(dpi=f"{zoom * POINTS_PER_INCH:.2f}")
    return process.run(graph.source, "nop2", format, SECONDS)


def font_name(platform: str, bold: bool) -> str:
    """A font with the widths that `text_width` assumes, named as that platform's Graphviz reads it."""
    if platform == "darwin":  # Core Text takes one PostScript name.
        return "Helvetica" + "-Bold" * bold
    # Pango on Windows warns of families that it lacks. On Linux, Graphviz may map Helvetica to the wider DejaVu.
    families = "Arial" if platform == "win32" else "Arial,Liberation Sans,Helvetica,sans-serif"
    return families + " Bold" * bold


def _outline(rect: Rect) -> list[Point]:
    """A rounded rectangle as a closed chain of cubic curves."""
    left, top, right, bottom = rect.x, rect.y, rect.x + rect.width, rect.y + rect.height
    upper, lower = rect.radius, 0 if rect.square_below else rect.radius
    # Each corner, its radius, and the directions in which the outline arrives and leaves.
    corners = [
        (left, top, upper, (0, -1), (1, 0)),
        (right, top, upper, (1, 0), (0, 1)),
        (right, bottom, lower, (0, 1), (-1, 0)),
        (left, bottom, lower, (-1, 0), (0, -1)),
    ]
    points: list[Point] = [(left, bottom - lower)]
    for x, y, radius, (ax, ay), (bx, by) in corners:
        start, handle = (x - ax * radius, y - ay * radius), 0.45 * radius
        points += [points[-1], start, start]
        points += [(x - ax * handle, y - ay * handle), (x + bx * handle, y + by * handle)]
        points.append((x + bx * radius, y + by * radius))
    return points
