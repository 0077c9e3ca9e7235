"""What ONNX says about an operator, and how a node's parts read as text."""

import re
from collections.abc import Container
from functools import lru_cache

import onnx
import onnx_ir as ir

from mowork.analysis.numeric.sample_shapes import SampleShapes
from mowork.draw.wording import dtype_text, shape_text, shorten, values_text
from mowork.graph import Snapshot
from mowork.graph.provenance import origin
from mowork.graph.stand_ins import container_text
from mowork.shapes import Shape, drop_placeholders

# The attributes that a box shows, each with the value for which it is left out.
_MAIN_ATTRIBUTES = {
    **dict.fromkeys(["strides", "dilations", "group", "alpha"], 1),
    **dict.fromkeys(["kernel_shape", "perm", "axis", "axes", "to", "mode", "min", "max", "equation"], None),
}
# Operators that read their data from one input. The others only say how: shapes, axes, indices, bounds.
_DATA_FIRST = re.compile(
    "Reshape|Expand|Tile|Squeeze|Unsqueeze|Slice|Split|Pad|Resize|Upsample|Gather.*|TopK|Reduce.*|Clip|CastLike"
    "|CumSum|Trilu|Compress|CenterCropPad|QuantizeLinear|DequantizeLinear"
)


def reads_as_data(node: ir.Node, value: ir.Value) -> bool:
    return not _DATA_FIRST.fullmatch(node.op_type) or value in node.inputs[:1]


def label(node: ir.Node) -> str:
    made = origin(node)
    return made.label if made and made.label else node.op_type


@lru_cache(maxsize=1024)
def _slot_names(found: onnx.defs.OpSchema | None, outputs: bool) -> list[str]:
    slots = (found.outputs if outputs else found.inputs) if found else []
    return [slot.name.removesuffix("_0") for slot in slots]


def slot(model: Snapshot, node: ir.Node, index: int, outputs: bool = False) -> str:
    """The operator's name for one of its inputs or outputs, such as W."""
    names = _slot_names(model.schema(node), outputs)
    return names[min(index, len(names) - 1)] if names else str(index)


def sample_shape(model: Snapshot, value: ir.Value, sampled: SampleShapes | None) -> tuple[int, ...] | None:
    return sampled.get(model, {}).get(value.name or "") if sampled else None


def type_text(
    model: Snapshot, value: ir.Value, longest_size: int = 200, sampled: SampleShapes | None = None
) -> str:
    """A size that is known only from the sample's run stands in brackets."""
    if text := container_text(value):
        return text
    return _type_text(
        model.dtype(value), model.shape(value), longest_size, sample_shape(model, value, sampled)
    )


@lru_cache(maxsize=4096)
def _type_text(
    dtype: ir.DataType | None, shape: Shape | None, longest_size: int, seen: tuple[int, ...] | None
) -> str:
    shape = shape and drop_placeholders(shape)
    if seen is not None:
        known = shape if shape and len(shape) == len(seen) else (None,) * len(seen)
        shape = tuple(
            f"[{length}]" if size is None else size for size, length in zip(known, seen, strict=True)
        )
    sizes = shape and [shorten(size, longest_size) if isinstance(size, str) else size for size in shape]
    return f"{dtype_text(dtype)} {shape_text(sizes)}".strip()


def type_label(model: Snapshot, value: ir.Value, sampled: SampleShapes | None = None) -> str:
    """Short enough for a box or an edge."""
    return shorten(type_text(model, value, 16, sampled), 48)


def few_values(tensor: ir.TensorProtocol, most: int, digits: int = 4) -> str | None:
    """The values of a tiny tensor. A larger one is never read."""
    return shorten(values_text(tensor.numpy(), digits), 400) if 0 < tensor.size <= most else None


def attribute_text(attribute: ir.Attr) -> str:
    value = attribute.value
    if attribute.is_ref():
        return f"the function's {attribute.ref_attr_name}"
    if attribute.type is ir.AttributeType.TENSOR:
        return few_values(value, 16) or f"{dtype_text(value.dtype)} {shape_text(value.shape.numpy())}"
    if attribute.name == "to" and value in list(ir.DataType):
        return dtype_text(ir.DataType(value))
    if attribute.type.name not in ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS"):
        return attribute.type.name.lower().replace("_", " ")
    values = value if isinstance(value, list | tuple) else [value]
    # Long lists and strings are weights in all but name: tree ensembles, vocabularies.
    more = f", … ({len(values):,} values)" if len(values) > 24 else ""
    return ", ".join(map(_item_text, values[:24])) + more


def _item_text(item: object) -> str:
    if isinstance(item, float):
        return f"{item:.7g}"
    return shorten(str(item[:300] if isinstance(item, bytes) else item), 200)


def main_attributes(node: ir.Node, without: Container[str]) -> str:
    """In one line: "strides 2×2 · group 32"."""
    texts = []
    for key, attribute in node.attributes.items():
        values = attribute.value if isinstance(attribute.value, list | tuple) else [attribute.value]
        is_wanted = key in _MAIN_ATTRIBUTES and key not in without
        if not is_wanted or all(value == _MAIN_ATTRIBUTES[key] for value in values):
            continue
        if key == "kernel_shape" and "Conv" in node.op_type:  # The weight's shape says it.
            continue
        between = "×" if key in ("kernel_shape", "strides", "dilations") else ","
        texts.append(f"{key.removesuffix('_shape')} {attribute_text(attribute).replace(', ', between)}")
    return " · ".join(texts)
