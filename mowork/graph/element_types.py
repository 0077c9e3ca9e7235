"""A tensor's element type from the operators' definitions alone, where that spares inferring the whole graph."""

from functools import lru_cache

import onnx
import onnx_ir as ir

from mowork.graph.schemas import find_schema

_BY_NUMBER = {dtype.value: dtype for dtype in ir.DataType if dtype}
_BY_TEXT = {f"tensor({dtype.name.lower()})": dtype for dtype in _BY_NUMBER.values()}


def type_source(node: ir.Node, index: int, opset: int) -> ir.Value | ir.DataType | None:
    """The type of the node's output `index`, or the input that has the same; None if it takes more to tell."""
    if node.op_type in ("Cast", "ConstantOfShape") and not node.domain:
        given = node.attributes.get("to" if node.op_type == "Cast" else "value")
        stated = given and given.value
        return _BY_NUMBER.get(stated) if isinstance(stated, int) else getattr(stated, "dtype", None)
    source = _source(node.op_type, opset, node.domain, index)
    if source is None or isinstance(source, ir.DataType):
        return source
    return node.inputs[source] if source < len(node.inputs) else None


def only_type(parameter: onnx.defs.OpSchema.FormalParameter) -> ir.DataType | None:
    """The element type, if the operator allows just one there."""
    return _BY_TEXT.get(min(parameter.types)) if len(parameter.types) == 1 else None


@lru_cache(1024)
def _source(op_type: str, opset: int, domain: str, index: int) -> ir.DataType | int | None:
    schema = find_schema(op_type, opset, domain)
    if schema is None or index >= schema.max_output:
        return None
    output = schema.outputs[min(index, len(schema.outputs) - 1)]
    if not _is_uniform(output):
        return None
    if len(output.types) == 1:
        return only_type(output)
    alike = (slot for slot, x in enumerate(schema.inputs) if x.type_str == output.type_str and _is_uniform(x))
    return next(alike, None)


def _is_uniform(parameter: onnx.defs.OpSchema.FormalParameter) -> bool:
    """A Loop's values, for one, share a type variable and still differ."""
    return parameter.is_homogeneous or parameter.option != onnx.defs.OpSchema.FormalParameterOption.Variadic
