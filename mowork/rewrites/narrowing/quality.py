"""Measure what narrowing costs at the outputs, in dB, with the model run as it is deployed."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import product

import numpy as np
import onnx_ir as ir

from mowork.engine import Edit
from mowork.engine.calibration import Calibration, Run, Tensors
from mowork.engine.commit import commit
from mowork.graph import Snapshot, is_op, name, reads
from mowork.graph.topology import downstream
from mowork.graph.traits import data_tensors
from mowork.messages import progress_bar
from mowork.rewrites.narrowing.layers import Layer, Scheme
from mowork.runtime import Aborted, RunError, Runtime, Subgraph
from mowork.runtime.effect import decibels, lowest_sqnr, onward
from mowork.samples.caller import Caller

_CHOICES = ("ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "NonZero", "Hardmax")
_FOR_WHOLE, _FOR_EACH = 4, 2
"""How many samples judge a whole model, and how many rank the layers, which takes a run for each."""


def noise(quality: float) -> float:
    """Relative to the signal. Capped, so that sums and means stay numbers."""
    return float(10 ** (-max(quality, -100) / 10))


class Meter:
    def __init__(
        self,
        model: Snapshot,
        caller: Caller,
        samples: Calibration,
        scheme: Scheme,
        layers: Sequence[Layer],
        runtime: Runtime,
    ) -> None:
        self._model, self._caller, self._samples = model, caller, samples
        self._scheme, self._layers, self._runtime = scheme, layers, runtime
        self._judged = _judged(model)
        self._qualities: dict[frozenset[str], float] = {}

    def quality(self, in_float: Iterable[str]) -> float:
        """With every layer narrowed but these."""
        if (key := frozenset(in_float)) not in self._qualities:
            after, renamed = self._narrowed(
                self._scheme.edits([x for x in self._layers if x.site not in key])
            )
            wanted = {renamed.get(old, old): old for old in self._judged}
            wanted = {new: old for new, old in wanted.items() if new in after.values}
            found = []
            for run in self._runs(_FOR_WHOLE):
                actual = self._deployed(Subgraph(after, list(wanted), run.feeds), run.feeds, run)
                found.append(self._compare(run, actual and {wanted[new]: actual[new] for new in wanted}))
            self._qualities[key] = _mean(found)
        return self._qualities[key]

    @cached_property
    def effects(self) -> dict[str, float]:
        """By site, the quality with that layer alone narrowed."""
        model, layers = self._model, [x for x in self._layers if x.site not in self._scheme.risks]
        after, renamed = self._narrowed({x.site: self._scheme.edits([x])[x.site] for x in layers})
        olds = {
            key: key for key in (*map(name, model.inputs), *downstream(model.graph, map(name, model.inputs)))
        }
        olds |= {new: old for old, new in renamed.items()}

        def effect(layer: Layer, run: Run) -> float:
            results = {renamed[name(value)]: name(value) for value in layer.results}
            alone = Subgraph(after, list(results), olds.keys() - results.keys())
            inputs = run.fetch([olds[key] for key in alone.needs], resumable=True)
            made = self._deployed(alone, {key: inputs[olds[key]] for key in alone.needs}, run)
            changed = made and {old: made[new] for new, old in results.items()}
            return self._compare(run, changed and self._run_on(run, changed))

        found: dict[str, list[float]] = {layer.site: [] for layer in layers}
        trials = list(product(self._runs(_FOR_EACH), layers))
        with progress_bar("trials of one layer") as progress:
            for done, (run, layer) in enumerate(trials):
                progress(done, len(trials))
                found[layer.site].append(effect(layer, run))
        return {site: _mean(each) for site, each in found.items()}

    def _run_on(self, run: Run, changed: Tensors) -> Tensors | None:
        rest = onward(self._model, changed, self._judged)
        given = run.fetch([key for key in rest.needs if key not in changed], resumable=True) | changed
        try:
            return changed | run.run(rest, given)
        except Aborted:
            raise
        except RunError:
            return None

    def _narrowed(self, edits: Mapping[str, Edit]) -> tuple[Snapshot, dict[str, str]]:
        made = commit(self._model, self._caller, "", edits, lossy=True)
        return made.after, {old: new for edit in made.edits for old, new in edit.promises}

    def _deployed(self, subgraph: Subgraph, given: Mapping[str, object], run: Run) -> Tensors | None:
        """None if narrowing keeps it from running."""
        try:
            return subgraph.run(given, self._runtime, seeds=run.seeds)
        except Aborted:
            raise
        except RunError:
            return None

    def _compare(self, run: Run, actual: Tensors | None) -> float:
        reference = run.fetch(self._judged)  # First, since the model may not run in float either.
        if actual is None:
            return -math.inf
        return lowest_sqnr(reference, {key: actual[key] for key in self._judged if key in actual})

    def _runs(self, most: int) -> Iterable[Run]:
        count = len(self._samples)
        return map(self._samples.run, np.linspace(0, count - 1, min(most, count), dtype=int).tolist())


def _mean(qualities: Sequence[float]) -> float:
    return decibels(len(qualities), sum(map(noise, qualities)))


def _judged(model: Snapshot) -> list[str]:
    """The float outputs. Past a TopK or the like rows change places on any error, so there it is what goes in."""
    data = data_tensors(model, map(name, model.inputs))
    choosing = [node for node in model.graph if any(is_op(inner, *_CHOICES) for inner in model.nested(node))]
    choices = [name(value) for node in choosing for value in node.outputs if value.name in data]
    chosen = {*choices, *downstream(model.graph, choices)}
    entering = [
        v for node in model.graph if any(out.name in chosen for out in node.outputs) for v in reads(node)
    ]
    found = [v for v in (*model.graph.outputs, *entering) if v.name in data - chosen and v.producer()]
    floats = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16)
    return list(dict.fromkeys(name(value) for value in found if model.dtype(value) in floats))
