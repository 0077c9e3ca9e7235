"""Read and write ONNX files with their weights going straight to and from arrays.

Protobuf would copy every weight three times on the way. Here it handles everything else.
"""

import mmap
import os
import sys
from bisect import bisect
from collections.abc import Callable, Container, Mapping
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from itertools import chain
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, Message

from mowork.graph import shared
from mowork.graph.weights import PLAIN_TYPES, raw_bytes

_GRAPH_FIELD, _INITIALIZER_FIELD, _RAW_DATA_FIELD, _FLOAT_DATA_FIELD = 7, 5, 9, 4
_LARGE_BYTES = 4096
_CHUNK_BYTES = 2**18


def parse(path: Path, data: mmap.mmap) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The model in `data`, and the main graph's large initializers, which the model lists without data."""
    model = onnx.ModelProto()
    spans: list[tuple[onnx.TensorProto, int, int]] = []

    def initializer(_: int, start: int, end: int) -> None:
        tensor = model.graph.initializer.add()
        if end - start < _LARGE_BYTES:
            tensor.MergeFromString(data[start:end])
            return
        found: list[tuple[int, int, int]] = []
        _merge(
            tensor, data, start, end, (_RAW_DATA_FIELD, _FLOAT_DATA_FIELD), lambda *span: found.append(span)
        )
        if len(found) == 1 and _is_whole_array(tensor, *found[0]):
            spans.append((tensor, *found[0][1:]))
        elif found:
            tensor.ParseFromString(data[start:end])

    def graph(_: int, start: int, end: int) -> None:
        model.graph.SetInParent()
        _merge(model.graph, data, start, end, (_INITIALIZER_FIELD,), initializer)

    _merge(model, data, 0, len(data), (_GRAPH_FIELD,), graph)
    return model, _read_weights(path, spans)


def _is_whole_array(tensor: onnx.TensorProto, field: int, first: int, last: int) -> bool:
    """Packed `float_data`, as onnxsim writes it, has the same bytes as `raw_data`."""
    types = PLAIN_TYPES if field == _RAW_DATA_FIELD else {ir.DataType.FLOAT}
    is_plain = tensor.data_type in types and min(tensor.dims, default=0) >= 0 and not tensor.float_data
    return is_plain and last - first == prod(tensor.dims) * ir.DataType(tensor.data_type).itemsize


def _merge(
    message: Message,
    data: mmap.mmap,
    start: int,
    end: int,
    fields: Container[int],
    divert: Callable[[int, int, int], None],
) -> None:
    """Parse data[start:end] into `message`, but hand each occurrence of the `fields` to `divert`, with its span."""
    position = start
    while position < end:
        before = position
        tag, position = _varint(data, position, end)
        if tag & 7 in (0, 2):
            number, position = _varint(data, position, end)
            length = number if tag & 7 == 2 else 0
        elif tag & 7 in (1, 5) and tag >> 3:
            length = 8 if tag & 7 == 1 else 4
        else:
            raise DecodeError("not a protobuf field")
        position += length
        if position > end or tag >> 3 == 0:
            raise DecodeError("a field runs past the end")
        if tag & 7 == 2 and tag >> 3 in fields:
            message.MergeFromString(data[start:before])
            divert(tag >> 3, position - length, position)
            start = position
    message.MergeFromString(data[start:end])


def _varint(data: mmap.mmap, position: int, end: int) -> tuple[int, int]:
    number = 0
    for index in range(position, min(position + 10, end)):
        number |= (data[index] & 0x7F) << 7 * (index - position)
        if data[index] < 0x80:
            return number, index + 1
    raise DecodeError("a number runs past the end")


def _read_weights(path: Path, spans: list[tuple[onnx.TensorProto, int, int]]) -> dict[str, np.ndarray]:
    """Copied, not mapped: people export over the file that they have open."""

    def read(share: list[tuple[onnx.TensorProto, int, int]]) -> list[np.ndarray]:
        with path.open("rb") as file:
            sizes = [last - first for _, first, last in share]
            return shared.pack(sizes, lambda index, target: _copy(file, *share[index][1:], target))

    # Two readers halve the time to get fresh pages. Each needs its own block, since a write locks it.
    middle = bisect(spans, path.stat().st_size // 2, key=lambda span: span[1])
    with ThreadPoolExecutor(2) as pool:
        blocks = chain(*pool.map(read, [spans[:middle], spans[middle:]]))
    return {
        tensor.name: block.view(ir.DataType(tensor.data_type).numpy()).reshape(tensor.dims)
        for (tensor, _, _), block in zip(spans, blocks, strict=True)
    }


def _copy(source: IO[bytes], first: int, last: int, target: IO[bytes]) -> None:
    while first < last:
        if sys.platform == "linux" and not isinstance(target, BytesIO):  # One copy in place of two.
            count = os.sendfile(target.fileno(), source.fileno(), first, last - first)
        else:
            source.seek(first)
            count = target.write(source.read(min(_CHUNK_BYTES, last - first)))
        if not count:
            raise DecodeError("the file shrank while it was being read")
        first += count


def write(
    out: Callable[[Any], object], model: onnx.ModelProto, weights: Mapping[str, ir.TensorProtocol]
) -> None:
    """Write `model` with `weights` as further initializers, straight from their arrays. Takes its graph."""
    rest = model.graph.SerializeToString()
    model.ClearField("graph")
    heads = []
    for key, tensor in weights.items():
        described = onnx.TensorProto(
            name=key, data_type=tensor.dtype, dims=tensor.shape.numpy(), doc_string=tensor.doc_string or None
        )
        for label, text in tensor.metadata_props.items():
            described.metadata_props.add(key=label, value=text)
        head = described.SerializeToString() + _opening(_RAW_DATA_FIELD, tensor.nbytes)
        heads.append(_opening(_INITIALIZER_FIELD, len(head) + tensor.nbytes) + head)
    length = len(rest) + sum(map(len, heads)) + sum(tensor.nbytes for tensor in weights.values())
    out(model.SerializeToString() + _opening(_GRAPH_FIELD, length) + rest)
    for head, tensor in zip(heads, weights.values(), strict=True):
        out(head)
        out(raw_bytes(tensor))


def _opening(field: int, length: int) -> bytes:
    """A field's tag and its length."""
    encoded = [field << 3 | 2]
    while length >= 0x80:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])
