"""Probe each place that one commit changed on its own, in bodies too."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import onnx_ir as ir

from mowork.analysis.diff.node_changes import is_unchanged
from mowork.analysis.error import Error, are_identical
from mowork.analysis.numeric.bodies import body_runs
from mowork.analysis.numeric.check import Check
from mowork.analysis.numeric.finding import Finding, Unchecked
from mowork.analysis.numeric.promises import Promise
from mowork.analysis.numeric.trace import Trace
from mowork.analysis.search.intervals import Interval, Intervals
from mowork.analysis.search.probing import Failure, RegionTest, Tensors, made_up
from mowork.analysis.search.region_traits import size_limits
from mowork.analysis.search.regions import Region, Regions
from mowork.graph import Snapshot, is_op, name, upstream
from mowork.graph.extraction import named_bodies
from mowork.runtime import RunError, check_stop, time_limit

_MOST_SUSPICIONS = 8


@dataclass(frozen=True)
class Suspicion:
    """A place that differs on values at its own inputs."""

    finding: Finding
    values: str
    promise: Promise
    """The one in the main graph that it lies under."""
    hints: tuple[float, ...] = ()
    """Values that may lead there."""
    probe: Tensors = field(default_factory=dict)


@dataclass
class Probed:
    """What probing one commit has found."""

    places: int = 0
    probes: int = 0
    suspicions: list[Suspicion] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    at_inputs: list[Promise] = field(default_factory=list)
    """Those that only the callers' steps can feed, so that no probe fits both sides."""
    takes_sizes: bool = False
    """Whether a changed node could hold a size."""
    limits: set[int] = field(default_factory=set)
    varying: dict[Promise, bool] = field(default_factory=dict)
    """The main graph's promises that other sizes could break, and whether each holds data or only sizes."""


