"""What became what between two models. The diff, the verdict, the picture and the inspector all read this."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from weakref import WeakKeyDictionary

import onnx_ir as ir

from mowork.analysis.diff.node_matching import match_functions, match_interface, match_nodes
from mowork.engine.commit import Commit
from mowork.graph import Snapshot, bodies, name

SHARING = ("Identity",)
"""Exporters share a weight between nodes through these."""

_Match = tuple[ir.Value | None, ir.Value | None]


@dataclass(frozen=True)
class Pairs:
    """Names before and after. The maps are not inverses where several tensors became one, or one several."""

    earlier: Mapping[str, str]
    later: Mapping[str, str]

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, str]]) -> Pairs:
        """From (before, after) pairs, the best first."""
        worst_first = list(pairs)[::-1]
        return cls({new: old for old, new in worst_first}, dict(worst_first))

    def then(self, other: Pairs) -> Pairs:
        return Pairs(_chained(other.earlier, self.earlier), _chained(self.later, other.later))

    def over(self, other: Pairs) -> Pairs:
        """These pairs, and the other's for the names that these lack."""
        return Pairs({**other.earlier, **self.earlier}, {**other.later, **self.later})


@dataclass(frozen=True, eq=False)
class Correspondence:
    before: Snapshot
    after: Snapshot
    nodes: Pairs
    tensors: Pairs
    """Weights too. A tensor's partner plays its part: a Conv that absorbed a BatchNorm gives that one's output."""
    inputs: Pairs
    outputs: Pairs
    unsure: frozenset[str] = frozenset()
    """The nodes after whose partner is a guess."""
    is_cut: bool = False
    """Whether the outputs after were chosen from the tensors before."""

    def then(self, other: Correspondence) -> Correspondence:
        doubted = {other.nodes.later.get(key, "") for key in self.unsure} | other.unsure
        nodes = self.nodes.then(other.nodes)
        return Correspondence(
            self.before,
            other.after,
            nodes,
            self.tensors.then(other.tensors),
            self.inputs.then(other.inputs),
            self.outputs.then(other.outputs),
            frozenset(doubted & nodes.earlier.keys()),
            self.is_cut or other.is_cut,
        )

    @property
    def compared(self) -> dict[str, str]:
        """The tensors before that a verdict compares end to end, each with its name as an output after."""
        if not self.is_cut:
            return {key: self.outputs.later.get(key, key) for key in map(name, self.before.graph.outputs)}
        earlier = {**self.tensors.earlier, **self.outputs.earlier}
        return {earlier[key]: key for key in map(name, self.after.graph.outputs) if key in earlier}

    def old_node(self, node: ir.Node | None) -> ir.Node | None:
        return None if node is None else self.before.by_name.get(self.nodes.earlier.get(name(node), ""))


def across(start: Snapshot, steps: Sequence[Correspondence]) -> Correspondence:
    """From `start` through all the steps."""
    if steps:
        return reduce(Correspondence.then, steps)
    names = start.by_name, start.values, map(name, start.inputs), map(name, start.graph.outputs)
    identities = ({key: key for key in keys} for keys in names)
    nodes, tensors, inputs, outputs = (Pairs(same, same) for same in identities)
    return Correspondence(start, start, nodes, tensors, inputs, outputs)


_known: WeakKeyDictionary[Commit, Correspondence] = WeakKeyDictionary()


