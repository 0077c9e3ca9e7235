"""Update a model's shape annotations after an input has changed its shape."""

from collections.abc import Container, Iterable, Mapping

import onnx_ir as ir

from mowork.graph import Snapshot, bodies, is_op, reachable
from mowork.graph.names import defined
from mowork.graph.protos import declared_shape
from mowork.graph.topology import walk
from mowork.shapes import Shape


def refresh_shapes(model: Snapshot, inputs: Iterable[ir.Value], unchanged: Container[ir.Value]) -> None:
    """Forget the sizes from `inputs` down to the `unchanged` tensors, and infer those of the outputs anew."""

    def readers(values: Iterable[ir.Value]) -> list[ir.Node]:
        return model.readers(*(value for value in values if value not in unchanged))

    nodes = list(reachable(readers(inputs), lambda node: readers(node.outputs)))
    for node in walk(nodes):
        _forget_inner_sizes(node)
    changed = [value for node in nodes for value in node.outputs if value not in unchanged]
    for value in changed:
        if not value.is_graph_output():
            value.shape = None
    for value in changed:
        if value.shape is not None:
            value.shape = _restated(value.shape, model.shape(value))


def rename_sizes(model: Snapshot, renamed: Mapping[str, int | str | None]) -> None:
    """After the inputs' named sizes have become these, state the outputs' free sizes anew."""
    for value in model.graph.outputs:
        if value.shape is None or value.is_graph_input():
            continue
        shape, certain = value.shape.copy(), model.symbolic.stated(value)
        for axis, stated in enumerate(declared_shape(value) or ()):
            known = certain[axis] if certain is not None and len(certain) == len(shape) else None
            if isinstance(known, int) or stated in renamed:
                shape[axis] = known if isinstance(known, int) else renamed[str(stated)]
        value.shape = shape


def _forget_inner_sizes(node: ir.Node) -> None:
    """ONNX Runtime needs the ranks of a body's interface, and the shapes of a Loop's counter and condition."""
    for body in bodies(node):
        controls = [*body.inputs[:2], *body.outputs[:1]] if is_op(node, "Loop") else []
        for value in defined(body):
            if value.shape is not None and not value.is_initializer() and value not in controls:
                at_edge = value.is_graph_input() or value.is_graph_output()
                value.shape = ir.Shape([None] * len(value.shape)) if at_edge else None


def _restated(stated: ir.Shape, inferred: Shape | None) -> ir.Shape:
    if inferred is not None and len(inferred) != len(stated):
        return ir.Shape(inferred)
    sizes = zip(stated, inferred or [None] * len(stated), strict=True)
    denotations = [stated.get_denotation(axis) for axis in range(len(stated))]
    return ir.Shape([new if isinstance(old, int) else old for old, new in sizes], denotations=denotations)
