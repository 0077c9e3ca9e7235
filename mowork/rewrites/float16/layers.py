"""Which nodes can compute in float16, and which of them go together."""

import onnx_ir as ir

from mowork.graph import Snapshot, is_op
from mowork.graph.topology import producers
from mowork.graph.traits import PICKING
from mowork.rewrites.narrowing.layers import Layer, stored, working_nodes

MOVING = (*PICKING, "Relu", "Neg")
"""Their values are their first input's, so they lose nothing and belong to the layer before."""
WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN")
_ELEMENTWISE = "Add Sub Mul Div Pow Sum Mean Min Max Clip Where Abs Sqrt Reciprocal Exp Log Erf Sin Cos"
_ACTIVATIONS = (
    "Sigmoid Tanh LeakyRelu PRelu Elu Selu Gelu HardSigmoid HardSwish Softplus Mish Softmax LogSoftmax"
)
_POOLS = "AveragePool GlobalAveragePool ReduceMean ReduceSum ReduceMax ReduceMin ReduceL2"
_NORMS = "BatchNormalization InstanceNormalization LayerNormalization LpNormalization LRN"
_COMPUTING = (*WEIGHTED, *f"{_ELEMENTWISE} {_ACTIVATIONS} {_POOLS} {_NORMS} Concat Pad Resize".split())


def find_layers(model: Snapshot) -> list[Layer]:
    members: dict[ir.Node, list[ir.Node]] = {}
    groups = []
    working = dict.fromkeys(working_nodes(model))
    for node in working:
        if not is_convertible(model, node) or _is_quantised(node):
            continue
        source = node.inputs[0]
        before = source and source.producer()
        # A Gather by computed indices, as after a TopK, may lie far from the layer that it reads.
        if (
            node.op_type in MOVING
            and before in members
            and working.keys().isdisjoint(producers(node.inputs[1:]))
        ):
            members[node] = members[before]
        elif node.op_type not in MOVING or stored(model, source):
            groups.append(members.setdefault(node, []))
        else:
            continue
        members[node].append(node)
    return [Layer(nodes) for nodes in groups]


def is_convertible(model: Snapshot, node: ir.Node) -> bool:
    schema = model.schema(node) if is_op(node, *MOVING, *_COMPUTING) else None
    if schema is None or "tensor(float16)" not in schema.outputs[0].types:
        return False
    is_alike = len(node.outputs) == 1 or node.op_type in ("Split", "LSTM", "GRU", "RNN")
    made = [value for value in node.outputs if value.name]
    return is_alike and bool(made) and all(model.dtype(value) == ir.DataType.FLOAT for value in made)


def operands(model: Snapshot, node: ir.Node) -> dict[int, ir.Value]:
    """By slot, the inputs that become float16. Those of another type, and Resize's scales, stay."""
    schema = model.schema(node)
    assert schema is not None
    found = {}
    for slot, value in enumerate(node.inputs[:1] if node.op_type == "Resize" else node.inputs):
        formal = schema.inputs[min(slot, len(schema.inputs) - 1)]
        if value is not None and (
            formal.type_str == schema.outputs[0].type_str
            or ("tensor(float16)" in formal.types and model.dtype(value) == ir.DataType.FLOAT)
        ):
            found[slot] = value
    return found


def _is_quantised(node: ir.Node) -> bool:
    """A Cast in the midst of an int8 layer would keep a runtime from using its int8 kernel."""
    before = producers(node.inputs)
    before += producers(cast.inputs[0] for cast in before if is_op(cast, "Cast"))
    after = [reader for value in node.outputs for reader in value.consumers()]
    sources = ("DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "ConvInteger")
    return any(is_op(n, *sources) for n in before) or any(is_op(n, "QuantizeLinear") for n in after)
