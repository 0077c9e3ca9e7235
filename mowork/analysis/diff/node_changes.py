"""How a node differs from its partner in its attributes, weights and operands."""

from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from mowork.analysis.diff.attributes import settings, summary
from mowork.analysis.diff.correspondence import SHARING, Correspondence
from mowork.analysis.error import are_identical, measure
from mowork.graph import is_op, name
from mowork.graph.traits import unusual_types


class NodeChange(NamedTuple):
    subject: str
    """An attribute's name, or an input's, as in "input W"."""
    text: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.text}"


def node_changes(pairs: Correspondence, new: ir.Node) -> list[NodeChange]:
    """Empty if the node has no partner, or does what its partner did."""
    if (old := pairs.old_node(new)) is None:
        return []
    before, after, changes = pairs.before, pairs.after, []
    if is_op(new, "Constant"):  # One that is read shows as a change of its readers.
        a, b = before.tensor(old.outputs[0]), after.tensor(new.outputs[0])
        return [NodeChange("value", text)] if not new.outputs[0].uses() and (text := _compare(a, b)) else []
    if old.attributes != new.attributes:
        was, now = settings(before, old), settings(after, new)
        changes += [
            NodeChange(key, f"{was.get(key, 'default')} → {now.get(key, 'default')}")
            for key in sorted(was.keys() | now.keys())
            if was.get(key) != now.get(key)
        ]
    for slot, operands in enumerate(zip_longest(old.inputs, new.inputs)):
        if text := _operand_change(pairs, *operands):
            formal = schema.inputs if (schema := after.schema(new)) else []
            changes.append(NodeChange(f"input {formal[slot].name if slot < len(formal) else slot}", text))
    for key, body in new.attributes.items():
        if isinstance(body.value, ir.Graph) and (earlier := old.attributes.get(key)):
            outputs = zip_longest(earlier.value.outputs, body.value.outputs)
            texts = (_operand_change(pairs, *pair) for pair in outputs)
            changes += [NodeChange(f"{key} output {slot}", text) for slot, text in enumerate(texts) if text]
    return changes


def type_changes(pairs: Correspondence, new: ir.Node) -> list[NodeChange]:
    """For a node that now computes in a narrower or wider type. One with weights shows that in those."""
    if unusual_types(pairs.before) == unusual_types(pairs.after) or (old := pairs.old_node(new)) is None:
        return []
    was, now = pairs.before.dtype(old.outputs[0]), pairs.after.dtype(new.outputs[0])
    return [NodeChange("type", f"{was.numpy()} → {now.numpy()}")] if was and now and was != now else []


def is_unchanged(pairs: Correspondence, new: ir.Node) -> bool:
    """Whether the node does what its partner did, to the partners of the same tensors."""
    if (old := pairs.old_node(new)) is None or node_changes(pairs, new):
        return False
    return all(
        a is None
        or b is None
        or pairs.tensors.earlier.get(name(b)) == a.name
        or None not in (pairs.before.weight(a, SHARING), pairs.after.weight(b, SHARING))
        for a, b in zip(old.inputs, new.inputs, strict=False)
    )


def _operand_change(pairs: Correspondence, old: ir.Value | None, new: ir.Value | None) -> str:
    if old is None or new is None:
        return "" if old is new else "added" if new else "removed"
    a, b = pairs.before.weight(old, SHARING), pairs.after.weight(new, SHARING)
    if a is not None and b is not None:
        return _compare(a, b)
    earlier, later = pairs.tensors.earlier.get(name(new)), pairs.tensors.later.get(name(old))
    is_another = earlier not in (None, old.name) and later not in (None, new.name)
    return f"{later} → {new.name}" if is_another else ""


def _compare(old: ir.TensorProtocol | None, new: ir.TensorProtocol | None) -> str:
    if old is None or new is None or old is new:
        return ""
    a, b = old.numpy(), new.numpy()
    if a.shape != b.shape or a.dtype != b.dtype or a.size <= 4:
        if are_identical(a, b):
            return ""
        return f"{summary(a)} → {summary(b)}" if a.dtype == b.dtype else f"{a.dtype} → {b.dtype}"
    if a.dtype.kind != "f":
        return "" if (error := measure(a, b)).identical else str(error)
    if are_identical(a, b):
        return ""
    with np.errstate(all="ignore"):
        gap = a - b
    if not (largest := max(gap.max(), -gap.min())) > 0 and np.array_equal(a, b, equal_nan=True):
        return ""
    return f"values changed by up to {largest:.3g}"
