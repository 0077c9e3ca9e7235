"""Which tensors of two snapshots must be equal, and how far they are from it."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.analysis.error import Error, are_identical, default_tolerance, measure
from mowork.analysis.numeric.rounding import resolution
from mowork.analysis.numeric.trace import Trace
from mowork.engine.commit import AppliedEdit, Commit
from mowork.graph import Snapshot, bodies, is_op, name, reads
from mowork.graph.schemas import find_schema
from mowork.graph.traits import draws_randomly, exact_attributes, unusual_types
from mowork.runtime import Aborted, RunError, Subgraph
from mowork.runtime.threads import read_ahead


@dataclass(frozen=True)
class Promise:
    """Two tensors that must be equal, though they are not computed alike."""

    before: str
    after: str
    edits: tuple[AppliedEdit, ...] = ()
    """The edit that promised it; several, if they lie in the body of the node that gives it."""
    unsure: bool = False
    is_probed: bool = True


@dataclass(frozen=True)
class Equalities:
    """The pairs of tensors in two main graphs that must be equal. Maps go from the name after to the name before."""

    promises: list[Promise] = field(default_factory=list)
    same: dict[str, str] = field(default_factory=dict)
    """Tensors computed alike, from tensors that must be equal."""

    @cached_property
    def partners(self) -> dict[str, str]:
        return {promise.after: promise.before for promise in reversed(self.promises)} | self.same

    @cached_property
    def paired_before(self) -> set[str]:
        return set(self.partners.values())


def recorded_equalities(commit: Commit, given: Mapping[str, str]) -> Equalities:
    """Read off the record of the edits. `given` pairs the inputs that are fed the same values as before."""
    before, after = commit.before, commit.after
    equal = Equalities()
    promised: dict[str, list[Promise]] = {}
    for edit in commit.edits:
        for was, now in edit.promises:
            if before.value(was).graph is before.graph:
                promised.setdefault(now, []).append(Promise(was, now, (edit,)))
    added = {key for edit in commit.edits for key in edit.added}
    inner = _inner_edits(commit)
    converting = next((edit for edit in commit.edits if edit.edit.opset), None)
    checked: set[tuple[str | None, str | None]] = set()
    reached: set[str | None] = set()

    def note(value: ir.Value, *promises: Promise) -> None:
        for promise in (*promises, *promised.get(name(value), ())):
            equal.promises.append(promise)
            checked.add((promise.after, promise.before))
            reached.add(promise.after)

    def keep(value: ir.Value, old: ir.Value) -> None:
        equal.same[name(value)] = name(old)
        checked.add((value.name, old.name))
        reached.add(value.name)

    cut = set(commit.cut_inputs)
    for value in dict.fromkeys([*after.graph.inputs, *after.graph.initializers.values()]):
        old = before.values.get(given.get(name(value), name(value)))
        is_same = old and (old.const_value is value.const_value or value.name in cut)
        if (
            old
            and is_same
            and (value.name in given or (value.is_initializer() and not value.is_graph_input()))
        ):
            keep(value, old)
        note(value)
    for node in after.graph:
        sources = reads(node)
        if node.name not in added and all(value.name in reached or value.const_value for value in sources):
            old_node = before.node(name(node))
            holds_more = bool(inner) and (bodies(node) or node.op_identifier() in after.model.functions)
            edits = (
                [inner[key] for n in before.nested(old_node) if (key := name(n)) in inner]
                if holds_more
                else []
            )
            if converting and _has_new_version(before, after, old_node):
                edits.append(converting)
            pairs = [(new.name, old.name) for new, old in zip(sources, reads(old_node), strict=False)]
            alike = not edits and checked.issuperset(pairs) and len(sources) == len(reads(old_node))
            for value, old in zip(node.outputs, old_node.outputs, strict=True):
                if value.name and alike:
                    keep(value, old)
                elif value.name:
                    note(value, Promise(name(old), name(value), tuple(dict.fromkeys(edits))))
                    promised.pop(name(value), None)
        for value in node.outputs:
            note(value)
    olds = (
        [before.value(name(value)) for value in after.graph.outputs]
        if commit.is_cut
        else before.graph.outputs
    )
    for value, old in zip(after.graph.outputs, olds, strict=True):
        if (value.name, old.name) not in checked:
            culprits = tuple(edit for edit in commit.edits if edit.edit.inputs or edit.edit.caller)
            equal.promises.append(Promise(name(old), name(value), (culprits or commit.edits)[:1]))
    return equal


def _has_new_version(before: Snapshot, after: Snapshot, node: ir.Node) -> bool:
    """Whether the same node means another version of its operator now, or one in its bodies does."""
    schemas = (
        (before.schema(n), find_schema(n.op_type, after.opset(), n.domain))
        for n in before.nested(node)
        if not n.domain
    )
    return not is_op(node, "Constant") and any(
        a and b and a.since_version != b.since_version for a, b in schemas
    )


def _inner_edits(commit: Commit) -> dict[str, AppliedEdit]:
    """For the nodes in bodies and functions that an edit touched, that edit."""
    found: dict[str, AppliedEdit] = {}
    for edit in commit.edits:
        values = [commit.before.value(old) for old, _ in edit.promises]
        inside = [value for value in values if value.graph is not commit.before.graph]
        nodes = [node for value in inside for node in (value.producer(), *value.consumers()) if node]
        found |= {name(node): edit for node in reversed(nodes) if name(node) not in found}
    return found


def computed_otherwise(
    before: Snapshot, after: Snapshot, equal: Equalities, promises: Sequence[Promise]
) -> list[Promise]:
    """The promises that need a run of their own.

    A node with its partner's operator, attributes, constants and paired inputs can introduce no error.
    """
    partners = equal.partners

    def reads_alike(old: ir.Value | None, new: ir.Value | None) -> bool:
        if old is None or new is None:
            return old is new
        if name(new) in partners and (new.producer() is not None or new.name in equal.same):
            return partners[name(new)] == old.name
        was, now = before.constant(old), after.constant(new)
        return was is not None and are_identical(was, now)

    def is_alike(old: ir.Value, new: ir.Value) -> bool:
        first, second = old.producer(), new.producer()
        if first is None or second is None or first.domain or second.domain or bodies(second):
            return False
        schemas = before.schema(first), after.schema(second)
        return (
            (first.op_type, len(first.inputs), old.index())
            == (second.op_type, len(second.inputs), new.index())
            and [bool(v.name) for v in first.outputs] == [bool(v.name) for v in second.outputs]
            and bool(schemas[0] and schemas[1] and schemas[0].since_version == schemas[1].since_version)
            and not draws_randomly(after, second)
            and exact_attributes(first) == exact_attributes(second)
            and all(map(reads_alike, first.inputs, second.inputs))
        )

    return [p for p in promises if not is_alike(before.value(p.before), after.value(p.after))]


def introduced(
    equal: Equalities, before: Trace, after: Trace, promises: Sequence[Promise]
) -> Iterator[list[tuple[Promise, Any, Any]]]:
    """In batches, each promise with its tensor before, and its tensor after when computed from the tensors *before*.

    So the difference is what is introduced there, free of any error that merely flows through.
    """
    model, partners = after.model, equal.partners
    known = {key for key in partners if model.value(key).producer() is not None} | after.feeds.keys()
    start = 0
    for batch, olds in before.batches([promise.before for promise in promises]):
        mine, start = promises[start : start + len(batch)], start + len(batch)
        wanted = [promise.after for promise in mine if promise.after not in equal.same]
        while True:
            subgraph = Subgraph(model, wanted, known)
            needs = [*subgraph.needs, *(promise.after for promise in mine if promise.after in equal.same)]
            borrowed = {key: partners[key] for key in needs if key not in after.feeds}
            have = olds | before.fetch([old for old in borrowed.values() if old not in olds])
            given = {**after.feeds, **{key: have[old] for key, old in borrowed.items()}}
            unfit = [
                key for key in subgraph.needs if key in borrowed and not isinstance(given[key], np.ndarray)
            ]
            if not unfit:
                break
            known.difference_update(unfit)
        news = given | after.run(subgraph, given)
        yield [(promise, olds[promise.before], news[promise.after]) for promise in mine]


def introduced_or_failing(
    equal: Equalities, before: Trace, after: Trace, promises: Sequence[Promise]
) -> Iterator[tuple[Promise, Any, Any]]:
    """Like `introduced`; but if the new nodes cannot run, halve until it is clear which, and end with that error."""
    waiting = [promises]
    while waiting:
        promises, done = waiting.pop(), 0
        try:
            batches = introduced(equal, before, after, promises)
            for batch in read_ahead(batches) if len(promises) > 1 else batches:
                done += len(batch)
                yield from batch
        except RunError as error:
            first, *_ = rest = promises[done:]
            if len(rest) > 1:
                waiting += [rest[len(rest) // 2 :], rest[: len(rest) // 2]]
                continue
            old, new = before.fetch([first.before])[first.before], error
            if not isinstance(error, Aborted):  # It may be only the cutting out that the runtime objects to.
                with suppress(RunError):
                    new = after.fetch([first.after])[first.after]
            yield first, old, new
            if new is error:
                return


def carried(partners: Mapping[str, str], before: Trace, after: Trace) -> dict[str, Error]:
    """The error of each tensor when both models run freely: all that has piled up by then.

    It is judged by the whole tensor's size, since it comes from large and small channels alike.
    """
    floor = joint_precision(before.model, after.model)
    names = [name(value) for node in after.model.graph for value in node.outputs if value.name in partners]
    errors = {}
    both = (
        (before.fetch([partners[key] for key in batch], resumable=True), news)
        for batch, news in after.batches(names)
    )
    for olds, news in read_ahead(both):
        for key in news:
            error = measure(
                olds[partners[key]], news[key], resolution(before.model, partners[key]), by_slice=False
            )
            errors[key] = error.at_least(floor(partners[key], key))
    return errors


def joint_precision(
    before: Snapshot, after: Snapshot, since: Mapping[str, str] | None = None
) -> Callable[[str, str], float]:
    """For a tensor before and one after, the looser `precision`; `since` these partners, if given."""
    olds = precision(before, set((since or {}).values()))
    news = precision(after, since or (), rounded_inputs(after, before))
    return lambda old, new: max(olds(old), news(new))


def rounded_inputs(model: Snapshot, other: Snapshot) -> dict[str | None, float]:
    """The tolerances of the inputs in a narrow float type that the other model does not take."""
    narrow = unusual_types(model) - {value.dtype for value in other.inputs}
    return {
        value.name: default_tolerance(value.dtype.numpy())
        for value in model.inputs
        if value.dtype and value.dtype in narrow
    }


def precision(
    model: Snapshot, stop: Container[str] = (), inputs: Mapping[str | None, float] | None = None
) -> Callable[[str], float]:
    """For a tensor, the tolerance of the narrowest float type on the way to it, since the tensors in `stop`."""
    floors = dict(inputs or {})
    for node in model.graph if unusual_types(model) else ():
        if is_op(node, "Constant") or all(model.tensor(value) is not None for value in reads(node)):
            continue  # Widening a stored float16 weight loses nothing.
        types = [model.dtype(value) for member in model.nested(node) for value in member.outputs]
        own = [default_tolerance(dtype.numpy()) for dtype in types if dtype and dtype.is_floating_point()]
        earlier = [floors.get(value.name, 0.0) for value in reads(node) if value.name not in stop]
        floors |= dict.fromkeys([value.name for value in node.outputs], max([0.0, *own, *earlier]))
    return lambda tensor: floors.get(tensor, 0.0)
