"""onnx's version converter, run on a model without its large weights."""

import re
from copy import deepcopy

import onnx
import onnx_ir as ir
from onnx import version_converter

from mowork.graph import protos
from mowork.graph.snapshot import Snapshot, is_op
from mowork.graph.stand_ins import messages
from mowork.graph.topology import name

_FAILURES = (
    RuntimeError,
    ValueError,
    IndexError,
    version_converter.ConvertError,
    onnx.shape_inference.InferenceError,
)

_SAME_BELOW = {"Identity": "", "Pow": "", "Shape": "start", "BatchNormalization": "training_mode"}
"""The converter cannot take these down, though later versions only add types, and attributes such as this one."""
_HIDDEN = "mowork.hidden"


class NotConvertible(Exception):
    """With the converter's reason."""

    def __init__(self, error: Exception) -> None:
        # Its messages begin with a place in its own source, and the condition that failed there.
        text = " ".join(re.sub(r"(?s)^.*Assertion `.*?` failed:", "", str(error)).split()).rstrip(".")
        super().__init__(
            re.sub(r"No Adapter From Version \$(\d+) for (\w+)", r"it has no rule for version \1 of \2", text)
        )


def converted(model: Snapshot, version: int) -> ir.Graph:
    """The main graph in that opset, with large weights as inputs. Nodes that the converter keeps keep their names."""
    source = _weightless(model)
    try:
        result = (_lowered if version < model.opset() else version_converter.convert_version)(source, version)
    except _FAILURES as error:
        raise NotConvertible(error) from error
    # The converter lets some nodes through that the other opset does not allow.
    if (fault := _fault(result)) and not _fault(source):
        raise NotConvertible(fault)
    with protos.quiet_serde():
        return ir.serde.deserialize_graph(result.graph)


def _lowered(source: onnx.ModelProto, version: int) -> onnx.ModelProto:
    """The converter passes over other domains. The checker then finds what the older version does not allow."""
    proto = deepcopy(source)
    proto.opset_import.add(domain=_HIDDEN, version=1)
    for node in messages(proto, onnx.NodeProto):
        if not node.domain and node.op_type in _SAME_BELOW:
            node.domain = _HIDDEN
            for attribute in list(node.attribute):
                if attribute.name == _SAME_BELOW[node.op_type] and not attribute.i:
                    node.attribute.remove(attribute)
    result = version_converter.convert_version(proto, version)
    for node in messages(result, onnx.NodeProto):
        if node.domain == _HIDDEN:
            node.domain = ""
    return result


def _weightless(model: Snapshot) -> onnx.ModelProto:
    stored = {node: model.tensor(node.outputs[0]) for node in model.graph if is_op(node, "Constant")}
    large = {node: t for node, t in stored.items() if t is not None and t.nbytes > protos.SMALL_BYTES}
    proto = protos.bare_model(model.model, (node for node in model.graph if node not in large))
    graph = proto.graph
    graph.input.extend(protos.input_proto(v) for v in model.graph.inputs if model.tensor(v) is None)
    weights = {key: model.tensor(value) for key, value in model.graph.initializers.items()}
    for key, tensor in (weights | {name(node.outputs[0]): tensor for node, tensor in large.items()}).items():
        if tensor is not None:
            protos.add_weight(graph, key, tensor)
    graph.output.extend(map(protos.input_proto, model.graph.outputs))
    # Some adapters need a rank, or a size, that the converter's own inference does not find.
    for value in (value for node in model.graph if node not in stored for value in node.outputs):
        if value.name and not value.is_graph_output() and (dtype := model.dtype(value)):
            graph.value_info.append(onnx.helper.make_tensor_value_info(value.name, dtype, model.shape(value)))
    return proto


def _fault(proto: onnx.ModelProto) -> Exception | None:
    try:
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return error
    return None
