"""Check that the tensors which one commit must keep equal still match, on one sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.analysis.diff.correspondence import Correspondence, Pairs, correspond
from mowork.analysis.error import Error, are_identical, failure, measure
from mowork.analysis.numeric.blame import blame
from mowork.analysis.numeric.bodies import body_model, body_runs
from mowork.analysis.numeric.error_pattern import error_pattern
from mowork.analysis.numeric.finding import Finding, Witness
from mowork.analysis.numeric.promises import (
    Equalities,
    Promise,
    carried,
    computed_otherwise,
    introduced_or_failing,
    joint_precision,
    precision,
    recorded_equalities,
)
from mowork.analysis.numeric.rounding import (
    JITTERS,
    beyond_rounding,
    discontinuity,
    jitter,
    resolution,
    usual_rounding,
)
from mowork.analysis.numeric.trace import Trace
from mowork.analysis.numeric.value_pairing import equalities_by_values
from mowork.engine.commit import Commit
from mowork.graph import name
from mowork.graph.extraction import named_bodies
from mowork.graph.names import defined
from mowork.graph.topology import downstream
from mowork.runtime import RunError, Subgraph

_NOTICEABLE = 1e-5
"""A change on purpose counts once it is clearly more than float32 rounding."""
_MOST_ITERATIONS = 200
_MOST_EXPLAINED = 3


@dataclass(eq=False)
class Check:
    commit: Commit
    pairs: Correspondence
    """The commit's own; for a model from elsewhere, corrected where the values showed a better partner."""
    equal: Equalities
    before: Trace
    after: Trace
    findings: list[Finding] = field(default_factory=list)
    """For each promise that was not kept to the bit, in the graph's order."""
    changes: list[str] = field(default_factory=list)
    """The changes on purpose that took effect."""
    inexact: set[str] = field(default_factory=set)
    runs: bool = True
    aliases: Mapping[str, str] = field(default_factory=dict)
    """For a body: the tensors from outside it that an edit found equal to another, by their names before."""
    sample: Check | None = None
    """For a check on an input of the search, the one on the sample."""

    @cached_property
    def carried(self) -> dict[str, Error]:
        return carried(self.equal.partners, self.before, self.after)

    def on(self, before: Trace, feeds: Mapping[str, Any]) -> Check:
        """The same promises on other inputs, not yet judged."""
        return Check(self.commit, self.pairs, self.equal, before, before.next(self.pairs, feeds), sample=self)

    def finding(self, promise: Promise, error: Error, probe: Mapping[str, Any] | None = None) -> Finding:
        """`probe` holds the tensors before that it shows on, if those are not the sample's."""
        before = (
            self.before.within(self.before.model, {**self.before.feeds, **probe}) if probe else self.before
        )
        witness = Witness(before, self.after, self.equal.partners, (promise.before, promise.after))
        return replace(blame(self.commit.rewrite, self.pairs, self.equal, promise, error), witness=witness)

    def judge(self, promises: Sequence[Promise]) -> Check:
        """Add a finding for each of these that is not kept to the bit. Raises RunError if the side before fails."""
        floor, faults = self.tolerances, 0
        for promise, old, new in introduced_or_failing(self.equal, self.before, self.after, promises):
            if isinstance(new, RunError):
                error, self.runs = failure(f"cannot be computed: {new}"), False
            else:
                error = self._measure(promise, old, new, floor(promise.before, promise.after))
            if error.identical:
                continue
            finding = self.finding(promise, error)
            if error.excess() > 1 and (faults := faults + 1) <= _MOST_EXPLAINED:
                finding = self._in_body(finding) or replace(finding, pattern=error_pattern(old, new))
            self.findings.append(finding)
        return self

    @cached_property
    def tolerances(self) -> Callable[[str, str], float]:
        """Only the types that the model had count for an edit: it cannot excuse itself by computing in float16."""
        if not self.commit.is_recorded:
            return joint_precision(self.commit.before, self.commit.after, self.equal.partners)
        earlier = precision(self.commit.before, self.equal.paired_before)
        return lambda old, _: earlier(old)

    def holder(self, tensor: str) -> tuple[ir.Node, ir.Node] | None:
        """The maker of a tensor after and its partner, if they hold bodies that can be compared one by one."""
        new = self.commit.after.value(tensor).producer()
        if (
            new is None
            or not (news := named_bodies(self.commit.after, new))
            or not (old := self.pairs.old_node(new))
        ):
            return None
        olds = named_bodies(self.commit.before, old)
        sizes = [{key: (len(g.inputs), len(g.outputs)) for key, g in side.items()} for side in (olds, news)]
        is_rebuilt = any(new.name in edit.added for edit in self.commit.edits)
        return (old, new) if sizes[0] == sizes[1] and not is_rebuilt else None

    def enter(self, old: ir.Node, new: ir.Node, key: str, before: Trace, judge: bool = True) -> Check | None:
        """The check of the two bodies `key`, of which `before` is one run. None if no edit lies in them."""
        first, second = before.model, body_model(self.after, new, key)
        graph = named_bodies(self.commit.before, old)[key]
        inputs, own = list(map(name, second.inputs)), len(graph.inputs)
        given = dict(zip(inputs[:own], map(name, first.inputs), strict=False))
        partners, guessed = self.equal.partners, {} if self.commit.is_recorded else self.pairs.tensors.earlier
        for captured_key in inputs[own:]:
            olds = (partners.get(captured_key), guessed.get(captured_key))
            if was := next((old_key for old_key in olds if old_key in before.feeds), None):
                given[captured_key] = was
        feeds = {k: before.feeds[was] for k, was in given.items() if was in before.feeds}
        captured = set(first.graph.initializers).union(before.feeds) - set(map(name, defined(graph)))
        inside = lambda was, now: was in first.values and was not in captured and now in second.values  # noqa: E731
        edits = [replace(e, promises=tuple(p for p in e.promises if inside(*p))) for e in self.commit.edits]
        commit = replace(self.commit, before=first, after=second, edits=tuple(e for e in edits if e.promises))
        if commit.is_recorded != self.commit.is_recorded:
            return None
        feeds |= self.after.fetch([k for k in inputs[own:] if k not in feeds])
        outputs = Pairs.of(zip(*(map(name, model.graph.outputs) for model in (first, second)), strict=True))
        fed = Pairs.of((was, k) for k, was in given.items())
        pairs = replace(self.pairs, before=first, after=second, inputs=fed, outputs=outputs)
        inner = (_check if judge else _unjudged)(commit, pairs, before, feeds, given)
        if inner and commit.is_recorded:
            inner.aliases = {**self.aliases, **{p.before: partners[p.after] for p in self.equal.promises}}
        return inner

    def _measure(self, promise: Promise, old: Any, new: Any, tolerance: float) -> Error:
        edit = promise.edits[0].edit if len(promise.edits) == 1 else None
        change, leeway = (
            edit and edit.change,
            edit.rounding(self.before.feeds) if edit and edit.rounding else 0.0,
        )
        leeway += edit.rounding_after(self.after.feeds) if edit and edit.rounding_after else 0.0
        error = measure(old, new, leeway)
        if not error.identical:
            self.inexact.add(promise.after)
        if not change:
            error = error.at_least(tolerance)
            return self._without_rounding(promise, error, old, new) if error.excess() > 1 else error
        self.changes += [change.reason] if error.needed > _NOTICEABLE else []
        expected = change.expect(self.after.feeds).get(promise.before, old) if change.expect else old
        if change.bounds and np.any(np.abs((expected := np.clip(old, *change.bounds)) - old) > change.slack):
            self.changes.append("the sample's values outside {:g} to {:g} are clamped".format(*change.bounds))
        if change.slack >= 1 and np.asarray(expected).dtype == new.dtype and new.dtype.kind in "iu":
            expected, new = np.asarray(expected, np.float64), new.astype(np.float64)
        return measure(np.asarray(expected), new, leeway + change.slack).at_least(
            0 if change.slack else tolerance
        )

    def _without_rounding(self, promise: Promise, error: Error, old: Any, new: Any) -> Error:
        model = self.commit.before
        slack = resolution(model, promise.before)
        with suppress(RunError):
            slack += usual_rounding(
                self.sample and self.sample.before.fetch([promise.before])[promise.before]
            )
        if slack:
            error = measure(old, new, slack).at_least(error.tolerance)
        is_gross = (
            error.needed > 0.01 and error.differing > np.size(old) // 2 > 8
            if isinstance(old, np.ndarray)
            else True
        )
        if error.excess() <= 1 or error.mismatch or is_gross:
            return error
        subgraph = Subgraph(model, [promise.before], self._shared)
        with suppress(RunError):
            given = self.before.fetch(subgraph.needs)
            jittered = (
                (old, self.before.run(subgraph, jitter(given, turn))[promise.before]) for turn in JITTERS
            )
            nodes = [member for node in subgraph.nodes for member in model.nested(node)]
            # One operator alone decides on the very same bits.
            if not discontinuity(nodes) or len(nodes) > 1:
                return beyond_rounding(error, old, new, jittered, bool(discontinuity(nodes)))
        return error

    @cached_property
    def _shared(self) -> set[str]:
        """The tensors before, weights aside, that the model after has too."""
        return {*self.equal.paired_before, *self.before.feeds} - set(self.commit.before.graph.initializers)

    def _in_body(self, finding: Finding) -> Finding | None:
        """The first node at fault in the bodies of the node that made the tensor, if there is one."""
        blamed = self.commit.after.by_name.get(finding.node)
        is_own = blamed is not None and blamed.graph is self.commit.after.graph and blamed.outputs
        holder = self.holder(name(blamed.outputs[0]) if blamed and is_own else finding.tensor)
        with suppress(RunError):
            for key in named_bodies(self.commit.after, holder[1]) if holder else ():
                assert holder
                for turn, run in enumerate(islice(body_runs(self.before, holder[0], key), _MOST_ITERATIONS)):
                    if (inner := self.enter(*holder, key, run)) is None:
                        break
                    if found := next((f for f in inner.findings if f.error.excess() > 1), None):
                        return replace(found, iteration=found.iteration or turn)
        return None