@dataclass
class PlaceProber:
    intervals: Callable[[], Intervals]
    other_sizes: Callable[[], Iterable[Check]]
    """The main graphs' check on inputs of other sizes, for a branch that the sample's do not fit."""
    tolerance: float
    accepted: Container[str]
    """The tensors whose difference on the sample the user has accepted. How that goes on elsewhere is unknown."""
    found: Probed = field(default_factory=Probed)
    _passed: set[object] = field(default_factory=set)

    def probe(self, step: Check, inputs: Iterable[str], ran: bool, under: Promise | None = None) -> None:
        """`inputs` hold data. `ran` says whether the sample has been through these nodes."""
        regions = Regions(step, inputs)
        groups = self._group_regions(step, regions, under)
        firsts = [alike[0] for alike in groups]
        # A fetch may take a run of the whole model, so only what will be compared or probed is fetched.
        probed = {r for r in firsts if not r.computes_alike and (not ran or regions.holds_data(r.promise))}
        wanted = probed | {region for region in firsts if region.computes_alike}
        olds = _fetched(
            step.before, [r.before.data * (r in probed) + r.before.fixed * (r in wanted) for r in firsts]
        )
        news = _fetched(step.after, [region.after.fixed * (region in wanted) for region in firsts])
        for first, alike, *known in zip(firsts, groups, olds, news, strict=True):
            if not self._is_changed(first, *known):
                continue
            self.found.places += len(alike) * regions.holds_data(first.promise)
            self.found.takes_sizes |= regions.depends_on_sizes(first)
            self.found.limits.update(*map(size_limits, (first.before, first.after)))
            for region in alike:
                if region.key in self._passed or len(self.found.suspicions) > _MOST_SUSPICIONS:
                    break
                self._probe_region(step, regions, region, known if region in probed else None, ran, under)

    def _group_regions(self, step: Check, regions: Regions, under: Promise | None) -> list[list[Region]]:
        """The regions that need probing, by their keys. Bodies are probed on the way."""
        groups: dict[object, list[Region]] = {}
        for promise in (promise for promise in step.equal.promises if promise.is_probed):
            check_stop()
            region = regions.find(promise)
            may_differ = region.before.fixed or region.after.fixed or not region.computes_alike
            if may_differ and under is None and regions.varies_with_sizes(region):
                self.found.varying[promise] = regions.holds_data(promise)
            if holder := step.holder(promise.after):
                if promise.after == name(next(v for v in holder[1].outputs if v.name in step.equal.partners)):
                    self._probe_bodies(step, regions, holder, under is None, under or promise)
                if region.nodes == list(holder) and is_unchanged(step.pairs, holder[1]):
                    continue
            if None in region.sources.values() or any(
                e.edit.change or e.edit.rounding or e.edit.rounding_after for e in promise.edits
            ):
                self.found.places += 1
                self.found.at_inputs.append(under or promise)
            elif may_differ:
                groups.setdefault(region.key, []).append(region)
        return list(groups.values())

    @staticmethod
    def _is_changed(region: Region, olds: Tensors, news: Tensors) -> bool:
        fixed = zip(region.before.fixed, region.after.fixed, strict=False)
        are_equal = (a in olds and b in news and are_identical(olds[a], news[b]) for a, b in fixed)
        return not (region.computes_alike and all(are_equal))

    def _probe_region(
        self,
        step: Check,
        regions: Regions,
        region: Region,
        known: Sequence[Tensors] | None,
        ran: bool,
        under: Promise | None,
    ) -> None:
        promise = region.promise
        if ran and not regions.holds_data(promise):
            return
        if not under and promise.after in self.accepted:
            return
        # A narrow type is meant for the sample's range.
        mild = step.tolerances(promise.before, promise.after) > 1e-3
        test = self._test(step, region, known)
        failure = self._failure(test, {}, mild) if test else None
        if test and not failure and test.runs:
            self._passed.add(region.key)
            return
        # The probe may have held values that cannot arrive, so try again with only those that can.
        wide = regions.find(promise, wide=True)
        if None not in wide.sources.values() and (not failure or wide.nodes != region.nodes):
            region, test = wide, self._test(step, wide, None)
        bounds = {key: self.intervals()[key] for key in region.before.data}
        if (key := (region.key, *bounds.values())) in self._passed:
            return
        if not test or not (failure := self._failure(test, bounds, mild)):
            if test and test.runs:
                self._passed.add(key)
            elif not ran:
                self._give_up(step, promise, "the nodes that it replaces run on no values that were tried")
            return
        finding = step.finding(promise, failure.error, {**test.inputs, **failure.probe.values})
        hints = tuple(dict.fromkeys([*failure.values, *test.constants]))
        self.found.suspicions.append(
            Suspicion(finding, str(failure), under or promise, hints, failure.probe.values)
        )

    def _failure(self, test: RegionTest, bounds: Mapping[str, Interval], mild: bool) -> Failure | None:
        done = test.runs
        failure = test.first_failure(bounds, mild)
        self.found.probes += test.runs - done
        return failure

    def _test(self, step: Check, region: Region, known: Sequence[Tensors] | None) -> RegionTest | None:
        """None if the side before cannot be run."""
        before, after, traces = region.before, region.after, (step.before, step.after)
        olds, news = known or (
            _each(step.before, [*before.data, *before.fixed]),
            _each(step.after, after.fixed),
        )
        if not (olds.keys() >= set(before.fixed) and news.keys() >= set(after.fixed)):
            return None
        missing = [key for key in before.data if key not in olds]
        guesses = zip(*(made_up(before, key) for key in missing), strict=False) if missing else [()]
        for guess in guesses:
            values = {**olds, **dict(zip(missing, guess, strict=True))}
            test = RegionTest(
                region,
                traces,
                (values, news),
                max(self.tolerance, step.tolerances(region.promise.before, region.promise.after)),
            )
            if not missing or test.can_run():
                return test
        return None

    def _probe_bodies(
        self, step: Check, regions: Regions, holder: tuple[ir.Node, ir.Node], is_main: bool, under: Promise
    ) -> None:
        old, new = holder
        for key, body in named_bodies(step.commit.before, old).items():
            if not _differ(step, body, named_bodies(step.commit.after, new)[key]):
                continue
            # A body's own inputs hold data if the node's do, but for a Loop's counter and condition.
            own = zip(body.inputs[::-1], old.inputs[::-1], strict=False)
            data = {name(inner) for inner, outer in own if outer and outer.name in regions.data_before}
            data |= {name(value) for value in body.inputs if value.dtype and value.dtype.is_floating_point()}
            data -= set(map(name, body.inputs[:2])) if is_op(old, "Loop") else set()
            inner = self._enter(step, holder, key, is_main)
            if inner is None:
                self._give_up(
                    step,
                    Promise(name(old.outputs[0]), name(new.outputs[0]), under.edits),
                    f"its {key.replace('_', ' ')} never ran",
                )
                continue
            start = len(self.found.suspicions)
            if fault := first_fault(inner.findings, self.tolerance):
                self.found.places += 1
                where = f"the sample's values, in the {key.replace('_', ' ')} of {new.name}"
                self.found.suspicions.append(Suspicion(fault, where, under))
            else:
                captured = regions.data_before.intersection(inner.before.feeds)
                self.probe(inner, data | captured, inner.before.runs(), under)
            gates = _gate_constants(step.commit.before, old)
            self.found.suspicions[start:] = [
                replace(s, hints=(*gates, *s.hints)) for s in self.found.suspicions[start:]
            ]

    def _enter(self, step: Check, holder: tuple[ir.Node, ir.Node], key: str, is_main: bool) -> Check | None:
        """The body's first run, whatever the node's condition says."""
        unjudged = None
        for outer in chain([step], self.other_sizes() if is_main else ()):
            with suppress(RunError), nullcontext() if outer is step else time_limit():
                for run in islice(body_runs(outer.before, holder[0], key, force=True), 1):
                    unjudged = unjudged or outer.enter(*holder, key, run, judge=False)
                    return outer.enter(*holder, key, run)
        return unjudged

    def _give_up(self, step: Check, promise: Promise, reason: str) -> None:
        node = step.finding(promise, Error()).node
        self.found.unchecked.append(Unchecked(step.commit.rewrite or None, node, reason))


