"""A node's attributes in a form that compares and prints."""

from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from mowork.graph import Snapshot, is_op

# Defaults that a schema gives only in prose.
_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}


def settings(model: Snapshot, node: ir.Node) -> dict[str, Any]:
    """The attributes that are not at their defaults, bodies aside."""
    defaults = _defaults(model.schema(node))
    found = {}
    for key, attribute in node.attributes.items():
        if attribute.is_ref():
            found[key] = f"@{attribute.ref_attr_name}"
        elif attribute.type is ir.AttributeType.TENSOR:
            found[key] = summary(attribute.value.numpy())
        elif attribute.type not in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
            value = _plain(attribute.value)
            neutral = key in _NEUTRAL and isinstance(value, list) and all(v == _NEUTRAL[key] for v in value)
            follows_from_weight = key == "kernel_shape" and is_op(node, "Conv", "ConvTranspose")
            if not neutral and not follows_from_weight and value != defaults.get(key):
                found[key] = value
    return found


def summary(array: np.ndarray) -> str:
    if array.size <= 4:
        return np.array2string(array, separator=", ", floatmode="unique").replace("\n", "")
    return f"{array.dtype} {list(array.shape)}"


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, float):  # As stored, not as Python widened it.
        return float(str(np.float32(value))) if value == value else "nan"
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@cache
def _defaults(schema: onnx.defs.OpSchema | None) -> dict[str, Any]:
    given = {key: formal.default_value for key, formal in schema.attributes.items()} if schema else {}
    return {key: _plain(onnx.helper.get_attribute_value(value)) for key, value in given.items() if value.type}
