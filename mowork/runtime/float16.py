"""Make ONNX Runtime's CPU provider round and overflow as a float16 device does.

Left alone, it computes float16 operators in float32 and drops the Casts between them. It cannot drop them
across two Identity nodes, though it does across one.
"""

import onnx
import onnx_ir as ir

from mowork.graph import Snapshot, name, protos
from mowork.graph.traits import cached_per_snapshot, unusual_types

_NOT_TENSORS = ("Sequence", "Optional", "ZipMap", "If", "Loop")
"""Operators with these in their names may give what an Identity of an old opset does not take."""


@cached_per_snapshot
def float16_tensors(model: Snapshot) -> frozenset[str]:
    """The computed tensors that are float16, or may be: in a function, or after a custom operator."""
    if ir.DataType.FLOAT16 not in unusual_types(model):
        return frozenset()

    def may_be(node: ir.Node, value: ir.Value) -> bool:
        if (dtype := model.dtype(value)) is not None:
            return dtype == ir.DataType.FLOAT16
        is_call = node.op_identifier() in model.model.functions
        return not (is_call or any(word in node.op_type for word in _NOT_TENSORS) or _passes_on(node))

    return frozenset(
        name(value)
        for node in model.by_name.values()
        if node.op_type != "Constant" and model.opset(node)
        for value in node.outputs
        if value.name and may_be(node, value)
    )


def _passes_on(node: ir.Node) -> bool:
    return node.op_type in ("Identity", "Scan")


def force_rounding(proto: onnx.ModelProto, tensors: frozenset[str]) -> None:
    """Store each of `tensors` in its own type before anything reads it."""
    # Bodies first, since rebuilding a list copies the nodes in it.
    for nodes in reversed(protos.node_lists(proto)):
        rebuilt = []
        for node in nodes:
            rebuilt.append(node)
            for slot, key in enumerate(node.output):
                if key in tensors:
                    node.output[slot] = f"{key} unrounded"
                    rebuilt.append(onnx.helper.make_node("Identity", [node.output[slot]], [f"{key} rounded"]))
                    rebuilt.append(onnx.helper.make_node("Identity", [f"{key} rounded"], [key]))
        count = len(nodes)
        nodes.extend(rebuilt)
        del nodes[:count]
