"""Run a model on from new values of a few tensors, as ranking its layers does once for each."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import onnx_ir as ir

from mowork.cache import Cache
from mowork.graph import Snapshot, name, reads, upstream
from mowork.graph.topology import downstream
from mowork.runtime.control import unless_it_fails
from mowork.runtime.session import Runtime, Session
from mowork.runtime.subgraph import Subgraph

Tensors = dict[str, Any]
_MOST_PARTS, _FEWEST_NODES = 16, 64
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


class _Part(NamedTuple):
    nodes: Sequence[ir.Node]
    made: set[str]
    leaving: list[str]
    """Those of its tensors that are ends, or that a later part reads."""


class Onward:
    """Opening a session for all that follows each layer would take longer than running it.

    So the model is cut into `parts`, whose sessions serve every run, and only the part with the new values needs one
    of its own. `kept` is the number of those that are kept for another sample.
    """

    def __init__(self, first: Run, ends: Collection[str], parts: int = 1, kept: int = 1) -> None:
        self._model, self._ends = first.model, ends
        self._varying = {*first.feeds, *downstream(first.model.graph, first.feeds)}
        needed = upstream(map(first.model.value, ends))
        nodes = [
            n for n in first.model.graph if n in needed and any(v.name in self._varying for v in n.outputs)
        ]
        size, read = max(_FEWEST_NODES, -(-len(nodes) // parts)), set(ends)
        self._parts: list[_Part] = []
        for start in reversed(range(0, len(nodes), size)):
            members = nodes[start : start + size]
            made = [name(value) for node in members for value in node.outputs]
            self._parts.insert(0, _Part(members, set(made), [key for key in made if key in read]))
            read.update(name(value) for node in members for value in reads(node))
        self._wholes: dict[int, Subgraph] = {}
        self._shared: Cache[object, Session] = Cache(parts)
        self._own: Cache[object, Session] = Cache(kept, Session.weight)

    @classmethod
    def for_many(cls, first: Run, ends: Collection[str], kept: int = 1) -> "Onward":
        """In parts, if the model runs that way. A sequence, for one, cannot pass between them."""
        onward = cls(first, ends, _MOST_PARTS, kept)
        runs = len(onward._parts) < 2 or unless_it_fails(onward.run, first, first.feeds) is not None
        return onward if runs else cls(first, ends, kept=kept)

    def run(self, sample: Run, changed: Mapping[str, Any]) -> Tensors:
        """The ends that `changed` may reach, when the model's other tensors are as on `sample`. Raises RunError."""
        steps, reached, needs = [], set(changed), list[str]()
        for index, part in enumerate(self._parts):
            if part.made.isdisjoint(changed):
                subgraph, sessions = self._whole(index), self._shared
            else:
                affected = set(downstream(part.nodes, reached)).difference(changed)
                subgraph, sessions = self._subgraph(part, affected), self._own
            if not reached.isdisjoint(subgraph.needs):
                steps.append((subgraph, sessions))
                needs += [key for key in subgraph.needs if key not in reached]
                reached.update(map(name, subgraph.wanted))
        tensors = {**sample.fetch(list(dict.fromkeys(needs)), resumable=True), **changed}
        for subgraph, sessions in steps:
            tensors |= subgraph.run(tensors, sample.runtime, sessions, sample.seeds)
        return {key: tensors[key] for key in self._ends if key in reached}

    def _whole(self, index: int) -> Subgraph:
        if index not in self._wholes:
            self._wholes[index] = self._subgraph(self._parts[index], self._parts[index].made)
        return self._wholes[index]

    def _subgraph(self, part: _Part, computed: set[str]) -> Subgraph:
        return Subgraph(
            self._model, [key for key in part.leaving if key in computed], self._varying - computed
        )
