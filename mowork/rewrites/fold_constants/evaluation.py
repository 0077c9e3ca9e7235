"""Ask onnx how large a node's results will be, and ONNX Runtime what they are."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import onnx
import onnx_ir as ir

from mowork.graph import PLAIN_TYPES, Snapshot, frozen, name, shared
from mowork.graph.protos import SMALL_BYTES
from mowork.graph.weights import empty_weight
from mowork.runtime import Session

Tensors = Mapping[ir.Value, ir.TensorProtocol]
_ROWS_IN_CACHE = 64
_PADDING = 16


@dataclass(frozen=True)
class Kind:
    """A tensor's type and shape. The shape is None until it is known."""

    dtype: ir.DataType
    shape: tuple[int, ...] | None

    @property
    def nbytes(self) -> int:
        return int(prod(self.shape or ()) * self.dtype.itemsize)

    def proto(self) -> onnx.TypeProto:
        return onnx.helper.make_tensor_type_proto(self.dtype, self.shape)


def predict(
    model: Snapshot, node: ir.Node, kinds: Mapping[ir.Value, Kind], known: Tensors
) -> dict[ir.Value, Kind] | None:
    """The kinds of the node's results; None if the node is invalid, or a result is no plain tensor."""
    if (schema := model.schema(node)) is None:
        return None
    inputs = [value for value in node.inputs if value is not None]
    data = {
        name(value): onnx.numpy_helper.from_array(known[value].numpy())
        for value in inputs
        if value in known and kinds[value].nbytes <= SMALL_BYTES
    }
    try:
        types = onnx.shape_inference.infer_node_outputs(
            schema,
            ir.serde.serialize_node(node),
            {name(value): kinds[value].proto() for value in inputs},
            data,
            opset_imports=[onnx.helper.make_opsetid("", model.opset(node))],
        )
    except Exception:  # Its errors share no base.
        return None
    results = {}
    for value in filter(name, node.outputs):
        tensor = types.get(name(value), onnx.TypeProto()).tensor_type
        if tensor.elem_type not in PLAIN_TYPES:
            return None
        sizes = tuple(size.dim_value if size.HasField("dim_value") else -1 for size in tensor.shape.dim)
        is_known = tensor.HasField("shape") and min(sizes, default=0) >= 0
        results[value] = Kind(ir.DataType(tensor.elem_type), sizes if is_known else None)
    return results


def program(
    model: Snapshot, nodes: Sequence[ir.Node], wanted: Sequence[ir.Value], kinds: Mapping[ir.Value, Kind]
) -> tuple[list[ir.Value], Callable[[], Callable[..., list[np.ndarray]]]]:
    """What `nodes` read from outside, and a function that opens them. They may lie in any body."""
    made = {value for node in nodes for value in node.outputs}
    sources = list(dict.fromkeys(v for node in nodes for v in node.inputs if v is not None and v not in made))
    proto = onnx.ModelProto(ir_version=8)
    proto.opset_import.add(version=model.opset() or model.opset(nodes[0]))
    proto.graph.name = "constants"
    for node in nodes:
        ir.serde.serialize_node_into(proto.graph.node.add(), node)
    for value in sources:
        proto.graph.input.add(name=name(value), type=kinds[value].proto())
    for value in wanted:
        proto.graph.output.add(name=name(value))

    def start() -> Callable[..., list[np.ndarray]]:
        session, names = Session(proto), [info.name for info in proto.graph.input]

        def run(*tensors: ir.TensorProtocol) -> list[np.ndarray]:
            feeds = {key: tensor.numpy() for key, tensor in zip(names, tensors, strict=True)}
            return session.run(feeds, {key for key, array in feeds.items() if shared.locate(array)})

        return run

    return sources, start


def transposed(matrix: ir.TensorProtocol) -> ir.LazyTensor:
    """Most of a transformer's weights fold this way. A session for each would take longer than the copy."""

    def compute() -> ir.Tensor:
        rows = matrix.numpy()
        height, width = rows.shape
        columns = empty_weight((width, height), rows.dtype)
        # Rows whose length is a multiple of 1024 push each other out of the cache, unless they are spaced apart.
        spaced = np.empty((min(height, _ROWS_IN_CACHE), width + _PADDING), rows.dtype)[:, :width]
        for start in range(0, height, _ROWS_IN_CACHE):
            part = spaced[: height - start]
            part[...] = rows[start : start + _ROWS_IN_CACHE]
            columns[:, start : start + _ROWS_IN_CACHE] = part.T
        return frozen(columns)

    return ir.LazyTensor(compute, matrix.dtype, ir.Shape(matrix.shape.numpy()[::-1]), cache=True)
