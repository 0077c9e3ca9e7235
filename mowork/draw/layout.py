"""Where boxes and arrows go. Graphviz is sent sizes only, never a name or any other text."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from mowork.draw import process
from mowork.draw.process import GraphvizFailed

MOST_ROUTED = 360
# Graphviz makes a hidden node for every row that an edge crosses, and those decide its time.
MOST_ROWS_CROSSED = 1000
SECONDS = 3.0
LABEL_HEIGHT = 12
MARGIN = 24
POINTS_PER_INCH = 72

Point = tuple[float, float]
Sizes = tuple[tuple[int, int], ...]


class LayoutEdge(NamedTuple):
    tail: int
    head: int
    label_width: int
    weight: int = 1
    """Graphviz keeps heavier edges straighter. One that weighs nothing is not routed."""


class Route(NamedTuple):
    """A chain of cubic curves, the arrow's tip, and the label's left end. Unrouted, it may cross boxes."""

    curve: tuple[Point, ...]
    tip: Point
    label: Point | None = None
    routed: bool = True


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    centres: list[Point]
    routes: list[Route]


@lru_cache(maxsize=512)
def lay_out(sizes: Sizes, edges: tuple[LayoutEdge, ...]) -> Layout:
    """Boxes come in the order in which data flows."""
    spans = _spans(len(sizes), edges)
    shortest_first = sorted((i for i, edge in enumerate(edges) if edge.weight), key=spans.__getitem__)
    affordable, crossed = {}, 0
    for index in shortest_first[:MOST_ROUTED]:
        crossed += spans[index]
        if crossed <= MOST_ROWS_CROSSED:
            # With straight skip connections, a chain of residual blocks does not drift sideways.
            weight = edges[index].weight * (4 if spans[index] > 2 else 1)
            affordable[index] = edges[index]._replace(weight=weight)
    try:
        return _place(sizes, edges, affordable, SECONDS)
    except GraphvizFailed:
        # One edge into each box makes a forest, which has no crossings to untangle.
        forest = {edges[index].head: index for index in reversed(shortest_first)}
        return _place(sizes, edges, {index: edges[index] for index in forest.values()}, 2 * SECONDS)


def _spans(count: int, edges: tuple[LayoutEdge, ...]) -> list[int]:
    """About how many rows each edge will cross."""
    forward = sorted((min(edge[:2]), max(edge[:2])) for edge in edges)
    rows = [0] * count
    for tail, head in forward:
        rows[head] = max(rows[head], rows[tail] + 1)
    lowest: dict[int, int] = {}
    for tail, head in reversed(forward):
        lowest[tail] = min(lowest.get(tail, count), lowest.get(head, rows[head]) - 1)
    return [abs(lowest.get(head, rows[head]) - lowest.get(tail, rows[tail])) for tail, head, *_ in edges]


def _source(sizes: Sizes, edges: dict[int, LayoutEdge]) -> str:
    lines = [
        "ranksep=0.26 nodesep=0.3 nslimit=30 mclimit=0.6",
        'node [shape=box fixedsize=true label=""] edge [arrowsize=0.6]',
    ]
    for index, (width, height) in enumerate(sizes):
        lines.append(f"{index} [width={width / POINTS_PER_INCH:.3f} height={height / POINTS_PER_INCH:.3f}]")
    for index, edge in sorted(edges.items()):
        room = f'fixedsize="true" width="{max(edge.label_width, 8)}" height="{LABEL_HEIGHT}" cellpadding="0"'
        label = f"<<table {room}><tr><td></td></tr></table>>"
        lines.append(f"{edge.tail} -> {edge.head} [label={label} id={index} weight={edge.weight}]")
    return "\n".join(["digraph {", *lines, "}"])


def _place(
    sizes: Sizes, edges: tuple[LayoutEdge, ...], routed: dict[int, LayoutEdge], seconds: float
) -> Layout:
    placed = json.loads(process.run(_source(sizes, routed), "dot", "json0", seconds))
    left, bottom, right, top = map(float, placed["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return round(float(x) - left) + MARGIN, round(top - float(y)) + MARGIN

    centres = [point(node["pos"]) for node in placed.get("objects", [])]
    routes = {}
    for drawn in placed.get("edges", []):
        if "pos" in drawn and "lp" in drawn:
            index = int(drawn["id"])
            tip, *curve = map(point, drawn["pos"].split())
            x, y = point(drawn["lp"])
            routes[index] = Route(tuple(curve), tip, (x - edges[index].label_width / 2, y))

    def direct(edge: LayoutEdge) -> Route:
        (x0, y0), (x1, y1) = centres[edge.tail], centres[edge.head]
        y0, y1 = y0 + sizes[edge.tail][1] / 2, y1 - sizes[edge.head][1] / 2
        bow = min(abs(y1 - y0) / 4, x0, x1, 240)
        curve = (x0, y0), (x0 - bow, y0 + 40), (x1 - bow, y1 - 40), (x1 - 4, y1 - 4)
        return Route(curve, (x1, y1), routed=False)

    every = [routes.get(index) or direct(edge) for index, edge in enumerate(edges)]
    return Layout(right - left + 2 * MARGIN, top - bottom + 2 * MARGIN, centres, every)
