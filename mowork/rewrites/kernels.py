"""The types for which ONNX Runtime can run a fused operator."""

import onnx_ir as ir

from mowork.engine import Refusal
from mowork.engine.patterns import Found

FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


def element_type(found: Found) -> ir.DataType | None:
    """That of the match's result. In a function, only the constants on the way state it."""
    values = [
        found.nodes[-1].outputs[0],
        *(v for n in found.nodes if n.op_type != "Pow" for v in n.inputs if v),
    ]
    result, *others = map(found.model.dtype, values)
    return result or next((dtype for dtype in others if dtype and dtype.is_floating_point()), None)


def refuse_type(found: Found, op_type: str, types: tuple[ir.DataType, ...] = FLOATS) -> Refusal | None:
    dtype = element_type(found)
    if dtype is None:
        return found.refuse(f"the type is not known, and ONNX Runtime has a {op_type} only for some")
    return None if dtype in types else found.refuse(f"ONNX Runtime has no {op_type} for {dtype.numpy().name}")
