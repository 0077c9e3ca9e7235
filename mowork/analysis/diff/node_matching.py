"""Pair the nodes of two unrelated models by their weights and their wiring. A name only ever breaks a tie."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.analysis.diff.attributes import settings
from mowork.graph import Snapshot, bodies, is_op
from mowork.graph.traits import PERMUTING

_KEEPS_VALUES = ("Identity", *PERMUTING, "Cast", "DequantizeLinear")
_MOST_SKIPPED = 6
_MOST_CANDIDATES = 48


def match_nodes(before: Snapshot, after: Snapshot) -> tuple[dict[ir.Node, ir.Node], set[ir.Node]]:
    """The partner of each node after that has one, and the nodes whose partner is a guess."""
    matcher = _Matcher(before, after)
    matcher.run()
    return matcher.partner, matcher.unsure


def match_interface(olds: Sequence[ir.Value], news: Sequence[ir.Value]) -> list[tuple[ir.Value, ir.Value]]:
    """Inputs or outputs: by name, which callers rely on, and those left over in order."""
    by_name = {value.name: value for value in news}
    pairs = [(old, by_name[old.name]) for old in olds if old.name in by_name]
    paired = {value for pair in pairs for value in pair}
    return pairs + list(zip(*([v for v in side if v not in paired] for side in (olds, news)), strict=False))


def match_functions(before: Snapshot, after: Snapshot) -> list[tuple[ir.Graph, ir.Graph]]:
    """The bodies of the functions that both models define."""
    olds = before.model.functions
    return [(olds[key].graph, new.graph) for key, new in after.model.functions.items() if key in olds]


def weight_fingerprints(model: Snapshot, nodes: Sequence[ir.Node]) -> set[object]:
    """Of these nodes' large weights."""
    side = _Side(model)
    return {weight for node in nodes for weight in side.large_weights(node)}


class _Side:
    """What can be said of one model's nodes without looking at the other."""

    def __init__(self, model: Snapshot) -> None:
        self.model = model
        self.weights = cache(self._weights)
        self.settings = cache(lambda node: settings(model, node))
        self.future = cache(self._future)

    def weight(self, value: ir.Value | None) -> np.ndarray | None:
        """The constant behind `value`, however it is rearranged on its way."""
        tensor = self.model.weight(value, through=_KEEPS_VALUES)
        return None if tensor is None or tensor.dtype == ir.DataType.STRING else tensor.numpy()

    def data(self, node: ir.Node) -> list[tuple[int, ir.Value]]:
        return [(slot, v) for slot, v in enumerate(node.inputs) if v is not None and self.weight(v) is None]

    def large_weights(self, node: ir.Node) -> tuple[tuple[Any, ...], ...]:
        """The fingerprints that are unlikely to be shared by chance."""
        return tuple(weight for weight in self.weights(node) if weight[0] > 8 and weight[1] != weight[2])

    def _weights(self, node: ir.Node) -> tuple[tuple[Any, ...], ...]:
        """A fingerprint of each that survives transposing."""
        arrays = [array for value in node.inputs if (array := self.weight(value)) is not None]
        return tuple((a.size, *(a.ravel().tolist() if a.size <= 8 else (a.min(), a.max()))) for a in arrays)

    def _future(self, node: ir.Node, depth: int) -> int:
        """A hash of what comes next, to tell twins apart."""
        uses = [use for value in node.outputs for use in islice(value.uses(), 8)] if depth else []
        following = sorted((use.idx, self.future(use.node, depth - 1)) for use in uses)
        return hash((node.op_type, self.weights(node), *following))