def check(commit: Commit, before: Trace, feeds: Mapping[str, Any]) -> Check:
    return _check(commit, correspond(commit), before, feeds, fed_alike(commit, before.feeds, feeds))


def unjudged_check(commit: Commit, before: Trace, feeds: Mapping[str, Any]) -> Check | None:
    """The promises alone, for a model that does not run. None if they could only be found by running it."""
    return _unjudged(commit, correspond(commit), before, feeds, fed_alike(commit, before.feeds, feeds))


def _unjudged(
    commit: Commit, pairs: Correspondence, before: Trace, feeds: Mapping[str, Any], given: Mapping[str, str]
) -> Check | None:
    if not commit.is_recorded:
        return None
    return Check(commit, pairs, recorded_equalities(commit, given), before, before.next(pairs, feeds))


def fed_alike(commit: Commit, olds: Mapping[str, Any], news: Mapping[str, Any]) -> dict[str, str]:
    """The inputs that get the same values as before, each with its name then."""
    earlier = correspond(commit).inputs.earlier
    pairs = [(key, earlier.get(key, key)) for key in map(name, commit.after.graph.inputs)]
    return {key: key for key in commit.cut_inputs} | {
        new: old
        for new, old in pairs
        if old in commit.before.values and are_identical(olds.get(old), news.get(new))
    }


