"""One id for a node or a tensor, whichever of the two models it is seen in."""

from typing import TYPE_CHECKING

import onnx_ir as ir

from mowork.graph import Snapshot
from mowork.graph.provenance import origin
from mowork.graph.topology import name

if TYPE_CHECKING:
    from mowork.analysis.diff.diff import Diff

SIDES = ("before", "after")


class Pairing:
    """What drawing needs of a diff. It does not hold the diff, so a cache keyed on that can let go.

    Ids are `node:NAME` and `tensor:NAME` by the names after, and `old-node:NAME` and
    `old-tensor:NAME` for what exists only before.
    """

    def __init__(self, diff: "Diff") -> None:
        self.models: dict[str, Snapshot] = {"before": diff.before, "after": diff.after}
        self.same = diff.before is diff.after
        self.earlier = {node: node for node in diff.after.by_name} if self.same else diff.pairs.nodes.earlier
        self.later = {old: new for new, old in self.earlier.items()}
        self.changed = {name(node) for node in diff.changed}
        self.details = {key: list(map(str, changes)) for key, changes in diff.details.items()}
        self.unsure = diff.unsure

    def node_id(self, side: str, node: ir.Node) -> str:
        later = name(node) if side == "after" else self.later.get(name(node))
        return f"old-node:{name(node)}" if later is None else f"node:{later}"

    def tensor_id(self, side: str, value: ir.Value) -> str:
        later = value if side == "after" else self.twin(side, value)
        return f"old-tensor:{name(value)}" if later is None else f"tensor:{name(later)}"

    def mark(self, side: str, node: ir.Node) -> str:
        if side == "after" and name(node) not in self.earlier:
            return "added"
        later = name(node) if side == "after" else self.later.get(name(node))
        return "removed" if later is None else "changed" if later in self.changed else ""

    def partner(self, side: str, node: ir.Node) -> ir.Node | None:
        """The same node in the other model."""
        names, other = (self.earlier, "before") if side == "after" else (self.later, "after")
        return self.models[other].node(names[name(node)]) if name(node) in names else None

    def twin(self, side: str, value: ir.Value) -> ir.Value | None:
        """The same tensor in the other model. A shared name counts only where a rewrite vouches for it."""
        if self.same:
            return value
        namesake = self.models["before" if side == "after" else "after"].values.get(name(value))
        if namesake is not None:
            maker = (value if side == "after" else namesake).producer()
            if maker is not None and origin(maker) is not None and name(maker) not in self.earlier:
                return namesake
        producer, index = value.producer(), value.index() or 0
        if producer is None:
            return namesake if namesake is not None and namesake.producer() is None else None
        partner = self.partner(side, producer)
        return partner.outputs[index] if partner is not None and index < len(partner.outputs) else None
