"""Run the final model at the sizes that only it leaves free. The original has no say on those."""

import numpy as np

from mowork.analysis.diff.correspondence import across, correspond
from mowork.analysis.numeric.evidence import cannot_run
from mowork.analysis.numeric.finding import Fault
from mowork.analysis.numeric.trace import Trace
from mowork.engine.replay import History
from mowork.graph import name
from mowork.graph.protos import declared_shape
from mowork.runtime import Aborted, RunError, time_limit


def freed_size_fault(history: History, end: Trace) -> Fault | None:
    """They are doubled, which keeps a size that must be a multiple of something valid."""
    earlier = across(history.original, [correspond(commit) for commit in history.commits]).inputs.earlier
    feeds, doubled = dict(end.feeds), []
    for value in history.current.inputs:
        key, old = name(value), history.original.values.get(earlier.get(name(value), ""))
        was, now = old and declared_shape(old), declared_shape(value)
        if not was or not now or not isinstance(feeds.get(key), np.ndarray):
            continue
        layouts = (
            history.callers[0][earlier[key]].layout,
            history.callers[-1][key].layout if key in history.callers[-1] else None,
        )
        if layouts[0] and layouts[1] and sorted(layouts[0]) == sorted(layouts[1]):
            was = tuple(was[layouts[0].index(letter)] for letter in layouts[1])
        times = [1 + (isinstance(a, int) and not isinstance(b, int)) for a, b in zip(was, now, strict=False)]
        if 2 in times and len(was) == len(now):
            feeds[key] = np.tile(feeds[key], times)
            doubled.append(f"{key} of shape {list(feeds[key].shape)}")
    try:
        with time_limit():
            _ = doubled and Trace(end.store, end.model, feeds, end.runtime, end.seeds).outputs()
    except Aborted:
        return None
    except RunError as error:
        return Fault(
            cannot_run(history.commits[-1], error), f"{doubled[0]}, which only the new model allows", True
        )
    return None
