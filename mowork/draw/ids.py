"""One id for a part of the graph, whichever of the two models it is seen in.

An id is `KIND:NAME`, by the name after, or `old-KIND:NAME` for what exists only before. The kinds are
node, tensor, input, output and opset.
"""

from typing import Any, NamedTuple

from mowork.analysis.diff.correspondence import Pairs
from mowork.analysis.diff.diff import Diff
from mowork.graph import name

SIDES = ("before", "after")


class Opset(NamedTuple):
    name: str
    version: int


class DiffIds:
    """A diff's pairs and changes by id. It does not hold the diff, so a cache keyed on that can let go."""

    def __init__(self, diff: Diff) -> None:
        self.pairs = diff.pairs
        self.models = {"before": diff.before, "after": diff.after}
        self.changes: dict[str, list[Any]] = {f"node:{key}": found for key, found in diff.details.items()}
        """The NodeChanges or the InterfaceChange of each part that both models have, if it changed."""
        for change in diff.interface_changes:
            if change.before and change.after:
                self.changes[f"{change.kind}:{change.after.name}"] = [change]
        self.opsets: dict[str, dict[str, Opset]] = {}
        for domain, versions in diff.opset_changes.items():
            old, new = (Opset(domain or "ai.onnx", version) for version in versions)
            self.opsets[f"opset:{new.name}"] = {"before": old, "after": new}
        self.matches: dict[str, tuple[str, str]] = {}
        """For each node or input that an edit removed or made, that edit's rewrite and site."""
        for commit in diff.commits:
            for edit in commit.edits:
                for key in edit.removed:
                    self.matches.setdefault(f"old-node:{key}", (commit.rewrite, edit.site))
                self.matches |= {f"node:{key}": (commit.rewrite, edit.site) for key in edit.added}
                inputs = map(name, commit.after.inputs) if edit.edit.changes_interface else edit.edit.caller
                self.matches |= {f"input:{key}": (commit.rewrite, edit.site) for key in inputs}

    def of(self, kind: str, side: str, part: Any) -> str:
        """The id of a node or a value. Where several became one, only one of them shares its id."""
        if side == "after":
            return f"{kind}:{name(part)}"
        pairs = self._pairs(kind, side, part)
        later = pairs.later.get(name(part), "")
        return f"{kind}:{later}" if pairs.earlier.get(later) == part.name else f"old-{kind}:{name(part)}"

    def parts(self, key: str) -> dict[str, Any]:
        """The node, value or opset that an id stands for, in each model that has it."""
        kind, _, wanted = key.removeprefix("old-").partition(":")
        named = {side: m.by_name if kind == "node" else m.values for side, m in self.models.items()}
        side = "before" if key.startswith("old-") else "after"
        if kind == "opset" or (part := named[side].get(wanted)) is None:
            return self.opsets.get(key, {})
        earlier = side == "after" and self._pairs(kind, side, part).earlier.get(wanted)
        return {"before": named["before"][earlier], "after": part} if earlier else {side: part}

    def mark(self, key: str) -> str:
        if key in self.changes or key in self.opsets:
            return "changed"
        if key.startswith("node:"):  # Nearly all are, and this is quicker than `parts`.
            return "" if key.removeprefix("node:") in self.pairs.nodes.earlier else "added"
        return "removed" if key.startswith("old-") else "" if "before" in self.parts(key) else "added"

    def _pairs(self, kind: str, side: str, part: Any) -> Pairs:
        if kind == "node":
            return self.pairs.nodes
        if kind == "tensor" or part.graph is not self.models[side].graph:
            return self.pairs.tensors
        return self.pairs.inputs if kind == "input" else self.pairs.outputs
