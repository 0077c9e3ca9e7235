from collections.abc import Hashable, Iterator

import onnx_ir as ir

from mowork.engine import Edit, Refusal, rewrite
from mowork.graph import PLAIN_TYPES, Snapshot, bodies, has_references, is_op
from mowork.graph.topology import enclosing, walk
from mowork.graph.traits import draws_randomly, exact_attributes

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
merge_repeats (float[N, 4] x) => (float[N, 4] y) {
    gate = Sigmoid(x)
    again = Sigmoid(x)
    gated = Mul(x, gate)
    y = Add(gated, again)
}"""

_COMMUTING = ("Add", "Mul", "And", "Or", "Xor", "Equal")
_SMALL_BYTES = 256


@rewrite(
    purpose="cleanup", nothing="no two nodes in this model compute the same", example=EXAMPLE, simplifies=True
)
def merge_repeats(model: Snapshot) -> Iterator[Edit | Refusal]:
    """f(x) and f(x) again = f(x), computed once

    Valid, and exact, for standard operators with the same attributes, on the same tensors or on equal
    constants. Random operators differ each time, and so may those from other domains, so they stay.
    """
    seen: dict[Hashable, list[ir.Node]] = {}
    first: dict[ir.Value, ir.Value] = {}
    """For each repeated tensor, the one that takes its place."""
    roots = [model.graph, *model.model.functions.values()]
    for node in (node for root in roots for node in walk(root)):
        if node.domain or is_op(node, "Constant") or bodies(node) or has_references(node):
            continue
        if draws_randomly(model, node) or is_op(node, "Dropout"):
            continue
        inputs = [_identify(model, first.get(value, value) if value else None) for value in node.inputs]
        commutes = node.op_type in _COMMUTING and not node.attributes and len(set(inputs)) == len(inputs)
        given = tuple(bool(value.name) for value in node.outputs)
        key = node.op_type, frozenset(inputs) if commutes else tuple(inputs), given
        alike = (other for graph in enclosing(model.owners, node) for other in seen.get((graph, key), ()))
        twin = next((other for other in alike if _are_alike(model, other, node)), None)
        if twin is None or any(value.is_graph_output() for value in node.outputs):
            seen.setdefault((node.graph, key), []).append(node)
            continue
        moves = {old: new for old, new in zip(node.outputs, twin.outputs, strict=True) if old.name}
        first |= moves
        yield Edit(node, moves, note=f"{twin.name} computes the same")


def _identify(model: Snapshot, value: ir.Value | None) -> Hashable:
    """A large constant goes by its type and shape here. It is read only if all else agrees."""
    tensor = model.tensor(value)
    if tensor is None or tensor.dtype not in PLAIN_TYPES:
        return value
    return tensor.dtype, tensor.shape.numpy(), tensor.tobytes() if tensor.nbytes <= _SMALL_BYTES else None


def _are_alike(model: Snapshot, first: ir.Node, second: ir.Node) -> bool:
    return exact_attributes(first) == exact_attributes(second) and all(
        old is new or _have_equal_values(old, new)
        for old, new in zip(_large(model, first), _large(model, second), strict=True)
    )


def _large(model: Snapshot, node: ir.Node) -> list[ir.TensorProtocol]:
    tensors = (tensor for tensor in map(model.tensor, node.inputs) if tensor is not None)
    return [tensor for tensor in tensors if tensor.nbytes > _SMALL_BYTES and tensor.dtype in PLAIN_TYPES]


def _have_equal_values(first: ir.TensorProtocol, second: ir.TensorProtocol) -> bool:
    one, other = first.numpy(), second.numpy()
    return one.flat[:16].tobytes() == other.flat[:16].tobytes() and one.tobytes() == other.tobytes()