class _Matcher:
    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        self.old, self.new = _Side(before), _Side(after)
        self.partner: dict[ir.Node, ir.Node] = {}
        self.taken: set[ir.Node] = set()
        self.unsure: set[ir.Node] = set()
        self.anchors: dict[ir.Value, list[ir.Value]] = {}
        """For a tensor after, the tensors before that it is, or that it most nearly follows from."""
        self.surplus = Counter(node.op_type for node in before.nodes())
        self.surplus.subtract(node.op_type for node in after.nodes())
        self._readers: dict[ir.Value, dict[str, list[tuple[ir.Node, int]]]] = {}

    def run(self) -> None:
        before, after = self.old.model, self.new.model
        self.anchors |= {new: [old] for old, new in match_interface(before.inputs, after.inputs)}
        self._graphs(before.graph, after.graph, match_interface(before.graph.outputs, after.graph.outputs))
        for pair in match_functions(before, after):
            self._bodies(*pair)

    def _bodies(self, old: ir.Graph, new: ir.Graph) -> None:
        self.anchors |= {b: [a] for a, b in zip(old.inputs, new.inputs, strict=False)}
        self._graphs(old, new, list(zip(old.outputs, new.outputs, strict=False)))

    def _graphs(self, old: ir.Graph, new: ir.Graph, outputs: list[tuple[ir.Value, ir.Value]]) -> None:
        self._by_weights(old, new)
        self._forward(old, new)
        self._backward(old, new, outputs)
        self._forward(old, new)
        for node in new:
            if node in self.partner:
                for pair in zip(bodies(self.partner[node]), bodies(node), strict=False):
                    self._bodies(*pair)
        self._backward(old, new, outputs)  # Constants that only bodies read.
        if self._unreached(old, new):
            self._forward(old, new)

    def _pair(self, old: ir.Node, new: ir.Node, sure: bool = True) -> None:
        self.partner[new] = old
        self.taken.add(old)
        if not sure:
            self.unsure.add(new)

    def _by_weights(self, old: ir.Graph, new: ir.Graph) -> None:
        """Small weights count too where the wiring cannot tell: with no input, or with one that very many read."""
        groups: dict[object, tuple[list[ir.Node], list[ir.Node]]] = defaultdict(lambda: ([], []))
        is_crowded = cache(lambda value: len(value.uses()) > _MOST_CANDIDATES)
        for index, (side, graph) in enumerate([(self.old, old), (self.new, new)]):
            for node in graph:
                data = side.data(node)
                is_lost = all(is_crowded(value) for _, value in data) and not is_op(node, *_KEEPS_VALUES)
                if weights := side.weights(node) if is_lost else data and side.large_weights(node):
                    groups[node.op_identifier(), weights][index].append(node)
        for olds, news in groups.values():
            if len(olds) == len(news) == 1:
                self._pair(olds[0], news[0])

    def _unreached(self, old: ir.Graph, new: ir.Graph) -> bool:
        """Pair like nodes that no input leads to and no output leads back to, such as an unused Constant."""
        groups: dict[object, tuple[list[ir.Node], list[ir.Node]]] = defaultdict(lambda: ([], []))
        for index, (side, graph) in enumerate([(self.old, old), (self.new, new)]):
            for node in graph:
                if node not in self.taken and node not in self.partner and not side.data(node):
                    key = node.op_identifier(), repr(side.settings(node)), repr(side.weights(node))
                    groups[key][index].append(node)
        even = [(olds, news) for olds, news in groups.values() if len(olds) == len(news)]
        pairs = [pair for olds, news in even for pair in zip(olds, news, strict=True)]
        for pair in pairs:
            self._pair(*pair)
        return bool(pairs)

    def _forward(self, old: ir.Graph, new: ir.Graph) -> None:
        for node in new:
            if node not in self.partner:
                self._follow(node, old)
            if node in self.partner:
                outputs = zip(self.partner[node].outputs, node.outputs, strict=False)
                self.anchors |= {b: [a] for a, b in outputs}
            else:
                nearest = [mark for _, value in self.new.data(node) for mark in self.anchors.get(value, ())]
                self.anchors |= dict.fromkeys(node.outputs, list(dict.fromkeys(nearest))[:4])

    def _follow(self, node: ir.Node, graph: ir.Graph) -> None:
        """Look for the node's partner just downstream of its inputs' partners."""
        closeness: dict[ir.Node, dict[int, float]] = defaultdict(dict)
        # If the model after has more of this operator, this one may be new: do not reach far for a partner.
        reach = _MOST_SKIPPED if self.surplus[node.op_type] >= 0 else 1
        for slot, value in self.new.data(node):
            anchors = self.anchors.get(value, [])
            for candidate, its_slot, skipped in self._downstream(anchors, node.op_type, reach):
                if candidate.graph is graph and candidate.domain == node.domain:
                    near = 1 / (1 + skipped) + 0.01 * (slot == its_slot)
                    closeness[candidate][slot] = max(near, closeness[candidate].get(slot, 0))
        scores = {
            old: (len(slots), round(sum(slots.values()), 3), *self._likeness(old, node, len(closeness) > 1))
            for old, slots in closeness.items()
        }
        if scores:
            best = max(scores, key=lambda old: (scores[old], old.name == node.name))
            tied = sum(score == scores[best] for score in scores.values()) > 1
            self._pair(best, node, sure=not tied and scores[best][0] == len(self.new.data(node)))

    def _downstream(
        self, values: list[ir.Value], op_type: str, reach: int
    ) -> Iterator[tuple[ir.Node, int, int]]:
        for skipped in range(reach + 1):
            passed: list[ir.Value] = []
            for value in values:
                for kind, uses in self._free_readers(value).items():
                    if kind == op_type:
                        yield from ((node, slot, skipped) for node, slot in uses)
                    if self.surplus[kind] > 0 or kind in _KEEPS_VALUES:  # It may have been fused away.
                        passed += [output for node, _ in uses for output in node.outputs]
            values = list(dict.fromkeys(passed))[:_MOST_CANDIDATES]

    def _free_readers(self, value: ir.Value) -> dict[str, list[tuple[ir.Node, int]]]:
        if value not in self._readers:
            self._readers[value] = defaultdict(list)
            for node, slot in reversed(tuple(value.uses())):
                self._readers[value][node.op_type].append((node, slot))
        found = {}
        for kind, uses in self._readers[value].items():
            while uses and uses[-1][0] in self.taken:
                uses.pop()
            found[kind] = [use for use in uses[: -_MOST_CANDIDATES - 1 : -1] if use[0] not in self.taken]
        return found

    def _likeness(self, old: ir.Node, new: ir.Node, contested: bool) -> tuple[float, ...]:
        if not contested:
            return ()
        pairs = zip(map(self.old.weight, old.inputs), map(self.new.weight, new.inputs), strict=False)
        weights = [(a, b) for a, b in pairs if a is not None and b is not None]
        alike = [_sign_agreement(a, b) for a, b in weights if a.size == b.size]
        return (
            self.old.weights(old) == self.new.weights(new),
            bool(alike) + (self.old.settings(old) == self.new.settings(new)),
            round(alike[0], 1) if alike else 0,
            sum(self.old.future(old, depth) == self.new.future(new, depth) for depth in (1, 2, 4, 8)),
        )

    def _backward(self, old: ir.Graph, new: ir.Graph, outputs: list[tuple[ir.Value, ir.Value]]) -> None:
        def adopt(a: ir.Value | None, b: ir.Value | None) -> None:
            first, second = a and a.producer(), b and b.producer()
            if first and second and first not in self.taken and second not in self.partner:
                in_scope = (first.graph is old) == (second.graph is new)
                if in_scope and first.op_identifier() == second.op_identifier():
                    self._pair(first, second, sure=self.old.weights(first) == self.new.weights(second))

        for pair in outputs:
            adopt(*pair)
        for node in reversed(new):
            if node in self.partner:
                for inputs in zip(self.partner[node].inputs, node.inputs, strict=False):
                    adopt(*inputs)


def _sign_agreement(a: np.ndarray, b: np.ndarray) -> float:
    """Scaling a weight by channel, as folding and quantising do, mostly keeps its signs."""
    step = a.size // 251 + 1
    return float(np.mean((a.flat[::step] > 0) == (b.flat[::step] > 0))) if a.size else 1.0
