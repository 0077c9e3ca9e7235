"""Where boxes and arrows go. Graphviz is sent sizes only, never a name or any other text."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from mowork.draw import process
from mowork.draw.process import GraphvizStopped

MOST_ROUTED = 360
# Graphviz makes a hidden node for every row that an edge crosses, and those decide its time.
MOST_ROWS_CROSSED = 1000
SECONDS = 3.0
LABEL_HEIGHT = 12
MARGIN = 24
POINTS_PER_INCH = 72

Point = tuple[float, float]


class Wire(NamedTuple):
    tail: int
    head: int
    label_width: int
    weight: int = 1
    """Graphviz keeps heavier wires straighter. One that weighs nothing is not routed."""


class Route(NamedTuple):
    """A chain of cubic curves, the arrow's tip, and the label's left end. Unrouted, it may cross boxes."""

    curve: list[Point]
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
def lay_out(sizes: tuple[tuple[int, int], ...], wires: tuple[Wire, ...]) -> Layout:
    """Boxes come in the order in which data flows."""
    spans = _spans(len(sizes), wires)
    shortest_first = sorted((i for i, wire in enumerate(wires) if wire.weight), key=spans.__getitem__)
    affordable, crossed = {}, 0
    for index in shortest_first[:MOST_ROUTED]:
        crossed += spans[index]
        if crossed <= MOST_ROWS_CROSSED:
            # With straight skip connections, a chain of residual blocks does not drift sideways.
            affordable[index] = wires[index]._replace(
                weight=wires[index].weight * (4 if spans[index] > 2 else 1)
            )
    try:
        return _place(sizes, wires, affordable, SECONDS)
    except GraphvizStopped:
        # One edge into each box makes a forest, which has no crossings to untangle.
        forest = {wires[index].head: index for index in reversed(shortest_first)}
        return _place(sizes, wires, {index: wires[index] for index in forest.values()}, 2 * SECONDS)


def _spans(count: int, wires: tuple[Wire, ...]) -> list[int]:
    """About how many rows each wire will cross."""
    forward = sorted((min(wire[:2]), max(wire[:2])) for wire in wires)
    rows = [0] * count
    for tail, head in forward:
        rows[head] = max(rows[head], rows[tail] + 1)
    lowest: dict[int, int] = {}
    for tail, head in reversed(forward):
        lowest[tail] = min(lowest.get(tail, count), lowest.get(head, rows[head]) - 1)
    return [abs(lowest.get(head, rows[head]) - lowest.get(tail, rows[tail])) for tail, head, *_ in wires]


def _source(sizes: tuple[tuple[int, int], ...], wires: dict[int, Wire]) -> str:
    lines = [
        "ranksep=0.26 nodesep=0.3 nslimit=30 mclimit=0.6",
        'node [shape=box fixedsize=true label=""] edge [arrowsize=0.6]',
    ]
    for index, (width, height) in enumerate(sizes):
        lines.append(f"{index} [width={width / POINTS_PER_INCH:.3f} height={height / POINTS_PER_INCH:.3f}]")
    for index, wire in sorted(wires.items()):
        room = f'fixedsize="true" width="{max(wire.label_width, 8)}" height="{LABEL_HEIGHT}" cellpadding="0"'
        label = f"<<table {room}><tr><td></td></tr></table>>"
        lines.append(f"{wire.tail} -> {wire.head} [label={label} id={index} weight={wire.weight}]")
    return "\n".join(["digraph {", *lines, "}"])


def _place(
    sizes: tuple[tuple[int, int], ...], wires: tuple[Wire, ...], routed: dict[int, Wire], seconds: float
) -> Layout:
    placed = json.loads(process.run(_source(sizes, routed), "dot", "json0", seconds))
    left, bottom, right, top = map(float, placed["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return round(float(x) - left) + MARGIN, round(top - float(y)) + MARGIN

    centres = [point(node["pos"]) for node in placed.get("objects", [])]
    routes = {}
    for edge in placed.get("edges", []):
        if "pos" in edge and "lp" in edge:
            index = int(edge["id"])
            tip, *curve = map(point, edge["pos"].split())
            x, y = point(edge["lp"])
            routes[index] = Route(curve, tip, (x - wires[index].label_width / 2, y))

    def direct(wire: Wire) -> Route:
        (x0, y0), (x1, y1) = centres[wire.tail], centres[wire.head]
        y0, y1 = y0 + sizes[wire.tail][1] / 2, y1 - sizes[wire.head][1] / 2
        bow = min(abs(y1 - y0) / 4, x0, x1, 240)
        curve = [(x0, y0), (x0 - bow, y0 + 40), (x1 - bow, y1 - 40), (x1 - 4, y1 - 4)]
        return Route(curve, (x1, y1), routed=False)

    every = [routes.get(index) or direct(wire) for index, wire in enumerate(wires)]
    return Layout(right - left + 2 * MARGIN, top - bottom + 2 * MARGIN, centres, every)
