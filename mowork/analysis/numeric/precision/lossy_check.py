"""Check a commit that gives up precision, on one sample.

Three questions are kept apart. What is still float32 must match as ever. A narrow layer must be off by no more
than its type explains. And the outputs, as deployed, must not be ruined.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mowork.analysis.diff.correspondence import Correspondence, Pairs, correspond
from mowork.analysis.error import Error, measure
from mowork.analysis.numeric.check import Check, fed_alike, interface_faults
from mowork.analysis.numeric.finding import Finding
from mowork.analysis.numeric.precision.effects import Effects
from mowork.analysis.numeric.precision.encoding import real_values, storage
from mowork.analysis.numeric.precision.figures import Figures, figures_of, magnitude, share
from mowork.analysis.numeric.precision.layer_faults import changed_rows, unexplained
from mowork.analysis.numeric.precision.narrow_types import QUANTISED, deployed
from mowork.analysis.numeric.precision.pairing import TensorLink, link_tensors, real_sketch
from mowork.analysis.numeric.precision.stages import APPROXIMATE, Stage, Stages
from mowork.analysis.numeric.promises import Equalities, Promise
from mowork.analysis.numeric.trace import Trace
from mowork.engine.commit import Commit
from mowork.graph import is_op, name
from mowork.graph.topology import downstream
from mowork.messages import working
from mowork.runtime.effect import is_real, sqnr
from mowork.runtime.loss import Loss, losses, lowest

CLOSE_DB = 30
"""Outputs that narrow floats leave this good are within rounding."""
_RUINED_DB = 6
_RUINED_FLOAT16_DB = 20
_NO_EFFECT_DB = 70
_ALIKE_DB = 3
_NEAR = 0.01
_MOST_SUSPECTS = 8


@dataclass(eq=False)
class LossyCheck(Check):
    stages: Stages = field(kw_only=True)
    own: dict[Stage, Figures] = field(default_factory=dict)
    """For each layer that is not exact, how far it is off when its inputs are right."""
    loss: Loss = field(default_factory=Loss)
    """Of the output that lost most."""

    @cached_property
    def formats(self) -> list[str]:
        return sorted({kind for stage in self.stages.all for kind in stage.formats})

    @property
    def kinds(self) -> list[str]:
        """The formats to name. An int8 embedding has no quantised operator, and so passes for an approximation."""
        return [kind for kind in self.formats if kind != APPROXIMATE] or self.formats

    @property
    def ruined_below(self) -> float:
        return _RUINED_FLOAT16_DB if self.formats == ["float16"] else _RUINED_DB

    def is_likely(self, stage: Stage) -> bool:
        """Whether the layer could well matter to the outputs. The rest have no weights and little error."""
        is_end = stage.link.old in self.stages.targets
        return stage.has_weights or is_end or self.own[stage].sqnr < self.ruined_below

    @working("Finding the layer to blame")
    def culprit(self, finding: Finding) -> Finding:
        """Put a loss down to a layer. That is the first to overflow to any effect, or the first of the worst."""
        effects, found = Effects(self.stages), dict[Stage, float]()
        overflowing = [stage for stage in self.own if self.own[stage].noise == math.inf]
        likely = [stage for stage in self.own if self.is_likely(stage)]
        stage = None
        for candidates in (overflowing, likely, list(self.own)):
            for measured, loss in effects.on(
                [s for s in candidates if s not in found], self.before, self.after
            ):
                found[measured] = loss.sqnr
                if candidates is overflowing and loss.sqnr < CLOSE_DB:
                    stage = measured
                    break
            if stage or min(found.values(), default=math.inf) < max(self.loss.sqnr, 0) + 2 * _ALIKE_DB:
                break
        if not found:
            return finding
        limit = max(min(found.values()), 0) + _ALIKE_DB
        stage = stage or next(stage for stage in self.own if stage in found and found[stage] <= limit)
        is_end = stage.link.old == finding.tensor_before
        cause = self._trouble(stage) + (f", and {finding.tensor} {finding.error}" if not is_end else "")
        error = replace(finding.error, fault=cause)
        return replace(self._finding(stage, error), is_loss=True)

    def _trouble(self, stage: Stage) -> str:
        ((_, old, new),) = self.stages.run([stage], self.before, self.after)
        held, own = storage(self.after, stage.link.stored), self.own[stage]
        if not is_real(old) or not old.size:
            return "differs"
        if own.saturated > (0 if held and held.scale is None else 0.01):
            peak = np.abs(old[np.isfinite(old)]).max(initial=0)
            where = f"{share(own.saturated)} of its values"
            return f"reaches {magnitude(peak)}, which is beyond {held} in {where}"
        if own.noise == math.inf:
            return f"{measure(old, new)}"
        loss = lowest(losses(self.before.model, {stage.link.old: old}, {stage.link.old: new}))
        return f"keeps an SQNR of {loss}" + (f", held as {held}" if held and held.scale is not None else "")

    def _finding(self, stage: Stage, error: Error) -> Finding:
        link = stage.link
        return Finding(self.commit.rewrite or None, stage.site, stage.node, link.stored, link.old, error)

    def measure_layers(self) -> dict[Stage, float]:
        """Fills in `own` and the faults, and gives each layer's distance from its partner."""
        distances, suspects = {}, []
        layers = [stage for stage in self.stages.all if stage.formats]
        for stage, old, new in self.stages.run(layers, self.before, self.after):
            if (error := measure(old, new) if not _are_alike(old, new) else None) and error.mismatch:
                if stage.link.old not in self.stages.chosen:
                    self.findings.append(self._finding(stage, error))
                    break  # The tensors before no longer fit the nodes after.
                continue
            figures = figures_of(old, new, storage(self.after, stage.link.stored))
            if not figures.noise and np.array_equal(old, new):
                continue
            self.own[stage] = figures
            distances[stage] = sketch.distance(real_sketch(old)) if (sketch := real_sketch(new)) else 0.0
            if fault := unexplained(self.stages, stage, self.before, self.after, old, new, figures):
                suspects.append((stage, *fault))
        for stage, error, pattern in suspects[:_MOST_SUSPECTS]:
            ((_, effect),) = Effects(self.stages).on([stage], self.before, self.after)
            if pattern or effect.sqnr < _NO_EFFECT_DB:
                self.findings.append(replace(self._finding(stage, error), pattern=pattern))
        return distances

    def table_faults(self) -> list[Finding]:
        """A sample reads few of an embedding's rows, so the tables themselves are compared."""
        before, found = self.commit.before, []
        for old, new in () if self.commit.is_recorded else self.stages.weights:
            reader = next(
                (n for n, slot in before.value(old).uses() if is_op(n, "Gather") and not slot), None
            )
            if reader and (error := changed_rows(self.before, old, self.after, new)):
                found.append(Finding(self.commit.rewrite or None, None, name(reader), new, old, error))
        return found

    def measure_outputs(self) -> None:
        later = {
            old: self.pairs.outputs.later.get(old) or self.pairs.tensors.later[old]
            for old in self.stages.targets
        }
        olds, news = _reals(self.before, list(later)), _reals(self.after, list(later.values()))
        news = {old: news[new] for old, new in later.items()}
        self.loss = lowest(losses(self.before.model, olds, news))
        target = self.loss.tensor
        if self.loss.sqnr < CLOSE_DB:
            self.loss = Effects(self.stages).beside_typical(self.loss, self.before)
        if self.loss.noise or self.own:
            is_rounding = self.loss.sqnr >= CLOSE_DB and {QUANTISED, APPROXIMATE}.isdisjoint(self.formats)
            self.changes += [f"it uses {' and '.join(self.kinds)}"] if not is_rounding else []
        if not self.loss.noise:
            return
        plain = measure(olds[target], news[target])
        words = (
            plain.fault
            if self.loss.noise == math.inf and plain.fault
            else f"keeps an SQNR of only {self.loss}"
        )
        needed, allowed = (10 ** (-level / 20) for level in (self.loss.sqnr, self.ruined_below))
        error = replace(plain, needed=needed, tolerance=allowed, fault=words)
        finding = self.finding(Promise(target, later[target]), replace(error, needed=0))
        self.findings.append(replace(finding, error=error, is_loss=True))


