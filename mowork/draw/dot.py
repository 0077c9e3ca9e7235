"""A page as DOT, to edit and lay out with other tools."""

from collections.abc import Mapping
from html import escape

import graphviz

from mowork.analysis.numeric.sample_shapes import SampleShapes
from mowork.draw import legend
from mowork.draw.ids import SIDES
from mowork.draw.looks import BoxLook, ColouredPage, Colouring, SideLook
from mowork.draw.pages import Page, PageTree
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
    coloured = ColouredPage(tree, page, colouring, sampled)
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
                marks |= _add(cluster, coloured.look(side), side[0], colours)
    else:
        marks = _add(graph, coloured.look(view), tree.sides[-1][0], colours)
    if cells := [
        f'<td bgcolor="{colours[background or "canvas"]}"><font color="{colours[colour]}">{escape(words)}</font></td>'
        for words, colour, background in legend.entries(marks, coloured.scale_legend)
    ]:
        graph.attr(label=f'<<table border="0" cellspacing="8"><tr>{"".join(cells)}</tr></table>>')
    return graph.source


def _add(graph: graphviz.Digraph, look: SideLook, prefix: str, colours: Colours) -> set[str]:
    """Returns the marks that it used."""
    for index, box in look.boxes.items():
        graph.node(f"{prefix}{index}", **_attributes(box, colours))
    for arrow, mark, label, _ in look.arrows.values():
        ends = f"{prefix}{arrow.tail}", f"{prefix}{arrow.head}"
        style = "dashed" if mark == "removed" else None
        graph.edge(*ends, dot_text(f" {label}"), color=colours[mark or "line"], style=style)
    return look.marks


def _attributes(look: BoxLook, colours: Colours) -> dict[str, str | None]:
    box, card, error, shade = look
    is_faulty = error.mark == "faulty"
    lines = [" ".join([*(text for text, _ in look.change_badges()), card.title])]
    lines += [f"{row.label} {row.text}" for row in card.rows]
    lines += filter(None, [" ".join(copy.text for copy in card.copies), look.error_badge()])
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
