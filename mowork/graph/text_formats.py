"""ONNX's text formats, which a file's suffix chooses as it does for onnx.load and onnx.save."""

from copy import deepcopy
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import Message

from mowork.errors import MoworkError
from mowork.files import read_text
from mowork.graph.stand_ins import messages
from mowork.graph.weights import DATA_FIELDS
from mowork.messages import warn

MAX_TEXT_BYTES = 2**28
MAX_WEIGHT_BYTES = MAX_TEXT_BYTES // 8

_NOTES = {"doc_string", "metadata_props", "denotation", "value_info"}
_UNREADABLE = (onnx.parser.ParseError, json_format.Error, text_format.Error, ValueError, RuntimeError)


def format_of(path: Path) -> str | None:
    """None for a binary model."""
    found = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if found == "protobuf" else found


def read(path: Path, kind: str) -> onnx.ModelProto:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise MoworkError(f"{path.name} passes 256 MB, the limit for a model as text. Save it as .onnx.")
    text = read_text(path, "model").replace("\r\n", "\n")
    try:
        return _parse(text, kind)
    except (*_UNREADABLE, TypeError, IndexError) as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise MoworkError(
            f"{path.name} is not an ONNX model in the {kind} format: {' '.join(cause.split())[:300].rstrip('.')}. "
            "If it is TensorFlow's or Caffe's, export it to ONNX."
        ) from error


def encode(proto: onnx.ModelProto, target: Path) -> bytes:
    """The model in the format that the name asks for."""
    kind = format_of(target) or "protobuf"
    data: bytes = onnx.serialization.registry.get(kind).serialize_proto(proto)
    if kind == "onnxtxt":
        _check_reads_back(proto, data, target)
    return data


def _parse(text: str, kind: str) -> onnx.ModelProto:
    if kind == "onnxtxt":  # The registry's parser would warn, on any thread.
        return onnx.parser.parse_model(text)
    return onnx.serialization.registry.get(kind).deserialize_proto(text, onnx.ModelProto())


def _check_reads_back(proto: onnx.ModelProto, data: bytes, target: Path) -> None:
    """ONNX's own syntax has no place for some of a model, and its printer leaves that out silently."""
    refusal = MoworkError(
        f"ONNX's text syntax cannot hold this model exactly. Save it as {target.stem}.textproto or .onnx."
    )
    try:
        read_back = _parse(data.decode(), "onnxtxt")
        if _plain(read_back, _NOTES) != _plain(proto, _NOTES):
            raise refusal
    except _UNREADABLE as error:
        raise refusal from error
    if _plain(read_back, {"value_info"}) != _plain(proto, {"value_info"}):
        warn(f"{target.name} has no place for some doc strings and metadata. A .textproto has.", stacklevel=6)


def _plain(proto: onnx.ModelProto, without: set[str]) -> bytes:
    """The same for two spellings of one model."""
    proto = deepcopy(proto)
    for attribute in messages(proto, onnx.AttributeProto):
        if attribute.HasField("t"):
            attribute.t.ClearField("name")
    for tensor in messages(proto, onnx.TensorProto):
        if not tensor.external_data and not tensor.raw_data and tensor.data_type != tensor.STRING:
            tensor.raw_data = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)).raw_data
        for key in DATA_FIELDS:
            tensor.ClearField(key)
    for message in messages(proto, Message):
        for field, value in message.ListFields():
            if field.name in without or value in ("", b""):
                message.ClearField(field.name)
    return proto.SerializeToString(deterministic=True)