def _are_alike(old: Any, new: Any) -> bool:
    return is_real(old) and is_real(new) and old.shape == new.shape


def real_outputs(trace: Trace) -> dict[str, Any]:
    """As deployed, and through their scales."""
    return _reals(trace, list(map(name, trace.model.graph.outputs)))


def _reals(trace: Trace, tensors: Sequence[str]) -> dict[str, Any]:
    trace = deployed(trace)
    outputs = trace.outputs()
    found = outputs | trace.fetch([key for key in tensors if key not in outputs])
    return {key: real_values(trace, key, found[key]) for key in tensors}


_stages: WeakKeyDictionary[Commit, tuple[Stages, list[Finding]]] = WeakKeyDictionary()
"""Tensors are paired and tables compared once, on the first sample."""


def lossy_check(commit: Commit, before: Trace, feeds: Mapping[str, Any]) -> LossyCheck:
    """Raises RunError if either side cannot run."""
    pairs = correspond(commit)
    after = before.next(pairs, feeds)
    deployed(after).outputs()
    is_first = commit not in _stages
    if not is_first:
        stages = _stages[commit][0]
    else:
        links = link_tensors(pairs, before, after, commit.is_recorded)
        stages = Stages(commit, pairs, links, _same_inputs(commit, before, after))
    while True:
        result = _unjudged(commit, stages, before, after)
        distances = result.measure_layers()
        exact = [promise for promise in result.equal.promises if promise.after in stages.exact]
        result.judge(exact if not commit.is_recorded else [])
        if not is_first or commit.is_recorded or not (false := _false_links(result, distances)):
            break
        kept = [link for link in stages.links.values() if link not in false]
        stages = Stages(commit, pairs, kept, stages.inputs)
    table_faults = result.table_faults() if is_first else _stages[commit][1]
    _stages[commit] = stages, table_faults
    places = {stage.link.stored: place for place, stage in enumerate(stages.all)}
    result.findings.sort(key=lambda finding: places.get(finding.tensor, 0))
    result.findings += table_faults
    result.findings += interface_faults(commit, pairs)
    if result.runs and pairs.outputs.later.keys() >= {value.name for value in commit.before.graph.outputs}:
        result.measure_outputs()
    return result


