from collections.abc import Hashable, Iterator

import numpy as np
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
"""To the bit. Min and Max do not, for NaN and for the sign of zero."""
_SMALL_BYTES = 256


@rewrite(
    purpose="cleanup", nothing="no two nodes in this model compute the same", example=EXAMPLE, simplifies=True
)
def merge_repeats(model: Snapshot) -> Iterator[Edit | Refusal]:
    """f(x) and f(x) again = f(x), computed once

    Valid, and exact, for standard operators with the same attributes, on the same tensors or on equal
    constants. Random operators differ each time, and so may those from other domains, so they stay.
    """
    seen = _Seen(model)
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
        attributes = frozenset(exact_attributes(node).items())
        key = node.op_type, frozenset(inputs) if commutes else tuple(inputs), given, attributes
        twins = (seen.twin((graph, key), node) for graph in enclosing(model.owners, node))
        twin = next(filter(None, twins), None)
        if twin is None or any(value.is_graph_output() for value in node.outputs):
            if twin is None or twin.graph is not node.graph:
                seen.add((node.graph, key), node)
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


class _Seen:
    """The nodes so far, by a key that leaves out the values of large constants."""

    def __init__(self, model: Snapshot) -> None:
        self._model = model
        self._unread: dict[Hashable, list[ir.Node]] = {}
        self._by_start: dict[Hashable, list[ir.Node]] = {}

    def add(self, key: Hashable, node: ir.Node) -> None:
        self._unread.setdefault(key, []).append(node)

    def twin(self, key: Hashable, node: ir.Node) -> ir.Node | None:
        """The first under `key` whose large constants equal those of `node`."""
        if key not in self._unread:
            return None
        for other in self._unread[key]:
            self._by_start.setdefault((key, self._start(other)), []).append(other)
        self._unread[key].clear()
        alike = self._by_start.get((key, self._start(node)), ())
        return next((other for other in alike if self._have_equal_values(other, node)), None)

    def _large(self, node: ir.Node) -> list[np.ndarray]:
        tensors = (tensor for tensor in map(self._model.tensor, node.inputs) if tensor is not None)
        return [t.numpy() for t in tensors if t.nbytes > _SMALL_BYTES and t.dtype in PLAIN_TYPES]

    def _start(self, node: ir.Node) -> tuple[bytes, ...]:
        return tuple(array.flat[:16].tobytes() for array in self._large(node))

    def _have_equal_values(self, first: ir.Node, second: ir.Node) -> bool:
        pairs = zip(self._large(first), self._large(second), strict=True)
        return all(one is other or one.tobytes() == other.tobytes() for one, other in pairs)
