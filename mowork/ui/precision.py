"""The panels about precision: the layers that lose it, and the scan of one model."""

import math
from collections.abc import Collection

from markupsafe import Markup

from mowork.analysis.numeric.precision.layers import Layers
from mowork.analysis.numeric.precision.scan import Scan
from mowork.draw.measure import Scale
from mowork.draw.precision import by_layer
from mowork.ui.markup import render

_MOST_ROWS = 60
_SHORTEST_BAR = 3


def layers(found: Layers, actions: Collection[str] = ()) -> Markup:
    """A bar is longer the more its layer hurts, and has the colour that the layer has in the graph."""
    scale = Scale(by_layer(found), None, ("after",))
    levels = [layer.sqnr for layer in found if math.isfinite(layer.sqnr)] or [0.0]
    worst, span = min(levels), max(max(levels) - min(levels), 10)
    widths = (max(_SHORTEST_BAR, min(100, 100 - 100 * (layer.sqnr - worst) / span)) for layer in found)
    rows = [
        (layer, width, scale.fill(layer.sqnr))
        for layer, width in zip(found[:_MOST_ROWS], widths, strict=False)
    ]
    return render("layers", actions, layers=found, rows=rows)


def scan(found: Scan, actions: Collection[str] = ()) -> Markup:
    return render("scan", actions, scan=found, spots=found.spots[:_MOST_ROWS])
