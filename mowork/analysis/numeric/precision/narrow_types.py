"""Where a model computes in float16, in int8 or the like, and which of its nodes only convert."""

import onnx_ir as ir

from mowork.analysis.numeric.trace import Trace
from mowork.engine.commit import Commit
from mowork.graph import Snapshot, is_op, name
from mowork.graph.topology import downstream
from mowork.graph.traits import cached_per_snapshot, unusual_types

QUANTISED = "quantised integers"
_QUANTISING = (
    "Quant",
    "Dequant",
    "QLinear",
    "Integer",
    "QGemm",
    "QAttention",
    "QEmbed",
    "QMoE",
    "NBits",
    "Bnb4",
)
"""One of these is in the name of each operator, ONNX's or ONNX Runtime's, that works on scaled integers."""


def is_quantised(node: ir.Node) -> bool:
    return any(word in node.op_type for word in _QUANTISING)


def is_narrow(dtype: ir.DataType | None) -> bool:
    return dtype is not None and dtype.is_floating_point() and dtype.itemsize < 4


def formats(model: Snapshot, node: ir.Node) -> set[str]:
    """The narrow types that the node computes in or takes its weights in, its bodies included."""
    found = set()
    for member in model.nested(node):
        if is_quantised(member):
            found.add(QUANTISED)
        elif unusual_types(model):
            weights = [value for value in member.inputs if value and model.weight(value) is not None]
            types = map(model.dtype, [*member.outputs, *weights])
            found.update(dtype.numpy().name for dtype in types if dtype and is_narrow(dtype))
    return found


@cached_per_snapshot
def quantised_operators(model: Snapshot) -> frozenset[str]:
    return frozenset(filter(None, (node.op_type for node in model.by_name.values() if is_quantised(node))))


def deployed(trace: Trace) -> Trace:
    """Only the optimiser turns quantisers around a float operator into the integer kernel that users get."""
    return trace.optimised if quantised_operators(trace.model) and not trace.runtime.optimize else trace


def is_lossy(commit: Commit) -> bool:
    """An edit must say so. A model from elsewhere is, if it is narrow in another way than the first."""
    if commit.lossy or commit.is_recorded:
        return commit.lossy
    before, after = commit.before, commit.after
    if not any(unusual_types(model) or quantised_operators(model) for model in (before, after)):
        return False
    (stored, computed), (stored_after, computed_after) = map(_narrowness, (before, after))
    # An optimiser may widen stored weights, which loses nothing.
    return bool(stored_after - stored - computed or computed != computed_after)


@cached_per_snapshot
def _narrowness(model: Snapshot) -> tuple[frozenset[object], frozenset[object]]:
    """How its weights are narrow, and how its activations are: types, operators and scales."""
    varying = set(downstream(model.graph, map(name, model.inputs)))
    stored, computed = set[object](), set[object]()
    for node in model.graph:
        kinds = formats(model, node)
        if varying.isdisjoint(map(name, node.outputs)):
            stored |= kinds
            continue
        computed |= kinds
        if is_quantised(node):
            scale = model.weight(node.inputs[1]) if node.op_type == "QuantizeLinear" else None
            computed.add(node.op_type if scale is None else scale.tobytes())
    return frozenset(stored), frozenset(computed)


def is_conversion(model: Snapshot, node: ir.Node | None) -> bool:
    """Whether its result stands for the same real numbers as its first input."""
    if node is None or node.op_type in ("QuantizeLinear", "DequantizeLinear"):
        return node is not None
    if not is_op(node, "Cast") or node.inputs[0] is None:
        return False
    return all(
        (t := model.dtype(v)) is None or t.is_floating_point() for v in (node.inputs[0], *node.outputs)
    )


def unconverted(model: Snapshot, value: ir.Value) -> ir.Value:
    """The tensor as it was computed, before any Cast or quantiser."""
    while is_conversion(model, node := value.producer()) and node and node.inputs[0]:
        value = node.inputs[0]
    return value


def forms(model: Snapshot, value: ir.Value) -> list[ir.Value]:
    """The tensor and all that it is converted to."""
    found = [value]
    for form in found:
        readers = [use.node for use in form.uses() if use.idx == 0 and use.node.graph is model.graph]
        found += [node.outputs[0] for node in readers if is_conversion(model, node)]
    return found


def stored(model: Snapshot, value: ir.Value) -> ir.Value:
    """A quantised layer's result only exists after its quantiser, since the runtime fuses the two."""
    maker = value.producer()
    while is_op(maker, "Relu", "Clip") and maker and maker.inputs[0] and not _reads_quantised(maker):
        maker = maker.inputs[0].producer()
    if maker is None or not (is_quantised(maker) or _reads_quantised(maker) or _is_read_by(value, "Dequ")):
        return value
    while not value.is_graph_output() and _is_read_by(value, "QuantizeLinear", "DequantizeLinear"):
        value = value.consumers()[0].outputs[0]
    return value


def is_fused_away(value: ir.Value) -> bool:
    """Between a quantised layer and the Relu that the runtime merges into its quantiser."""
    maker = value.producer()
    return (
        maker is not None
        and _reads_quantised(maker)
        and not value.is_graph_output()
        and _is_read_by(value, "Relu", "Clip")
        and all(_is_read_by(node.outputs[0], "QuantizeLinear") for node in value.consumers())
    )


def _reads_quantised(node: ir.Node) -> bool:
    makers = (value.producer() for value in node.inputs if value)
    return any(maker and maker.op_type == "DequantizeLinear" for maker in makers)


def _is_read_by(value: ir.Value, *prefixes: str) -> bool:
    uses = value.uses()
    return bool(uses) and all(
        use.idx == 0 and use.node.op_type.startswith(prefixes) and use.node.graph is value.graph
        for use in uses
    )
