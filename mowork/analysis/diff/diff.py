"""What changed in the graph, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx_ir as ir

from mowork.analysis.diff.causes import Cause, Substitution, as_causes, guessed_substitutions, substitution
from mowork.analysis.diff.correspondence import Correspondence, across, correspond
from mowork.analysis.diff.interface import InterfaceChange, interface_changes, opset_changes
from mowork.analysis.diff.node_changes import NodeChange, node_changes, type_changes
from mowork.engine.commit import Commit
from mowork.errors import listed
from mowork.graph import Snapshot, name
from mowork.messages import working
from mowork.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Diff(Result):
    before: Snapshot
    after: Snapshot
    commits: Sequence[Commit] = ()

    @cached_property
    @working("Pairing the nodes")
    def pairs(self) -> Correspondence:
        return across(self.before, [correspond(commit) for commit in self.commits])

    @property
    def unsure(self) -> frozenset[str]:
        """The nodes after whose partner is a guess."""
        return self.pairs.unsure

    @cached_property
    def added(self) -> list[ir.Node]:
        return [node for key, node in self.after.by_name.items() if key not in self.pairs.nodes.earlier]

    @cached_property
    def removed(self) -> list[ir.Node]:
        return [node for key, node in self.before.by_name.items() if key not in self.pairs.nodes.later]

    @cached_property
    def changed(self) -> list[ir.Node]:
        """Nodes with other attributes, weights, operands or types. Reading a tensor's replacement is no change."""
        return [self.after.node(key) for key in self.details]

    @cached_property
    @working("Comparing the nodes")
    def details(self) -> dict[str, list[NodeChange]]:
        """How each changed node changed."""
        touched = {key for commit in self.commits for key in _touched(commit)}
        return {
            key: changes
            for key, node in self.after.by_name.items()
            if key in touched
            and (changes := node_changes(self.pairs, node) or type_changes(self.pairs, node))
        }

    @cached_property
    def causes(self) -> list[Cause]:
        return as_causes((c.rewrite, found) for c in self.commits for found in self._substitutions(c))

    @cached_property
    def interface_changes(self) -> list[InterfaceChange]:
        return interface_changes(self.pairs)

    @cached_property
    def opset_changes(self) -> dict[str, tuple[int, int]]:
        return opset_changes(self.pairs)

    @cached_property
    def interface(self) -> list[str]:
        """How the inputs, the outputs and the opsets changed, in words."""
        opsets = [
            f"Opset {old}{f' of {domain}' * bool(domain)} became {new}"
            for domain, (old, new) in self.opset_changes.items()
        ]
        return [*map(str, self.interface_changes), *opsets]

    def data(self) -> dict[str, Any]:
        nodes = {"added": self.added, "removed": self.removed, "changed": self.changed}
        return {
            **{kind: [{"name": n.name, "op_type": n.op_type} for n in some] for kind, some in nodes.items()},
            "details": {key: list(map(str, changes)) for key, changes in self.details.items()},
            "causes": list(map(str, self.causes)),
            "interface": self.interface,
            "unsure": sorted(self.unsure),
        }

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.details or self.interface or self.causes)

    def __repr__(self) -> str:
        if not self:
            return "The graph is unchanged."
        counts = f"{len(self.added)} added, {len(self.removed)} removed, {len(self.changed)} changed"
        lines = [f"{cause.rewrite}: {cause}" if cause.rewrite else str(cause) for cause in self.causes]
        guesses = [f"Paired by a guess: {listed(sorted(self.unsure), 3)}"] if self.unsure else []
        return "\n  ".join([f"Nodes: {counts}", *lines, *self.interface, *guesses])

    def _substitutions(self, commit: Commit) -> Iterator[Substitution]:
        if commit.is_recorded:
            return (substitution(commit, edit) for edit in commit.edits)
        alone = self if len(self.commits) == 1 else Diff(commit.before, commit.after, [commit])
        return guessed_substitutions(alone.pairs, alone.details)


def _touched(commit: Commit) -> Iterator[str]:
    """The nodes that may have changed: an edit reaches only its own nodes and its tensors' readers."""
    if not commit.is_recorded:
        yield from commit.after.by_name
    for edit in commit.edits:
        yield from edit.added
        yield from (name(node) for _, new in edit.promises for node in commit.after.value(new).consumers())