def correspond(commit: Commit) -> Correspondence:
    """Read off the commit's edits; or, for a model from elsewhere, worked out from weights and wiring."""
    if commit not in _known:
        before, after = commit.before, commit.after
        inputs = match_interface(before.inputs, after.inputs)
        outputs = match_interface(before.graph.outputs, after.graph.outputs)
        unsure: set[ir.Node] = set()
        if commit.is_recorded:  # A name is never used again, except by a node's own successor.
            nodes = {node: before.node(key) for key, node in after.by_name.items() if key in before.by_name}
            inputs = [(old, new) for old, new in inputs if old.name == new.name]
            outputs = [(old, new) for old, new in outputs if old.name == new.name or not commit.is_cut]
            tensors = [
                *((before.value(k), after.value(k)) for k in commit.cut_inputs),
                *_recorded(commit, nodes),
            ]
            # A node that reads the same tensors as before has its weights paired already.
            rewired = {new: old for new, old in nodes.items() if _read_names(old) != _read_names(new)}
        else:
            nodes, unsure = match_nodes(before, after)
            tensors = _by_wiring(before, after, nodes, [*inputs, *outputs])
            rewired = nodes
        _known[commit] = Correspondence(
            before,
            after,
            _named((old, new) for new, old in nodes.items()),
            _named([*tensors, *_weights(before, after, rewired)]),
            _named(inputs),
            _named(outputs),
            frozenset(map(name, unsure)),
            commit.is_cut,
        )
    return _known[commit]


def _recorded(commit: Commit, nodes: Mapping[ir.Node, ir.Node]) -> Iterator[_Match]:
    before, after = commit.before, commit.after
    added = {key for edit in commit.edits for key in edit.added}
    for key, value in after.values.items():
        if value.producer() is None and (old := before.values.get(key)) and old.producer() is None:
            yield old, value
    for new, old_node in nodes.items():
        if new.name not in added:
            yield from zip(old_node.outputs, new.outputs, strict=True)
    for edit in commit.edits:
        yield from ((before.value(old), after.value(new)) for old, new in edit.promises)


def _read_names(node: ir.Node) -> list[str | None]:
    return [None if value is None else value.name for value in node.inputs]


def _by_wiring(
    before: Snapshot, after: Snapshot, nodes: Mapping[ir.Node, ir.Node], interface: list[_Match]
) -> list[_Match]:
    """A tensor goes with its maker's partner, unless its reader shows that the maker absorbed further nodes."""
    kept = set(nodes.values())
    made = [pair for new, old in nodes.items() for pair in zip(old.outputs, new.outputs, strict=False)]
    read = [
        (a, b)
        for new, old in nodes.items()
        for a, b in zip(old.inputs, new.inputs, strict=False)
        if a and b and before.weight(a, SHARING) is None and after.weight(b, SHARING) is None
    ]
    graphs = [pair for new, old in nodes.items() for pair in zip(bodies(old), bodies(new), strict=False)]
    graphs += match_functions(before, after)
    parameters = [pair for old, new in graphs for pair in zip(old.inputs, new.inputs, strict=False)]
    agreed = set(made).intersection(read)
    return [
        *interface,
        *parameters,
        *(pair for pair in made if pair in agreed),
        *((a, b) for a, b in read if a.producer() is not None and a.producer() not in kept),
        *made,
        *((a, b) for a, b in read if b.producer() is not None and b.producer() not in nodes),
    ]


def _weights(before: Snapshot, after: Snapshot, nodes: Mapping[ir.Node, ir.Node]) -> Iterator[_Match]:
    """Those of partner nodes, in order; then namesakes."""
    for new, old in nodes.items():
        olds = [v for v in old.inputs if v and before.weight(v, SHARING) is not None]
        news = [v for v in new.inputs if v and after.weight(v, SHARING) is not None]
        if len(olds) == len(news):
            yield from zip(olds, news, strict=True)
        else:
            by_slot = zip(old.inputs, new.inputs, strict=False)
            yield from ((a, b) for a, b in by_slot if a in olds and b in news)
    for key, value in after.graph.initializers.items():
        yield before.graph.initializers.get(key), value


def _named(pairs: Iterable[_Match | tuple[ir.Node, ir.Node]]) -> Pairs:
    return Pairs.of((old.name, new.name) for old, new in pairs if old and new and old.name and new.name)


def _chained(first: Mapping[str, str], second: Mapping[str, str]) -> dict[str, str]:
    return {key: second[middle] for key, middle in first.items() if middle in second}
