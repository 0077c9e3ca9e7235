"""One verdict on a model against its reference, and on the rewrites against the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from mowork.analysis.error import Output, measure
from mowork.analysis.numeric.comparison import (
    Comparison,
    Divergence,
    NodeError,
    Progress,
    SampleResult,
    Verdict,
)
from mowork.analysis.numeric.evidence import Checker, Evidence, feeds_along
from mowork.analysis.numeric.finding import Fault, SearchResult
from mowork.analysis.numeric.precision.figures import Quality, quality_of
from mowork.analysis.numeric.retry import examine
from mowork.analysis.numeric.tensors import TensorPair
from mowork.analysis.references.other_inputs import OtherInputs, try_other_inputs
from mowork.analysis.references.reference import Reference, ReferenceDivergence, Run
from mowork.engine.replay import History
from mowork.errors import MoworkError
from mowork.runtime import RunError, load_error
from mowork.samples.sample import Sample


@dataclass(eq=False)
class ReferenceCheck:
    """Every sample against the reference. It holds measures, and only the worst sample's tensors."""

    reference: Reference
    history: History
    samples: list[SampleResult]
    quality: Quality
    evidence: Evidence
    worst: Run
    _others: dict[float | None, OtherInputs] = field(default_factory=dict)
    _located: dict[tuple[Run, float | None], ReferenceDivergence] = field(default_factory=dict)

    def other_inputs(self, tolerance: float | None) -> OtherInputs:
        if tolerance not in self._others:
            about = self.worst.trace, self.evidence.sample, self.history.caller
            self._others[tolerance] = try_other_inputs(self.reference, *about, tolerance)
        return self._others[tolerance]

    def locate(self, run: Run, tolerance: float | None) -> ReferenceDivergence:
        if (run, tolerance) not in self._located:
            try:
                found = self.reference.locate(run, tolerance)
            except (RunError, MoworkError):  # The difference stands, though its place cannot be found.
                found = Reference.locate(self.reference, run, tolerance)
            self._located[run, tolerance] = found
        return self._located[run, tolerance]


def check_reference(
    checker: Checker,
    history: History,
    reference: Reference,
    samples: Sequence[Sample],
    progress: Progress | None,
) -> ReferenceCheck:
    results, quality = [], Quality()
    worst: tuple[tuple[float, ...], Evidence, Run] | None = None
    for index, sample in enumerate(samples):
        if progress:
            progress(index, len(samples))
        evidence = examine(checker, history, sample)
        run = _run(checker, history, reference, evidence, index)
        outputs = _end_to_end(evidence, run, reference)
        quality += quality_of(outputs, {})
        is_equal = all(error.identical for error in run.errors)
        verdict = Verdict.NOT_RUN if run.failure else Verdict.IDENTICAL if is_equal else Verdict.CLOSE
        largest = max((output.error.absolute for output in outputs), default=0.0)
        results.append(SampleResult(sample.name, tuple(run.errors), largest, verdict))
        rank = (run.excess() > 1, bool(run.failure), run.excess(), largest)
        if worst is None or rank > worst[0]:
            worst = rank, replace(evidence, outputs=outputs, failure=run.failure), run
    assert worst is not None
    if progress:
        progress(len(samples), len(samples))
    return ReferenceCheck(reference, history, results, quality, *worst[1:])


def _run(checker: Checker, history: History, reference: Reference, evidence: Evidence, index: int) -> Run:
    trace, sample = evidence.start, evidence.sample
    if evidence.failure:
        # That the model fails where its reference does not is a fault, unless this runtime cannot open it.
        if reference.tests_result or checker.aborted or not trace.feeds or load_error(trace.model):
            return Run(trace, failure=evidence.failure)
        try:
            return reference.run(trace, sample, index)
        except MoworkError:
            return Run(trace, failure=evidence.failure)
    if reference.tests_result and history.commits:
        trace = checker.trace(history.current, feeds_along(history, sample)[-1], trace.runtime)
    return reference.run(trace, sample, index)


