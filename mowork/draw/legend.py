"""What a picture's signs and colours mean."""

from collections.abc import Container, Sequence
from dataclasses import replace

from mowork.draw.shapes import Figure, LegendEntry, Pane, Rect, Shape, Text
from mowork.draw.wording import text_width

SIGNS = {"added": "+", "removed": "−", "changed": "~"}
HEIGHT = 28
_SIZE, _GAP = 12, 12

_ENTRIES: dict[str, LegendEntry] = {
    **{mark: (f"{sign} {mark}", mark, None) for mark, sign in SIGNS.items()},
    "faulty": ("error starts here", "error", None),
    "tainted": ("error flows through", "text", "heat-2"),
    "sampled": ("[ ] size on the sample", "faint", None),
}


def entries(marks: Container[str], scale: Sequence[LegendEntry] = ()) -> list[LegendEntry]:
    return [entry for mark, entry in _ENTRIES.items() if mark in marks] + list(scale)


def legend(marks: Container[str], scale: Sequence[LegendEntry] = ()) -> Pane | None:
    shapes: list[Shape] = []
    left: float = _GAP
    for text, colour, background in entries(marks, scale):
        width = text_width(text, _SIZE, bold=True)
        if background:
            shapes.append(Rect(left - 3, -9, width + 6, 18, background, radius=4))
        shapes.append(Text(left + width / 2, 0, text, colour, _SIZE, bold=True, centred=True))
        left += width + _GAP
    figure = Figure("legend", 0, "Legend", (0, HEIGHT // 2), tuple(shapes))
    return Pane("Legend", round(left), HEIGHT, [figure]) if shapes else None


def with_legend(pane: Pane) -> Pane:
    """The legend goes on top, since a graph is often many screens tall."""
    if not (top := legend(pane.marks, pane.scale)):
        return pane
    width = max(pane.width, top.width)
    right = (width - pane.width) // 2
    figures = [replace(each, at=(each.at[0] + right, each.at[1] + top.height)) for each in pane.figures]
    return replace(pane, width=width, height=pane.height + top.height, figures=top.figures + figures)
