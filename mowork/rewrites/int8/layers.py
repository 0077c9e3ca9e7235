"""Which nodes ONNX Runtime can run in int8, and which of them go together."""

import onnx_ir as ir

from mowork.engine import Edit, Refusal
from mowork.engine.edit import Offer
from mowork.graph import Snapshot, is_op
from mowork.rewrites.batchnorm import folded_norm
from mowork.rewrites.narrowing.layers import Layer, stored, working_nodes
from mowork.rewrites.reasons import only_reader, setting, why_variable

PRODUCTS = ("MatMul", "Gemm")
_JOINING = ("Add", "Concat", "AveragePool", "MaxPool")
"""These have no weights, and are worth quantising only to keep a stretch of Convs in int8."""
_FEWEST_IN_TABLE = 1024
_PER_CHANNEL = 13
NEWER_OPSET = Offer("opset", {"version": _PER_CHANNEL})


def find_layers(model: Snapshot) -> tuple[list[Layer], list[Refusal]]:
    layers, refusals = [], []
    fixed: set[ir.Value | None] = set()
    for node in working_nodes(model):
        if model.dtype(node.outputs[0]) != ir.DataType.FLOAT:
            continue
        joins = is_op(node, *_JOINING) and len(node.outputs) == 1 and fixed.issuperset(node.inputs)
        if is_op(node, "Conv", "ConvTranspose", *PRODUCTS) and (reason := _obstacle(model, node)):
            if not is_op(node, *PRODUCTS) or not _is_computed_from_inputs(model, node.inputs[1]):
                is_too_old = node.op_type == "Conv" and model.opset() < _PER_CHANNEL
                refusals.append(Refusal(node, reason, offer=NEWER_OPSET if is_too_old else None))
        elif joins or is_op(node, "Conv"):
            layers.append(Layer(_with_followers(model, node)))
            fixed.update(layers[-1].results)
        elif is_op(node, *PRODUCTS) or _is_embedding(model, node):
            layers.append(Layer([node]))
    return layers, refusals


def _obstacle(model: Snapshot, node: ir.Node) -> str:
    if node.op_type == "ConvTranspose":
        return "ONNX Runtime has no int8 ConvTranspose for the CPU"
    if node.op_type == "Conv" and model.opset() < _PER_CHANNEL:
        needs = f"a scale for each channel needs opset {_PER_CHANNEL}"
        return f"{needs}, and the model has {model.opset()}. Switch on {NEWER_OPSET}"
    needed = zip(("weight", "bias") if node.op_type == "Conv" else ("weight",), node.inputs[1:], strict=False)
    for role, value in needed:
        if value is not None and stored(model, value) is None:
            return f"its {role} is {why_variable(model, value)}"
    weight = model.tensor(stored(model, node.inputs[1]))
    if weight is None or not weight.size or (node.op_type != "Conv" and weight.shape.rank() != 2):
        return "its weight is empty, or no matrix"
    return ""


def _is_computed_from_inputs(model: Snapshot, value: ir.Value | None) -> bool:
    """As in attention, whose products have no weight to shrink and need no refusal."""
    node = None if value is None else value.producer()
    if node is None:
        return value is not None and not value.is_initializer()
    return any(source is not None and stored(model, source) is None for source in node.inputs)


def _is_embedding(model: Snapshot, node: ir.Node) -> bool:
    table = model.tensor(stored(model, node.inputs[0])) if is_op(node, "Gather") else None
    return (
        table is not None
        and table.shape.rank() == 2
        and table.size >= _FEWEST_IN_TABLE
        and setting(node, "axis", 0) == 0
    )


def _with_followers(model: Snapshot, head: ir.Node) -> list[ir.Node]:
    """A BatchNormalization is folded in. Quantising after a Relu or Clip spends no steps on what it drops."""
    nodes = [head]
    if (norm := only_reader(head, "BatchNormalization")) and isinstance(folded_norm(model, norm), Edit):
        nodes.append(norm)
    clamp = only_reader(nodes[-1], "Relu", "Clip") if is_op(head, "Conv", "Add") else None
    if clamp and all(bound is None or model.tensor(bound) is not None for bound in clamp.inputs[1:]):
        nodes.append(clamp)
    return nodes
