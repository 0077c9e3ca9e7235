"""Measure what narrowing costs at the outputs, in dB, with the model run as it is deployed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from mowork.cache import Cache
from mowork.engine import Edit
from mowork.engine.calibration import Calibration
from mowork.engine.commit import commit
from mowork.graph import Snapshot, name
from mowork.graph.topology import downstream
from mowork.messages import progress_bar
from mowork.rewrites.narrowing.layers import Layer, Scheme
from mowork.runtime import Runtime, Session, Subgraph
from mowork.runtime.control import unless_it_fails
from mowork.runtime.loss import RUINED, Loss, Losses, added, losses, lowest, targets
from mowork.runtime.onward import Onward, Run, Tensors
from mowork.samples.caller import Caller

_FOR_WHOLE = 4
"""How many samples judge a whole model."""
_FEWEST_MEASURED_TWICE = 16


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
        self._scheme, self._runtime, self._layers = scheme, runtime, layers
        self.candidates = [layer for layer in layers if layer.site not in scheme.risks]
        self._judged = targets(model, model.values, ())
        self._few = np.linspace(0, len(samples) - 1, min(_FOR_WHOLE, len(samples)), dtype=int).tolist()
        self._measured: dict[tuple[frozenset[str], int], Losses] = {}

    def quality(self, in_float: Iterable[str]) -> float:
        """With every layer narrowed but these, over a few samples together."""
        return lowest(added(*self._whole(in_float, self._few))).sqnr

    def reaches(self, in_float: Iterable[str], level: float) -> bool:
        """Whether it does on every sample, since the verdict quotes the worst."""
        return all(lowest(found).sqnr >= level for found in self._whole(in_float, range(len(self._samples))))

    @cached_property
    def effects(self) -> dict[str, float]:
        """By site, the quality with that layer alone narrowed.

        Each takes a run, so all are measured on the noisiest sample, and the worst quarter on the next too.
        """
        runs = list(map(self._samples.run, self._noisiest_first()[:2]))
        layers, sums = self.candidates, {layer.site: Losses() for layer in self.candidates}
        again = min(len(layers), max(_FEWEST_MEASURED_TWICE, len(layers) // 4))
        with progress_bar("runs", "Ranking the layers") as progress:
            alone, done = self._alone(), 0
            onward = Onward(runs[0], self._judged)
            for run in runs:
                for layer, changed in alone(layers, run):
                    progress(done := done + 1, len(sums) + again * (len(runs) - 1))
                    outputs = changed and unless_it_fails(onward.run, run, changed)
                    sums[layer.site] = added(sums[layer.site], self._losses(run, outputs))
                worst = set(sorted(sums, key=lambda site: lowest(sums[site]).sqnr)[:again])
                layers = [layer for layer in layers if layer.site in worst]
        return {site: lowest(found).sqnr for site, found in sums.items()}

    def _noisiest_first(self) -> list[int]:
        """The few samples, by what each adds to the error that `quality` measures. A tiny one may be worse alone."""
        found = dict(zip(self._few, self._whole(self._scheme.risks, self._few), strict=True))
        total = added(*found.values())
        worst = min(total, key=lambda key: total[key].sqnr, default="")
        return sorted(found, key=lambda index: -found[index].get(worst, Loss()).noise)

    def _whole(self, in_float: Iterable[str], indices: Iterable[int]) -> Iterator[Losses]:
        wide, sessions = frozenset(in_float), Cache[object, Session](1)

        @cache
        def narrowed() -> tuple[Snapshot, dict[str, str]]:
            after, renamed = self._narrowed(
                self._scheme.edits([x for x in self._layers if x.site not in wide])
            )
            return after, {new: old for old in self._judged if (new := renamed.get(old, old)) in after.values}

        for index in indices:
            if (wide, index) not in self._measured:
                run, (after, wanted) = self._samples.run(index), narrowed()
                run.fetch(self._judged)  # First, since the model may not run in float either.
                whole = Subgraph(after, list(wanted), run.feeds)
                made = unless_it_fails(whole.run, run.feeds, self._runtime, sessions, run.seeds)
                self._measured[wide, index] = self._losses(run, made and {wanted[k]: made[k] for k in wanted})
            yield self._measured[wide, index]

    def _alone(self) -> Callable[[Sequence[Layer], Run], Iterator[tuple[Layer, Tensors | None]]]:
        """Each layer's narrow results from the float model's tensors, or None if narrowing keeps it from running."""
        model, inputs = self._model, list(map(name, self._model.inputs))
        after, renamed = self._narrowed({x.site: self._scheme.edits([x])[x.site] for x in self.candidates})
        olds = {key: key for key in (*inputs, *downstream(model.graph, inputs))}
        olds |= {new: old for old, new in renamed.items()}

        def together(layers: Sequence[Layer], run: Run) -> Tensors | None:
            results = [renamed[name(value)] for layer in layers for value in layer.results]
            subgraph = Subgraph(after, results, olds)
            fed = run.fetch([olds[key] for key in subgraph.needs])
            given = {key: fed[olds[key]] for key in subgraph.needs}
            return unless_it_fails(subgraph.run, given, self._runtime, None, run.seeds)

        def each(layers: Sequence[Layer], run: Run) -> Iterator[tuple[Layer, Tensors | None]]:
            by_result = {name(layer.results[0]): layer for layer in layers}
            for keys, _ in run.batches(list(by_result)):
                all_made = together(batch := [by_result[key] for key in keys], run)
                for layer in batch:
                    made = all_made or together([layer], run)
                    yield layer, made and {key: made[renamed[key]] for key in map(name, layer.results)}

        return each

    def _narrowed(self, edits: Mapping[str, Edit]) -> tuple[Snapshot, dict[str, str]]:
        made = commit(self._model, self._caller, "", edits, lossy=True)
        return made.after, {old: new for edit in made.edits for old, new in edit.promises}

    def _losses(self, run: Run, outputs: Tensors | None) -> Losses:
        return RUINED if outputs is None else losses(self._model, run.fetch(list(outputs)), outputs)
