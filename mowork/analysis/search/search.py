"""Try to break each edit: probe it alone, rule out what cannot arrive, and look for an input that leads to the rest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from mowork.analysis.diff.correspondence import across, correspond
from mowork.analysis.diff.diff import Diff
from mowork.analysis.error import Error
from mowork.analysis.numeric.check import Check, unjudged_check
from mowork.analysis.numeric.evidence import (
    Checker,
    Evidence,
    compare_outputs,
    feeds_along,
    outputs_differ,
    run_original,
)
from mowork.analysis.numeric.finding import Fault, Finding, SearchResult, Unchecked
from mowork.analysis.numeric.promises import Promise
from mowork.analysis.numeric.propagation import CARRIED_ALLOWANCE
from mowork.analysis.numeric.trace import Trace
from mowork.analysis.search.freed_sizes import FreedSizes
from mowork.analysis.search.intervals import Intervals, hull, of_array
from mowork.analysis.search.places import PlaceProber, Probed, Suspicion, first_fault
from mowork.analysis.search.trials import Trials
from mowork.engine.replay import History
from mowork.errors import MoworkError
from mowork.graph import Snapshot, name, reads, upstream
from mowork.runtime import DEFAULT, RunError, Subgraph, time_limit
from mowork.samples.sample import Sample

Feeds = list[dict[str, Any]]
"""One input, as each model of the history takes it."""
_MOST_HELD = 16
"""How many promised tensors of data are held at once, to spare a run."""


def search_for_faults(
    checker: Checker, history: History, evidence: Evidence, tolerance: float | None
) -> SearchResult:
    """`evidence` is that of the worst sample. If that has diverged, only a counterexample is looked for."""
    return _Search(checker, history, evidence, tolerance).run()


class _Search:
    def __init__(
        self, checker: Checker, history: History, evidence: Evidence, tolerance: float | None
    ) -> None:
        self._checker, self._history, self._evidence = checker, history, evidence
        self._models = history.models
        self._given = tolerance
        # An error that the user has accepted on the samples comes out a little larger on some other input.
        is_accepted = any(finding.error.excess() > 1 for finding in evidence.findings)
        self._tolerance = (tolerance or 0) * (CARRIED_ALLOWANCE if is_accepted else 1)
        self._feeds: Feeds = [{} for _ in self._models]
        with suppress(MoworkError):
            self._feeds = feeds_along(history, evidence.sample, checker)
        self._trials = Trials(history.callers, evidence.sample, self._feeds[0])
        self._inputs = 0
        self._unchecked: list[Unchecked] = []
        self._probed: list[Probed] = []

    @cached_property
    def _most_trials(self) -> int:
        """Fewer for a model that is slow to run. Counted, not timed, so that a busy machine gives the same verdict."""
        model = self._history.original
        return max(12, min(16 if model.nodes("Loop") else 80, 4 * 10**9 // (model.weight_bytes + 1)))

    def run(self) -> SearchResult:
        if any(finding.error.excess(self._given) > 1 for finding in self._evidence.findings):
            return self._with_counterexample()
        result, suspected = SearchResult(), None
        takes_sizes, limits = False, set[int]()
        for index, commit in enumerate(self._history.commits):
            is_foreign = not self._history.is_built_in(commit) and bool(
                Diff(commit.before, commit.after, [commit])
            )
            if (step := self._step(index)) is None:
                reason = "the model does not run, so its tensors cannot be paired"
                self._unchecked += [Unchecked(commit.rewrite or None, "", reason)] if is_foreign else []
                continue
            key = step, self._tolerance, tuple(self._evidence.sample.ranges.items())
            found = self._checker.probed.get(key, lambda: self._probe(index, step))  # noqa: B023
            result = replace(result, places=result.places + found.places, probes=result.probes + found.probes)
            self._unchecked += found.unchecked
            self._probed.append(found)
            if reached := self._at_inputs(index, step, found.at_inputs) or self._reach(
                index, step, found.suspicions
            ):
                return self._finished(result, *reached)
            suspected = suspected or next((Fault(s.finding, s.values, False) for s in found.suspicions), None)
            takes_sizes |= found.takes_sizes or is_foreign
            limits |= found.limits
        if reached := (takes_sizes and self._other_sizes(limits)) or self._freed_sizes():
            return self._finished(result, *reached)
        return self._finished(result, suspected, None)

    def _finished(
        self, result: SearchResult, fault: Fault | None, feeds: Mapping[str, Any] | None
    ) -> SearchResult:
        return replace(
            result, inputs=self._inputs, fault=fault, counterexample=feeds, unchecked=tuple(self._unchecked)
        )

    def _step(self, index: int) -> Check | None:
        checks, commit = self._evidence.checks, self._history.commits[index]
        if index < len(checks):
            return checks[index]
        return unjudged_check(commit, self._trace(index, self._feeds), self._feeds[index + 1])

    def _trace(self, index: int, feeds: Feeds) -> Trace:
        first = self._evidence.start
        like = self._evidence.checks[index - 1].after if 0 < index <= len(self._evidence.checks) else first
        return Trace(
            first.store,
            self._models[index],
            feeds[index],
            first.runtime,
            like.seeds if like.model is self._models[index] else None,
        )

    def _probe(self, index: int, step: Check) -> Probed:
        def other_sizes() -> Iterator[Check]:
            for _, feeds in self._fed(chain(self._trials.halved(), *self._trials.sizes())):
                yield step.on(self._trace(index, feeds), feeds[index + 1])

        accepted = {finding.tensor for finding in step.findings if finding.error.excess() > 1}
        prober = PlaceProber(cache(lambda: self._intervals(index)), other_sizes, self._tolerance, accepted)
        prober.probe(step, map(name, step.commit.before.inputs), bool(self._evidence.outputs))
        return prober.found

    def _intervals(self, index: int) -> Intervals:
        """A later model's inputs are bounded by what its caller makes of the original's least and greatest."""
        corners = [feeds[index] for _, feeds in self._fed(self._trials.corners(), count=False)]
        bounds = {
            key: hull(*(end for feeds in corners for end in of_array(feeds[key])))
            for key in self._feeds[index]
            if key not in self._trials.unbounded and key in self._history.callers[0]
        }
        if self._history.callers[index] == self._history.callers[0]:
            bounds |= {key: self._trials.bounds(key) for key in self._evidence.sample.ranges}
        return Intervals(self._models[index], bounds)

    def _fed(self, samples: Iterable[Sample], count: bool = True) -> Iterator[tuple[Sample, Feeds]]:
        for sample in samples:
            try:
                feeds = feeds_along(self._history, sample, self._checker)
            except MoworkError:
                continue
            self._inputs += count
            yield sample, feeds

    def _broken(self, index: int, step: Check, promises: Sequence[Promise], feeds: Feeds) -> Finding | None:
        """The first of these promises that does not hold on this input. Raises RunError if the side before fails."""
        with time_limit():
            findings = step.on(self._trace(index, feeds), feeds[index + 1]).judge(promises).findings
        return first_fault(findings, self._tolerance)

    def _shows(self, feeds: Feeds) -> bool:
        """Whether the outputs differ on this input."""
        before, after = self._trace(0, feeds), self._trace(len(feeds) - 1, feeds)
        with suppress(RunError), time_limit():
            run_original(self._history, before)
            pairs = across(before.model, [correspond(commit) for commit in self._history.commits])
            return not after.runs() or outputs_differ(
                compare_outputs(pairs, before, after, self._evidence.is_lossy), self._given
            )
        return False

    def _at_inputs(self, index: int, step: Check, promises: Sequence[Promise]) -> tuple[Fault, Any] | None:
        """Edits that move work between the caller and the model are tried through both callers."""
        if not promises:
            return None
        is_built_in = self._history.is_built_in(step.commit)
        mild = is_built_in or any(edit.edit.change for promise in promises for edit in promise.edits)
        values = self._trials.values(self._history.callers[0], (), mild)
        sizes = (sample for kind in self._trials.sizes(batch=not is_built_in) for sample in islice(kind, 1))
        ran = bool(self._evidence.outputs)
        for sample, feeds in self._fed(
            chain(islice(values, 1 if is_built_in else 8), sizes, self._trials.frames())
        ):
            with suppress(RunError):
                finding = self._broken(index, step, list(dict.fromkeys(promises)), feeds)
                ran = True
                if finding and ((shows := self._shows(feeds)) or step.commit.is_recorded):
                    return Fault(finding, sample.name, True), feeds[0] if shows else None
        if not ran:
            node = step.finding(promises[0], Error()).node
            self._unchecked.append(
                Unchecked(step.commit.rewrite or None, node, "no input runs as far as that")
            )
        return None

    def _reach(self, index: int, step: Check, suspicions: Sequence[Suspicion]) -> tuple[Fault, Any] | None:
        if not suspicions:
            return None
        promises, first = list(dict.fromkeys(s.promise for s in suspicions)), suspicions[0]
        inputs = _inputs_of(step.commit.before, [promise.before for promise in promises])
        is_fed_alike = self._history.callers[index] == self._history.callers[0]
        own = {key: values for key, values in first.probe.items() if key in inputs and is_fed_alike}
        samples = chain(
            [self._trials.sample(first.values, own)] if own else [],
            islice(
                self._trials.values(inputs if is_fed_alike else self._history.callers[0], first.hints),
                self._most_trials,
            ),
            self._trials.switched(first.hints),
            *self._trials.sizes(int(hint) + 1 for hint in first.hints),
        )
        hidden = None
        for sample, feeds in self._fed(samples):
            with suppress(RunError):
                if finding := self._broken(index, step, promises, feeds):
                    if self._shows(feeds):
                        return Fault(finding, sample.name, True), feeds[0]
                    # Two models' inner tensors were paired by a guess, so only their outputs can prove a fault.
                    hidden = hidden or (step.commit.is_recorded and (Fault(finding, sample.name, True), None))
        return hidden or None

    def _other_sizes(self, limits: set[int]) -> tuple[Fault, Any] | None:
        for kind in self._trials.sizes(limits):
            for sample, feeds in self._fed(kind):
                try:
                    if finding := self._fault_at_size(sample, feeds):
                        return Fault(finding, sample.name, True), feeds[0] if self._shows(feeds) else None
                    break
                except RunError:  # The original does not take this size.
                    self._inputs -= 1
        return None

    def _fault_at_size(self, sample: Sample, feeds: Feeds) -> Finding | None:
        if not self._evidence.outputs:
            steps = [(index, step) for index in range(len(feeds) - 1) if (step := self._step(index))]
            return next(filter(None, (self._broken(i, s, s.equal.promises, feeds) for i, s in steps)), None)
        if self._is_one_run_enough and self._holds_in_one_run(feeds):
            return None
        # The checker keeps the original's outputs, which the next toggle needs again.
        before = self._checker.trace(self._models[0], feeds[0], self._evidence.start.runtime)
        after = self._trace(len(feeds) - 1, feeds)
        with time_limit():
            run_original(self._history, before)
            outputs = (
                compare_outputs(self._evidence.pairs(), before, after, self._evidence.is_lossy)
                if after.runs()
                else None
            )
        if outputs and all(o.error.at_least(self._tolerance).excess() <= CARRIED_ALLOWANCE for o in outputs):
            return None
        # A narrow type is meant for the samples' range, so what it loses on a made-up input does not count.
        findings = [f for f in self._checker.examine(self._history, sample).findings if not f.is_loss]
        return first_fault(findings, self._tolerance)

    @cached_property
    def _is_one_run_enough(self) -> bool:
        """Whether the promises say all there is to know at another size, and their tensors fit in memory."""
        history = self._history
        return (
            len(self._evidence.checks) == len(self._probed) == len(history.commits)
            and self._evidence.start.runtime == DEFAULT
            and not self._evidence.is_lossy
            and all(caller == history.callers[0] for caller in history.callers)
            and all(history.is_built_in(commit) for commit in history.commits)
            and not any(e.edit.changes_interface for commit in history.commits for e in commit.edits)
            and not any(found.at_inputs for found in self._probed)
            and sum(sum(found.varying.values()) for found in self._probed) <= _MOST_HELD
        )

    def _holds_in_one_run(self, feeds: Feeds) -> bool:
        """Judge every edit on the original's tensors. If one does not hold, both models must run to tell more."""
        checks = self._evidence.checks
        promises = [list(found.varying) for found in self._probed]
        with time_limit():
            fetched = _tensors_for(checks, promises, self._trace(0, feeds))
        for index, (step, own, tensors) in enumerate(zip(checks, promises, fetched, strict=True)):
            given = [*feeds[:index], feeds[index] | tensors, *feeds[index + 1 :]]
            try:
                if own and self._broken(index, step, own, given):
                    return False
            except RunError:
                return False
        return True

    def _freed_sizes(self) -> tuple[Fault, None] | None:
        def trace(index: int, feeds: Mapping[str, Any]) -> Trace:
            return self._trace(index, [dict(feeds)] * (index + 1))

        def others() -> Iterator[Feeds]:
            return (feeds for _, feeds in self._fed(self._trials.shuffled(), count=False))

        freed = FreedSizes(self._history, trace, self._feeds, others, self._tolerance)
        fault = freed.fault() if self._evidence.outputs else None
        self._inputs += freed.tried
        return (fault, None) if fault else None

    def _with_counterexample(self) -> SearchResult:
        """The outputs may hide what the sample has shown inside."""
        if self._evidence.shows_fault(self._given):
            return SearchResult()
        samples = self._trials.values(self._history.callers[0], ())
        shown = (
            feeds[0] for _, feeds in self._fed(islice(samples, self._most_trials // 2)) if self._shows(feeds)
        )
        return self._finished(SearchResult(), None, next(shown, None))


def _tensors_for(checks: Sequence[Check], promises: Sequence[Sequence[Promise]], start: Trace) -> Feeds:
    """For each check, the tensors that judging its promises reads, as far as the first model has their partners."""
    originals = []
    for index, (step, own) in enumerate(zip(checks, promises, strict=True)):
        before, partners = step.commit.before, step.equal.partners
        needs = [partners[key] for key in Subgraph(step.commit.after, [p.after for p in own], partners).needs]
        names = {
            key: key for key in (*needs, *(p.before for p in own)) if before.weight(before.value(key)) is None
        }
        for earlier in (check.equal.partners for check in reversed(checks[:index])):
            names = {key: earlier[old] for key, old in names.items() if old in earlier}
        originals.append(names)
    found = start.fetch(list(dict.fromkeys(old for names in originals for old in names.values())))
    arrays = {key: tensor for key, tensor in found.items() if isinstance(tensor, np.ndarray)}
    return [{key: arrays[old] for key, old in names.items() if old in arrays} for names in originals]


def _inputs_of(model: Snapshot, tensors: Sequence[str]) -> set[str]:
    values = [model.value(key) for key in tensors]
    sources = {value for node in upstream(values) for value in reads(node)}.union(values)
    return {name(value) for value in model.inputs if value in sources}
