"""Measure what narrowing costs at the outputs, in dB, with the model run as it is deployed."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from mowork.cache import Cache
from mowork.engine import Edit
from mowork.engine.calibration import Calibration, Run, Tensors
from mowork.engine.commit import commit
from mowork.graph import Snapshot, name
from mowork.graph.topology import downstream
from mowork.messages import progress_bar
from mowork.rewrites.narrowing.layers import Layer, Scheme
from mowork.runtime import Aborted, RunError, Runtime, Session, Subgraph
from mowork.runtime.effect import onward
from mowork.runtime.loss import Loss, losses, lowest, targets
from mowork.samples.caller import Caller

Trial = Callable[[Run], Tensors | None]
Sessions = Cache[object, Session]
_FOR_WHOLE, _FOR_EACH = 4, 2
"""How many samples judge a whole model, and how many rank the layers, which takes a run for each."""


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
        self._judged = targets(model, model.values, ())
        self._qualities: dict[frozenset[str], float] = {}

    def quality(self, in_float: Iterable[str]) -> float:
        """With every layer narrowed but these, over a few samples together."""
        if (key := frozenset(in_float)) not in self._qualities:
            self._qualities[key] = self._measure(self._runs(_FOR_WHOLE), self._whole(key))
        return self._qualities[key]

    def reaches(self, in_float: Iterable[str], level: float) -> bool:
        """Whether it does on every sample, since the verdict quotes the worst."""
        trial = self._whole(frozenset(in_float))
        return all(self._measure([run], trial) >= level for run in self._runs(len(self._samples)))

    def _whole(self, in_float: frozenset[str]) -> Trial:
        after, renamed = self._narrowed(
            self._scheme.edits([x for x in self._layers if x.site not in in_float])
        )
        wanted = {new: old for old in self._judged if (new := renamed.get(old, old)) in after.values}
        sessions: Sessions = Cache(1)

        def trial(run: Run) -> Tensors | None:
            made = self._deployed(Subgraph(after, list(wanted), run.feeds), run.feeds, run, sessions)
            return made and {old: made[new] for new, old in wanted.items()}

        return trial

    @cached_property
    def effects(self) -> dict[str, float]:
        """By site, the quality with that layer alone narrowed."""
        model, layers = self._model, [x for x in self._layers if x.site not in self._scheme.risks]
        after, renamed = self._narrowed({x.site: self._scheme.edits([x])[x.site] for x in layers})
        olds = {
            key: key for key in (*map(name, model.inputs), *downstream(model.graph, map(name, model.inputs)))
        }
        sessions: Sessions = Cache(1)
        olds |= {new: old for old, new in renamed.items()}

        def trial(layer: Layer, run: Run) -> Tensors | None:
            results = {renamed[name(value)]: name(value) for value in layer.results}
            alone = Subgraph(after, list(results), olds.keys() - results.keys())
            inputs = run.fetch([olds[key] for key in alone.needs], resumable=True)
            made = self._deployed(alone, {key: inputs[olds[key]] for key in alone.needs}, run, sessions)
            changed = made and {old: made[new] for new, old in results.items()}
            return changed and self._run_on(run, changed)

        found, runs = {}, list(self._runs(_FOR_EACH))
        with progress_bar("layers") as progress:
            for done, layer in enumerate(layers):
                progress(done, len(layers))
                found[layer.site] = self._measure(runs, partial(trial, layer))
        return found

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

    def _deployed(
        self, subgraph: Subgraph, given: Mapping[str, object], run: Run, sessions: Sessions
    ) -> Tensors | None:
        """None if narrowing keeps it from running."""
        try:
            return subgraph.run(given, self._runtime, sessions, run.seeds)
        except Aborted:
            raise
        except RunError:
            return None

    def _measure(self, runs: Iterable[Run], trial: Trial) -> float:
        """Of the worst output, or part of one, over all the runs."""
        total: defaultdict[str, Loss] = defaultdict(Loss)
        for run in runs:
            reference = run.fetch(self._judged)  # First, since the model may not run in float either.
            if (actual := trial(run)) is None:
                return -math.inf
            for key, loss in losses(
                self._model, reference, {k: actual[k] for k in reference if k in actual}
            ).items():
                total[key] += loss
        return lowest(total).sqnr

    def _runs(self, most: int) -> Iterable[Run]:
        count = len(self._samples)
        return map(self._samples.run, np.linspace(0, count - 1, min(most, count), dtype=int).tolist())
