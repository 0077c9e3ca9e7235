"""Merge repeated computations of a tensor's sizes, which exporters emit for each Reshape."""

from collections.abc import Container, Iterator

import onnx_ir as ir

from mowork.engine import Edit
from mowork.graph import Snapshot, has_references

_SIZE_OPS = ("Gather", "Slice", "Unsqueeze", "Squeeze", "Concat", "Cast", "Add", "Sub", "Mul", "Div")
_MOST_BYTES = 64


def repeated_sizes(model: Snapshot, live: Container[ir.Node]) -> Iterator[Edit]:
    by_key: dict[object, ir.Value] = {}
    first_equal: dict[ir.Value, ir.Value] = {}
    """For each tensor computed from sizes and small constants, the first one that is computed alike."""
    sizes: set[ir.Value | None] = set()

    def identify(value: ir.Value | None) -> object:
        tensor = None if value is None or value in first_equal else model.tensor(value)
        if tensor is not None and tensor.dtype.is_integer() and tensor.nbytes <= _MOST_BYTES:
            return tensor.dtype, tensor.shape.numpy(), tensor.tobytes()
        return () if value is None else first_equal.get(value)

    for node in model.nodes("Shape", *_SIZE_OPS) if model.nodes("Shape") else ():
        inputs = node.inputs if node.op_type == "Shape" else tuple(map(identify, node.inputs))
        if node not in live or None in inputs or has_references(node):
            continue
        settings = sorted((key, str(attribute.value)) for key, attribute in node.attributes.items())
        result = node.outputs[0]
        first_equal[result] = by_key.setdefault((node.graph, node.op_type, *settings, tuple(inputs)), result)
        if node.op_type == "Shape" or not sizes.isdisjoint(node.inputs):
            sizes.add(result)
            if first_equal[result] is not result and not result.is_graph_output():
                yield Edit(node, first_equal[result], note=f"{first_equal[result].name} holds the same sizes")
