"""The graph's colours for what a narrow model loses, and for what a scan finds."""

import math
from collections.abc import Callable

from mowork.analysis.numeric.comparison import Comparison
from mowork.analysis.numeric.precision.figures import magnitude
from mowork.analysis.numeric.precision.layers import Layers
from mowork.analysis.numeric.precision.scan import Scan
from mowork.draw.looks import Colouring
from mowork.draw.measure import Measure
from mowork.runtime.effect import in_decibels


def by_error(comparison: Comparison, progress: Callable[[int, int], None] | None = None) -> Colouring:
    """Every tensor after a narrow layer carries error, so a sound narrow model shows each layer's effect instead."""
    if (
        comparison.is_lossy
        and not comparison.first_divergence
        and (layers := comparison.rank_layers(progress))
    ):
        return by_layer(layers)
    return comparison.node_errors()


def by_layer(layers: Layers) -> Measure:
    best_first = list(reversed(layers))
    before = {layer.node: layer.sqnr for layer in best_first}
    after = {layer.node_after: layer.sqnr for layer in best_first}
    return Measure("SQNR of the outputs", {"before": before, "after": after}, in_decibels, "min")


def by_scan(scan: Scan) -> Measure:
    peaks = {"": 65504.0} if scan.spots else {}  # No node's, but it ties the scale to float16's limit.
    for spot in scan.spots:
        peak = math.inf if spot.kind in ("nan", "infinity") else spot.peak
        peaks[spot.node] = max(peak, peaks.get(spot.node, 0))

    def text(peak: float) -> str:
        return "NaN or ∞" if peak == math.inf else magnitude(peak)

    title = "Beyond float16" if peaks else "Float16 can hold every tensor"
    return Measure(title, {"before": {}, "after": peaks}, text)
