"""onnx-ir holds neither map types nor sparse attributes. Stand-ins carry them from opening to saving.

A map is an opaque type and a sparse attribute is a string, each with the real proto inside.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import TypeVar

import onnx
import onnx_ir as ir
from google.protobuf.message import Message

Part = TypeVar("Part", bound=Message)

_MAP, _SPARSE, _FLAG = "mowork.map:", b"sparse, kept by mowork as ", "mowork.stand_ins"


def messages(message: Message, kind: type[Part]) -> Iterator[Part]:
    """Every message of this kind, at any depth. What the caller makes of one is what is searched next."""
    if isinstance(message, kind):
        yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is not None:
            held = getattr(message, field.name)
            for part in [held] * message.HasField(field.name) if isinstance(held, Message) else held:
                yield from messages(part, kind)


def deserialize(proto: onnx.ModelProto) -> ir.Model:
    """The model with stand-ins. It changes `proto`."""
    for attribute in messages(proto, onnx.AttributeProto):
        is_sparse = attribute.type in (attribute.SPARSE_TENSOR, attribute.SPARSE_TENSORS)
        if is_sparse and not attribute.ref_attr_name:
            text = _SPARSE + attribute.SerializeToString().hex().encode()
            attribute.CopyFrom(onnx.helper.make_attribute(attribute.name, text))
    _hide_maps(proto)
    model = ir.serde.deserialize_model(proto)
    model.graph.meta[_FLAG] = True
    return model


def describe_value(value: ir.Value, info: onnx.ValueInfoProto, model: ir.Model) -> None:
    """Give one of the model's values the type and the notes in `info`."""
    if _hide_maps(info := deepcopy(info)):
        model.graph.meta[_FLAG] = True
    ir.serde.deserialize_value_info_proto(info, value)


def _hide_maps(message: Message) -> bool:
    found = False
    for kind in messages(message, onnx.TypeProto):
        if kind.HasField("map_type"):
            domain, name = _MAP + kind.map_type.SerializeToString().hex(), _describe(kind)
            kind.opaque_type.domain, kind.opaque_type.name, found = domain, name, True
    return found


def restore(message: Part, model: ir.Model | None = None) -> Part:
    """Put the real things back. Given the model that `message` comes from, it is searched only if need be."""
    if model is None or model.graph.meta.get(_FLAG):
        for attribute in messages(message, onnx.AttributeProto):
            if attribute.s.startswith(_SPARSE):
                attribute.ParseFromString(bytes.fromhex(attribute.s.removeprefix(_SPARSE).decode()))
        for kind in messages(message, onnx.TypeProto):
            if (domain := kind.opaque_type.domain).startswith(_MAP):
                kind.map_type.ParseFromString(bytes.fromhex(domain.removeprefix(_MAP)))
    return message


def type_proto(value: ir.Value) -> onnx.TypeProto:
    """The type as the model declares it, maps included."""
    return restore(ir.serde.serialize_value(value)).type


def container_text(value: ir.Value) -> str:
    """Such as "sequence of map from int64 to float32"; empty for a tensor."""
    is_container = type(value.type) in (ir.SequenceType, ir.OpaqueType)  # isinstance is slow on a Protocol.
    return _describe(type_proto(value)) if is_container else ""


def _describe(kind: onnx.TypeProto) -> str:
    match kind.WhichOneof("value"):
        case "map_type":
            return f"map from {_element(kind.map_type.key_type)} to {_describe(kind.map_type.value_type)}"
        case "sequence_type":
            return f"sequence of {_describe(kind.sequence_type.elem_type)}"
        case "tensor_type":
            return _element(kind.tensor_type.elem_type)
        case other:
            return (other or "unknown").removesuffix("_type")


def _element(number: int) -> str:
    name = ir.DataType(number).name.lower()
    return {"float": "float32", "double": "float64"}.get(name, name)
