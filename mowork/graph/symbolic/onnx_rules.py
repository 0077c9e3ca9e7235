"""ONNX's own inference for one node, with formulas passed through it by name."""

from collections.abc import Callable

import numpy as np
import onnx
import onnx_ir as ir

from mowork.graph.symbolic.operands import Operands
from mowork.graph.symbolic.shape_rules import Partial

Constants = Callable[[ir.Value | None], np.ndarray | None]
# Their rules in ONNX give sizes that runtimes do not, or rest on a body's annotations.
_UNRELIABLE = (
    "Loop",
    "Scan",
    "SequenceMap",
    "STFT",
    "DFT",
    "MaxUnpool",
    "Squeeze",
    "Slice",
    "Range",
    "Attention",
)


def rounds_unreliably(node: ir.Node, constant: Constants) -> bool:
    """Whether runtimes may give the node's output other lengths than ONNX's inference does."""
    setting = {key: attribute.value for key, attribute in node.attributes.items()}.get
    if node.op_type in ("MaxPool", "AveragePool", "LpPool"):
        padded_apart = setting("auto_pad", "NOTSET") != "NOTSET" and "dilations" in node.attributes
        return padded_apart or setting("ceil_mode", 0) != 0
    if node.op_type == "ConvTranspose":
        return setting("auto_pad", "NOTSET") not in ("NOTSET", "VALID")
    if node.op_type in ("Resize", "Upsample", "Range"):  # Sizes from floats depend on how they are rounded.
        numbers = [setting("scales"), *map(constant, node.inputs[node.op_type != "Range" :])]
        fractions = any(n is not None and np.any(np.mod(n, 0.5)) for n in numbers)
        return fractions or setting("keep_aspect_ratio_policy", "stretch") != "stretch"
    return False


def infer_node(
    x: Operands, schema: onnx.defs.OpSchema, dtypes: list[ir.DataType | None], constant: Constants
) -> list[Partial | None]:
    """A shape for each output. `constant` gives the small constants."""
    node = x.node
    if node.op_type in _UNRELIABLE:
        return []
    formulas = {
        size: f"size {id(size)}" for shape in x.shapes for size in shape or () if not isinstance(size, int)
    }
    types, data = {}, {}
    for value, dtype, shape, array in zip(node.inputs, dtypes, x.shapes, x.arrays, strict=True):
        if value is None or not value.name:
            continue
        if dtype is None:
            return []
        sizes = None if shape is None else [n if isinstance(n, int) else formulas[n] for n in shape]
        types[value.name] = onnx.helper.make_tensor_type_proto(dtype, sizes)
        is_known = array is not None and all(isinstance(item, int) for item in array.flat)
        known = array.astype(dtype.numpy()) if array is not None and is_known else constant(value)
        if known is not None:
            data[value.name] = onnx.numpy_helper.from_array(known)
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, ir.serde.serialize_node(node), types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError):
        return []
    by_name = {key: size for size, key in formulas.items()}
    is_sure = not rounds_unreliably(node, constant)
    kept = 0 if node.op_type in ("Resize", "Upsample") else 2  # The batch and the channels.

    def read(tensor: onnx.TypeProto.Tensor) -> Partial | None:
        sizes = [
            d.dim_value if d.HasField("dim_value") else by_name.get(d.dim_param) for d in tensor.shape.dim
        ]
        sure = [size if is_sure or axis < kept else None for axis, size in enumerate(sizes)]
        return sure if tensor.HasField("shape") else None

    return [read(found[value.name].tensor_type) if value.name in found else None for value in node.outputs]
