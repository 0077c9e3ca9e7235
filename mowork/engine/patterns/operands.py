"""A node's inputs and attributes by name, so that it does not matter which of the two an opset uses."""

import re
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from mowork.engine.edit import Operation
from mowork.engine.patterns.numbers import MOST_COMPARED, is_close
from mowork.graph import Snapshot
from mowork.graph.schemas import find_schema

Key = str | int
"""The name of an attribute or an input; the position of an input that has no name of its own."""

_COUNTS_INPUT_AXES = re.compile("Reduce.*|ArgM..|(Log)?Softmax|Concat|Split|Squeeze|Gather|L.*Normalization")
_ROLES: dict[tuple[str, Key], str] = {
    ("Add", "A"): "the number added",
    ("Add", "B"): "the number added",
    ("Sub", "B"): "the number subtracted",
    ("Mul", "A"): "the factor",
    ("Mul", "B"): "the factor",
    ("Div", "B"): "the divisor",
    ("Pow", "Y"): "the exponent",
    ("Clip", "min"): "the lower bound",
    ("Clip", "max"): "the upper bound",
}


def role(node: ir.Node, key: Key) -> str:
    """What to call an operand in a refusal."""
    is_anonymous = isinstance(key, int) or key in ("A", "B")
    plain = f"an operand of the {node.op_type}" if is_anonymous else f"the {node.op_type}'s {key}"
    return _ROLES.get((node.op_type, key), plain)


def of_pattern(operation: Operation) -> dict[Key, Any]:
    return _inputs(operation.op_type, operation.domain, operation.inputs) | dict(operation.attributes.items())


def of_node(model: Snapshot, node: ir.Node) -> dict[Key, Any]:
    operands = _inputs(node.op_type, node.domain, node.inputs)
    operands.update((key, attribute.value) for key, attribute in node.attributes.items())
    if "noop_with_empty_axes" in operands:
        axes = model.operand(node, "axes", 1)
        if axes is not None and axes.size:  # It then has no effect, and exporters set it either way.
            del operands["noop_with_empty_axes"]
    return operands


def _inputs(op_type: str, domain: str, inputs: Any) -> dict[Key, Any]:
    names = _input_names(op_type, domain)
    return {names[i] if i < len(names) else i: item for i, item in enumerate(inputs) if item is not None}


@lru_cache(1024)
def _input_names(op_type: str, domain: str) -> list[str]:
    schema = find_schema(op_type, domain=domain)
    variadic = onnx.defs.OpSchema.FormalParameterOption.Variadic
    return [formal.name for formal in schema.inputs if formal.option != variadic] if schema else []


@lru_cache(1024)
def defaults(schema: onnx.defs.OpSchema | None) -> dict[Key, Any]:
    """The values that attributes have when a node leaves them out."""
    protos = {key: formal.default_value for key, formal in schema.attributes.items()} if schema else {}
    return {key: ir.serde.deserialize_attribute(proto).value for key, proto in protos.items() if proto.type}


def array_of(model: Snapshot, operand: Any) -> np.ndarray | None:
    """None for a tensor that can vary or is a weight, and for what is no array at all."""
    if isinstance(operand, ir.Value):
        operand = model.tensor(operand)
    if isinstance(operand, np.ndarray | np.generic | int | float | str | bytes | list | tuple):
        return np.asarray(operand)
    is_small = operand is not None and getattr(operand, "size", MOST_COMPARED + 1) <= MOST_COMPARED
    return operand.numpy() if is_small else None


def are_equal(
    model: Snapshot, node: ir.Node, key: Key, found: Any, wanted: Any, rounded: bool = False
) -> bool:
    """Whether `found`, the node's operand `key`, is as good as `wanted`."""
    if found is wanted:
        return True
    ours, theirs = array_of(model, found), array_of(model, wanted)
    if ours is None or theirs is None or ours.shape != theirs.shape:
        return False
    if np.array_equal(ours, theirs):
        return True
    if ours.dtype.kind in "OSU" or theirs.dtype.kind in "OSUc":
        return False
    if key in ("axis", "axes") and _COUNTS_INPUT_AXES.fullmatch(node.op_type) and node.inputs[0]:
        rank = len(model.shape(node.inputs[0]) or ())
        return rank > 0 and sorted((ours % rank).flat) == sorted((theirs % rank).flat)
    dtype = ours.dtype if isinstance(found, ir.Value) else np.dtype(np.float32)  # Attributes are float32.
    is_float = rounded and ours.dtype.kind in "fV"
    return is_float and all(
        is_close(float(a), float(b), dtype) for a, b in zip(ours.flat, theirs.flat, strict=True)
    )


def is_input(node: ir.Node, key: Key) -> bool:
    """Whether the newest opset has it as an input."""
    return isinstance(key, int) or key in _input_names(node.op_type, node.domain)
