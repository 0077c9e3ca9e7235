"""Any view as a file's bytes."""

from pathlib import Path
from typing import NamedTuple

from mowork.analysis.diff.diff import Diff
from mowork.analysis.numeric.sample_shapes import SampleShapes
from mowork.draw.cairo import to_cairo
from mowork.draw.dot import to_dot
from mowork.draw.legend import with_legend
from mowork.draw.looks import Colouring, coloured_scene
from mowork.draw.pages import page_tree
from mowork.draw.paint import panes
from mowork.draw.palette import THEMES, colours
from mowork.draw.shapes import beside
from mowork.draw.svg import to_svg
from mowork.errors import MoworkError, unknown
from mowork.files import PathLike

FORMATS = ("svg", "png", "pdf", "dot")


class Overview(NamedTuple):
    svg: bytes
    height: float
    first_change: float
    """From the top, in pixels."""


def format_of(path: PathLike) -> str:
    ending = Path(path).suffix.lower().removeprefix(".")
    if ending not in (*FORMATS, "gv"):
        raise MoworkError(
            f"Cannot tell what kind of picture {path} is. End its name in .svg, .png, .pdf or .dot."
        )
    return "dot" if ending == "gv" else ending


def overview(diff: Diff, colouring: Colouring | None = None) -> Overview:
    """The main page of the diff as SVG, with what a host needs to scroll to its first change."""
    tree = page_tree(diff, "diff")
    scene = coloured_scene(tree, tree.main, colouring)
    placed = zip(scene.boxes, scene.layout.centres, strict=True)
    first_change = min((y for box, (_, y) in placed if box.mark or box.changes_inside), default=0)
    pane = with_legend(beside(panes(tree, tree.main, "diff", colouring)))
    legend_height = pane.height - scene.layout.height
    return Overview(to_svg(pane, colours("light")).encode(), pane.height, first_change + legend_height)


def render(
    diff: Diff,
    *,
    view: str = "diff",
    format: str = "svg",
    colouring: Colouring | None = None,
    at: str | None = None,
    theme: str = "light",
    sampled: SampleShapes | None = None,
) -> bytes:
    """A self-contained picture. A large model comes in groups; `at` names a group or a node to open."""
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if theme not in THEMES:
        raise unknown("theme", theme, THEMES)
    tree = page_tree(diff, view)
    page = tree.main if at is None else tree.find(at)
    palette = colours(theme)
    if format == "dot":
        return to_dot(tree, page, view, colouring, palette, sampled).encode()
    pane = with_legend(beside(panes(tree, page, view, colouring, sampled)))
    return to_svg(pane, palette).encode() if format == "svg" else to_cairo(pane, palette, format)
