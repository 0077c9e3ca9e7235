"""Keep the shapes that a model states true after an input has changed its shape."""

from collections.abc import Container, Iterable

import onnx_ir as ir

from mowork.graph import Snapshot
from mowork.graph.names import defined
from mowork.graph.topology import bodies, walk


def refresh_shapes(model: Snapshot, inputs: Iterable[ir.Value], unchanged: Container[ir.Value]) -> None:
    """Forget the sizes from `inputs` down to the `unchanged` tensors, and infer those of the outputs anew."""
    reached: set[ir.Node] = set()
    outputs, waiting = [], list(inputs)
    while waiting:
        for node in map(model.outermost, waiting.pop().consumers()):
            if node in reached:
                continue
            reached.add(node)
            changed = [value for value in node.outputs if value not in unchanged]
            waiting += changed
            outputs += [value for value in changed if value.is_graph_output()]
            inner = [value for member in walk([node]) for body in bodies(member) for value in defined(body)]
            for value in (*changed, *inner):
                if not value.is_initializer() and not (
                    value.is_graph_output() and value.graph is model.graph
                ):
                    value.shape = None
    for value in outputs:
        if value.shape is not None:
            value.shape = _restated(value.shape, model.shape(value))


def _restated(stated: ir.Shape, inferred: tuple[int | str | None, ...] | None) -> ir.Shape:
    if inferred is not None and len(inferred) != len(stated):
        return ir.Shape(inferred)
    sizes = zip(stated, inferred or [None] * len(stated), strict=True)
    return ir.Shape([new if isinstance(old, int) else old for old, new in sizes])
