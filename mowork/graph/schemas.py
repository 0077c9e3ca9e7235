"""What ONNX defines for an operator."""

from functools import lru_cache

import onnx

NEWEST_OPSET = onnx.defs.onnx_opset_version()


@lru_cache(1024)
def find_schema(op_type: str, opset: int = NEWEST_OPSET, domain: str = "") -> onnx.defs.OpSchema | None:
    """None if that opset of the domain has no such operator."""
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError, UnicodeDecodeError):  # A damaged name may not be text.
        return None


def standard_operators() -> list[str]:
    return sorted(schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain)
