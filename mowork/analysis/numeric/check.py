"""Check that the tensors which one commit must keep equal still match, on one sample."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.analysis.diff.correspondence import Correspondence, Pairs, correspond
from mowork.analysis.diff.node_changes import node_changes
from mowork.analysis.diff.node_matching import weight_fingerprints
from mowork.analysis.error import Error, failure, measure
from mowork.analysis.numeric.promises import (
    Equalities,
    Promise,
    carried,
    introduced,
    joint_precision,
    precision,
    recorded_equalities,
)
from mowork.analysis.numeric.trace import Trace
from mowork.analysis.numeric.value_pairing import equalities_by_values
from mowork.engine.commit import Commit
from mowork.engine.commit import commit as commit_edits
from mowork.graph import name, reads, upstream
from mowork.graph.topology import downstream
from mowork.runtime import Aborted, RunError

_NOTICEABLE = 1e-5
"""A change on purpose counts once it is clearly more than float32 rounding."""


@dataclass(frozen=True)
class Finding:
    """The error introduced at one place."""

    rewrite: str | None
    site: str | None
    node: str
    tensor: str
    tensor_before: str
    error: Error
    group: tuple[str, ...] = ()
    """All the nodes since the last tensors that could be compared."""
    unsure: bool = False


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
    runs: bool = True

    @cached_property
    def carried(self) -> dict[str, Error]:
        return carried(self.equal.partners, self.before, self.after)


def check(commit: Commit, before: Trace, feeds: Mapping[str, Any]) -> Check:
    return (
        _check_edits(commit, before, feeds) if commit.is_recorded else _check_unrelated(commit, before, feeds)
    )


def _check_edits(commit: Commit, before: Trace, feeds: Mapping[str, Any]) -> Check:
    refed = {
        key
        for key in feeds.keys() | before.feeds.keys()
        if not measure(before.feeds.get(key), feeds.get(key)).identical
    }
    equal = recorded_equalities(commit, refed)
    result = Check(commit, correspond(commit), equal, before, before.next(commit.after, feeds, {}))
    # Only the types that the model had count: an edit cannot excuse itself by computing in float16.
    floor = precision(commit.before, set(equal.partners.values()))
    inexact = set()
    for promise, old, new in _introduced_or_failing(equal, before, result.after):
        edit = promise.edits[0].edit if len(promise.edits) == 1 else None
        change, leeway = edit and edit.change, edit.rounding(before.feeds) if edit and edit.rounding else 0.0
        if isinstance(new, RunError):
            error, result.runs = failure(f"cannot be computed: {new}"), False
        else:
            error = measure(old, new, leeway)
        if not error.identical:
            inexact.add(promise.after)
        if change and result.runs:
            result.changes += [change.reason] if error.needed > _NOTICEABLE else []
            expected = change.expect(feeds).get(promise.before, old) if change.expect else old
            if change.bounds and np.any(
                np.abs((expected := np.clip(old, *change.bounds)) - old) > change.slack
            ):
                result.changes.append(
                    "the sample's values outside {:g} to {:g} are clamped".format(*change.bounds)
                )
            error = measure(np.asarray(expected), new, leeway + change.slack)
        if not change or not change.slack:
            error = error.at_least(floor(promise.before))
        if not error.identical:
            result.findings.append(_blame_edit(commit, promise, error, before, feeds))
    result.after = before.next(commit.after, feeds, _bit_equal(commit, equal, inexact))
    return result


def _introduced_or_failing(
    equal: Equalities, before: Trace, after: Trace
) -> Iterator[tuple[Promise, Any, Any]]:
    """Like `introduced`; but if the new nodes cannot run, halve until it is clear which, and give that error."""
    waiting = [equal.promises]
    while waiting:
        promises, done = waiting.pop(), 0
        try:
            for item in introduced(equal, before, after, promises):
                done += 1
                yield item
        except Aborted:
            raise
        except RunError as error:
            rest = promises[done:]
            if len(rest) > 1:
                waiting += [rest[len(rest) // 2 :], rest[: len(rest) // 2]]
                continue
            old = before.fetch([rest[0].before])[rest[0].before]
            try:  # It may be only the cutting out that the runtime objects to.
                yield rest[0], old, after.fetch([rest[0].after])[rest[0].after]
            except RunError:
                yield rest[0], old, error
                return


def _bit_equal(commit: Commit, equal: Equalities, inexact: set[str]) -> dict[str, str]:
    """The tensors that no inexact one feeds. A whole run would only repeat them."""
    drifting = {*inexact, *downstream(commit.after.graph, inexact)}
    return {key: old for key, old in equal.partners.items() if key not in drifting}


def _blame_edit(
    commit: Commit, promise: Promise, error: Error, before: Trace, feeds: Mapping[str, Any]
) -> Finding:
    suspects: Sequence[Any] = promise.edits
    while (
        len(suspects) > 1 and error.excess() > 1
    ):  # They share a Loop, an If or a function: try half of them.
        half = suspects[: len(suspects) // 2]
        trial = commit_edits(
            commit.before, commit.caller, commit.rewrite, {edit.site: edit.edit for edit in half}
        )
        equal = recorded_equalities(trial, ())
        results = _introduced_or_failing(equal, before, before.next(trial.after, feeds, {}))
        guilty = any(measure(old, new).at_least(error.tolerance).excess() > 1 for _, old, new in results)
        suspects = half if guilty else suspects[len(half) :]
    edit = suspects[0] if suspects else None
    maker = commit.after.value(promise.after).producer()
    makers = [name(maker)] if maker else []
    group = (edit.added or [name(node) for node in edit.edit.matched] or makers) if edit else makers
    node = next((key for key in (*makers, *reversed(group)) if key in group), promise.after)
    return Finding(
        commit.rewrite, edit.site if edit else None, node, promise.after, promise.before, error, tuple(group)
    )


def _check_unrelated(commit: Commit, before: Trace, feeds: Mapping[str, Any]) -> Check:
    after, pairs = before.next(commit.after, feeds, {}), correspond(commit)
    equal, errors = equalities_by_values(pairs, before, after)
    confirmed = Pairs.of((promise.before, promise.after) for promise in equal.promises)
    pairs = replace(pairs, tensors=confirmed.over(pairs.tensors))
    result = Check(commit, pairs, equal, before, after)
    result.carried = errors
    # Where shapes have parted, the tensors before no longer fit the nodes after.
    parted = next((i for i, p in enumerate(equal.promises) if errors.get(p.after, Error()).mismatch), None)
    suspects = equal.promises if parted is None else equal.promises[: parted + 1]
    suspects = [
        promise for promise in suspects if promise.after not in errors or not errors[promise.after].identical
    ]
    partners = equal.partners
    floor = joint_precision(commit.before, commit.after, partners)
    for promise, old, new in introduced(equal, before, after, suspects):
        error = measure(old, new).at_least(floor(promise.before, promise.after))
        if not error.identical:
            result.findings.append(_blame_node(commit, pairs, partners, promise, error))
    for lost in (
        name(value) for value in commit.before.graph.outputs if value.name not in pairs.outputs.later
    ):
        result.findings.append(
            Finding(commit.rewrite or None, None, lost, lost, lost, failure("is no longer an output"))
        )
    return result


def _blame_node(
    commit: Commit, pairs: Correspondence, partners: Mapping[str, str], promise: Promise, error: Error
) -> Finding:
    value = commit.after.value(promise.after)
    maker = value.producer()
    finding = Finding(
        commit.rewrite or None,
        None,
        name(maker or value),
        promise.after,
        promise.before,
        error,
        unsure=promise.unsure,
    )
    if error.excess() <= 1:
        return finding
    olds = set(partners.values())
    members = upstream([value], lambda source: source.name in partners)
    group = [node for top in commit.after.graph if top in members for node in commit.after.nested(top)]
    inputs = upstream([commit.before.value(promise.before)], lambda source: source.name in olds)
    known = weight_fingerprints(commit.before, [node for top in inputs for node in commit.before.nested(top)])

    def suspicion(node: ir.Node) -> tuple[bool, ...]:
        has_new_weight = not weight_fingerprints(commit.after, [node]) <= known
        return has_new_weight, bool(node_changes(pairs, node)), node is maker

    working = [node for node in group if any(commit.after.tensor(source) is None for source in reads(node))]
    return replace(
        finding,
        node=name(max(working, key=suspicion)) if working else finding.node,
        group=tuple(map(name, working)),
    )
