"""Feed a second model that takes scaled integers where the first takes floats."""

from collections.abc import Callable
from typing import Any

from mowork.analysis.diff.correspondence import correspond
from mowork.analysis.numeric.precision.encoding import encoding, is_scaled
from mowork.analysis.numeric.precision.narrow_types import quantised_operators
from mowork.analysis.numeric.trace import Trace
from mowork.engine.replay import History
from mowork.graph import Snapshot
from mowork.runtime.effect import is_real

Feeds = dict[str, Any]
_MOST_SATURATED = 0.05
"""With more, the scale is not for these values: it normalises pixels, say."""


def through_scales(
    history: History, feeds: list[Feeds], trace: Callable[[Snapshot, Feeds], Trace]
) -> list[Feeds]:
    """`feeds`, for each model in turn, with such inputs quantised by the scale that the second model states."""
    if not history.against or not quantised_operators(second := history.against.after):
        return feeds
    for new, old in correspond(history.against).inputs.earlier.items():
        real, fed = feeds[0].get(old), feeds[1].get(new)
        ours, theirs = history.callers[0].get(old), history.callers[1].get(new)
        if real is None or fed is None or not (ours and theirs and is_real(real) and is_real(fed)):
            continue
        is_alike = theirs.normalization in (None, ours.normalization) and real.shape == fed.shape
        is_alike &= theirs.reverse_channels == ours.reverse_channels
        if is_alike and real.dtype.kind == "f" != fed.dtype.kind and is_scaled(second, second.value(new)):
            held = encoding(trace(second, feeds[1]), new)
            if held and held.saturated(real) <= _MOST_SATURATED * real.size:
                integers = held.encode(real)
                feeds = [each | {new: integers} if each.get(new) is fed else each for each in feeds]
    return feeds
