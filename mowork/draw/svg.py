"""Shapes as SVG."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from html import escape

from mowork.draw.layout import Point
from mowork.draw.shapes import Curve, Pane, Rect, Shape, Text, Triangle

FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def to_svg(pane: Pane, colours: Mapping[str, str]) -> str:
    """Each figure takes two lines: what is its own, and the shapes that others may have too."""
    width, height = f"{pane.width:.0f}", f"{pane.height:.0f}"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{FONT}" fill="none" role="img" aria-label="Graph">'
        f'<rect width="{width}" height="{height}" fill="{colours["canvas"]}"/>'
    ]
    drawn = _drawer(frozenset(colours.items()))
    for figure in pane.figures:
        own = f'class="{figure.classes}" data-index="{figure.index}" transform="translate({_points([figure.at])})"'
        lines += [f"<g {own}><title>{_literal(figure.tooltip)}</title>", drawn(figure.shapes) + "</g>"]
    return "\n".join(lines) + "</svg>"


@cache
def _drawer(palette: frozenset[tuple[str, str]]) -> Callable[[tuple[Shape, ...]], str]:
    colours = dict(palette)
    return lru_cache(maxsize=4096)(lambda shapes: "".join(_shape(shape, colours) for shape in shapes))


def _shape(shape: Shape, colours: Mapping[str, str]) -> str:
    if isinstance(shape, Text):
        extra = ' font-weight="bold"' * shape.bold + ' text-anchor="middle"' * shape.centred
        extra += "" if shape.row is None else f' data-row="{shape.row}"'
        place = f'x="{shape.x:.0f}" y="{shape.y + 0.35 * shape.size:.1f}" font-size="{shape.size}"'
        return f'<text {place} fill="{colours[shape.fill]}"{extra}>{_literal(shape.text)}</text>'
    if isinstance(shape, Triangle):
        return f'<polygon points="{_points(shape.points)}" fill="{colours[shape.fill]}"/>'
    paint = f' fill="{colours[shape.fill]}"' if isinstance(shape, Rect) and shape.fill else ""
    if shape.stroke:
        paint += f' stroke="{colours[shape.stroke]}"' + ' stroke-dasharray="5 3"' * shape.dashed
        paint += f' stroke-width="{shape.thickness}"' if shape.thickness != 1 else ""
    if isinstance(shape, Curve):
        return f'<path d="M{_points(shape.points[:1])}C{_points(shape.points[1:])}"{paint}/>'
    if shape.square_below:
        x, y, width, height, r = shape.x, shape.y, shape.width, shape.height, shape.radius
        top = f"V{y + r:g}a{r},{r} 0 0 1 {r},-{r}h{width - 2 * r:g}a{r},{r} 0 0 1 {r},{r}"
        return f'<path d="M{x:g},{y + height:g}{top}V{y + height:g}z"{paint}/>'
    size = f'width="{shape.width:.4g}" height="{shape.height:.4g}" rx="{shape.radius:g}"'
    return f'<rect x="{shape.x:.4g}" y="{shape.y:.4g}" {size}{paint}/>'


def _points(points: Sequence[Point]) -> str:
    return " ".join(f"{x:g},{y:g}" for x, y in points)


def _literal(text: str) -> str:
    return escape(_NOT_IN_XML.sub("\ufffd", text)).replace("\n", "&#10;")
