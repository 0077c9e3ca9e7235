"""A page as DOT, to edit and lay out with other tools."""

from collections.abc import Mapping

import graphviz

from mowork.draw.ids import SIDES
from mowork.draw.pages import Page, PageTree
from mowork.draw.paint import SIGNS, arrow_mark, shown_side
from mowork.draw.scene import Scene, scene_of
from mowork.draw.wording import dot_text, shorten


def to_dot(tree: PageTree, page: Page, view: str, colours: Mapping[str, str]) -> str:
    text = {"fontname": "Helvetica", "fontcolor": colours["text"]}
    graph = graphviz.Digraph(
        graph_attr=text | {"bgcolor": colours["canvas"]},
        node_attr=text | {"shape": "box", "style": "rounded,filled", "fontsize": "11"},
        edge_attr=text | {"fontsize": "9", "arrowsize": "0.6"},
    )
    scene = scene_of(tree, page)
    if view == "side-by-side" and len(tree.sides) == 2:
        for side in SIDES:
            with graph.subgraph(name=f"cluster_{side}", graph_attr={"label": side.capitalize()}) as cluster:
                _add(cluster, tree, scene, (side,), colours)
    else:
        _add(graph, tree, scene, tree.sides, colours)
    return graph.source


def _add(
    graph: graphviz.Digraph, tree: PageTree, scene: Scene, sides: tuple[str, ...], colours: Mapping[str, str]
) -> None:
    prefix = sides[-1][0]
    for index, box in enumerate(scene.boxes):
        if side := shown_side(box.cards, sides):
            card = box.cards[side]
            lines = [f"{SIGNS.get(box.mark, '')} {card.title}"]
            lines += [f"{row.label} {row.text}" for row in card.rows]
            fill = box.mark or (card.family if box.kind == "node" else None)
            graph.node(
                f"{prefix}{index}",
                graphviz.nohtml("\\n".join(dot_text(line.strip()) for line in lines)),
                tooltip=dot_text(shorten(card.tooltip, 1000)),
                fillcolor=colours[f"{fill}-tint" if fill else "pill"],
                color=colours[box.mark or "border"],
            )
    for arrow in scene.arrows:
        if side := shown_side(arrow.labels, sides):
            mark = arrow_mark(tree, arrow)
            ends = f"{prefix}{arrow.tail}", f"{prefix}{arrow.head}"
            style = "dashed" if mark == "removed" else None
            graph.edge(*ends, dot_text(f" {arrow.labels[side]}"), color=colours[mark or "line"], style=style)
