"""Name the node to blame for a tensor that differs."""

import onnx_ir as ir

from mowork.analysis.diff.correspondence import Correspondence
from mowork.analysis.diff.node_changes import is_unchanged, node_changes
from mowork.analysis.diff.node_matching import weight_fingerprints
from mowork.analysis.error import Error
from mowork.analysis.numeric.finding import Finding
from mowork.analysis.numeric.promises import Equalities, Promise
from mowork.graph import is_op, name, upstream
from mowork.graph.traits import REARRANGING


def blame(rewrite: str, pairs: Correspondence, equal: Equalities, promise: Promise, error: Error) -> Finding:
    value = pairs.after.value(promise.after)
    node, site, group = name(value.producer() or value), None, [name(value.producer() or value)]
    if promise.edits:
        edit = promise.edits[0]
        site, group = edit.site, list(edit.added) or [name(n) for n in edit.edit.matched] or group
        node = node if node in group else group[-1]
    elif error.excess() > 1 and (ranked := _candidates(pairs, equal, promise)):
        node = name(max(reversed(ranked), key=ranked.__getitem__))
        group = list(map(name, ranked))
    return Finding(
        rewrite or None, site, node, promise.after, promise.before, error, tuple(group), promise.unsure
    )


def _candidates(
    pairs: Correspondence, equal: Equalities, promise: Promise
) -> dict[ir.Node, tuple[bool, ...]]:
    """The nodes since the last tensors that could be compared, each with how likely it is to be at fault."""
    before, after = pairs.before, pairs.after
    members = upstream([after.value(promise.after)], lambda value: value.name in equal.partners)
    old_members = upstream([before.value(promise.before)], lambda value: value.name in equal.paired_before)
    known = weight_fingerprints(before, list(old_members))

    def likelihood(node: ir.Node) -> tuple[bool, ...]:
        is_new = pairs.old_node(node) not in old_members
        is_tunable = bool(node.attributes) or any(after.weight(value) for value in node.inputs)
        return (
            not weight_fingerprints(after, [node]) <= known,
            not is_new and bool(node_changes(pairs, node)),
            is_new and not is_op(node, *REARRANGING),
            is_new and is_tunable,
            is_new,
            not is_unchanged(pairs, node),
        )

    return {node: likelihood(node) for node in after.in_order(members) if not is_op(node, "Constant")}
