"""Try a callable reference at other sizes and values: a traced export keeps the sizes and branches that it saw."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from mowork.analysis.numeric.trace import Trace
from mowork.analysis.references.reference import Reference, Run
from mowork.analysis.search.trials import Trials
from mowork.errors import MoworkError
from mowork.runtime import RunError, check_stop, time_limit
from mowork.runtime.effect import is_real
from mowork.samples.caller import Caller
from mowork.samples.sample import Sample

_VALUES = 2


@dataclass
class OtherInputs:
    sizes: list[str] = field(default_factory=list)
    values: list[str] = field(default_factory=list)
    """Those that both sides were compared on, in words."""
    fault: Run | None = None
    fault_words: str = ""

    def __str__(self) -> str:
        kinds = {"other sizes": self.sizes, "other values": self.values}
        return " and ".join(f"{kind} ({'; '.join(words)})" for kind, words in kinds.items() if words)


def try_other_inputs(
    reference: Reference, first: Trace, sample: Sample, caller: Caller, tolerance: float | None
) -> OtherInputs:
    """`first` is the model on the `sample`. An input that the reference refuses, or has no number for, is skipped."""
    trials, found = Trials([caller], sample, first.feeds), OtherInputs()

    def compares(trial: Sample, tried: list[str]) -> bool:
        check_stop()
        with suppress(MoworkError, RunError), time_limit():
            trace = Trace(first.store, first.model, trial.feeds([caller])[0], first.runtime)
            run = reference.run(trace, trial, 0)
            if run.failure or any(is_real(o.before) and not np.isfinite(o.before).all() for o in run.outputs):
                return False
            tried.append(trial.name)
            if any(error.excess(max(tolerance or 0, error.tolerance)) > 1 for error in run.errors):
                found.fault, found.fault_words = run, trial.name
            return True
        return False

    for kind in trials.sizes():
        if any(compares(trial, found.sizes) for trial in kind) and found.fault:
            return found
    for trial in _other_values(trials, first, caller):
        if compares(trial, found.values) and found.fault:
            break
    return found


def _other_values(trials: Trials, first: Trace, caller: Caller) -> Iterator[Sample]:
    arrays = {key: first.feeds[key] for key in caller if is_real(first.feeds.get(key))}
    masks = {key: feed for key, feed in arrays.items() if "mask" in key.lower()}
    floats = {k: a for k, a in arrays.items() if a.dtype.kind == "f" and k not in (*masks, *trials.pictures)}
    # Padding often takes another branch. A mask of zeros, though, is no valid input.
    if padded := {k: a.copy() for k, a in masks.items() if a.ndim == 2 and a.shape[1] > 2 and (a == 1).all()}:
        for mask in padded.values():
            mask[-1, -2:] = 0
        yield trials.sample("padding in the mask", padded)
    yield from islice(trials.values(arrays.keys() - masks.keys(), (), mild=True), _VALUES)
    changes: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "no negative value": np.abs,
        "no positive value": lambda a: -np.abs(a),
        "ten times the sample": lambda a: a * 10,
    }
    for words, change in changes.items():
        values = {k: np.asarray(np.clip(change(a), *trials.bounds(k)), a.dtype) for k, a in floats.items()}
        if any(not np.array_equal(values[key], floats[key]) for key in floats):
            yield trials.sample(words, values)
