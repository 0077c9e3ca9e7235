"""Scan one model's tensors for the first NaN or infinity, and for what float16 could not hold."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.analysis.error import is_float
from mowork.analysis.numeric.precision.encoding import widened
from mowork.analysis.numeric.precision.figures import magnitude, share
from mowork.analysis.numeric.trace import Trace
from mowork.errors import MoworkError
from mowork.graph import Snapshot, is_op, name, reachable, reads
from mowork.graph.traits import data_tensors
from mowork.result import Result, finite
from mowork.runtime import RunError
from mowork.runtime.effect import MASK, is_real
from mowork.units import counted

_LARGEST = 65520
"""From here on, float16 rounds to infinity."""
_VANISHING = 2.0**-20
"""Float16 has four bits or fewer for a value below this."""
_SHOWN = 10


@dataclass(frozen=True)
class Spot:
    """A tensor that the scan has something to say about."""

    node: str
    """Its maker; for a weight, its first reader; for an input, the input."""
    op_type: str
    tensor: str
    kind: str
    """One of "nan", "infinity", "overflow" and "underflow"."""
    peak: float
    """Its largest finite magnitude."""
    share: float
    """Of its values, those that are so."""
    sample: str
    is_constant: bool = False
    reaches_outputs: bool = False
    """For a NaN or an infinity, whether it is passed on as far as an output."""

    @property
    def trouble(self) -> str:
        if self.kind in ("nan", "infinity"):
            return f"holds {'NaN' if self.kind == 'nan' else 'infinity'} in {share(self.share)} of its values"
        if self.kind == "overflow":
            return f"reaches {magnitude(self.peak)}, and overflows in {share(self.share)} of its values"
        return f"stays below {magnitude(self.peak)}, and vanishes"

    def data(self) -> dict[str, Any]:
        return vars(self) | {"peak": finite(self.peak)}

    def __str__(self) -> str:
        place = f"{self.node} ({self.op_type}): " if self.op_type else ""
        kind = "constant" if self.is_constant else "tensor" if self.op_type else "input"
        return f"{place}the {kind} {self.tensor} {self.trouble}"


@dataclass(frozen=True, repr=False)
class Scan(Result):
    first_nonfinite: Spot | None
    """The first that reaches an output; failing that, the first that the inputs' values lead to."""
    beyond_float16: list[Spot]
    """The tensors that overflow, in the graph's order; then those that vanish; then the constants."""
    tensors: int
    samples: int
    is_made_up: bool

    @property
    def spots(self) -> list[Spot]:
        return list(dict.fromkeys([*filter(None, [self.first_nonfinite]), *self.beyond_float16]))

    @property
    def summary(self) -> list[str]:
        first, count = self.first_nonfinite, len(self.beyond_float16)
        where = f", on {first.sample}" if first and self.samples > 1 else ""
        where += ". The outputs stay finite, but may be wrong" if first and not first.reaches_outputs else ""
        return [
            f"The first NaN or infinity is at {first}{where}."
            if first
            else "The inputs lead to no NaN or infinity.",
            f"Float16 cannot hold {count:,} of the tensors." if count else "Float16 can hold every tensor.",
        ]

    @property
    def tried(self) -> str:
        samples = counted(self.samples, "made-up sample" if self.is_made_up else "sample")
        advice = " Real inputs may reach other values: give some as the sample." if self.is_made_up else ""
        return f"Scanned {self.tensors:,} tensors on {samples}.{advice}"

    def data(self) -> dict[str, Any]:
        return {
            "first_nonfinite": self.first_nonfinite and self.first_nonfinite.data(),
            "beyond_float16": [spot.data() for spot in self.beyond_float16],
            "tensors": self.tensors,
            "samples": self.samples,
            "made_up": self.is_made_up,
        }

    def __repr__(self) -> str:
        more = len(self.beyond_float16) - _SHOWN
        listed = [*map(str, self.beyond_float16[:_SHOWN]), *([f"and {more:,} more"] if more > 0 else [])]
        return "\n".join([*self.summary, *(f"  {line}" for line in listed), self.tried])


