"""The verdict on a history: evidence from every sample, read against a tolerance."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property, reduce
from numbers import Real
from typing import Any

from mowork.analysis.diff.correspondence import Pairs
from mowork.analysis.error import Error, Output
from mowork.analysis.numeric.check import Finding
from mowork.analysis.numeric.evidence import Evidence
from mowork.analysis.numeric.notes import about_boxes, about_history
from mowork.analysis.numeric.promises import carried
from mowork.engine.replay import History
from mowork.errors import MoworkError, listed
from mowork.graph import name
from mowork.result import Result, finite
from mowork.samples.sample import Sample


class Verdict(StrEnum):
    """From the best to the worst."""

    IDENTICAL = "identical"
    CLOSE = "close"
    CHANGED = "changed"
    NOT_RUN = "not run"
    DIVERGED = "diverged"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, repr=False)
class Divergence(Finding, Result):
    """The first node whose result is wrong though its inputs are right."""

    op_type: str = ""

    def data(self) -> dict[str, Any]:
        keys = ("node", "op_type", "tensor", "rewrite", "site", "unsure")
        return {key: getattr(self, key) for key in keys} | self.error.data()

    def __repr__(self) -> str:
        cause = f"{self.rewrite} broke" if self.rewrite else "The models first differ at"
        match = f", at the match {self.site}" if self.site and self.site != self.node else ""
        kind = f" ({self.op_type})" if self.op_type else ""
        others = [key for key in self.group if key != self.node]
        among = f" It can only be checked together with {listed(others, 3)}." if others else ""
        doubt = " The pairing of tensors is unsure here." if self.unsure else ""
        return f"{cause} {self.node}{kind}{match}: the tensor {self.tensor} {self.error}.{among}{doubt}"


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
    _shared: dict[str, Any] = field(default_factory=dict)

    def read_with(self, tolerance: float | None, labels: Mapping[int, str] | None) -> Comparison:
        """The same evidence, read anew. Nothing runs."""
        same = tolerance == self.tolerance and labels is self.labels
        return self if same else replace(self, tolerance=tolerance, labels=labels)

    @cached_property
    def verdict(self) -> Verdict:
        return max((sample.verdict(self.tolerance) for sample in self.samples), key=list(Verdict).index)

    @cached_property
    def first_divergence(self) -> Divergence | None:
        if self.verdict is not Verdict.DIVERGED:
            return None
        findings = self.evidence.findings
        found = next((f for f in findings if f.error.excess(self.tolerance) > 1), None)
        found = found or max(findings, key=lambda f: f.error.needed)
        models = [commit.after for commit in self.history.commits if commit.rewrite == (found.rewrite or "")]
        nodes = [
            model.by_name[found.node]
            for model in (*models, self.history.original)
            if found.node in model.by_name
        ]
        return Divergence(**vars(found), op_type=nodes[0].op_type if nodes else "")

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
        needed = max((error.needed for sample in self.samples for error in sample.worst), default=0.0)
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
        return repr(self.first_divergence)

    @cached_property
    def notes(self) -> list[str]:
        """What else a reader must know: failed rewrites, assumptions, near-ties, weak evidence."""
        notes = [*about_history(self.history), *about_boxes(self.outputs)]
        if len(self.samples) > 1:
            notes.append(f"The worst of {len(self.samples)} samples is {self.sample.name}.")
        weak = self.weaknesses if self.verdict is not Verdict.DIVERGED else ()
        return list(
            dict.fromkeys([*notes, *self.evidence.notes, *(f"Weak evidence. {words}" for words in weak)])
        )

    def node_errors(self) -> dict[str, NodeError]:
        """For each node of the final model, the error that it introduces and the error that it carries."""
        evidence = self.evidence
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
        for finding in evidence.findings:
            so_far = errors.get(finding.node, NodeError())
            errors[finding.node] = replace(
                so_far, introduced=max(so_far.introduced, finding.error.excess(self.tolerance))
            )
        return {key: error for key, error in errors.items() if key in evidence.end.model.by_name}

    def data(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "notes": self.notes,
            "first_divergence": self.first_divergence and self.first_divergence.data(),
            "smallest_tolerance": finite(self.smallest_tolerance),
            "samples": len(self.samples),
            "worst_sample": self.sample.name,
            "outputs": [
                {"name": output.name, "shape": getattr(output.after, "shape", None), **output.error.data()}
                for output in self.outputs
            ],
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
        if self.verdict is Verdict.DIVERGED and math.isfinite(self.smallest_tolerance):
            lines.append(f"The smallest tolerance that would pass is {self.smallest_tolerance:g}.")
        return "\n  ".join([*lines, *self.notes])


def check_tolerance(tolerance: Any) -> float | None:
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf):
        raise MoworkError(f"A tolerance is a number from 0 up, such as 1e-3, not {tolerance!r}.")
    return None if tolerance is None else float(tolerance)
