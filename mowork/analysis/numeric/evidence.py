"""Run one sample through a history, and record what is found. No tolerance is applied yet."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mowork.analysis.diff.correspondence import Correspondence, across, correspond
from mowork.analysis.error import Output, failure, measure
from mowork.analysis.numeric.check import Check, check
from mowork.analysis.numeric.finding import Finding
from mowork.analysis.numeric.interface_feeds import completed, sampled_callers
from mowork.analysis.numeric.precision.lossy_check import LossyCheck, lossy_check, real_outputs
from mowork.analysis.numeric.precision.narrow_types import is_lossy
from mowork.analysis.numeric.precision.quantised_inputs import through_scales
from mowork.analysis.numeric.promises import joint_precision
from mowork.analysis.numeric.propagation import CARRIED_ALLOWANCE, follow
from mowork.analysis.numeric.rounding import resolution
from mowork.analysis.numeric.trace import MEMORY_BUDGET, Store, Trace
from mowork.cache import Cache
from mowork.engine.commit import Commit
from mowork.engine.replay import History
from mowork.errors import MoworkError
from mowork.graph import Snapshot, name
from mowork.runtime import DEFAULT, Aborted, RunError, Runtime, load_error
from mowork.samples.sample import Sample
from mowork.shapes import fits, show_shape


@dataclass(eq=False)
class Evidence:
    sample: Sample
    start: Trace
    checks: list[Check] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failure: str = ""
    """Why there are no numbers, through no fault of a rewrite."""

    @property
    def end(self) -> Trace:
        return self.checks[-1].after if self.checks else self.start

    @property
    def is_lossy(self) -> bool:
        return any(isinstance(step, LossyCheck) for step in self.checks)

    def shows_fault(self, tolerance: float | None) -> bool:
        """Whether a plain run of both models on this sample would show a difference."""
        return outputs_differ(self.outputs, tolerance) or (not self.outputs and not self.failure)

    def pairs(self, start: int = 0, end: int | None = None) -> Correspondence:
        """Across the commits from `start` to `end`."""
        model = self.checks[start - 1].after.model if start else self.start.model
        return across(model, [step.pairs for step in self.checks[start:end]])


def feeds_along(history: History, sample: Sample, checker: "Checker | None" = None) -> list[dict[str, Any]]:
    """The sample as the original model takes it, and as the model takes it after each commit."""
    # A second model may call the same input by another name.
    aliases: list[dict[str, str]] = [{}]
    for commit in history.commits:
        inputs = correspond(commit).inputs.earlier.items()
        renamed = {new: aliases[-1].get(old, old) for new, old in inputs if new != old}
        aliases.append(aliases[-1] | renamed)
    callers = [
        replace(caller, inputs={alias.get(key, key): prep for key, prep in caller.items()})
        if alias
        else caller
        for caller, alias in zip(sampled_callers(history), aliases, strict=True)
    ]
    owns = [{first: key for key, first in alias.items()} for alias in aliases]
    sampled = [
        {own.get(k, k): v for k, v in feeds.items()}
        for feeds, own in zip(sample.feeds(callers, history.against is not None), owns, strict=True)
    ]

    def trace(model: Snapshot, feeds: dict[str, Any]) -> Trace:
        return checker.trace(model, feeds, checker.runtime) if checker else Trace(Store(), model, feeds)

    return completed(history, through_scales(history, sampled, trace), trace)


class Checker:
    """Remembers each step's check, so that a toggle examines only what is new."""

    def __init__(self, memory_budget: int = MEMORY_BUDGET, runtime: Runtime = DEFAULT) -> None:
        self.store, self.runtime = Store(memory_budget), runtime
        self.aborted = False
        """Whether the runtime has crashed or run out of memory, which may not happen again."""
        self._traces: Cache[object, Trace] = Cache(16)
        self._checks: Cache[object, Check] = Cache(32)
        self.probed: Cache[object, Any] = Cache(32)
        """What the search has found of each check."""

    def examine(self, history: History, sample: Sample) -> Evidence:
        try:
            return self._examine(history, sample)
        except MemoryError:
            return self._not_run(
                history, sample, "The tensors do not fit in the free memory. Try a smaller input."
            )
        except MoworkError as error:
            if not isinstance(error.__cause__, Aborted):  # As when a large constant is folded on first use.
                raise
            return self._not_run(history, sample, str(error))

    def _not_run(self, history: History, sample: Sample, reason: str) -> Evidence:
        return Evidence(sample, Trace(self.store, history.original, {}), failure=reason)

    def _examine(self, history: History, sample: Sample) -> Evidence:
        try:
            feeds = feeds_along(history, sample, self)
        except MoworkError as error:
            return self._not_run(history, sample, str(error))
        evidence, retry = self._attempt(history, sample, feeds, self.runtime)
        optimized = replace(self.runtime, optimize=True)
        retry = retry and optimized != self.runtime
        if retry and (second := self._attempt(history, sample, feeds, optimized)[0]).outputs:
            second.notes.append(
                "This model runs only with ONNX Runtime's graph optimisation on, so both sides ran that way."
            )
            return second
        return evidence

    def trace(self, model: Snapshot, feeds: dict[str, Any], runtime: Runtime) -> Trace:
        key = model, *digests([feeds]), runtime
        return self._traces.get(key, lambda: Trace(self.store, model, feeds, runtime))

    def _attempt(
        self, history: History, sample: Sample, feeds: list[dict[str, Any]], runtime: Runtime
    ) -> tuple[Evidence, bool]:
        start = self.trace(history.original, feeds[0], runtime)
        evidence = Evidence(sample, start)
        if self.runtime != DEFAULT:
            evidence.notes.append(f"Both sides ran on {self.runtime}.")
        try:
            if history.against is None:  # Pairing two models runs both anyway.
                run_original(history, start)
            self._check_commits(evidence, history, feeds)
            run_original(history, start)
        except RunError as error:
            evidence.failure, evidence.findings = f"{history.original.source.title} cannot run: {error}.", []
            self.aborted |= isinstance(error, Aborted)
            return evidence, not isinstance(error, Aborted)
        if len(evidence.checks) == len(history.commits) and all(step.runs for step in evidence.checks):
            _conclude(evidence)
        return evidence, bool(history.against) and not evidence.outputs

    def _check_commits(self, evidence: Evidence, history: History, feeds: list[dict[str, Any]]) -> None:
        """As far as the first whose result cannot run."""
        for commit, fed, digest in zip(history.commits, feeds[1:], digests(feeds[1:]), strict=True):
            before = evidence.end
            try:
                judge = lossy_check if is_lossy(commit) else check
                step = self._checks.get((commit, before, digest), partial(judge, commit, before, fed))
            except RunError as error:
                self.aborted |= isinstance(error, Aborted)
                evidence.findings.append(_unfit_input(commit, fed) or cannot_run(commit, error))
                return
            evidence.checks.append(step)
            evidence.findings += step.findings
            if not step.runs:
                return
            # The stated types and shapes play no part in a check's runs, and only others' code gets those wrong.
            if (
                not history.is_built_in(commit)
                and (error_ := load_error(commit.after))
                and not load_error(commit.before)
            ):
                evidence.findings.append(cannot_run(commit, error_, "cannot be loaded"))


