"""A node as the pieces of a call to `op`, which js/copying.js joins into a pattern.

Text from the model leaves here only as a Python string literal.
"""

import json
import keyword
import math
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine.patterns.found import OTHER_ATTRIBUTES
from mowork.graph import Snapshot, bodies, has_references

ANY_TENSOR, ANY_CONSTANT = 0, 1
"""In place of an input's text. They are numbers because a report holds one for each edge."""
_MOST_WRITTEN = 8
_TAKEN_KEYWORDS = ("name", "domain", "outputs", OTHER_ATTRIBUTES)


def call_of(model: Snapshot, node: ir.Node) -> dict[str, Any] | None:
    """None for a node that no pattern can describe."""
    if bodies(node) or has_references(node) or node.overload or not all(value.name for value in node.outputs):
        return None
    call: dict[str, Any] = {
        "head": _literal(node.op_type),
        "inputs": [_input(model, node, v) for v in node.inputs],
    }
    keywords = {
        key: _literal(each.value) if _is_keyword(key) else None for key, each in node.attributes.items()
    }
    written = {key: text for key, text in keywords.items() if text}
    if len(written) < len(keywords):
        call["hasOthers"] = True
    if node.domain:
        written["domain"] = _string(node.domain)
    if len(node.outputs) != 1:
        written["outputs"] = str(len(node.outputs))
    return call | ({"keywords": [f"{key}={text}" for key, text in written.items()]} if written else {})


def _input(model: Snapshot, node: ir.Node, value: ir.Value | None) -> str | int:
    if value is None:
        return "None"
    tensor = model.tensor(value)
    if tensor is None:
        return ANY_TENSOR
    most = 1 if tensor.dtype.is_floating_point() else _MOST_WRITTEN  # Several floats are a weight.
    if not 0 < tensor.size <= most or len(tensor.shape) > 1 or node.domain:
        return ANY_CONSTANT
    # A plain number must get its type back in the replacement: the usual one, or that of the tensor beside it.
    first = node.inputs[0]
    is_beside = first is not None and model.tensor(first) is None and model.dtype(first) == tensor.dtype
    is_usual = tensor.dtype in (ir.DataType.FLOAT, ir.DataType.INT64)
    if not (is_usual or is_beside) or tensor.dtype.numpy().kind not in "fiu":
        return ANY_CONSTANT
    return _literal(tensor.numpy()[()]) or ANY_CONSTANT


def _is_keyword(key: str) -> bool:
    return key.isascii() and key.isidentifier() and not keyword.iskeyword(key) and key not in _TAKEN_KEYWORDS


def _literal(value: Any) -> str | None:
    if isinstance(value, str):
        return _string(value)
    if isinstance(value, list | tuple | np.ndarray):
        items = [_literal(item) for item in value] if 0 < len(value) <= _MOST_WRITTEN else [None]
        return None if None in items else f"[{', '.join(map(str, items))}]"
    if isinstance(value, int | np.integer):
        return str(value)
    if isinstance(value, float | np.floating) and math.isfinite(value):
        return str(value if isinstance(value, np.floating) else np.float32(value))  # Attributes are float32.
    return None


def _string(text: str) -> str:
    return json.dumps(text) if text.isascii() else ascii(text)
