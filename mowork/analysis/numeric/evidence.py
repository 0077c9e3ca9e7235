"""Run one sample through a history, and record what is found. No tolerance is applied yet."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mowork.analysis.diff.correspondence import Correspondence, across, correspond
from mowork.analysis.error import Output, failure, measure
from mowork.analysis.numeric.check import Check, Finding, check
from mowork.analysis.numeric.promises import joint_precision
from mowork.analysis.numeric.propagation import CARRIED_ALLOWANCE, follow
from mowork.analysis.numeric.trace import MEMORY_BUDGET, Store, Trace
from mowork.cache import Cache
from mowork.engine.replay import History
from mowork.errors import MoworkError
from mowork.graph import Snapshot, name
from mowork.runtime import DEFAULT, Aborted, RunError, Runtime
from mowork.samples.sample import Sample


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

    def pairs(self, start: int = 0, end: int | None = None) -> Correspondence:
        """Across the commits from `start` to `end`."""
        model = self.checks[start - 1].after.model if start else self.start.model
        return across(model, [step.pairs for step in self.checks[start:end]])


def feeds_along(history: History, sample: Sample) -> list[dict[str, Any]]:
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
        for caller, alias in zip(history.callers, aliases, strict=True)
    ]
    owns = [{first: key for key, first in alias.items()} for alias in aliases]
    return [
        {own.get(k, k): v for k, v in feeds.items()}
        for feeds, own in zip(sample.feeds(callers, history.against is not None), owns, strict=True)
    ]


class Checker:
    """Remembers each step's check, so that a toggle examines only what is new."""

    def __init__(self, memory_budget: int = MEMORY_BUDGET, runtime: Runtime = DEFAULT) -> None:
        self.store, self.runtime = Store(memory_budget), runtime
        self.aborted = False
        """Whether the runtime has crashed or run out of memory, which may not happen again."""
        self._traces: Cache[object, Trace] = Cache(6)
        self._checks: Cache[object, Check] = Cache(32)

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
            feeds = feeds_along(history, sample)
        except MoworkError as error:
            return self._not_run(history, sample, str(error))
        evidence, retry = self._attempt(history, sample, feeds, self.runtime)
        optimized = replace(self.runtime, optimize=True)
        retry = retry and optimized != self.runtime
        if retry and not (second := self._attempt(history, sample, feeds, optimized)[0]).failure:
            second.notes.append(
                "This model runs only with ONNX Runtime's graph optimisation on, so both sides ran that way."
            )
            return second
        return evidence

    def trace(self, model: Snapshot, feeds: dict[str, Any], runtime: Runtime) -> Trace:
        key = model, *_digests([feeds]), runtime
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
                start.outputs()
            for commit, fed, digest in zip(history.commits, feeds[1:], _digests(feeds[1:]), strict=True):
                before = evidence.end
                try:
                    step = self._checks.get((commit, before, digest), partial(check, commit, before, fed))
                except RunError as error:
                    if not commit.rewrite or isinstance(error, Aborted):
                        raise
                    evidence.findings.append(_broken(commit.rewrite, commit.after, error))
                    return evidence, False
                evidence.checks.append(step)
                evidence.findings += step.findings
                if not step.runs:
                    return evidence, False
            _conclude(evidence)
        except RunError as error:
            later_fails = history.commits and start.runs()
            title = (history.current if later_fails else history.original).source.title
            rewritten = " once rewritten" if later_fails and not history.against else ""
            evidence.failure = f"{title} cannot run{rewritten}: {error}."
            self.aborted |= isinstance(error, Aborted)
            return evidence, not isinstance(error, Aborted)
        return evidence, False


def _conclude(evidence: Evidence) -> None:
    evidence.start.outputs()
    try:
        evidence.outputs = compare_outputs(evidence.pairs(), evidence.start, evidence.end)
    except Aborted:
        raise
    except RunError as error:
        guilty = next(step.commit for step in evidence.checks if not step.after.runs())
        if not guilty.rewrite:
            raise
        evidence.findings.append(_broken(guilty.rewrite, guilty.after, error))
        return
    if all(output.error.excess() <= CARRIED_ALLOWANCE for output in evidence.outputs):
        return
    if any(finding.error.excess() > 1 for finding in evidence.findings):
        return
    # Every step kept its promises, yet the outputs differ. Unless a step meant that, find out why.
    for step in evidence.checks:
        if not step.changes:
            notes, findings = follow(step, compare_outputs(step.pairs, step.before, step.after))
            evidence.notes += notes
            evidence.findings += findings


def compare_outputs(pairs: Correspondence, before: Trace, after: Trace) -> list[Output]:
    olds, news = before.outputs(), after.outputs()
    floor = joint_precision(before.model, after.model)
    outputs = []
    for old, values in olds.items():
        key = pairs.outputs.later.get(old, old)
        outputs.append(
            Output(key, values, news.get(key), measure(values, news.get(key)).at_least(floor(old, key)))
        )
    return outputs


def _broken(rewrite: str, model: Snapshot, error: RunError) -> Finding:
    output = model.graph.outputs[0]
    node = error.node if error.node and error.node in model.by_name else name(output.producer() or output)
    return Finding(rewrite, None, node, name(output), name(output), failure(f"cannot be computed: {error}"))


def _listed(feed: Any) -> Any:
    return [_listed(item) for item in feed] if isinstance(feed, list) else np.asarray(feed).tolist()


def _digests(feeds: list[dict[str, Any]]) -> list[object]:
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