def _check(
    commit: Commit, pairs: Correspondence, before: Trace, feeds: Mapping[str, Any], given: Mapping[str, str]
) -> Check:
    if result := _unjudged(commit, pairs, before, feeds, given):
        equal = result.judge(result.equal.promises).equal
        if any(applied.edit.changes_interface for applied in commit.edits):
            return result  # Only a run of its own shows that the model takes what it now states.
        # A whole run would only repeat the tensors that no inexact one feeds.
        drifting = {*result.inexact, *downstream(commit.after.graph, result.inexact)}
        result.after = before.next(
            pairs, feeds, {k: old for k, old in equal.partners.items() if k not in drifting}
        )
        return result
    after = before.next(pairs, feeds)
    equal, errors = equalities_by_values(pairs, before, after)
    equal = replace(equal, same={new: old for new, old in given.items() if new in feeds})
    confirmed = Pairs.of((promise.before, promise.after) for promise in equal.promises)
    result = Check(commit, replace(pairs, tensors=confirmed.over(pairs.tensors)), equal, before, after)
    result.carried = errors
    suspects = []
    for promise in equal.promises:
        if promise.after not in errors or not errors[promise.after].identical:
            suspects.append(promise)
        if errors.get(promise.after, Error()).mismatch:  # The tensors before no longer fit the nodes after.
            break
    suspects = computed_otherwise(commit.before, commit.after, equal, suspects)
    result.judge(suspects).findings += interface_faults(commit, pairs)
    return result


def interface_faults(commit: Commit, pairs: Correspondence) -> Iterator[Finding]:
    """Callers take outputs by position as well as by name."""
    places = {name(value): place for place, value in enumerate(commit.after.graph.outputs)}
    last = -1
    for old in dict.fromkeys(map(name, commit.before.graph.outputs)):
        new = pairs.outputs.later.get(old)
        if new is None or places[new] < last:
            fault = (
                "is no longer an output" if new is None else f"is now output {places[new]}, in another order"
            )
            yield Finding(commit.rewrite or None, None, new or old, new or old, old, failure(fault))
        last = max(last, places.get(new or "", -1))
