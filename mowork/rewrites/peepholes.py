"""What the rules that replace a few neighbouring nodes have in common."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine import Edit, Expression, Operation, Refusal, op
from mowork.engine.patterns.numbers import is_uniform
from mowork.graph import PLAIN_TYPES, Snapshot, has_references, is_op
from mowork.graph.traits import COPYING, cached_per_snapshot
from mowork.rewrites.reasons import condensed, read_elsewhere, setting

Rule = Callable[[Snapshot, Any], Edit | Refusal | None]
"""Given the last node of a pattern."""
_DEEPEST = 4
OLDEST_OPSET = 7
"""Before it, operators broadcast by other rules."""


def apply_rules(model: Snapshot, rules: Mapping[str, tuple[Rule, ...]]) -> Iterator[Edit | Refusal]:
    """Try each node's rules in turn. Going backwards, the longest chain is found first and claims its nodes."""
    claimed: set[ir.Node] = set()
    found: list[Edit | Refusal] = []
    for node in reversed(model.nodes(*rules)):
        if node in claimed or not is_plain(node) or model.opset(node) < OLDEST_OPSET:
            continue
        if not any(value.is_graph_output() or value.uses() for value in node.outputs):
            continue
        outcomes = [outcome for rule in rules[node.op_type] if (outcome := rule(model, node))]
        edit = next((each for each in outcomes if isinstance(each, Edit) and _gains(each)), None)
        if edit is None:
            found += [each for each in outcomes if isinstance(each, Refusal)][:1]
        elif claimed.isdisjoint(edit.matched):
            claimed.update(edit.matched)
            found.append(edit)
    return condensed(reversed(found))


def _gains(edit: Edit) -> bool:
    """An output cannot be another tensor under a new name, if that one's name is fixed. It would take an Identity."""
    return len(edit.matched) > 1 or not any(
        old.is_graph_output()
        and isinstance(new, ir.Value)
        and (new.producer() is None or new.graph is not old.graph or read_elsewhere(new, edit.matched[0]))
        for old, new in edit.replacements.items()
    )


def is_plain(node: ir.Node) -> bool:
    """Whether it has a first input and an output, and says itself what its attributes are."""
    return bool(node.inputs and node.outputs) and node.inputs[0] is not None and not has_references(node)


def made_by(value: ir.Value | None, *op_types: str) -> Any:
    """The node that gives `value`, if it is one of these operators; else None."""
    node = None if value is None else value.producer()
    return node if node is not None and is_op(node, *op_types) and is_plain(node) else None


def made_only_for(reader: ir.Node, value: ir.Value | None, *op_types: str) -> Any:
    """Like `made_by`, but None if the node would have to stay for another reader."""
    node = made_by(value, *op_types)
    return None if node is None or value is None or read_elsewhere(value, reader) else node


def remade(node: ir.Node, *inputs: Expression | None, **changed: Any) -> Operation:
    """The same operator on other inputs. An attribute that is set to None is left out."""
    return op(node.op_type, *inputs, outputs=len(node.outputs), **{**node.attributes, **changed})


def integers(model: Snapshot, node: ir.Node, key: str, slot: int, default: object = None) -> list[int] | None:
    """`Snapshot.operand` as a list."""
    array = model.operand(node, key, slot, default)
    return None if array is None else [int(number) for number in array.flat]


def rank(model: Snapshot, value: ir.Value | None) -> int | None:
    shape = model.symbolic.shape(value)
    return None if shape is None else len(shape)


def from_front(axes: list[int] | None, count: int | None) -> list[int] | None:
    """The axes counted from the front; None if that takes the rank, `count`, and it is unknown."""
    if axes is None or (count is None and min(axes, default=0) < 0):
        return None
    return [axis + (count or 0) if axis < 0 else axis for axis in axes]


def only_value(model: Snapshot, value: ir.Value | None) -> np.ndarray | None:
    """The one number that fills a tensor of any shape, as a scalar; None if there may be several."""
    known = _only_values(model)
    key = None if value is None else value.name
    if key not in known:
        known[key] = _only_value(model, value)
    return known[key]


@cached_per_snapshot
def _only_values(_: Snapshot) -> dict[str | None, np.ndarray | None]:
    return {}


def _only_value(model: Snapshot, value: ir.Value | None) -> np.ndarray | None:
    for _ in range(_DEEPEST):
        if node := made_by(value, *COPYING):
            value = node.inputs[0]
        elif (node := made_by(value, "Where")) and (when := _stored(model, node.inputs[0])) is not None:
            value = node.inputs[1 if when else 2]
    if node := made_by(value, "ConstantOfShape"):
        filling = setting(node, "value")
        return np.zeros((), np.float32) if filling is None else filling.numpy().reshape(())
    return _stored(model, value)


def _stored(model: Snapshot, value: ir.Value | None) -> np.ndarray | None:
    tensor = model.tensor(value)
    if tensor is None or tensor.dtype not in PLAIN_TYPES or not is_uniform(array := tensor.numpy()):
        return None
    return np.asarray(array.flat[0])
