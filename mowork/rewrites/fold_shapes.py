from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine import Constant, Edit, Operation, Refusal, op, rewrite
from mowork.graph import Snapshot, is_op, reads
from mowork.graph.topology import enclosing, producers, take_upstream, walk
from mowork.graph.traits import MEASURING
from mowork.rewrites.targets import constant_target

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
fold_shapes (float[N, 6] x) => (float[N, 2, 3] y) <int64 first = {0}, int64[1] axes = {0}, int64[2] rest = {2, 3}> {
    sizes = Shape(x)
    batch = Gather(sizes, first)
    listed = Unsqueeze(batch, axes)
    target = Concat<axis = 0>(listed, rest)
    y = Reshape(x, target)
}"""

_Replacement = tuple[Any, str]
"""An expression, and the note that explains it."""


@rewrite(
    purpose="cleanup",
    nothing="this model computes no size needlessly",
    example=EXAMPLE,
    repeat=True,
    simplifies=True,
)
def fold_shapes(model: Snapshot) -> Iterator[Edit | Refusal]:
    """Reshape(x, [Shape(x)[0], 2, 3]) = Reshape(x, [−1, 2, 3]), and each size is worked out once

    Sizes are followed through the graph as formulas, such as batch × sequence. One that comes out as a
    number is stored, and one that an earlier tensor holds is taken from there. Valid, and exact, as long as
    input axes that have the same name are equally long.
    """
    if not model.nodes(*MEASURING):
        return
    nodes = list(walk(model.graph))
    earlier = _EarlierSizes(model)
    plans = {node: plan for node in nodes if (plan := earlier.replacement(node) or _target(model, node))}
    # Only what an output still needs is replaced. The rest goes with its last reader.
    needed = {value for graph in model.graphs for value in graph.outputs}
    chosen, unneeded = [], set()
    for node in reversed(nodes):
        if needed.isdisjoint(node.outputs):
            unneeded.add(node)
        elif node in plans:
            chosen.append(node)
            new = plans[node][0]
            given = new.inputs if isinstance(new, Operation) else [new]
            needed.update(value for value in given if isinstance(value, ir.Value))
        else:
            needed.update(reads(node))
    for node in reversed(chosen):
        expression, note = plans[node]
        yield Edit(take_upstream(node, unneeded), expression, note=note)


class _EarlierSizes:
    """The integer tensors seen so far, by the formulas that they hold."""

    def __init__(self, model: Snapshot) -> None:
        self._model = model
        self._equal: dict[object, ir.Value] = {}
        self._lists: dict[object, list[tuple[ir.Value, list[Any]]]] = {}
        """For each graph, type and formula, the lists of sizes that hold it."""

    def replacement(self, node: ir.Node) -> _Replacement | None:
        model, value = self._model, next(iter(node.outputs), None)
        if value is None or is_op(node, "Constant") or (array := model.symbolic.values(value)) is None:
            return None
        sizes, dtype = list(array.flat), model.dtype(value)
        is_stored = all(model.tensor(source) is not None for source in node.inputs if source)
        if None in sizes or dtype is None or is_stored:
            return None
        if all(isinstance(size, int) for size in sizes):
            return Constant(array.astype(dtype.numpy())), f"it is always {array.tolist()}"
        if value.is_graph_output():
            return None
        key, scopes = (dtype, array.shape, *sizes), enclosing(model.owners, node)
        if equal := next(filter(None, (self._equal.get((graph, key)) for graph in scopes)), None):
            return equal, f"{equal.name} holds the same sizes, {array.tolist()}"
        self._equal[node.graph, key] = value
        lists = [found for graph in scopes[::-1] for found in self._lists.get((graph, dtype, sizes[0]), ())]
        for source, held in lists:
            if set(sizes) <= set(held):
                if source in node.inputs or not producers(node.inputs) or is_op(node, "Shape"):
                    break
                indices = np.array([held.index(size) for size in sizes], np.int64).reshape(array.shape)
                return op("Gather", source, indices), f"{source.name} holds these sizes, {array.tolist()}"
        for size in dict.fromkeys(sizes) if array.ndim == 1 else ():
            self._lists.setdefault((node.graph, dtype, size), []).append((value, sizes))
        return None


def _target(model: Snapshot, node: ir.Node) -> _Replacement | None:
    """A Reshape or Expand with a constant in place of its computed target."""
    if (
        not is_op(node, "Reshape", "Expand")
        or len(node.inputs) != 2
        or model.tensor(node.inputs[1]) is not None
    ):
        return None
    x, shapes = node.inputs[0], model.symbolic
    source, result, given = shapes.shape(x), shapes.shape(node.outputs[0]), shapes.values(node.inputs[1])
    if result is None or not producers(node.inputs[1:]):
        return None
    if node.op_type == "Reshape":
        target = constant_target(source, result, may_mix=given is not None and -1 in list(given.flat))
    else:
        pairs = zip_longest(result[::-1], (source or ())[::-1])
        sizes = [1 if new == old else new for new, old in pairs][::-1]
        target = np.array(sizes, np.int64) if all(isinstance(size, int) for size in sizes) else None
    if target is None:
        return None
    return op(node.op_type, x, target), f"the target {target.tolist()} gives the same shape, {list(result)}"
