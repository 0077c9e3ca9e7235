"""Keep the shapes that a model states true after an input has changed its shape."""

from collections.abc import Container, Iterable

import onnx_ir as ir

from mowork.graph import Snapshot
from mowork.graph.names import defined
from mowork.graph.snapshot import is_op
from mowork.graph.topology import bodies, walk


def refresh_shapes(model: Snapshot, inputs: Iterable[ir.Value], unchanged: Container[ir.Value]) -> None:
    """Forget the sizes from `inputs` down to the `unchanged` tensors, and infer those of the outputs anew."""
    reached: set[ir.Node] = set()
    outputs, waiting = [], [value for value in inputs if value not in unchanged]
    while waiting:
        for node in map(model.outermost, waiting.pop().consumers()):
            if node in reached:
                continue
            reached.add(node)
            changed = [value for value in node.outputs if value not in unchanged]
            waiting += changed
            outputs += [value for value in changed if value.is_graph_output()]
            for value in changed:
                value.shape = value.shape if value.is_graph_output() else None
            for member in walk([node]):
                _forget_inner_sizes(member)
    for value in outputs:
        if value.shape is not None:
            value.shape = _restated(value.shape, model.shape(value))


def _forget_inner_sizes(node: ir.Node) -> None:
    """ONNX Runtime needs the ranks at a body's edge, and the whole shapes of a Loop's counter and condition."""
    for body in bodies(node):
        controls = [*body.inputs[:2], *body.outputs[:1]] if is_op(node, "Loop") else []
        for value in defined(body):
            if value.shape is not None and not value.is_initializer() and value not in controls:
                at_edge = value.is_graph_input() or value.is_graph_output()
                value.shape = ir.Shape([None] * len(value.shape)) if at_edge else None


def _restated(stated: ir.Shape, inferred: tuple[int | str | None, ...] | None) -> ir.Shape:
    if inferred is not None and len(inferred) != len(stated):
        return ir.Shape(inferred)
    sizes = zip(stated, inferred or [None] * len(stated), strict=True)
    return ir.Shape([new if isinstance(old, int) else old for old, new in sizes])
