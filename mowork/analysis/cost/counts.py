"""Each node's FLOPs and activation memory on one sample. Bodies count as often as the sample runs them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from math import ceil, prod
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from mowork.analysis.cost.flops import NO_SHAPE, Call, Sizes, Uncounted, count_flops
from mowork.analysis.numeric.bodies import body_runs
from mowork.analysis.numeric.sample_shapes import measured_shapes
from mowork.analysis.numeric.trace import Store, Trace
from mowork.graph import Snapshot, is_op, name, reads
from mowork.graph.extraction import named_bodies
from mowork.graph.symbolic.inference import SymbolicShapes
from mowork.graph.topology import downstream
from mowork.graph.traits import RESHAPING
from mowork.runtime import RunError, check_stop, time_limit

BODY_SECONDS = 20
"""For stepping through all of a model's bodies."""
_MOST_FETCHED = 16
"""For more tensors of unknown size, one run for their shapes alone is quicker than fetching them."""
_VIEWS = (*RESHAPING, "Identity")


@dataclass
class Counts:
    """By node name. A node that is left out did not run."""

    flops: dict[str, int] = field(default_factory=dict)
    """With those of the node's bodies."""
    memory: dict[str, int] = field(default_factory=dict)
    """The most bytes of activations that are alive while the node runs."""
    uncounted: dict[str, str] = field(default_factory=dict)
    """Why the node's FLOPs are missing, in whole or in part."""
    calls: int = 0
    has_all_sizes: bool = True


class _Tensor(NamedTuple):
    shape: Sizes | None
    nbytes: int


def count(model: Snapshot, feeds: Mapping[str, Any]) -> Counts:
    """The model runs only as far as inference cannot tell a size, or a body's number of runs."""
    counter = _Counter(model)
    tensors = _inferred(model, feeds)
    counter.add_graph(Trace(Store(), model, feeds), tensors, sum(_measured(v).nbytes for v in feeds.values()))
    return counter.counts


class _Counter:
    def __init__(self, model: Snapshot) -> None:
        self.counts, self._model = Counts(), model
        self._deadline: float | None = None

    def add_graph(self, trace: Trace, tensors: dict[str, _Tensor], held: int) -> tuple[int, int]:
        """Count one run of a graph, while `held` bytes are alive outside it. Returns its FLOPs and its peak."""
        model, counts = trace.model, self.counts
        tensors |= {key: _measured(feed) for key, feed in trace.feeds.items()}
        self._run_for_sizes(trace, tensors)

        def shape(value: ir.Value | None) -> Sizes | None:
            if value is not None and value.name in tensors:
                return tensors[name(value)].shape
            return None if (stored := model.weight(value)) is None else tuple(stored.shape.numpy())

        total, peak = 0, held
        for node, alive in zip(model.graph, _bytes_alive(trace, tensors), strict=True):
            check_stop()
            key, flops, memory = name(node), 0, held + alive
            if named_bodies(model, node):
                flops, memory = self._add_bodies(trace, node, memory)
            else:
                try:
                    flops = count_flops(Call(node, [*map(shape, node.inputs)], [*map(shape, node.outputs)]))
                except Uncounted as reason:
                    counts.uncounted[key] = str(reason)
            counts.flops[key] = counts.flops.get(key, 0) + flops
            counts.memory[key] = max(counts.memory.get(key, 0), memory)
            total, peak = total + flops, max(peak, memory)
        counts.calls += len(model.graph)
        return total, peak

    def _run_for_sizes(self, trace: Trace, tensors: dict[str, _Tensor]) -> None:
        outputs = (value for node in trace.model.graph for value in node.outputs)
        unknown = [name(value) for value in outputs if value.name and value.name not in tensors]
        with suppress(RunError), time_limit():
            if len(unknown) > _MOST_FETCHED and trace.model is self._model:
                tensors |= _sized(trace.model, measured_shapes(trace), unknown)
            for batch, found in trace.batches([key for key in unknown if key not in tensors]):
                tensors |= {key: _measured(found[key]) for key in batch}
        self.counts.has_all_sizes &= all(key in tensors for key in unknown)

    def _add_bodies(self, trace: Trace, node: ir.Node, held: int) -> tuple[int, int]:
        total, peak = 0, held
        try:
            is_scan = is_op(node, "Scan") and trace.model.opset(node) > 8
            if not (is_scan or is_op(node, "If", "Loop") or "function" in named_bodies(trace.model, node)):
                raise Uncounted("its bodies cannot be followed")
            with time_limit():
                self._check_time()
                for key in named_bodies(trace.model, node):
                    for inner in body_runs(trace, node, key):
                        self._check_time()
                        flops, memory = self.add_graph(inner, {}, held)
                        total, peak = total + flops, max(peak, memory)
        except (RunError, Uncounted) as error:
            reason = str(error) if isinstance(error, Uncounted) else NO_SHAPE
            members = self._model.nested(self._model.node(name(node)))
            self.counts.uncounted |= dict.fromkeys(map(name, members), reason)
            self.counts.has_all_sizes = False
        return total, peak

    def _check_time(self) -> None:
        check_stop()
        self._deadline = self._deadline or monotonic() + BODY_SECONDS
        if monotonic() > self._deadline:
            raise Uncounted(f"not followed beyond {BODY_SECONDS} seconds")


