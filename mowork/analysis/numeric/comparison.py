"""The verdict on a history: evidence from every sample, read against a tolerance."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property, reduce
from numbers import Real
from threading import Lock
from typing import Any

from mowork.analysis.diff.correspondence import Pairs
from mowork.analysis.error import Error, Output
from mowork.analysis.numeric.evidence import Evidence
from mowork.analysis.numeric.finding import Finding, SearchResult, Unchecked
from mowork.analysis.numeric.notes import about_boxes, about_frames, about_history
from mowork.analysis.numeric.precision.figures import Quality
from mowork.analysis.numeric.precision.layers import Layers
from mowork.analysis.numeric.precision.lossy_check import LossyCheck
from mowork.analysis.numeric.promises import carried
from mowork.analysis.numeric.sample_shapes import SampleShapes, sample_shapes
from mowork.engine.replay import History
from mowork.errors import MoworkError, listed
from mowork.graph import name
from mowork.messages import progress_bar
from mowork.result import Result, finite
from mowork.samples.sample import Sample

Progress = Callable[[int, int], None]


class Verdict(StrEnum):
    """From the best to the worst: "identical", "close", "changed", "not run", "suspect" and "diverged"."""

    IDENTICAL = "identical"
    CLOSE = "close"
    CHANGED = "changed"
    NOT_RUN = "not run"
    SUSPECT = "suspect"
    DIVERGED = "diverged"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, repr=False)
class Divergence(Finding, Result):
    """The first node whose result is wrong though its inputs are right."""

    op_type: str = ""
    values: str = ""
    """What the search found it with. Empty if a sample shows it."""

    def data(self) -> dict[str, Any]:
        keys = ("node", "op_type", "tensor", "rewrite", "site", "unsure", "pattern", "values")
        return {key: getattr(self, key) for key in keys} | self.error.data()

    def __repr__(self) -> str:
        cause = f"{self.rewrite} broke" if self.rewrite else "The models first differ at"
        others = [key for key in self.group if key != self.node]
        condition = f"with {self.values}, " if self.values else ""
        run = f" in iteration {self.iteration}" if self.iteration else ""
        sentences = [
            f"{cause} {self.place}{run}: {condition}the tensor {self.tensor} {self.error}.",
            f"It is {self.pattern}." if self.pattern else "",
            f"It can only be checked together with {listed(others, 3)}." if others else "",
            "The pairing of tensors is unsure here." if self.unsure else "",
        ]
        return " ".join(filter(None, sentences))

    @property
    def place(self) -> str:
        match = f", at the match {self.site}" if self.site and self.site != self.node else ""
        return f"{self.node}{f' ({self.op_type})' * bool(self.op_type)}{match}"


@dataclass(frozen=True)
class NodeError:
    """In multiples of the tolerance."""

    introduced: float = 0.0
    carried: float = 0.0


@dataclass(frozen=True)
class SampleResult:
    """What is kept of each sample: measures, not tensors."""

    name: str
    worst: tuple[Error, ...]
    """The largest introduced error of each type."""
    largest_error: float
    """The largest absolute error in any output."""
    otherwise: Verdict
    """The verdict unless it diverges."""

    def verdict(self, tolerance: float | None = None) -> Verdict:
        return (
            Verdict.DIVERGED if any(error.excess(tolerance) > 1 for error in self.worst) else self.otherwise
        )


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    history: History
    evidence: Evidence
    """That of the worst sample."""
    samples: tuple[SampleResult, ...]
    weaknesses: tuple[str, ...] = ()
    tolerance: float | None = None
    """For every float type; None for each type's default."""
    labels: Mapping[int, str] | None = None
    search: SearchResult | None = None
    """None if only the samples were run."""
    quality: Quality = field(default_factory=Quality)
    """SQNR, cosine, and top-1 or box agreement, over all the samples."""
    _rank_layers: Callable[[Progress | None], Layers] = lambda _: Layers()
    _shared: dict[str, Any] = field(default_factory=dict)

    def read_with(self, tolerance: float | None, labels: Mapping[int, str] | None) -> Comparison:
        """The same evidence, read anew. Nothing runs."""
        same = tolerance == self.tolerance and labels is self.labels
        return self if same else replace(self, tolerance=tolerance, labels=labels)

    @cached_property
    def verdict_on_samples(self) -> Verdict:
        return max((sample.verdict(self.tolerance) for sample in self.samples), key=list(Verdict).index)

    @cached_property
    def verdict(self) -> Verdict:
        verdict, fault = self.verdict_on_samples, self.search and self.search.fault
        if verdict is Verdict.DIVERGED or (fault and fault.reached):
            return Verdict.DIVERGED
        return Verdict.SUSPECT if fault or (self.unchecked and verdict is not Verdict.NOT_RUN) else verdict

    @property
    def has_two_sides(self) -> bool:
        """False for a model that no rewrite has changed and that is compared with nothing."""
        return bool(self.history.commits)

    @property
    def unchecked(self) -> tuple[Unchecked, ...]:
        """The changes that could not be run at all, neither on a sample nor on their own."""
        return self.search.unchecked if self.search else ()

    @cached_property
    def first_divergence(self) -> Divergence | None:
        """Also for `suspect`, if an edit differs on values that no input was found to lead to."""
        findings, fault = self.evidence.findings, self.search and self.search.fault
        if self.verdict_on_samples is Verdict.DIVERGED:
            found = next((f for f in findings if f.error.excess(self.tolerance) > 1), None)
            found, values = found or max(findings, key=lambda f: f.error.needed), ""
            found = next(
                (s.culprit(found) for s in self._lossy if found.is_loss and found in s.findings), found
            )
        elif fault:
            found, values = fault.finding, fault.values
        else:
            return None
        models = [commit.after for commit in self.history.commits if commit.rewrite == (found.rewrite or "")]
        nodes = [
            model.by_name[found.node]
            for model in (*models, self.history.original)
            if found.node in model.by_name
        ]
        return Divergence(**vars(found), op_type=nodes[0].op_type if nodes else "", values=values)

    @property
    def _lossy(self) -> list[LossyCheck]:
        return [step for step in self.evidence.checks if isinstance(step, LossyCheck)]

    @property
    def _has_several_steps(self) -> bool:
        """If so, one step's loss is not that of the outputs."""
        return len(self.evidence.checks) > 1

    @property
    def is_lossy(self) -> bool:
        """Whether a step or the second model gives up precision, as float16 and int8 do."""
        return self.evidence.is_lossy

    @property
    def layers(self) -> Layers:
        """Where precision is lost, worst first. They are measured when first asked for."""
        with progress_bar("runs", "Ranking the layers") as progress:
            return self.rank_layers(progress)

    def rank_layers(self, progress: Progress | None = None) -> Layers:
        with self._shared.setdefault("ranking", Lock()):  # The widget's table and its colours both ask.
            if "layers" not in self._shared:
                self._shared["layers"] = self._rank_layers(progress) if self.outputs else Layers()
        layers: Layers = self._shared["layers"]
        return layers

    @cached_property
    def counterexample(self) -> dict[str, Any] | None:
        """Inputs for the original model on which the outputs differ. It may be one of the samples."""
        if self.verdict is not Verdict.DIVERGED:
            return None
        feeds = self.search and self.search.counterexample
        if (
            not feeds
            and self.verdict_on_samples is Verdict.DIVERGED
            and self.evidence.shows_fault(self.tolerance)
        ):
            feeds = self.evidence.start.feeds
        return {key: copy(feed) for key, feed in feeds.items()} if feeds else None

    @property
    def tried(self) -> str:
        """What the verdict rests on, in a line."""
        count = len(self.samples)
        samples = (
            f"{count} samples"
            if count > 1
            else "a made-up input"
            if self.sample.kind == "random"
            else "1 sample"
        )
        if all(sample.otherwise is Verdict.NOT_RUN for sample in self.samples):
            alone = f" Tried only {self.search}." if self.search and str(self.search) else ""
            which = f"any of {samples}" if count > 1 else samples.replace("1", "the")
            return f"The whole model did not run on {which}.{alone}"
        if self.search is None:
            return f"Tried {samples}, with no search."
        return f"Tried {samples}{f', then {self.search}' * bool(str(self.search))}."

    @property
    def outputs(self) -> list[Output]:
        """End to end, for the worst sample."""
        return self.evidence.outputs

    @property
    def sample(self) -> Sample:
        return self.evidence.sample

    @property
    def smallest_tolerance(self) -> float:
        """The smallest at which nothing diverges; infinite if there is none."""
        errors = [error for sample in self.samples for error in sample.worst]
        errors += [self.search.fault.finding.error] if self.search and self.search.fault else []
        needed = max((error.needed for error in errors), default=0.0)
        if needed in (0, math.inf):
            return needed
        unit = 10 ** (math.floor(math.log10(needed)) - 1)
        rounded_up = math.ceil(needed / unit * (1 + 1e-9)) * unit
        return float(f"{rounded_up:.2g}")

    @property
    def reason(self) -> str:
        """The verdict in a sentence."""
        largest = max(sample.largest_error for sample in self.samples)
        size = f"differ by up to {largest:.3g}" if math.isfinite(largest) else "differ"
        if self.verdict in (Verdict.CLOSE, Verdict.CHANGED) and self.is_lossy:
            uses = " and ".join(dict.fromkeys(kind for step in self._lossy for kind in step.kinds))
            loss, commit = min(((step.loss, step.commit) for step in self._lossy), key=lambda s: s[0].sqnr)
            others = [
                c.rstrip(".")
                for step in self.evidence.checks
                if step not in self._lossy
                for c in step.changes
            ]
            if uses and loss.noise:
                worst = (
                    f" through {commit.rewrite or 'the second model'} alone"
                    if self._has_several_steps
                    else ""
                )
                worst += ", on the worst sample" if len(self.samples) > 1 else ""
                also = f" Also on purpose: {'; '.join(dict.fromkeys(others))}." if others else ""
                return f"With {uses}, {loss.tensor} keeps an SQNR of {loss}{worst}. Outputs {size}.{also}"
        match self.verdict:
            case Verdict.IDENTICAL:
                return "Every output is bit-equal."
            case Verdict.CLOSE:
                within = "rounding" if self.tolerance is None else f"the tolerance of {self.tolerance:g}"
                return f"All that must be equal is within {within}. Outputs {size}."
            case Verdict.CHANGED:
                changes = dict.fromkeys(c.rstrip(".") for step in self.evidence.checks for c in step.changes)
                return f"Outputs {size}, on purpose: {'; '.join(changes)}. All else is within rounding."
            case Verdict.NOT_RUN:
                return self.evidence.failure
            case Verdict.SUSPECT if found := self.first_divergence:
                subject = f"{found.rewrite} differs" if found.rewrite else "The models differ"
                return (
                    f"{subject} at {found.place}: when that gets {found.values}, the tensor {found.tensor} "
                    f"{found.error}. No input was found that leads there, nor can one be ruled out. "
                    "If the inputs have limits, give them as ranges."
                )
            case Verdict.SUSPECT:
                return f"The samples agree, but {self.unchecked[0]}. Add a sample that reaches it."
        return repr(self.first_divergence)

    @cached_property
    def notes(self) -> list[str]:
        """What else a reader must know: failed rewrites, assumptions, near-ties, weak evidence."""
        notes = [
            *about_history(self.history),
            *about_frames(self.history, self.sample),
            *about_boxes(self.outputs),
        ]
        if len(self.samples) > 1:
            notes.append(f"The worst of {len(self.samples)} samples is {self.sample.name}.")
        is_first_in_reason = self.verdict is Verdict.SUSPECT and not self.first_divergence
        notes += [f"{each}." for each in self.unchecked[1 if is_first_in_reason else 0 : 3]]
        weak = self.weaknesses if self.verdict is not Verdict.DIVERGED else ()
        return list(
            dict.fromkeys([*notes, *self.evidence.notes, *(f"Weak evidence. {words}" for words in weak)])
        )

    def sample_shapes(self) -> SampleShapes | None:
        """The shapes on the worst sample, where inference leaves a size unknown. It takes another run."""
        return sample_shapes(self.evidence)

    def node_errors(self) -> dict[str, NodeError]:
        """For each node of the final model, the error that it introduces and the error that it carries."""
        evidence = self.evidence
        if self.is_lossy:
            return self._lossy_errors()
        if "carried" not in self._shared:
            if not evidence.outputs or not (
                evidence.findings or any(step.changes for step in evidence.checks)
            ):
                self._shared["carried"] = {}
            elif len(evidence.checks) == 1:
                self._shared["carried"] = evidence.checks[0].carried
            else:
                equal = reduce(Pairs.then, (Pairs(step.equal.partners, {}) for step in evidence.checks))
                self._shared["carried"] = carried(equal.earlier, evidence.start, evidence.end)
        errors: dict[str, NodeError] = {}
        for tensor, error in self._shared["carried"].items():
            key = name(evidence.end.model.value(tensor).producer() or evidence.end.model.value(tensor))
            errors[key] = NodeError(
                0.0, max(error.excess(self.tolerance), errors.get(key, NodeError()).carried)
            )
        fault = self.search and self.search.fault
        for finding in [*evidence.findings, *([fault.finding] if fault else [])]:
            so_far = errors.get(finding.node, NodeError())
            errors[finding.node] = replace(
                so_far, introduced=max(so_far.introduced, finding.error.excess(self.tolerance))
            )
        return {key: error for key, error in errors.items() if key in evidence.end.model.by_name}

    def _lossy_errors(self) -> dict[str, NodeError]:
        """Every tensor after a narrow layer carries error, so only the first divergence is marked."""
        if (found := self.first_divergence) is None:
            return {}
        stages = (stage for step in self._lossy for stage in step.stages.all)
        key = next((stage.node_after for stage in stages if stage.node == found.node), found.node)
        error = NodeError(max(2.0, found.error.excess(self.tolerance)))
        return {key: error} if key in self.evidence.end.model.by_name else {}

    def data(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "tried": self.tried,
            "notes": self.notes,
            "has_counterexample": self.counterexample is not None,
            "first_divergence": self.first_divergence and self.first_divergence.data(),
            "smallest_tolerance": finite(self.smallest_tolerance),
            "samples": len(self.samples),
            "worst_sample": self.sample.name,
            "outputs": [
                {"name": output.name, "shape": getattr(output.after, "shape", None), **output.error.data()}
                for output in self.outputs
            ],
            "quality": self.quality.data(),
            "layers": self.layers.data(),
        }

    def __repr__(self) -> str:
        lines = [f"{self.verdict}: {self.reason}"]
        for output in self.outputs:
            shape = list(getattr(output.after, "shape", ()))
            relative = (
                ""
                if output.error.identical or output.error.fault
                else f", relative {output.error.relative:.3g}"
            )
            lines.append(f"{output.name} {shape}: {output.error}{relative}")
            if self.is_lossy and (figures := self.quality.outputs.get(output.name)):
                scope = " from end to end" if self._has_several_steps else ""
                scope += " over all samples; on the worst," if len(self.samples) > 1 else ";"
                lines[-1] = f"{output.name} {shape}: {figures}{scope} {output.error}"
        lines += self.quality.agreements if self.is_lossy or len(self.samples) > 1 else []
        lines += self.layers.lines()
        if self.verdict is Verdict.DIVERGED and math.isfinite(self.smallest_tolerance):
            lines.append(f"The smallest tolerance that would pass is {self.smallest_tolerance:g}.")
        return "\n  ".join([*lines, *([self.tried] if self.has_two_sides else []), *self.notes])


def check_tolerance(tolerance: Any) -> float | None:
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf):
        raise MoworkError(f"A tolerance is a number from 0 up, such as 1e-3, not {tolerance!r}.")
    return None if tolerance is None else float(tolerance)
