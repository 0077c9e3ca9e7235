"""Convert an operation, which edits write for the newest opset, to the model's opset."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine.edit import Constant, Operation, OperationOutput
from mowork.errors import MoworkError
from mowork.graph import Snapshot, frozen, name
from mowork.graph.element_types import only_type
from mowork.graph.schemas import NEWEST_OPSET, find_schema

LITERAL = (int, float, list, tuple)

_KIND = ir.AttributeType
_CASTS: dict[ir.AttributeType, Any] = {
    _KIND.FLOAT: float,
    _KIND.INT: int,
    _KIND.FLOATS: lambda values: [float(value) for value in values],
    _KIND.INTS: lambda values: [int(value) for value in values],
    _KIND.TENSOR: lambda tensor: frozen(tensor) if isinstance(tensor, np.ndarray) else tensor,
}


@dataclass(frozen=True)
class _Signature:
    counts: range
    """How many inputs the operator takes."""
    types: list[str]
    """Each input's type variable, such as "T"."""
    result: str
    fixed: dict[str, ir.DataType | None]
    """For the names among `types` and `result`, the type, if they stand for just one."""
    attributes: dict[str, ir.AttributeType]
    newest_inputs: list[str]


@cache
def _signature(op_type: str, opset: int) -> _Signature:
    schema, newest = find_schema(op_type, opset), find_schema(op_type)
    if schema is None or newest is None:
        raise MoworkError(f"opset {opset} has no operator {op_type!r}")
    only_types = {formal.type_str: only_type(formal) for formal in (*schema.inputs, *schema.outputs)}
    return _Signature(
        range(schema.min_input, schema.max_input + 1),
        [formal.type_str for formal in schema.inputs],
        schema.outputs[0].type_str,
        only_types,
        {key: ir.AttributeType(formal.type.value) for key, formal in schema.attributes.items()},  # type: ignore[attr-defined]
        [formal.name for formal in newest.inputs],
    )


def adapt(
    operation: Operation, opset: int, model: Snapshot, replaced: ir.Value
) -> tuple[list[tuple[str, Any]], list[ir.Attr]]:
    """The inputs with their roles, and the attributes. Plain numbers get their types here."""
    inputs, attributes = list(operation.inputs), dict(operation.attributes)
    if operation.domain:
        return [("input", item) for item in inputs], list(ir.convenience.convert_attributes(attributes))
    signature = _signature(operation.op_type, opset)
    roles = _padded(signature.newest_inputs, len(inputs))
    while len(inputs) > signature.counts[-1] and (inputs[-1] is None or roles[-1] in signature.attributes):
        role, last = roles.pop(), inputs.pop()
        if last is not None:
            flat = _numbers(model, last, opset)
            attributes[role] = flat if signature.attributes[role].name.endswith("S") else flat[0]
    if len(inputs) not in signature.counts:
        raise MoworkError(f"{operation.op_type} cannot take {len(inputs)} inputs in opset {opset}")
    if unknown := attributes.keys() - signature.attributes.keys():
        raise MoworkError(f"{operation.op_type} has no attribute {min(unknown)!r} in opset {opset}")
    types = _padded(signature.types, len(inputs))
    for slot, item in enumerate(inputs):
        if isinstance(item, LITERAL):
            peers = [peer for peer, kind in zip(inputs, types, strict=True) if kind == types[slot]]
            inputs[slot] = _typed(item, signature.fixed.get(types[slot]), peers, model, replaced)
    given = [_attribute(k, v, signature.attributes[k]) for k, v in attributes.items() if v is not None]
    return list(zip(roles, inputs, strict=True)), given


def numpy_type(model: Snapshot, expressions: Iterable[Any]) -> np.dtype | None:
    """The element type of the first expression for which it is known."""
    for item in expressions:
        item = item.value if isinstance(item, Constant) else item
        item = item.operation if isinstance(item, OperationOutput) else item
        if isinstance(item, Operation):
            dtype = _result_type(model, item)
        else:
            dtype = model.dtype(item) if isinstance(item, ir.Value) else getattr(item, "dtype", None)
        if dtype is not None:
            return dtype.numpy() if isinstance(dtype, ir.DataType) else np.dtype(dtype)
    return None


def _result_type(model: Snapshot, operation: Operation) -> Any:
    if operation.domain or find_schema(operation.op_type) is None:
        return None
    if to := operation.attributes.get("to"):
        return ir.DataType(to.value if isinstance(to, ir.Attr) else to)
    signature = _signature(operation.op_type, NEWEST_OPSET)
    types = _padded(signature.types, len(operation.inputs))
    alike = [item for item, kind in zip(operation.inputs, types, strict=True) if kind == signature.result]
    return signature.fixed.get(signature.result) or numpy_type(model, alike)


def _typed(
    numbers: Any, fixed: ir.DataType | None, peers: list[Any], model: Snapshot, replaced: ir.Value
) -> np.ndarray:
    if fixed:
        return np.array(numbers, fixed.numpy())
    if all(peer is None or isinstance(peer, LITERAL) for peer in peers):
        array = np.array(numbers)
        return array.astype(np.float32) if array.dtype.kind == "f" else array
    return np.array(numbers, numpy_type(model, [*peers, replaced]) or np.float32)


def _numbers(model: Snapshot, expression: Any, opset: int) -> list[Any]:
    value: Any = expression.value if isinstance(expression, Constant) else expression
    value = model.constant(model.value(name(value))) if isinstance(value, ir.Value) else value
    if not isinstance(value, LITERAL) and not hasattr(value, "__array__"):
        raise MoworkError(f"opset {opset} needs a constant where the edit gives a computed tensor")
    return np.ravel(value).tolist()


def _attribute(key: str, value: Any, kind: ir.AttributeType) -> ir.Attr:
    if isinstance(value, ir.Attr):
        return ir.Attr(key, value.type, value.value, value.ref_attr_name)
    return ir.Attr(key, kind, _CASTS[kind](value) if kind in _CASTS else value)


def _padded(formal: list[str], count: int) -> list[str]:
    """The last formal input may repeat."""
    return (formal + (formal[-1:] or ["input"]) * count)[:count]