def _inferred(model: Snapshot, feeds: Mapping[str, Any]) -> dict[str, _Tensor]:
    given = {key: feed.shape for key, feed in feeds.items() if isinstance(feed, np.ndarray)}
    symbolic = SymbolicShapes(model, given).visit(model.graph)
    shapes = {name(v): symbolic.shape(v) for node in model.graph for v in node.outputs if v.name}
    return _sized(model, shapes, shapes)


def _sized(model: Snapshot, shapes: Mapping[str, Any], wanted: Iterable[str]) -> dict[str, _Tensor]:
    """Those whose shape is all numbers, and whose elements have a fixed size."""
    tensors = {}
    for key in wanted:
        shape, dtype = shapes.get(key), model.dtype(model.value(key))
        sizes = tuple(size for size in shape or () if isinstance(size, int))
        if sizes == shape and dtype and dtype != ir.DataType.STRING:
            tensors[key] = _Tensor(sizes, ceil(prod(sizes) * dtype.itemsize))
    return tensors


def _measured(result: Any) -> _Tensor:
    if isinstance(result, np.ndarray):
        return _Tensor(result.shape, result.nbytes)
    return _Tensor(None, sum(_measured(part).nbytes for part in result) if isinstance(result, list) else 0)


def _bytes_alive(trace: Trace, tensors: Mapping[str, _Tensor]) -> list[int]:
    """At each node, in the graph's order. A tensor lives until its last reader, and a view shares its source."""
    graph = trace.model.graph
    activations = set(downstream(graph, trace.feeds))
    owner: dict[ir.Value | None, ir.Value] = {}
    spans: dict[ir.Value, list[int]] = {}
    for index, node in enumerate(graph):
        for value in filter(owner.__contains__, reads(node)):
            spans[owner[value]][1] = index
        if not is_op(node, *_VIEWS):
            for value in node.outputs:
                if value.name in activations and value.name in tensors:
                    owner[value], spans[value] = value, [index, index]
        elif node.inputs[0] in owner:
            owner[node.outputs[0]] = owner[node.inputs[0]]
    for value in filter(owner.__contains__, graph.outputs):
        spans[owner[value]][1] = len(graph) - 1
    changes = [0] * (len(graph) + 1)
    for value, (first, last) in spans.items():
        changes[first] += tensors[name(value)].nbytes
        changes[last + 1] -= tensors[name(value)].nbytes
    return list(accumulate(changes[:-1]))