def _same_inputs(commit: Commit, before: Trace, after: Trace) -> dict[str, str]:
    """Those that are fed the same numbers, whatever their types."""
    found = fed_alike(commit, before.feeds, after.feeds)
    for new, old in correspond(commit).inputs.earlier.items():
        if new not in found and _are_alike(before.feeds.get(old), after.feeds.get(new)):
            reals = (real_values(side, key, side.feeds[key]) for side, key in ((before, old), (after, new)))
            if before.feeds[old].dtype != after.feeds[new].dtype and sqnr(*reals) > _RUINED_FLOAT16_DB:
                found[new] = old
    return found


def _unjudged(commit: Commit, stages: Stages, before: Trace, after: Trace) -> LossyCheck:
    """Only what is exact is promised, and the search probes only what also gets no narrow sizes or masks."""
    pairs, narrow = stages.pairs, [stage.link.stored for stage in stages.all if stage.formats]
    fixed = [key for key in narrow if stages.forms[key] not in stages.data]
    near_fixed = set(downstream(commit.after.graph, fixed))
    promises = [
        Promise(stage.link.old, stage.link.stored, is_probed=stage.link.stored not in near_fixed)
        for stage in stages.all
        if stage.is_exact and not commit.is_recorded
    ]
    promised = {promise.after for promise in promises}
    equal = Equalities(promises, {new: old for new, old in stages.alike.items() if new not in promised})
    return LossyCheck(commit, _with_links(pairs, stages), equal, before, after, stages=stages)


def _with_links(pairs: Correspondence, stages: Stages) -> Correspondence:
    stored = [(link.old, link.stored) for link in stages.links.values()]
    others = [(old, new) for new, old in stages.forms.items()]
    inputs = [(old, new) for new, old in stages.inputs.items()]
    return replace(pairs, tensors=Pairs.of([*inputs, *stored, *others, *stages.weights]).over(pairs.tensors))


def _false_links(result: LossyCheck, distances: Mapping[Stage, float]) -> set[TensorLink]:
    """A stage that does worse on the first model's tensors than on its own was fed one that is not its own."""
    stages, false = result.stages, set[TensorLink]()
    wrong = {finding.tensor for finding in result.findings if finding.error.excess() > 1}
    for stage in stages.all:
        link, is_wrong = stage.link, stage.link.stored in wrong
        if link.is_guess and (is_wrong or not stage.formats):
            false.add(link)
            continue
        false.update(source for source in stage.sources if is_wrong and source.is_guess)
        far = max(3 * link.distance, _NEAR)
        if distances.get(stage, math.inf if is_wrong else 0) > far:
            # An exact stage's error is a fault, unless its source was found to be off as well.
            doubted = (source for source in stage.sources if stage in distances or source.stored in wrong)
            false.update(source for source in doubted if source.distance > far)
    return {link for link in false if link.stored not in stages.pairs.outputs.earlier}