def _end_to_end(evidence: Evidence, run: Run, reference: Reference) -> list[Output]:
    """From the reference through the rewrites, or through the rewrites to the other runtime."""
    if not evidence.checks or not evidence.outputs or not run.outputs:
        return run.outputs
    own, earlier = {output.name: output for output in run.outputs}, evidence.pairs().outputs.earlier
    joined = []
    for output in evidence.outputs:
        if other := own.get(output.name if reference.tests_result else earlier.get(output.name, output.name)):
            ends = (output.before, other.after) if reference.tests_result else (other.before, output.after)
            output = Output(output.name, *ends, measure(*ends))
        joined.append(output)
    return joined


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReferenceComparison(Comparison):
    rewrites: Comparison
    """The rewritten model against the original."""
    check: ReferenceCheck
    others: OtherInputs | None = None
    fault: ReferenceDivergence | None = None

    @property
    def has_two_sides(self) -> bool:
        return True

    @property
    def cpu_nodes(self) -> tuple[str, ...] | None:
        """The nodes that another provider left to the CPU. None if there is no such provider, or it is not known."""
        return self.check.worst.cpu_nodes

    @cached_property
    def first_divergence(self) -> Divergence | None:
        return self.fault or self.rewrites.first_divergence

    @cached_property
    def counterexample(self) -> dict[str, Any] | None:
        if not self.fault:
            return self.rewrites.counterexample
        feeds = (
            self.search and self.fault.values and self.search.counterexample
        ) or self.evidence.start.feeds
        return {key: feed.copy() if hasattr(feed, "copy") else feed for key, feed in feeds.items()}

    @property
    def reason(self) -> str:
        if self.fault or self.rewrites.first_divergence or self.verdict in (Verdict.NOT_RUN, Verdict.SUSPECT):
            return super().reason
        if self.history.commits:  # What it says of precision and of changes on purpose is about the rewrites.
            return f"{super().reason} That includes the check against {self.check.reference.title}."
        return f"Against {self.check.reference.title}: {super().reason[0].lower()}{super().reason[1:]}"

    @property
    def tried(self) -> str:
        if not self.others or not str(self.others):
            return super().tried
        return f"{super().tried} Against {self.check.reference.title}, also {self.others}."

    @cached_property
    def notes(self) -> list[str]:
        own = [*self.check.worst.notes, *super().notes]
        if self.fault and self.rewrites.first_divergence:
            own.append(f"Besides that, {self.rewrites.reason}")
        return own

    def node_errors(self) -> dict[str, NodeError]:
        errors = self.rewrites.node_errors()
        if found := self.fault:
            excess = max(2.0, found.error.excess(self.tolerance))
            errors |= {key: NodeError(0.0, excess) for key in found.group if found.is_located}
            errors[found.node] = NodeError(excess * found.is_located, excess)
        return {key: error for key, error in errors.items() if key in self.history.current.by_name}

    def tensor(self, pair: TensorPair) -> TensorPair:
        """`pair` is across the rewrites. Where the reference has the tensor too, that takes the place of one side."""
        reference, found = self.check.reference, self.fault
        key = pair.name_after if reference.tests_result else pair.name_before
        if found and key == found.tensor and not found.values and found.before is not None:
            return TensorPair(key, key, found.before, found.after)
        if key and self.evidence.sample is self.check.evidence.sample:
            both = reference.values(self.check.worst, key)
            if both and (reference.tests_result or not pair.name_after):
                return TensorPair(key, key, *both)
            if both:
                return replace(pair, before=both[0])
        return pair if self.history.commits else replace(pair, name_before=None, before=None)

    def data(self) -> dict[str, Any]:
        return super().data() | {"reference": self.check.reference.title, "cpu_nodes": self.cpu_nodes}


def with_reference(rewrites: Comparison, check: ReferenceCheck) -> ReferenceComparison:
    """At the tolerance of `rewrites`, and with a search if that has had one."""
    tolerance, reference, search = rewrites.tolerance, check.reference, rewrites.search
    fault = others = None
    if any(sample.verdict(tolerance) is Verdict.DIVERGED for sample in check.samples):
        fault = check.locate(check.worst, tolerance)
    elif search is not None and reference.takes_any_input and not check.worst.failure:
        others = check.other_inputs(tolerance)
        if others.fault and rewrites.verdict is not Verdict.DIVERGED:
            fault = replace(check.locate(others.fault, tolerance), values=others.fault_words)
            feeds = others.fault.trace.feeds
            search = replace(search, fault=Fault(fault, fault.values, True), counterexample=feeds)
    if reference.tests_result and rewrites.verdict is Verdict.DIVERGED:
        fault = None
    elif fault and not fault.values and search is not None:
        search = SearchResult(search.places, search.probes, search.inputs)
    samples = tuple(
        SampleResult(
            a.name, a.worst + b.worst, b.largest_error, max(a.otherwise, b.otherwise, key=list(Verdict).index)
        )
        for a, b in zip(rewrites.samples, check.samples, strict=True)
    )
    is_rewrite_at_fault = not fault and rewrites.verdict_on_samples in (Verdict.DIVERGED, Verdict.NOT_RUN)
    evidence = rewrites.evidence if is_rewrite_at_fault else check.evidence
    evidence = replace(evidence, notes=[*evidence.notes, *rewrites.evidence.notes])
    own = {"evidence": evidence, "samples": samples, "search": search, "quality": check.quality}
    values: dict[str, Any] = {field.name: getattr(rewrites, field.name) for field in fields(rewrites)} | own
    return ReferenceComparison(**values, rewrites=rewrites, check=check, others=others, fault=fault)