def run_original(history: History, start: Trace) -> None:
    """As far as the verdict needs. What a cut drops may be just what cannot run. Raises RunError."""
    if any(commit.is_cut for commit in history.commits):
        start.fetch(list(across(start.model, list(map(correspond, history.commits))).compared))
    else:
        start.outputs()


def _conclude(evidence: Evidence) -> None:
    try:
        evidence.outputs = compare_outputs(evidence.pairs(), evidence.start, evidence.end, evidence.is_lossy)
    except RunError as error:
        guilty = next(
            (step.commit for step in evidence.checks if not step.after.runs()), evidence.checks[-1].commit
        )
        evidence.findings.append(cannot_run(guilty, error))
        return
    if all(output.error.excess() <= CARRIED_ALLOWANCE for output in evidence.outputs):
        return
    if any(finding.error.excess() > 1 for finding in evidence.findings):
        return
    # Every step kept its promises, yet the outputs differ. Unless a step meant that, find out why.
    for step in evidence.checks:
        if not step.changes and not isinstance(step, LossyCheck):
            notes, findings = follow(step, compare_outputs(step.pairs, step.before, step.after))
            evidence.notes += notes
            evidence.findings += findings


def compare_outputs(
    pairs: Correspondence, before: Trace, after: Trace, is_lossy: bool = False
) -> list[Output]:
    run, compared = real_outputs if is_lossy else Trace.outputs, pairs.compared
    olds, news = before.fetch(list(compared)) if pairs.is_cut else run(before), run(after)
    floor = joint_precision(before.model, after.model)
    outputs = []
    for old, values in olds.items():
        key = compared[old]
        outputs.append(
            Output(
                key,
                values,
                news.get(key),
                measure(values, news.get(key), resolution(before.model, old)).at_least(floor(old, key)),
            )
        )
    return outputs


def outputs_differ(outputs: Iterable[Output], tolerance: float | None = None) -> bool:
    """Clearly enough for any other program to see it."""
    errors = (
        measure(o.before, o.after, 1e-6).at_least(max(o.error.tolerance, tolerance or 0)) for o in outputs
    )
    return any(error.excess() > 2 for error in errors)


def cannot_run(commit: Commit, error: RunError, words: str = "cannot be computed") -> Finding:
    """The finding for a model that fails where the one before it did not."""
    node = commit.after.by_name.get(error.node or "")
    value = (node.outputs if node else commit.after.graph.outputs)[0]
    site = next((edit.site for edit in commit.edits if node and node.name in edit.added), None)
    blamed = name(node or value.producer() or value)
    return Finding(
        commit.rewrite or None, site, blamed, name(value), name(value), failure(f"{words}: {error}")
    )


def _unfit_input(commit: Commit, feeds: dict[str, Any]) -> Finding | None:
    """If a second model cannot take the first one's input, none of its nodes is to blame."""
    for value in () if commit.is_recorded else commit.after.inputs:
        key, shape = name(value), commit.after.shape(value)
        if isinstance(fed := feeds.get(key), np.ndarray) and not fits(fed.shape, shape):
            fault = f"is an input of shape {show_shape(shape)}, which the first model's sample does not fit"
            if key in commit.before.values and commit.before.value(key).producer():
                fault += ". The first model computes a tensor of that name: cut it there too, and compare the two parts"
            reader = next(iter(value.consumers()), value)
            return Finding(None, None, name(reader), key, key, failure(fault))
    return None


def _listed(feed: Any) -> Any:
    return [_listed(item) for item in feed] if isinstance(feed, list) else np.asarray(feed).tolist()


def digests(feeds: list[dict[str, Any]]) -> list[object]:
    """Equal feeds must find the same trace, whichever recipe they were made for."""
    known: dict[int, object] = {}
    for array in (array for fed in feeds for array in fed.values() if id(array) not in known):
        plain = isinstance(array, np.ndarray) and not array.dtype.hasobject
        data = np.ravel(array).view(np.uint8).data if plain else repr(_listed(array)).encode()
        known[id(array)] = (
            getattr(array, "shape", 0),
            getattr(array, "dtype", 0),
            hashlib.sha256(data).digest(),
        )
    return [tuple((key, known[id(array)]) for key, array in sorted(fed.items())) for fed in feeds]
