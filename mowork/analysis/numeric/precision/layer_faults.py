"""Tell a fault in a narrow layer from what its type explains."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mowork.analysis.error import TOLERANCES, Error, failure, measure
from mowork.analysis.numeric.precision.encoding import real_values, storage
from mowork.analysis.numeric.precision.figures import Figures
from mowork.analysis.numeric.precision.stages import APPROXIMATE, Stage, Stages, held_as
from mowork.analysis.numeric.rounding import jitter
from mowork.analysis.numeric.trace import Trace
from mowork.runtime import RunError, Subgraph
from mowork.runtime.effect import is_real, powers

_LEAST_GAIN_ERROR = 0.03
_MARGIN = 4
"""In power: how far an error must exceed what is explained."""
_FEWEST_LEVELS = 24


def unexplained(
    stages: Stages, stage: Stage, before: Trace, after: Trace, old: Any, new: Any, figures: Figures
) -> tuple[Error, str] | None:
    """The error and its pattern, if it is a fault. An overflow is none: it is judged by what it does to the outputs.

    Rounded weights can make a quantised layer as noisy as they like, but they do not scale its result.
    """
    if APPROXIMATE in stage.formats or stage.link.old in stages.chosen or not is_real(old):
        return None
    if old.dtype.kind != "f" or not 0 < figures.noise < math.inf or not figures.signal:
        return None
    size, gain = math.sqrt(figures.noise / figures.signal), figures.gain
    scaling = (gain - 1) ** 2 * figures.signal
    is_scaled = (
        abs(gain - 1) > _LEAST_GAIN_ERROR
        and scaling > _MARGIN * (figures.noise - scaling)
        and len(np.unique(new.ravel()[:: new.size // 4096 + 1])) >= _FEWEST_LEVELS
    )
    allowed = max(TOLERANCES.get(kind, math.inf) for kind in stage.formats)
    if allowed == math.inf and is_scaled:
        allowed = _LEAST_GAIN_ERROR
    if size <= allowed or figures.noise <= _MARGIN * _explained(stages, stage, before, after, old):
        return None
    error = replace(measure(old, new), needed=size, tolerance=allowed)
    return error, f"scaled by {gain:.3g}" if is_scaled else ""


def changed_rows(before: Trace, old: str, after: Trace, new: str) -> Error | None:
    """For a table in which most rows are just rounded, and some are not."""
    olds, news = (
        real_values(side, key, side.fetch([key])[key]) for side, key in ((before, old), (after, new))
    )
    held = storage(after, new)
    if not held or olds.shape != news.shape or olds.dtype.kind != "f":
        return None
    rounded, news = (table.reshape(len(table), -1) for table in (held.decode(held.encode(olds)), news))
    step = 1e-6 if held.scale is None else 1.5 * float(held.scale.max())
    with np.errstate(all="ignore"):
        allowed = step + TOLERANCES["float16"] * np.abs(rounded).max(1)
        rows = np.flatnonzero(np.abs(news - rounded).max(1) > allowed)
    if not 0 < len(rows) < len(olds) / 2:
        return None
    return failure(f"differs by more than rounding in {len(rows):,} of its rows, the first being {rows[0]}")


def _explained(stages: Stages, stage: Stage, before: Trace, after: Trace, old: np.ndarray) -> float:
    """The noise of the first model's own nodes, with their inputs and result held as the second model holds them."""
    key, most = stage.link.old, math.inf
    nodes = Subgraph(before.model, [key], {*stages.olds, *before.feeds} - {key})
    with suppress(RunError):
        given = before.fetch(nodes.needs)
        held = {}
        for source in nodes.needs:
            real = real_values(before, source, given[source])
            if is_real(real) and real.dtype.kind == "f" and (form := stages.narrowest_form(stage, source)):
                held[source] = form, held_as(after, form, real)
        noises = []
        for turn in range(2):
            moved = jitter({source: values for source, (_, values) in held.items()}, 2 * turn)
            reals = {source: real_values(after, held[source][0], values) for source, values in moved.items()}
            fed = given | {source: held_as(before, source, real) for source, real in reals.items()}
            result = real_values(before, key, before.run(nodes, fed)[key])
            kept = storage(after, stage.link.stored)
            noises.append(powers(old, kept.decode(kept.encode(result)) if kept else result)[1])
        most = max(noises)
    return most
