"""How two versions of a node differ in their attributes and weights."""

from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from mowork.analysis.error import measure
from mowork.graph import Snapshot
from mowork.graph.snapshot import is_op

# Defaults that a schema gives only in prose.
_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}
_WEIGHT = (ir.AttributeType.TENSOR, ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


def describe_changes(before: Snapshot, old: ir.Node, after: Snapshot, new: ir.Node) -> list[str]:
    """Empty if the node was at most rewired."""
    changes = []
    if old.attributes != new.attributes and not is_op(new, "Constant"):
        was, now = settings(before, old), settings(after, new)
        changes += [
            f"{key}: {was.get(key, 'default')} → {now.get(key, 'default')}"
            for key in sorted(was.keys() | now.keys())
            if was.get(key) != now.get(key)
        ]
    for slot in range(max(len(old.inputs), len(new.inputs))):
        a, b = (node.inputs[slot] if slot < len(node.inputs) else None for node in (old, new))
        if a is None or b is None:
            if a is not b:
                changes.append(f"{_input_name(after, new, slot)}: {'added' if a is None else 'removed'}")
        elif words := _compare(before.weight(a, ("Identity",)), after.weight(b, ("Identity",))):
            changes.append(f"{_input_name(after, new, slot)}: {words}")
    return changes


def settings(model: Snapshot, node: ir.Node) -> dict[str, Any]:
    """The attributes that are not at their defaults, bodies aside, in a form that compares and prints."""
    defaults = _defaults(model.schema(node))
    found = {}
    for key, attribute in node.attributes.items():
        if attribute.is_ref():
            found[key] = f"@{attribute.ref_attr_name}"
        elif attribute.type is ir.AttributeType.TENSOR:
            found[key] = _summary(attribute.value.numpy())
        elif attribute.type not in _WEIGHT:
            value = _plain(attribute.value)
            neutral = key in _NEUTRAL and isinstance(value, list) and all(v == _NEUTRAL[key] for v in value)
            follows_from_weight = key == "kernel_shape" and is_op(node, "Conv", "ConvTranspose")
            if not neutral and not follows_from_weight and value != defaults.get(key):
                found[key] = value
    return found


def _compare(old: ir.TensorProtocol | None, new: ir.TensorProtocol | None) -> str:
    if old is None or new is None or old is new:
        return ""
    a, b = old.numpy(), new.numpy()
    if a.shape != b.shape or a.dtype != b.dtype or a.size <= 4:
        if measure(a, b).identical:
            return ""
        return f"{_summary(a)} → {_summary(b)}" if a.dtype == b.dtype else f"{a.dtype} → {b.dtype}"
    if a.dtype.kind != "f":
        return "" if (error := measure(a, b)).identical else str(error)
    if np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True):
        return ""
    with np.errstate(all="ignore"):
        gap = a - b
        return f"values changed by up to {max(gap.max(), -gap.min()):.3g}"


def _summary(array: np.ndarray) -> str:
    if array.size <= 4:
        return np.array2string(array, separator=", ", floatmode="unique").replace("\n", "")
    return f"{array.dtype} {list(array.shape)}"


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return (
            float(str(np.float32(value))) if value == value else "nan"
        )  # As stored, not as Python widened it.
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@cache
def _defaults(schema: onnx.defs.OpSchema | None) -> dict[str, Any]:
    given = (
        {key: a.default_value for key, a in schema.attributes.items() if a.default_value.type}
        if schema
        else {}
    )
    return {key: _plain(onnx.helper.get_attribute_value(value)) for key, value in given.items()}


def _input_name(model: Snapshot, node: ir.Node, slot: int) -> str:
    schema = model.schema(node)
    return f"input {schema.inputs[slot].name if schema and slot < len(schema.inputs) else slot}"