def scan(
    model: Snapshot,
    traces: Iterable[tuple[str, Trace]],
    count: int,
    is_made_up: bool,
    progress: Callable[[int, int], None] | None = None,
) -> Scan:
    """`traces` has the model on each of `count` samples, with the sample's name."""
    made = [v for node in model.graph if not is_op(node, "Constant") for v in node.outputs if v.name]
    order = {name(value): place for place, value in enumerate([*model.inputs, *made])}
    constants = {
        name(v): c for node in model.graph for v in reads(node) if (c := model.weight(v)) is not None
    }
    peaks = {key: spot for key, c in constants.items() if (spot := _peak(model, key, c.numpy(), "", True))}
    masks = {key for key in constants if _is_real_float(a := constants[key].numpy()) and np.isneginf(a).any()}
    data = data_tensors(model)
    firsts: list[Spot] = []
    overflowed: dict[str, Spot] = {}
    for done, (sample, trace) in enumerate(traces):
        if progress:
            progress(done, count)
        passed_on, broken = set(masks), {}
        for key, values in _tensors(trace, list(map(name, made))):
            spot = _peak(model, key, values, sample, False)
            if spot and (key not in peaks or spot.peak > peaks[key].peak):
                peaks[key] = spot
            if found := _nonfinite(model, key, values, sample, passed_on):
                broken[key] = found
        reaching = _reaching_outputs(model, broken)
        # Exporters leave the likes of log(0) among sizes and positions, and then discard it.
        found_here = [
            replace(s, reaches_outputs=k in reaching) for k, s in broken.items() if k in data or k in reaching
        ]
        firsts = sorted(
            [*firsts, *found_here], key=lambda s: (not s.reaches_outputs, order.get(s.tensor, 0))
        )[:1]
        overflowed |= {s.tensor: s for s in found_here if _has_overflowed(model, s, broken)}
    beyond = [spot for spot in (peaks | overflowed).values() if spot.kind]
    beyond.sort(key=lambda spot: (spot.is_constant, spot.kind == "underflow", order.get(spot.tensor, 0)))
    return Scan(next(iter(firsts), None), beyond, len(order) + len(constants), count, is_made_up)


def _has_overflowed(model: Snapshot, spot: Spot, broken: Container[str]) -> bool:
    """In a model that is float16 already, an infinity from finite inputs."""
    value = model.value(spot.tensor)
    is_new = (node := value.producer()) is not None and not any(v.name in broken for v in reads(node))
    return is_new and spot.kind == "infinity" and model.dtype(value) == ir.DataType.FLOAT16


def _reaching_outputs(model: Snapshot, broken: Container[str]) -> set[str]:
    def sources(value: ir.Value) -> list[ir.Value]:
        return [v for v in reads(node) if v.name in broken] if (node := value.producer()) else []

    return set(map(name, reachable((v for v in model.graph.outputs if v.name in broken), sources)))


def _tensors(trace: Trace, names: list[str]) -> Iterator[tuple[str, Any]]:
    yield from trace.feeds.items()
    try:
        for batch, tensors in trace.batches(names):
            yield from ((key, tensors[key]) for key in batch)
    except RunError as error:
        raise MoworkError(
            f"{trace.model.source.title} cannot be scanned, as it does not run: {error}."
        ) from error


def _is_real_float(values: Any) -> bool:
    return is_real(values) and is_float(values.dtype) and values.size > 0


def _spot(model: Snapshot, key: str, sample: str, is_constant: bool) -> Spot:
    value = model.value(key)
    node: ir.Node | None = model.readers(value)[0] if is_constant else value.producer()
    return Spot(name(node or value), node.op_type if node else "", key, "", 0.0, 0.0, sample, is_constant)


def _peak(model: Snapshot, key: str, values: Any, sample: str, is_constant: bool) -> Spot | None:
    """A mask is listed where it is stored, and not in each tensor that it is added to."""
    if not _is_real_float(values):
        return None
    values = widened(values)
    least = -np.inf if is_constant else MASK
    if not least < values.min() <= values.max() < np.inf:
        values = np.where((values > least) & (values < np.inf), values, 0)
    peak = max(float(values.max()), -float(values.min()))
    spot = replace(_spot(model, key, sample, is_constant), peak=peak)
    if peak >= _LARGEST:
        return replace(spot, kind="overflow", share=float(np.mean(np.abs(values) >= _LARGEST)))
    return replace(spot, kind="underflow", share=1.0) if 0 < peak < _VANISHING else spot


def _nonfinite(model: Snapshot, key: str, values: Any, sample: str, masks: set[str]) -> Spot | None:
    """A mask of minus infinity is meant, so long as it does not reach an output. It is added to `masks`."""
    if not _is_real_float(values) or np.isfinite(values := widened(values)).all():
        return None
    value, is_nan, is_finite = model.value(key), np.isnan(values), np.isfinite(values)
    node = value.producer()
    is_given = node is None or is_op(node, "ConstantOfShape") or any(v.name in masks for v in reads(node))
    if is_given and (is_finite | np.isneginf(values)).all() and not value.is_graph_output():
        masks.add(key)
        return None
    kind, found = ("nan", is_nan) if is_nan.any() else ("infinity", ~is_finite)
    peak = float(np.abs(values[is_finite]).max(initial=0))
    return replace(_spot(model, key, sample, False), kind=kind, peak=peak, share=float(found.mean()))
