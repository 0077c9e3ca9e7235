"""A page as DOT, to edit and lay out with other tools."""

from collections.abc import Mapping
from html import escape

import graphviz

from mowork.analysis.numeric.sample_shapes import SampleShapes
from mowork.draw import legend
from mowork.draw.cards import Card
from mowork.draw.ids import SIDES
from mowork.draw.measure import Scale, Shade
from mowork.draw.pages import Page, PageTree
from mowork.draw.paint import (
    BoxError,
    Colouring,
    Errors,
    arrow_mark,
    change_badges,
    coloured_scene,
    error_badge,
    read_colouring,
    shown_side,
    worst_error,
)
from mowork.draw.scene import Scene, SceneBox
from mowork.draw.wording import dot_text, shorten

Colours = Mapping[str, str]


def to_dot(
    tree: PageTree,
    page: Page,
    view: str,
    colouring: Colouring | None,
    colours: Colours,
    sampled: SampleShapes | None = None,
) -> str:
    scene = coloured_scene(tree, page, colouring)
    errors, scale = read_colouring(tree, page, colouring)
    text = {"fontname": "Helvetica", "fontcolor": colours["text"]}
    graph = graphviz.Digraph(
        graph_attr=text | {"bgcolor": colours["canvas"], "pencolor": colours["border"], "labelloc": "t"},
        node_attr=text | {"shape": "box", "style": "rounded,filled", "fontsize": "11"},
        edge_attr=text | {"fontsize": "9", "arrowsize": "0.6"},
    )
    marks: set[str] = set()
    if view == "side-by-side" and len(tree.sides) == 2:
        for side in SIDES:
            with graph.subgraph(name=f"cluster_{side}", graph_attr={"label": side.capitalize()}) as cluster:
                marks |= _add(
                    cluster,
                    tree,
                    scene,
                    (side,),
                    errors if side == "after" else None,
                    scale,
                    colours,
                    sampled,
                )
    else:
        marks = _add(
            graph, tree, scene, tree.sides, None if view == "before" else errors, scale, colours, sampled
        )
    if cells := [
        f'<td bgcolor="{colours[background or "canvas"]}"><font color="{colours[colour]}">{escape(words)}</font></td>'
        for words, colour, background in legend.entries(marks, scale.legend() if scale else ())
    ]:
        graph.attr(label=f'<<table border="0" cellspacing="8"><tr>{"".join(cells)}</tr></table>>')
    return graph.source


def _add(
    graph: graphviz.Digraph,
    tree: PageTree,
    scene: Scene,
    sides: tuple[str, ...],
    errors: Errors | None,
    scale: Scale | None,
    colours: Colours,
    sampled: SampleShapes | None,
) -> set[str]:
    """Returns the marks that it used."""
    prefix, marks = sides[-1][0], set()
    for index, box in enumerate(scene.boxes):
        if side := shown_side(box.cards, sides):
            error = worst_error(box, errors)
            marks |= {box.mark, error.mark, *box.changes_inside}
            shade = scale.shade(box, side) if scale else None
            graph.node(f"{prefix}{index}", **_attributes(box, box.cards[side], error, shade, colours))
    for arrow in scene.arrows:
        if side := shown_side(arrow.labels, sides):
            mark = arrow_mark(tree, arrow)
            label, _ = arrow.texts(tree, side, sampled)
            marks |= {mark, "sampled" * (label != arrow.labels[side])}
            ends = f"{prefix}{arrow.tail}", f"{prefix}{arrow.head}"
            style = "dashed" if mark == "removed" else None
            graph.edge(*ends, dot_text(f" {label}"), color=colours[mark or "line"], style=style)
    return marks


def _attributes(
    box: SceneBox, card: Card, error: BoxError, shade: Shade | None, colours: Colours
) -> dict[str, str | None]:
    is_faulty = error.mark == "faulty"
    lines = [" ".join([*(text for text, _ in change_badges(box)), card.title])]
    lines += [f"{row.label} {row.text}" for row in card.rows]
    lines += [" ".join(copy.text for copy in card.copies)] * bool(card.copies) + [
        error_badge(box)
    ] * is_faulty
    tint = box.mark or (card.family if box.kind == "node" else None)
    fill = error.fill or (f"{tint}-tint" if tint else "pill")
    if shade and box.kind in ("node", "group"):
        fill = shade.fill or "card"
        lines += filter(None, [shade.label])
    return {
        "label": graphviz.nohtml("\\n".join(dot_text(line.strip()) for line in lines)),
        "tooltip": dot_text(shorten(card.tooltip, 1000)),
        "fillcolor": colours[fill],
        "color": colours["error" if is_faulty else box.mark or "border"],
        "penwidth": "3" if is_faulty else None,
        "style": "rounded,filled,dashed" if box.mark == "removed" or box.kind == "port" else None,
    }
