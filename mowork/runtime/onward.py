"""Run a model on from new values of a few tensors, as ranking its layers does once for each."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Protocol

from mowork.cache import Cache
from mowork.graph import Snapshot, name, reads, upstream
from mowork.graph.topology import downstream
from mowork.runtime.control import unless_it_fails
from mowork.runtime.session import Runtime, Session
from mowork.runtime.subgraph import Subgraph

Tensors = dict[str, Any]
Sessions = Cache[object, Session]
_MOST_PARTS, _FEWEST_NODES = 64, 48
"""Smaller parts would save less in opening sessions than it costs to pass tensors between them."""


class Run(Protocol):
    """A model on one sample. `analysis` provides it, and keeps its tensors within a memory budget."""

    model: Snapshot
    feeds: Mapping[str, Any]
    seeds: Mapping[str, int]
    runtime: Runtime

    def fetch(self, names: Sequence[str], resumable: bool = False) -> Tensors: ...
    def batches(self, names: Sequence[str]) -> Iterator[tuple[list[str], Tensors]]: ...
    def run(self, subgraph: Subgraph, given: Mapping[str, Any]) -> Tensors: ...


class Onward:
    """Opening a session for all that follows each layer would take far longer than running it.

    So the model is cut into parts, and only the part with the new values gets a session of its own. Those after it
    run in stretches of 1, 2, 4... parts, which begin at multiples of their length and so serve many layers.
    """

    def __init__(self, first: Run, ends: Collection[str], kept: int = 1) -> None:
        """`kept` is the number of layers whose own sessions are kept for another sample."""
        self._model, self._ends = first.model, ends
        self._varying = {*first.feeds, *downstream(first.model.graph, first.feeds)}
        needed = first.model.in_order(upstream(map(first.model.value, ends)))
        nodes = [node for node in needed if any(value.name in self._varying for value in node.outputs)]
        size = max(_FEWEST_NODES, -(-len(nodes) // _MOST_PARTS))
        self._parts = [nodes[start : start + size] for start in range(0, len(nodes), size)]
        self._made_in = {name(v): place // size for place, node in enumerate(nodes) for v in node.outputs}
        self._last_read_in = {name(v): place // size for place, node in enumerate(nodes) for v in reads(node)}
        self._last_read_in |= dict.fromkeys(ends, len(self._parts))
        self._stretches: dict[int, Subgraph] = {}
        self._shared: Sessions = Cache(_MOST_PARTS)
        self._own: Sessions = Cache(kept, Session.weight)

    def run(self, sample: Run, changed: Mapping[str, Any]) -> Tensors:
        """The ends that `changed` may reach, when the model's other tensors are as on `sample`. Raises RunError."""
        places, count = [self._made_in[key] for key in changed if key in self._made_in], len(self._parts)
        if places and max(places) + 1 < count:
            found = unless_it_fails(self._run, sample, changed, min(places), max(places) + 1)
            if found is not None:
                return found
        # A sequence, for one, cannot pass between sessions.
        return self._run(sample, changed, min(places, default=0), count)

    def _run(self, sample: Run, changed: Mapping[str, Any], start: int, end: int) -> Tensors:
        """The parts from `start` to `end` get a session of their own."""
        affected = downstream(chain(*self._parts[start:end]), changed)
        steps = [(self._subgraph([key for key in affected if key not in changed], end), self._own)]
        while end < len(self._parts):
            start, end = end, min(end + (end & -end), len(self._parts))
            if start not in self._stretches:
                made = [name(v) for node in chain(*self._parts[start:end]) for v in node.outputs if v.name]
                self._stretches[start] = self._subgraph(made, end)
            steps.append((self._stretches[start], self._shared))
        tensors = dict(changed)
        for subgraph, sessions in steps:
            if not tensors.keys().isdisjoint(subgraph.needs):
                given = sample.fetch([key for key in subgraph.needs if key not in tensors], resumable=True)
                tensors |= subgraph.run(given | tensors, sample.runtime, sessions, sample.seeds)
        return {key: tensors[key] for key in self._ends if key in tensors}

    def _subgraph(self, computed: Sequence[str], end: int) -> Subgraph:
        """It gives those that are needed from the part `end` on."""
        wanted = [key for key in computed if self._last_read_in.get(key, -1) >= end]
        return Subgraph(self._model, wanted, self._varying.difference(computed))
