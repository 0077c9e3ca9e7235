"""What every kind of reference does: judge a model's outputs, and say where a difference begins."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import sqrt
from pathlib import Path
from typing import Any

import numpy as np

from mowork.analysis.error import TOLERANCES, Error, Output, failure, is_float, measure
from mowork.analysis.numeric.comparison import Divergence
from mowork.analysis.numeric.error_pattern import error_pattern
from mowork.analysis.numeric.promises import precision
from mowork.analysis.numeric.propagation import CARRIED_ALLOWANCE
from mowork.analysis.numeric.rounding import JITTERS, beyond_rounding, jitter, resolution
from mowork.analysis.numeric.trace import Trace
from mowork.errors import listed
from mowork.graph import Snapshot, name, upstream
from mowork.runtime import RunError, Runtime, Subgraph
from mowork.samples.caller import Caller
from mowork.samples.sample import Sample


@dataclass(eq=False)
class Run:
    """A model and its reference on one input. In `outputs`, before is the side that is trusted."""

    trace: Trace
    outputs: list[Output] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    crash: RunError | None = None
    """Why the side under test gives nothing, though the trusted side does."""
    failure: str = ""
    """Why nothing could be compared."""
    cpu_nodes: tuple[str, ...] | None = None
    """Those that another provider left to the CPU."""
    bisection: Any = None
    """One that has been made already, at the default tolerance."""

    @property
    def errors(self) -> list[Error]:
        return (
            [failure(f"cannot be computed: {self.crash}")] if self.crash else [o.error for o in self.outputs]
        )

    def excess(self, tolerance: float | None = None) -> float:
        return max((error.excess(tolerance) for error in self.errors), default=0.0)

    def worst(self, tolerance: float | None) -> Output:
        if self.crash and not self.outputs:
            return Output(name(self.trace.model.graph.outputs[0]), None, None, self.errors[0])
        return max(self.outputs, key=lambda output: output.error.excess(tolerance))


@dataclass(frozen=True, repr=False)
class ReferenceDivergence(Divergence):
    reference: str = ""
    submodule: str = ""
    """Against a PyTorch module, the first submodule whose output differs."""
    remark: str = ""
    is_located: bool = True
    """False if the reference gives nothing but outputs, so that `node` only makes the output that differs."""
    runtime: Runtime | None = None
    """The one under test, if the reference is a runtime."""
    trace: Trace | None = field(default=None, compare=False)
    before: Any = field(default=None, compare=False)
    after: Any = field(default=None, compare=False)

    def data(self) -> dict[str, Any]:
        keys = ("reference", "submodule", "is_located")
        return super().data() | {key: getattr(self, key) for key in keys}

    def __repr__(self) -> str:
        condition = f"with {self.values}, " if self.values else ""
        subject = f"On {self.reference}, the model" if self.runtime else "The model"
        other = "" if self.runtime else f" from {self.reference}"
        others = [key for key in self.group if key != self.node] if self.is_located else []
        sentences = [
            f"{subject} first differs{other} at {self.place}: {condition}the tensor {self.tensor} {self.error}."
            if self.is_located
            else f"{subject} differs{other}: {condition}the output {self.tensor} {self.error}.",
            f"It is {self.pattern}." if self.pattern else "",
            self.remark,
            f"It can only be checked together with {listed(others, 3)}." if others else "",
        ]
        return " ".join(filter(None, sentences))


class Reference:
    title: str
    path: Path | None = None
    sample: Any = None
    """The inputs that came with it."""
    takes_any_input = False
    tests_result = False
    """Whether it is about the rewritten model. Otherwise it is about the original, as the rewrites are."""

    @property
    def version(self) -> Hashable:
        """Changes when earlier results no longer hold."""
        return None

    def check_samples(self, source: Any, samples: Sequence[Sample], caller: Caller) -> None:
        """Raises MoworkError if it has no answer for these samples."""

    def run(self, trace: Trace, sample: Sample, index: int) -> Run:
        """`trace` is the model on the sample at `index`. Raises MoworkError if the reference fails."""
        raise NotImplementedError

    def values(self, run: Run, tensor: str) -> tuple[Any, Any] | None:
        """A tensor on the trusted side and on the side under test, if both have it."""
        return next(((o.before, o.after) for o in run.outputs if o.name == tensor), None)

    def locate(self, run: Run, tolerance: float | None) -> ReferenceDivergence:
        """For a run that differs."""
        model, output = run.trace.model, run.worst(tolerance)
        if run.crash and (node := model.by_name.get(run.crash.node or "")):
            return self.divergence(run, replace(output, name=name(model.outermost(node).outputs[0])))
        members = upstream([model.value(output.name)])
        group = [name(node) for node in model.in_order(members)]
        return replace(self.divergence(run, output, group), is_located=False)

    def divergence(self, run: Run, at: Output, group: Sequence[str] = ()) -> ReferenceDivergence:
        value = run.trace.model.value(at.name)
        node = value.producer()
        return ReferenceDivergence(
            None,
            None,
            name(node or value),
            at.name,
            at.name,
            at.error,
            tuple(group) or (name(node or value),),
            pattern=error_pattern(at.before, at.after),
            op_type=node.op_type if node else "",
            reference=self.title,
            trace=run.trace,
            before=at.before,
            after=at.after,
        )


def measured(model: Snapshot, befores: Mapping[str, Any], afters: Mapping[str, Any]) -> Iterator[Output]:
    """Tensors that two implementations compute from the inputs on. Rounding piles up with the model's size."""
    floor = precision(model)
    allowance = min(CARRIED_ALLOWANCE, max(1.0, sqrt(len(model.by_name)) / 2))
    for key, before in befores.items():
        error = measure(before, afters[key], resolution(model, key))
        if error.tolerance:
            error = error.at_least(floor(key))
            # A narrow type's own tolerance is already many roundings.
            is_narrow = error.tolerance > TOLERANCES["float32"]
            error = error.at_least(error.tolerance * (min(allowance, 2) if is_narrow else allowance))
        yield Output(key, before, afters[key], error)


def allow_for_rounding(run: Run, is_own_after: bool) -> Run:
    """`is_own_after` says which side of each output the run's trace computed."""
    for place, output in enumerate(run.outputs):
        run.outputs[place] = _without_rounding(
            run.trace, output, output.after if is_own_after else output.before
        )
        if run.outputs[place].error.excess() <= 1 < output.error.excess():
            run.notes.append(f"{output.name} {output.error}, as it would from any rounding of the inputs.")
    return run


def _without_rounding(trace: Trace, output: Output, own: Any) -> Output:
    """Less what the model's result, `own`, moves by when its inputs move in the last place."""
    if output.error.excess() <= 1 or output.error.mismatch or not isinstance(own, np.ndarray):
        return output
    subgraph = Subgraph(trace.model, [output.name], trace.feeds)
    jittered = ((own, trace.run(subgraph, jitter(trace.feeds, turn))[output.name]) for turn in JITTERS)
    with suppress(RunError):
        jumps = not is_float(own.dtype)
        return replace(
            output, error=beyond_rounding(output.error, output.before, output.after, jittered, jumps)
        )
    return output
