"""What a picture is made of. Colours are roles of the palette; y runs down."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mowork.draw.layout import Point


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str | None = None
    stroke: str | None = None
    radius: float = 0
    thickness: float = 1
    dashed: bool = False
    square_below: bool = False


class Curve(NamedTuple):
    points: list[Point]
    stroke: str
    thickness: float = 1
    dashed: bool = False


class Triangle(NamedTuple):
    points: list[Point]
    fill: str


class Text(NamedTuple):
    """One line, placed by its middle. `row` says which row of a box a click on it means."""

    x: float
    y: float
    text: str
    fill: str
    size: float
    bold: bool = False
    centred: bool = False
    row: int | None = None


Shape = Rect | Curve | Triangle | Text


@dataclass
class Figure:
    """The shapes of one box or one edge."""

    classes: str
    index: int
    tooltip: str
    shapes: list[Shape] = field(default_factory=list)


@dataclass
class Pane:
    title: str
    width: float
    height: float
    figures: list[Figure]


def beside(panes: list[Pane]) -> Pane:
    """Panes in a row, each under its title."""
    if len(panes) == 1:
        return panes[0]
    heading, width = 32, panes[0].width
    figures = []
    for column, pane in enumerate(panes):
        title = Text(width / 2, -10, pane.title, "text", 15, bold=True, centred=True)
        for figure in [Figure("heading", column, pane.title, [title]), *pane.figures]:
            shapes = [_moved(shape, column * width, heading) for shape in figure.shapes]
            figures.append(replace(figure, shapes=shapes))
    return Pane("Side by side", width * len(panes), panes[0].height + heading, figures)


def _moved(shape: Shape, right: float, down: float) -> Shape:
    if isinstance(shape, Curve | Triangle):
        return shape._replace(points=[(x + right, y + down) for x, y in shape.points])
    return shape._replace(x=shape.x + right, y=shape.y + down)


def outline(rect: Rect) -> list[Point]:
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
