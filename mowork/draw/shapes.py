"""What a picture is made of. Colours are roles of the palette; y runs down."""

from dataclasses import dataclass, replace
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
    points: tuple[Point, ...]
    stroke: str
    thickness: float = 1
    dashed: bool = False


class Triangle(NamedTuple):
    points: tuple[Point, ...]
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
LegendEntry = tuple[str, str, str | None]
"""Words, their colour and their background."""


@dataclass
class Figure:
    """The shapes of one box or one edge, relative to `at`. Many figures then have the same shapes."""

    classes: str
    index: int
    tooltip: str
    at: Point
    shapes: tuple[Shape, ...]


@dataclass
class Pane:
    title: str
    width: float
    height: float
    figures: list[Figure]
    marks: frozenset[str] = frozenset()
    """Those that the legend must explain."""
    scale: tuple[LegendEntry, ...] = ()


def beside(panes: list[Pane]) -> Pane:
    """Panes in a row, each under its title."""
    if len(panes) == 1:
        return panes[0]
    heading, width = 32, panes[0].width
    figures = []
    for column, pane in enumerate(panes):
        title = Text(0, 0, pane.title, "text", 15, bold=True, centred=True)
        for figure in [Figure("heading", column, pane.title, (width / 2, -10), (title,)), *pane.figures]:
            figures.append(replace(figure, at=(figure.at[0] + column * width, figure.at[1] + heading)))
    marks = frozenset(mark for pane in panes for mark in pane.marks)
    return Pane("Side by side", width * len(panes), panes[0].height + heading, figures, marks, panes[0].scale)


def moved(shape: Shape, right: float, down: float) -> Shape:
    if isinstance(shape, Curve | Triangle):
        return shape._replace(points=tuple((x + right, y + down) for x, y in shape.points))
    return shape._replace(x=shape.x + right, y=shape.y + down)
