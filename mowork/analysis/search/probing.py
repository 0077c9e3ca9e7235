"""Run one region's two sides on probes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.analysis.error import Error, failure, is_float, measure
from mowork.analysis.numeric.rounding import (
    JITTERS,
    beyond_rounding,
    discontinuity,
    jitter,
    resolution,
    usual_rounding,
)
from mowork.analysis.numeric.trace import Trace
from mowork.analysis.search.intervals import ANY, Interval, hull, of_array
from mowork.analysis.search.operator_kinds import is_elementwise
from mowork.analysis.search.probes import WIDE_INTEGERS, Probe, Prober, neighbours
from mowork.analysis.search.region_traits import (
    changed_rows,
    constants_of,
    is_exact,
    is_linear,
    tables,
)
from mowork.analysis.search.regions import Region, Side
from mowork.cache import Cache
from mowork.graph import is_op
from mowork.graph.extraction import extract
from mowork.graph.protos import declared_shape
from mowork.runtime import RunError, Session, Subgraph, time_limit
from mowork.runtime.effect import is_real

Tensors = Mapping[str, Any]
_FEW_VALUES = 4096
"""Inputs with no more values than this are not worth shrinking."""
_SMALL_SIZES = (7, 5, 9, 3, 6, 4)


@dataclass(frozen=True)
class Failure:
    probe: Probe
    error: Error
    values: tuple[float, ...]
    """Those at fault, as far as that can be told."""

    def __str__(self) -> str:
        return (
            f"the value {self.values[0]:.{13 if self.values[0] % 1 == 0 else 6}g}"
            if len(self.values) == 1
            else self.probe.words
        )


class _Runner:
    """One side, as a model of its own."""

    def __init__(self, side: Side, trace: Trace, fixed: Tensors) -> None:
        part = extract(side.model, side.nodes, [side.model.value(key) for key in side.outputs])
        self._subgraph = Subgraph(part, side.outputs, {*side.data, *side.fixed})
        self._trace, self._fixed = trace, {key: fixed[key] for key in side.fixed}
        self._tied = side.tied
        self._sessions: Cache[object, Session] = Cache(1)

    def __call__(self, data: Tensors) -> dict[str, Any]:
        runtime = replace(self._trace.runtime, optimize=False)
        data = {key: data[self._tied.get(key, key)] for key in data}
        with time_limit():
            return self._subgraph.run({**self._fixed, **data}, runtime, self._sessions, self._trace.seeds)


class RegionTest:
    """Looks for values on which a region's two sides differ."""

    def __init__(
        self, region: Region, traces: tuple[Trace, Trace], known: tuple[Tensors, Tensors], tolerance: float
    ) -> None:
        """`known` holds each side's inputs on the sample."""
        self._region, self._tolerance = region, tolerance
        self._sample = {key: known[0][key] for key in region.before.data}
        self.inputs = self._sample | {key: known[0][key] for key in region.before.fixed}
        self._before, self._after = map(_Runner, (region.before, region.after), traces, known)
        sides = list(zip((region.before, region.after), known, strict=True))
        self._arrays = [a for side, k in sides for a in constants_of(side, k)]
        self._tables = [tables(side, k) for side, k in sides]
        self._slack = resolution(region.before.model, region.promise.before)
        self.runs = 0
        """How many probes the side before could run."""

    @property
    def constants(self) -> list[float]:
        """The few-valued ones of both sides."""
        found = [float(c) for array in self._arrays if array.size <= 16 for c in array.ravel()]
        return [c for c in dict.fromkeys(found) if abs(c) < 1e12][:24]

    def can_run(self) -> bool:
        with suppress(RunError):
            return bool(self._before(self._shrunk() or self._sample))
        with suppress(RunError):
            return bool(self._before(self._sample))
        return False

    def first_failure(self, bounds: Mapping[str, Interval], mild: bool) -> Failure | None:
        """With `mild`, the values stay in the sample's range."""
        if (small := self._shrunk()) and not self._run(small, bounds, mild) and self.runs:
            return None
        return self._run(self._sample, bounds, mild)

    def _shrunk(self) -> dict[str, np.ndarray] | None:
        """Smaller inputs, which are quicker and mostly do as well. What fails on them is tried again at full size."""
        region, arrays = self._region, self._sample.values()
        if not all(map(is_real, arrays)) or sum(a.size for a in arrays) <= _FEW_VALUES:
            return None
        if (
            region.before.fixed
            or region.after.fixed
            or any(a.dtype.kind == "i" and a.itemsize > 1 for a in self._arrays)
        ):
            return None
        kept = {length for array in self._arrays for length in array.shape}
        free = dict.fromkeys(
            n for array in arrays for n in array.shape if n > max(_SMALL_SIZES) and n not in kept
        )
        sizes = dict(zip(free, _SMALL_SIZES, strict=False))
        return (
            {k: a[tuple(slice(sizes.get(n)) for n in a.shape)] for k, a in self._sample.items()}
            if sizes
            else None
        )

    def _run(self, like: Tensors, bounds: Mapping[str, Interval], mild: bool) -> Failure | None:
        for probe in self._probes({k: a for k, a in like.items() if is_real(a)}, bounds, mild):
            if (error := self._error({**like, **probe.values})) and self._excess(error) > 1:
                return Failure(probe, error, self._at_fault(probe, error))
        return None

    def _excess(self, error: Error) -> float:
        return error.at_least(self._tolerance).excess()

    def _probes(self, like: Tensors, given: Mapping[str, Interval], mild: bool) -> Iterator[Probe]:
        region, nodes = self._region, self._region.nodes
        mild = mild or any(is_op(node, "Loop") for node in nodes)
        elementwise, bounds = is_elementwise(nodes), {}
        for key, array in like.items():
            if (table := self._tables[0].get(key)) is not None:
                limits = Interval(0, len(table) - 1)
            elif is_float(array.dtype):
                limits = of_array(array) if mild else ANY
            else:  # Elsewhere an integer may be a count or an index, which can be invalid or take all memory.
                limits = (
                    ANY if (elementwise and not mild) or array.itemsize == 1 else hull(0, 3, *of_array(array))
                )
            within = limits.within(given.get(key, ANY))
            bounds[key] = within if within.low <= within.high else given[key]
        prober = Prober(like, bounds)
        yield prober.dense()
        yield prober.zeros()
        for new, old in region.sources.items():
            if old in self._tables[0] and new in self._tables[1]:
                rows = changed_rows(self._tables[0][old], self._tables[1][new])
                yield from prober.mixes(
                    [row for row in rows if bounds[old].low <= row <= bounds[old].high], "changed rows"
                )
        if all(is_linear(side) for side in (region.before, region.after)) and all(
            is_float(a.dtype) for a in like.values()
        ):
            return
        has_integers = any(array.dtype.kind in "iu" for array in like.values())
        yield from prober.mixes(
            [*neighbours(self.constants), *WIDE_INTEGERS * has_integers], "its constants and their neighbours"
        )
        yield from () if mild else prober.extremes()
        if discontinuity(nodes) or not elementwise or len(like) > 1:
            fills = (
                [a for a in self._arrays if a.size and np.abs(a).max() < 1e12] if discontinuity(nodes) else []
            )
            yield from map(prober.filled, [np.array(1), *fills[:6], *(2 * fill for fill in fills[:6])])

    def _sides(self, values: Tensors) -> tuple[Any, Any]:
        """Raises RunError if the side before fails. If the side after does, its result is the error."""
        region = self._region
        olds = {**values, **self._before(values)}
        try:
            new = self._after({key: olds[old or ""] for key, old in region.sources.items()})[
                region.promise.after
            ]
        except RunError as error:
            new = error
        return olds[region.promise.before], new

    def _error(self, values: Tensors) -> Error | None:
        """None if the original has no answer for these values."""
        with suppress(RunError):
            old, new = self._sides(values)
            self._slack += 0 if self.runs else usual_rounding(old)
            self.runs += 1
            if isinstance(new, RunError):
                return failure(f"cannot be computed: {new}")
            error = measure(old, new, self._slack)
            if error.mismatch or self._excess(error) <= 1 or not is_real(old):
                return error
            new = np.where(np.isfinite(old), new, old)  # A side that overflows less is no worse.
            error, nodes = measure(old, new, self._slack), self._region.nodes
            if self._excess(error) <= 1 or is_exact(self._region):
                return error
            olds, news = zip(*(self._sides(jitter(values, turn)) for turn in JITTERS), strict=True)
            if any(
                is_real(moved) and (np.isnan(moved) != np.isnan(news[0])).any()
                for moved in news[1:]
                if np.shape(moved) == np.shape(news[0]) and is_real(news[0])
            ):
                return None  # Whether it holds a NaN is a matter of rounding.
            jittered = [*((old, moved) for moved in olds), *((new, moved) for moved in news)]
            return beyond_rounding(error, old, new, jittered, bool(discontinuity(nodes)), few=False)
        return None

    def _at_fault(self, probe: Probe, error: Error) -> tuple[float, ...]:
        arrays, where = list(probe.values.values()), error.where
        if where is not None and (is_elementwise(self._region.nodes) or self._tables[0]):
            with suppress(IndexError):
                return tuple(
                    dict.fromkeys(
                        float(a[where[: a.ndim] if self._tables[0] else where[len(where) - a.ndim :]])
                        for a in arrays
                    )
                )
        return ()


def made_up(side: Side, tensor: str) -> Iterator[np.ndarray]:
    """Guesses at an input that no run reaches, from what the graph and the region's weights tell of it."""
    model, value = side.model, side.model.value(tensor)
    floats = [weight.dtype for weight in side.weights if weight.dtype.is_floating_point()]
    dtype = (model.dtype(value) or next(iter(floats), ir.DataType.FLOAT)).numpy()
    stated = model.shape(value) or declared_shape(value)
    shapes = (
        [tuple(n if isinstance(n, int) else size for n in stated) for size in (1, 7, 32)] if stated else []
    )
    for weight in side.weights:
        for length in weight.shape.numpy()[:2]:
            shapes += [(1, length, *[9] * max(len(weight.shape) - 2, 0)), (1, length, 9, 9), (3, length)]
    for shape in dict.fromkeys([*shapes, (2, 3, 5, 7), (2, 5), (2, 3, 5)]):
        yield np.ones(shape, dtype)
