"""Turn a pattern's matches into edits, and its near misses into refusals."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from mowork.engine.edit import Edit, Expression, Operation, OperationOutput, Refusal, operations
from mowork.engine.patterns import products
from mowork.engine.patterns.found import Found
from mowork.engine.patterns.matcher import MIRRORED, Matcher, TooManyWays
from mowork.engine.refusals import condensed, needs_opset
from mowork.errors import MoworkError, unknown
from mowork.graph import Snapshot, reachable
from mowork.graph.schemas import NEWEST_OPSET, find_schema, standard_operators

Pattern = Operation | OperationOutput
Replacement = Expression | Callable[[Found], Expression | Refusal]
_MOST_REASONS = 8


def substitute(
    model: Snapshot, pattern: Pattern | Sequence[Pattern], replacement: Replacement, *, label: str = ""
) -> list[Edit | Refusal]:
    """An Edit wherever the model computes `pattern`, and a Refusal wherever it nearly does.

    Both expressions are written with `op` and the same `Variable`s. `pattern` may be a list of spellings, which
    are tried in order. `replacement` may be a function of a `Found`, which gives an expression or a refusal.
    """
    spellings: list[Any] = list(pattern) if isinstance(pattern, list | tuple) else [pattern]
    by_type: dict[str, list[ir.Node]] = defaultdict(list)
    for node in model.by_name.values():
        by_type[node.op_type].append(node)
    candidates: dict[ir.Node, list[Any]] = defaultdict(list)
    for spelling in spellings:
        for node in _last_nodes(_operations(spelling, by_type), by_type):
            candidates[node].append(spelling)
    return _Search(model, replacement, label).run(candidates) if candidates else []


def _operations(pattern: object, by_type: Mapping[str, list[ir.Node]]) -> list[Operation]:
    """Checked, since a misspelt operator would otherwise match nothing, without a word."""
    if not isinstance(pattern, Pattern):
        raise MoworkError(f"A pattern is written with op(...), and this one is a {type(pattern).__name__}.")
    for part in (parts := operations([pattern])):
        if not part.domain and not find_schema(part.op_type) and not by_type.get(part.op_type):
            raise unknown("operator", part.op_type, standard_operators())
    return parts


def _last_nodes(parts: list[Operation], by_type: Mapping[str, list[ir.Node]]) -> list[ir.Node]:
    """Where a pattern of these operations could end: a short way downstream of its rarest operator."""
    kinds = [
        products.OPERATORS if products.is_product(part) else (part.op_type, MIRRORED.get(part.op_type, ""))
        for part in parts
    ]
    rarest = min(kinds, key=lambda names: sum(len(by_type.get(name, ())) for name in names))
    starts = [node for name in rarest for node in by_type.get(name, ())]
    if rarest == kinds[0]:
        return starts
    between = {name for names in kinds for name in names}

    def readers(node: ir.Node) -> list[ir.Node]:
        return [reader for value in node.outputs for reader, _ in value.uses() if reader.op_type in between]

    return [node for node in reachable(starts, readers) if node.op_type in kinds[0]]


class _Search:
    def __init__(self, model: Snapshot, replacement: Replacement, label: str) -> None:
        self.model, self.replacement, self.label = model, replacement, label
        self.matcher = Matcher(model)
        self.position = {node: index for index, node in enumerate(model.by_name.values())}
        self.refused: list[Refusal] = []
        self.near: list[Refusal] = []

    def run(self, candidates: Mapping[ir.Node, list[Pattern]]) -> list[Edit | Refusal]:
        results: list[Edit | Refusal] = []
        taken: set[ir.Node] = set()
        # From the outputs back, so that a match is met before the smaller ones within it.
        for node in sorted(candidates, key=self.position.__getitem__, reverse=True):
            if node not in taken and (result := self._at(node, candidates[node])):
                results.append(result)
                taken.update(result.matched)
        # Each place is explained once, by the spelling that comes nearest.
        for refusals in (self.refused, self.near):
            for refusal in sorted(refusals, key=lambda refusal: -len(refusal.matched)):
                if taken.isdisjoint(refusal.matched):
                    results.append(refusal)
                    taken.update(refusal.matched)
        results.sort(key=lambda result: self.position[result.matched[-1]])
        return list(_shortened(list(condensed(results))))

    def _at(self, node: ir.Node, spellings: list[Pattern]) -> Edit | Refusal | None:
        """The edit that ends in `node`, or the refusal of one that lacks only a newer opset."""
        for pattern in spellings:
            index = pattern.index if isinstance(pattern, OperationOutput) else 0
            try:
                for value in node.outputs[index : index + 1]:
                    if result := self._first(pattern, value):
                        return result
            except TooManyWays:
                self.near.append(Refusal(node, "its operands can be paired in too many ways to try"))
        return None

    def _first(self, pattern: Pattern, value: ir.Value) -> Edit | Refusal | None:
        for match in self.matcher.matches(pattern, value):
            nodes = sorted(set(match.nodes), key=self.position.__getitem__)
            if not match.miss:
                result = self._edit(Found(self.model, pattern, nodes, match.bound), value)
                if isinstance(result, Edit) or result.offer:
                    return result
                self.refused.append(result)
            elif len(nodes) > 1 and len(operations([pattern])) > 1:  # One node is like too many others.
                self.near.append(Refusal(nodes, match.miss))
        return None

    def _edit(self, found: Found, value: ir.Value) -> Edit | Refusal:
        expression = self.replacement(found) if callable(self.replacement) else self.replacement
        if isinstance(expression, Refusal):
            return expression
        expression = found.fill(expression)
        made, kept = operations([expression]), _kept(found.nodes, value)
        needed = kept and f"the {kept[-1].op_type}'s result is needed elsewhere too"
        if kept and made and len(found.nodes) - len(kept) <= max(len(made), len(kept)):
            return found.refuse(f"{needed}, so its work would be done twice")
        note = f"{needed}, so it stays" if kept else ""
        return _too_old(found, made) or Edit(found.nodes, {value: expression}, label=self.label, note=note)


def _kept(nodes: list[ir.Node], result: ir.Value) -> list[ir.Node]:
    """The matched nodes that other readers will still need."""
    leaving = set(nodes)
    for node in reversed(nodes):
        others = [value for value in node.outputs if value is not result]
        if any(v.is_graph_output() or not leaving.issuperset(v.consumers()) for v in others):
            leaving.remove(node)
    return [node for node in nodes if node not in leaving]


def _too_old(found: Found, made: list[Operation]) -> Refusal | None:
    opset = found.model.opset(found.nodes[-1])
    missing = {part.op_type for part in made if not part.domain and not find_schema(part.op_type, opset)}
    for version in range(opset + 1, NEWEST_OPSET + 1) if missing else ():
        if all(find_schema(op_type, version) for op_type in missing):
            newest = min(op_type for op_type in missing if not find_schema(op_type, version - 1))
            return needs_opset(found.nodes, newest, version, opset)
    return None


def _shortened(results: list[Edit | Refusal]) -> Iterator[Edit | Refusal]:
    """Refusals past the first few reasons become one."""
    refusals = [result for result in results if isinstance(result, Refusal) and not result.offer]
    reasons = list(dict.fromkeys(refusal.reason for refusal in refusals))
    rare = set(reasons[_MOST_REASONS:]) if len(reasons) > _MOST_REASONS + 1 else set()
    rest = dict.fromkeys(refusal for refusal in refusals if refusal.reason in rare)
    yield from (result for result in results if result not in rest)
    if rest:
        nodes = [node for refusal in rest for node in refusal.matched]
        reason = f"each has another reason, such as this: {reasons[_MOST_REASONS]}"
        yield Refusal(nodes, reason, site="further places")
