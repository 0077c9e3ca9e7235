"""Hold one commit to its promises, on the tensors of the snapshot before it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.analysis.diff.node_changes import describe_changes
from mowork.analysis.diff.node_matching import pair_interface, pair_nodes
from mowork.analysis.error import Error, failure, measure
from mowork.analysis.numeric.promises import (
    Link,
    Promise,
    carried,
    forced,
    joint_precision,
    link_commit,
    precision,
)
from mowork.analysis.numeric.trace import Trace
from mowork.analysis.numeric.value_pairing import link_by_values
from mowork.engine.commit import Commit
from mowork.engine.commit import commit as commit_edits
from mowork.graph.topology import downstream, name, reads, upstream
from mowork.runtime import OutOfMemory, RunError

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
    link: Link
    before: Trace
    after: Trace
    findings: list[Finding] = field(default_factory=list)
    """For each promise that was not kept to the bit, in the graph's order."""
    changes: list[str] = field(default_factory=list)
    """The changes on purpose that took effect."""
    runs: bool = True

    @cached_property
    def carried(self) -> dict[str, Error]:
        return carried(self.link.partners, self.before, self.after)


def check(commit: Commit, before: Trace, feeds: Mapping[str, Any]) -> Check:
    return _check_edits(commit, before, feeds) if commit.edits else _check_unrelated(commit, before, feeds)


def _check_edits(commit: Commit, before: Trace, feeds: Mapping[str, Any]) -> Check:
    refed = {
        key
        for key in feeds.keys() | before.feeds.keys()
        if not measure(before.feeds.get(key), feeds.get(key)).identical
    }
    link = link_commit(commit, refed)
    result = Check(commit, link, before, before.next(commit.after, feeds, {}))
    # Only the types that the model had count: an edit cannot excuse itself by computing in float16.
    floor = precision(commit.before, set(link.partners.values()))
    inexact = set()
    for promise, old, new in _forced_or_failing(link, before, result.after):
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
    result.after = before.next(commit.after, feeds, _bit_equal(commit, link, inexact))
    return result


def _forced_or_failing(link: Link, before: Trace, after: Trace) -> Iterator[tuple[Promise, Any, Any]]:
    """Like `forced`; but if the new nodes cannot run, halve until it is clear which, and give that error."""
    waiting = [link.promises]
    while waiting:
        promises, done = waiting.pop(), 0
        try:
            for item in forced(link, before, after, promises):
                done += 1
                yield item
        except OutOfMemory:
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


def _bit_equal(commit: Commit, link: Link, inexact: set[str]) -> dict[str, str]:
    """The tensors that no inexact one feeds. A whole run would only repeat them."""
    drifting = {*inexact, *downstream(commit.after.graph, inexact)}
    return {key: old for key, old in link.partners.items() if key not in drifting}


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
        link = link_commit(trial, ())
        results = _forced_or_failing(link, before, before.next(trial.after, feeds, {}))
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
    after = before.next(commit.after, feeds, {})
    link, errors = link_by_values(pair_nodes(commit), before, after)
    result = Check(commit, link, before, after)
    result.carried = errors
    # Where shapes have parted, the tensors before no longer fit the nodes after.
    parted = next(
        (i for i, p in enumerate(link.promises) if "instead of" in errors.get(p.after, Error()).fault), None
    )
    suspects = link.promises if parted is None else link.promises[: parted + 1]
    suspects = [
        promise for promise in suspects if promise.after not in errors or not errors[promise.after].identical
    ]
    partners = link.partners
    floor = joint_precision(commit.before, commit.after, partners)
    for promise, old, new in forced(link, before, after, suspects):
        error = measure(old, new).at_least(floor(promise.before, promise.after))
        if not error.identical:
            result.findings.append(_blame_node(commit, partners, promise, error))
    paired = {old for old, _ in pair_interface(commit.before.graph.outputs, commit.after.graph.outputs)}
    for lost in (name(value) for value in commit.before.graph.outputs if value not in paired):
        result.findings.append(
            Finding(commit.rewrite or None, None, lost, lost, lost, failure("is no longer an output"))
        )
    return result


def _blame_node(commit: Commit, partners: Mapping[str, str], promise: Promise, error: Error) -> Finding:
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
    members = upstream([value], lambda source: source.name in partners)
    group = [node for top in commit.after.graph if top in members for node in commit.after.nested(top)]
    pairing = pair_nodes(commit)

    def suspicion(node: ir.Node) -> int:
        old = commit.before.by_name.get(pairing.partner.get(name(node), ""))
        changed = old is not None and bool(describe_changes(commit.before, old, commit.after, node))
        return 3 if node.name in pairing.reweighted else 2 if changed else int(node is maker)

    working = [node for node in group if any(commit.after.tensor(source) is None for source in reads(node))]
    return replace(
        finding,
        node=name(max(working, key=suspicion)) if working else finding.node,
        group=tuple(map(name, working)),
    )
