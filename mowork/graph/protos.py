"""Protos without their weights, for shape inference and for running. Large weights make both slow."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import chain
from threading import get_ident
from typing import Any

import onnx
import onnx_ir as ir

from mowork.graph import stand_ins
from mowork.graph.topology import name, reads
from mowork.shapes import Shape, drop_placeholders

Types = Mapping[str, tuple[ir.DataType | None, Shape | None]]

SMALL_BYTES = 1024
"""Constants up to this size stay in the proto: shapes, axes and scales are among them."""


@contextmanager
def quiet_serde() -> Iterator[None]:
    """Drop what onnx-ir logs on this thread: faults that mowork reports itself, or that do no harm."""
    logger, thread = logging.getLogger("onnx_ir.serde"), get_ident()
    logger.addFilter(from_other_thread := lambda _: get_ident() != thread)
    try:
        yield
    finally:
        logger.removeFilter(from_other_thread)


def declared_shape(value: ir.Value) -> Shape | None:
    """The shape as the model states it. A dimension that is negative, unnamed or named "?" is None."""
    if value.shape is None:
        return None
    return tuple(_size(d if isinstance(d, int) else d.value) for d in value.shape)


def input_proto(value: ir.Value, shape: Shape | None = None) -> onnx.ValueInfoProto:
    if not isinstance(value.type, ir.TensorType):
        return stand_ins.restore(ir.serde.serialize_value(value))
    shape = declared_shape(value) if shape is None else shape
    return onnx.helper.make_tensor_value_info(name(value), value.type.dtype, shape)


@quiet_serde()
def bare_model(model: ir.Model, nodes: Iterable[ir.Node]) -> onnx.ModelProto:
    """A model of just `nodes`, with no inputs, outputs, weights or shape annotations yet."""
    proto = onnx.ModelProto(ir_version=max(model.ir_version, 4))
    proto.graph.name = "subgraph"
    proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items())
    for function in model.functions.values():
        ir.serde.serialize_function_into(proto.functions.add(), function, create_value_info=False)
    for node in nodes:
        ir.serde.serialize_node_into(proto.graph.node.add(), node)
    for body in body_protos(proto.graph.node):
        del body.value_info[:]
    return stand_ins.restore(proto, model)


def add_weight(graph: onnx.GraphProto, tensor_name: str, tensor: ir.TensorProtocol) -> None:
    """A small one with its values; a large one as an input of its type and shape."""
    if tensor.nbytes <= SMALL_BYTES:
        add_initializer(graph, tensor_name, tensor)
    else:
        shape = tensor.shape.numpy()
        graph.input.append(onnx.helper.make_tensor_value_info(tensor_name, tensor.dtype, shape))


@quiet_serde()
def as_declared(model: ir.Model) -> onnx.ModelProto:
    """The whole model with every annotation that it would be saved with, but for its large weights."""
    graph = model.graph
    inputs = [value for value in graph.inputs if not value.is_initializer()]
    proto = bare_model(model, ())
    ir.serde.serialize_graph_into(proto.graph, ir.GraphView(inputs, graph.outputs, nodes=graph))  # type: ignore[arg-type]
    for key, value in graph.initializers.items():
        assert value.const_value is not None
        add_weight(proto.graph, key, value.const_value)
    return stand_ins.restore(proto, model)


def add_initializer(graph: onnx.GraphProto, tensor_name: str, tensor: ir.TensorProtocol) -> None:
    entry = graph.initializer.add()
    ir.serde.serialize_tensor_into(entry, tensor)
    entry.name = tensor_name


def node_lists(proto: onnx.ModelProto) -> list[Any]:
    """The nodes of the main graph, of each function, and then of each body."""
    tops = [proto.graph.node, *(function.node for function in proto.functions)]
    return [*tops, *(body.node for top in tops for body in body_protos(top))]


def body_protos(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH and not attribute.ref_attr_name:
                yield attribute.g
                yield from body_protos(attribute.g.node)


def infer_types(model: ir.Model, input_shapes: Mapping[str, Shape] | None = None) -> Types:
    """The type and shape of each tensor that inference can work out from the inputs. Constants may be left out."""
    # As initializers, Constants are quicker to write and need no inference. They may be half of the nodes.
    constants = {node: held for node in model.graph if (held := _small_constant(node)) is not None}
    proto = bare_model(model, (node for node in model.graph if node not in constants))
    graph = proto.graph
    for node, constant in constants.items():
        layout = {"data_type": constant.dtype, "dims": constant.shape.dims}
        graph.initializer.add(name=node.outputs[0].name, raw_data=constant.tobytes(), **layout)
    for value in dict.fromkeys(value for node in model.graph for value in reads(node)):
        tensor = value.const_value
        if value.producer() is not None:
            continue
        if tensor is None or (value.is_graph_input() and model.ir_version >= 4):
            graph.input.append(input_proto(value, (input_shapes or {}).get(name(value))))
        else:
            add_weight(graph, name(value), tensor)
    for body in body_protos(graph.node):
        for info in body.output:
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
    try:
        graph = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return {}  # The model still draws, without shapes.
    scopes = [graph, *body_protos(graph.node)]
    infos = (info for scope in scopes for info in chain(scope.input, scope.value_info, scope.output))
    return _EncodedTypes({info.name: info.type.SerializeToString() for info in infos})


def _small_constant(node: ir.Node) -> ir.Tensor | None:
    attribute = node.attributes.get("value") if node.op_type == "Constant" and not node.domain else None
    tensor = attribute.value if attribute else None
    if type(tensor) is ir.Tensor and tensor.dtype is not ir.DataType.STRING and tensor.nbytes <= SMALL_BYTES:
        return tensor
    return None


class _EncodedTypes(Types):
    """Each is read when it is asked for: reading all takes longer than inferring them, and a picture needs few."""

    def __init__(self, encoded: dict[str, bytes]) -> None:
        self._encoded, self._read = encoded, cache(_read_type)

    def __getitem__(self, tensor_name: str) -> tuple[ir.DataType | None, Shape | None]:
        return self._read(self._encoded[tensor_name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._encoded)

    def __len__(self) -> int:
        return len(self._encoded)


def _read_type(encoded: bytes) -> tuple[ir.DataType | None, Shape | None]:
    tensor = onnx.TypeProto.FromString(encoded).tensor_type
    dtype = ir.DataType(tensor.elem_type) if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return dtype, None
    stated = [d.dim_value if d.HasField("dim_value") else d.dim_param for d in tensor.shape.dim]
    return dtype, drop_placeholders(tuple(map(_size, stated)))


def _size(stated: int | str | None) -> int | str | None:
    return None if stated in ("", "?") or (isinstance(stated, int) and stated < 0) else stated
