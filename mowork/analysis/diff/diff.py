"""What changed in the graph, and why. From the record of the edits; by pairing only where there is none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import onnx_ir as ir

from mowork.analysis.diff.node_changes import describe_changes
from mowork.analysis.diff.node_matching import Pairing, pair_interface, pair_nodes
from mowork.engine.commit import Applied, Commit
from mowork.engine.matches import operators
from mowork.errors import listed
from mowork.graph import Snapshot, protos
from mowork.graph.snapshot import is_op
from mowork.graph.topology import name
from mowork.shapes import show_shape


@dataclass(frozen=True)
class Cause:
    rewrite: str
    """Empty between two models that mowork did not rewrite."""
    words: str
    count: int
    nodes: tuple[str, ...]
    """The names of the nodes concerned, after or else before."""

    def __str__(self) -> str:
        return self.words + (f", {self.count} times" if self.count > 1 else "")


@dataclass(frozen=True, eq=False, repr=False)
class Diff:
    before: Snapshot
    after: Snapshot
    commits: Sequence[Commit] = field(default=())

    @classmethod
    def unchanged(cls, model: Snapshot) -> Diff:
        return cls(model, model)

    @property
    def partner(self) -> Mapping[str, str]:
        """For each node that is on both sides, its name before by its name after."""
        return self._pairing.partner

    @property
    def unsure(self) -> set[str]:
        """The nodes after whose partner is a guess."""
        return self._pairing.unsure

    @cached_property
    def added(self) -> list[ir.Node]:
        return [node for key, node in self.after.by_name.items() if key not in self.partner]

    @cached_property
    def removed(self) -> list[ir.Node]:
        kept = set(self.partner.values())
        return [node for key, node in self.before.by_name.items() if key not in kept]

    @cached_property
    def changed(self) -> list[ir.Node]:
        """Nodes with other attributes or weights. One that was only rewired is not among them."""
        return [self.after.node(key) for key in self.details]

    @cached_property
    def details(self) -> dict[str, list[str]]:
        """How each changed node changed."""
        suspects = self.partner.keys() if self._is_foreign else self._touched()
        found = {
            key: describe_changes(self.before, self.before.node(self.partner[key]), self.after, node)
            for key, node in self.after.by_name.items()
            if key in suspects and key in self.partner
        }
        return {key: changes for key, changes in found.items() if changes}

    @cached_property
    def causes(self) -> list[Cause]:
        groups: dict[tuple[str, str], list[Sequence[str]]] = defaultdict(list)
        spellings: dict[object, str] = {}  # Min + Max and Max + Min are one cause.
        for commit in self.commits:
            whole = self if len(self.commits) == 1 else Diff(commit.before, commit.after, [commit])
            stories = (
                [_story(commit, edit) for edit in commit.edits] if commit.edits else whole._guessed_stories()
            )
            for words, nodes in stories:
                old, _, new = words.partition(" became ")
                words = spellings.setdefault((*sorted(old.split(" + ")), new), words)
                groups[commit.rewrite, words].append(nodes)
        return [
            Cause(rewrite, words, len(sites), tuple(key for site in sites for key in site))
            for (rewrite, words), sites in groups.items()
        ]

    @cached_property
    def interface(self) -> list[str]:
        """How the inputs and outputs changed."""
        changes = []
        sides = {
            "Input": (self.before.inputs, self.after.inputs),
            "Output": (self.before.graph.outputs, self.after.graph.outputs),
        }
        for kind, (olds, news) in sides.items():
            pairs = pair_interface(olds, news)
            paired = {value for pair in pairs for value in pair}
            changes += [
                f"{kind} {_signature(old)} became {_signature(new, old.name != new.name)}"
                for old, new in pairs
                if _essence(old) != _essence(new)
            ]
            changes += [f"{kind} {_signature(value)} is gone" for value in olds if value not in paired]
            changes += [f"{kind} {_signature(value)} is new" for value in news if value not in paired]
        return changes

    def tensor_partner(self, tensor: str) -> str | None:
        """The name before of the tensor now called `tensor`, as far as the graphs alone can tell."""
        found: str | None = tensor
        for commit in reversed(self.commits):
            found = found and _earlier_name(commit, found)
        return found

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.details or self.interface or self.causes)

    def __repr__(self) -> str:
        if not self:
            return "The graph is unchanged."
        counts = f"{len(self.added)} added, {len(self.removed)} removed, {len(self.changed)} changed"
        lines = [f"{cause.rewrite}: {cause}" if cause.rewrite else str(cause) for cause in self.causes]
        guesses = [f"Paired by a guess: {listed(sorted(self.unsure), 3)}"] if self.unsure else []
        return "\n  ".join([f"Nodes: {counts}", *lines, *self.interface, *guesses])

    @property
    def _is_foreign(self) -> bool:
        return not all(commit.edits for commit in self.commits)

    @cached_property
    def _pairing(self) -> Pairing:
        partner = {key: key for key in self.before.by_name}
        unsure: set[str] = set()
        for commit in self.commits:
            if commit.edits:  # Names are never reused, except by a node's own successor.
                partner = {key: old for key, old in partner.items() if key in commit.after.by_name}
            else:
                step = pair_nodes(commit)
                unsure = step.unsure | {key for key, old in step.partner.items() if old in unsure}
                partner = {key: partner[old] for key, old in step.partner.items() if old in partner}
        return Pairing(partner, unsure & partner.keys())

    def _touched(self) -> set[str]:
        """New nodes, and the readers of replaced tensors: no other node can have changed."""
        found: set[str] = set()
        for commit in self.commits:
            for edit in commit.edits:
                found.update(edit.added)
                found.update(
                    name(node) for _, new in edit.promises for node in commit.after.value(new).consumers()
                )
        return found

    def _guessed_stories(self) -> Iterator[tuple[str, list[str]]]:
        """With no record, nodes that changed together are taken to have one cause."""
        clusters: dict[str | None, tuple[list[ir.Node], list[ir.Node]]] = defaultdict(lambda: ([], []))
        changed_before = {self.partner[key] for key in self.details}
        sides = [
            (self.before, {*map(name, self.removed), *changed_before}),
            (self.after, {*map(name, self.added), *self.details}),
        ]
        for side, (model, members) in enumerate(sides):
            roots: dict[ir.Node | None, str | None] = {}
            for node in model.nodes():
                if node.name not in members or is_op(node, "Constant"):
                    continue
                source = next((v for v in node.inputs if v and model.tensor(v) is None), None)
                if node.name in (self.details if side else changed_before):
                    roots[node] = f"node {self.partner[name(node)] if side else node.name}"
                elif source is None:
                    roots[node] = f"{side} {node.name}"
                elif source.producer() in roots and len(source.uses()) == 1:
                    roots[node] = roots[source.producer()]
                else:
                    roots[node] = (
                        self.tensor_partner(name(source)) if side else source.name
                    ) or f"new {node.name}"
                clusters[roots[node]][side].append(node)
        for nodes, verb in ((self.removed, "removed"), (self.added, "added")):
            yield from ((f"Constant was {verb}", [name(node)]) for node in nodes if is_op(node, "Constant"))
        for olds, news in clusters.values():
            yield _words(olds, operators(news), bool(news)), [name(node) for node in news or olds]


def _story(commit: Commit, edit: Applied) -> tuple[str, Sequence[str]]:
    matched = [commit.before.node(name(node)) for node in edit.edit.matched]
    added = [commit.after.node(key) for key in edit.added]
    gone = [node for node in matched if node.name in edit.removed] or [
        commit.before.node(k) for k in edit.removed
    ]
    olds = matched if len(matched) <= 4 and edit.removed else gone
    constant = bool(edit.promises) and all(
        commit.after.tensor(commit.after.value(new)) for _, new in edit.promises
    )
    result = edit.edit.label or ("a constant" if constant else operators(added))
    if not olds and not added:
        return edit.edit.label or (
            "A tensor became a constant" if constant else "An unused tensor was removed"
        ), ()
    return _words(olds, result, bool(added or constant)), edit.added or edit.removed


def _words(olds: list[ir.Node], result: str, replaced: bool) -> str:
    if not olds:
        return f"{result} {'were' if ' + ' in result else 'was'} added"
    if not replaced:
        return f"{operators(olds)} {'were' if ' + ' in operators(olds) else 'was'} removed"
    return f"{result} changed" if operators(olds) == result else f"{operators(olds)} became {result}"


def _earlier_name(commit: Commit, tensor: str) -> str | None:
    value = commit.after.values.get(tensor)
    node = value and value.producer()
    promised = (old for edit in commit.edits for old, new in edit.promises if new == tensor)
    if value is None or (
        commit.edits and (node is None or any(node.name in edit.added for edit in commit.edits))
    ):
        return next(promised, tensor if node is None and tensor in commit.before.values else None)
    if node is None:
        pairs = pair_interface(commit.before.inputs, commit.after.inputs)
        return next((old.name for old, new in pairs if new is value), None)
    old = node.name if commit.edits else pair_nodes(commit).partner.get(name(node))
    outputs = commit.before.node(old).outputs if old else ()
    return next((output.name for output in outputs if output.index() == value.index()), None)


def _essence(value: ir.Value) -> object:
    shape = protos.declared_shape(value)
    return value.name, value.dtype, shape and [size if isinstance(size, int) else None for size in shape]


def _signature(value: ir.Value, named: bool = True) -> str:
    shape = protos.declared_shape(value)
    kind = value.dtype.numpy().name if value.dtype else "unknown type"
    return (
        (f"{value.name}: " if named else "") + kind + (f" {show_shape(shape)}" if shape is not None else "")
    )