def first_fault(findings: Iterable[Finding], tolerance: float) -> Finding | None:
    """The first beyond both its type's tolerance and this one."""
    return next((finding for finding in findings if finding.error.at_least(tolerance).excess() > 1), None)


def _differ(step: Check, old: ir.Graph, new: ir.Graph) -> bool:
    before, after, pairs = step.commit.before, step.commit.after, step.pairs
    olds, news = (
        [m for node in graph for m in model.nested(node)] for model, graph in ((before, old), (after, new))
    )
    if step.commit.is_recorded:
        inside = {name(value) for node in olds for value in node.outputs} | set(map(name, old.inputs))
        return any(was in inside for edit in step.commit.edits for was, _ in edit.promises)
    outputs = [pairs.tensors.earlier.get(name(value)) for value in new.outputs]
    return outputs != list(map(name, old.outputs)) or not all(is_unchanged(pairs, node) for node in news)


def _gate_constants(model: Snapshot, node: ir.Node) -> list[float]:
    """Those that the node's condition is worked out from, the nearest first."""
    members = upstream([value for value in node.inputs[: 1 if is_op(node, "If") else 2] if value is not None])
    arrays = [
        model.constant(v) for member in reversed(model.graph) if member in members for v in member.inputs
    ]
    return [float(a.item()) for a in arrays if a is not None and a.size == 1 and a.dtype.kind in "fiu"][:4]


def _fetched(trace: Trace, needs: Sequence[Sequence[str]]) -> Iterator[Tensors]:
    """For each list of names, those of its tensors that can be computed."""
    stream = (
        tensors[key] for batch, tensors in trace.batches([k for keys in needs for k in keys]) for key in batch
    )
    for index, keys in enumerate(needs):
        try:
            yield {key: next(stream) for key in keys}
        except RunError:
            yield from (_each(trace, keys) for keys in needs[index:])
            return


def _each(trace: Trace, keys: Iterable[str]) -> Tensors:
    found: dict[str, Any] = {}
    for key in keys:
        with suppress(RunError):
            found |= trace.fetch([key])
    return found
