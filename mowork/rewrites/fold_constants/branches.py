"""An If whose condition is known is the branch that it takes."""

from collections.abc import Callable, Iterator

import numpy as np
import onnx_ir as ir

from mowork.engine.edit import Edit, Inlined
from mowork.graph import Snapshot, has_references
from mowork.graph.topology import walk


def taken_branches(model: Snapshot, known: Callable[[ir.Value], np.ndarray | None]) -> Iterator[Edit]:
    """Only the outermost, since an If inside moves with its branch."""
    inside: set[ir.Node] = set()
    for node in model.nodes("If"):
        if node in inside or has_references(node) or not node.inputs or node.inputs[0] is None:
            continue
        condition = known(node.inputs[0])
        if condition is None or condition.size != 1:
            continue
        key = "then_branch" if condition.item() else "else_branch"
        branch = node.attributes.get_graph(key)
        if branch is None or len(branch.outputs) != len(node.outputs):
            continue
        # A function has no initializers, and in IR 3 each would have to become an input.
        if branch.initializers and (model.function_of(node) or model.model.ir_version < 4):
            continue
        members = list(walk([node]))[::-1]
        inside.update(members)
        results = {value: Inlined(branch, index) for index, value in enumerate(node.outputs) if value.name}
        yield Edit(members, results, note=f"it always takes its {key}")
