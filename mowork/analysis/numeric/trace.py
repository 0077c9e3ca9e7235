"""One snapshot's tensors for one sample: computed on demand, and kept within a memory budget."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import chain, count
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.analysis.diff.correspondence import Correspondence
from mowork.cache import Cache
from mowork.graph import Snapshot, name, protos
from mowork.graph.traits import random_nodes, unusual_types
from mowork.runtime import DEFAULT, Aborted, RunError, Runtime, Session, Subgraph
from mowork.runtime.session import release_memory_with

MEMORY_BUDGET = 256 * 2**20
"""For activations: half for those kept, and the rest for the few batches being compared."""

Tensors = dict[str, Any]


class Store:
    """The activations and runtime sessions of one workbench."""

    def __init__(self, budget: int = MEMORY_BUDGET) -> None:
        self.tensors: Cache[object, Any] = Cache(budget // 2, _weight)
        self.sessions: Cache[object, Session] = Cache(24, Session.weight)
        self.bodies: Cache[object, Snapshot] = Cache(32)
        self.sizes: Cache[object, dict[str, int]] = Cache(16)
        self.batch_bytes = budget // 8
        release_memory_with(self)


def _weight(result: Any) -> int:
    return 256 + (sum(map(_weight, result)) if isinstance(result, list) else getattr(result, "nbytes", 0))


class Trace:
    def __init__(
        self,
        store: Store,
        model: Snapshot,
        feeds: Mapping[str, Any],
        runtime: Runtime = DEFAULT,
        seeds: Mapping[str, int] | None = None,
        parent: Trace | None = None,
        inherited: Mapping[str, str] | None = None,
    ) -> None:
        """`inherited` names the tensors known to be bit-equal to one of `parent`'s, which need no new run."""
        self.store, self.model, self.feeds, self.runtime = store, model, feeds, runtime
        self.seeds = seeds or {key: 1000 * (i + 1) for i, key in enumerate(random_nodes(model))}
        """Each random node has its own, or two that drew the same numbers could stand in for each other."""
        # The runtime fuses nodes, or skips a narrow type's rounding between them, so a resumed run would differ.
        self._resumes = runtime == DEFAULT and unusual_types(model) <= {ir.DataType.FLOAT16}
        self._parent, self._inherited = parent, (inherited or {}) if self._resumes else {}
        self._output_names = [name(value) for value in model.graph.outputs]
        self._identity = object()
        self._failure: RunError | None = None

    def next(
        self, pairs: Correspondence, feeds: Mapping[str, Any], inherited: Mapping[str, str] | None = None
    ) -> Trace:
        """The trace of the model after. Its random nodes draw what their partners drew, and the rest in order."""
        earlier = {key: pairs.nodes.earlier.get(key, "") for key in random_nodes(pairs.after)}
        spare = chain((seed for key, seed in self.seeds.items() if key not in earlier.values()), count(1))
        seeds = {key: self.seeds.get(old) or next(spare) for key, old in earlier.items()}
        return Trace(
            self.store, pairs.after, feeds, self.runtime, seeds, self, inherited if self._resumes else {}
        )

    @cached_property
    def optimised(self) -> Trace:
        return Trace(self.store, self.model, self.feeds, replace(self.runtime, optimize=True), self.seeds)

    def within(self, body: Snapshot, feeds: Mapping[str, Any]) -> Trace:
        return Trace(self.store, body, feeds, self.runtime, self.seeds)

    def outputs(self) -> Tensors:
        if self._failure:
            raise self._failure
        try:
            return self.fetch(self._output_names)
        except Aborted:
            raise
        except RunError as error:
            self._failure = copy(error)  # Without the traceback, which holds the run's tensors.
            raise

    def runs(self) -> bool:
        try:
            self.outputs()
        except RunError:
            return False
        return True

    def fetch(self, names: Sequence[str], resumable: bool = False) -> Tensors:
        """With `resumable`, also keep what a later fetch would need to carry on from here."""
        known = _Known(self)
        missing = [key for key in names if key not in known]
        if not missing:
            return {key: known.found[key] for key in names}
        cut = {*self.feeds} if not self._resumes else _Arrays(known)
        subgraph = Subgraph(self.model, missing, cut)
        if resumable and self._resumes:
            subgraph = Subgraph(self.model, [*missing, *self._leaving(subgraph)], cut)
        try:
            results = self.run(subgraph, known.found)
        except RunError as error:
            if isinstance(error, Aborted) or self.feeds.keys() >= set(subgraph.needs):
                raise
            # A subgraph knows less of its shapes than the whole graph does. That must not count as a fault.
            results = self.run(Subgraph(self.model, missing, self.feeds), self.feeds)
        for key, result in results.items():
            if isinstance(result, np.ndarray):
                result.flags.writeable = False
            value = self.model.value(key)
            # Where asking for inner tensors changes the rounding, outputs come only from a run of their own.
            tainted = value.is_graph_output() and not self._resumes and list(names) != self._output_names
            if result is not None and value.producer() is not None and not tainted:
                self.store.tensors.put(self._key(key), result)
        return {key: results[key] if key in results else known.found[key] for key in names}

    def run(self, subgraph: Subgraph, given: Mapping[str, Any]) -> Tensors:
        return subgraph.run(given, self.runtime, self.store.sessions, self.seeds)

    def batches(self, names: Sequence[str]) -> Iterator[tuple[list[str], Tensors]]:
        """Fetch `names`, which are in the graph's order, as many at a time as the budget allows."""
        guess, most, start = 2**20, 16, 0
        while start < len(names):
            end, total = start, 0
            while end < len(names) and end - start < most:
                if names[end] in self.feeds:
                    size: int | None = 0
                else:
                    size = self._sizes.get(names[end]) if len(names) > 4 else None
                total += guess if size is None else size
                if total > self.store.batch_bytes and end > start:
                    break
                end += 1
            batch = list(names[start:end])
            tensors = self.fetch(batch, resumable=end < len(names))
            # Where inference cannot tell a size, the next tensors are taken to be like the last.
            guess, most, start = max(map(_weight, tensors.values())), 4 * len(batch) + 12, end
            yield batch, tensors

    def source(self, tensor: str) -> tuple[Trace, str]:
        """The earliest trace known to have this very tensor, and its name there."""
        if self._parent and tensor in self._inherited:
            return self._parent.source(self._inherited[tensor])
        return self, tensor

    def _key(self, tensor: str) -> object:
        trace, key = self.source(tensor)
        return trace._identity, key

    def _leaving(self, subgraph: Subgraph) -> list[str]:
        inside = set(subgraph.nodes)
        made = (value for node in subgraph.nodes for value in node.outputs)
        return [name(value) for value in made if not inside.issuperset(self.model.readers(value))]

    @cached_property
    def _sizes(self) -> dict[str, int]:
        shapes = {key: np.shape(feed) for key, feed in self.feeds.items() if isinstance(feed, np.ndarray)}
        return self.store.sizes.get((self.model, *shapes.items()), lambda: _tensor_bytes(self.model, shapes))


def _tensor_bytes(model: Snapshot, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
    return {
        key: int(prod(shape) * dtype.numpy().itemsize)  # type: ignore[arg-type]
        for key, (dtype, shape) in protos.infer_types(model.model, shapes).items()
        if dtype and shape is not None and all(isinstance(size, int) for size in shape)
    }


class _Known:
    """What a trace has at hand. It holds on to what it confirms, which another thread might evict."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.found: Tensors = dict(trace.feeds)

    def __contains__(self, tensor: Any) -> bool:
        if (
            tensor not in self.found
            and (kept := self._trace.store.tensors.peek(self._trace._key(tensor))) is not None
        ):
            self.found[tensor] = kept
        return tensor in self.found


class _Arrays:
    """Of those, the ones that a run can resume from: a sequence in mid-graph has no declared type."""

    def __init__(self, known: _Known) -> None:
        self._known = known

    def __contains__(self, tensor: Any) -> bool:
        known = self._known
        return tensor in known and (
            isinstance(known.found[tensor], np.ndarray) or tensor in known._trace.feeds
        )
