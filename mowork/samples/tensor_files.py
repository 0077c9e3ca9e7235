"""ONNX's test data: `input_0.pb`, `input_1.pb` and so on, each of which holds one input."""

import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from mowork.errors import MoworkError
from mowork.files import PathLike, reading
from mowork.samples.caller import Caller

_NUMBERED = re.compile(r"input_(\d+)\.pb", re.IGNORECASE)
_READERS: dict[str, tuple[Any, Any]] = {
    "tensor": (onnx.TensorProto, numpy_helper.to_array),
    "sequence": (onnx.SequenceProto, numpy_helper.to_list),
    "map": (onnx.MapProto, numpy_helper.to_dict),
    "optional": (onnx.OptionalProto, numpy_helper.to_optional),
}


class DataSet(NamedTuple):
    """The numbered files of one folder, which together are one sample."""

    files: tuple[Path, ...]

    @property
    def name(self) -> str:
        return self.files[0].parent.name if self.files[1:] else self.files[0].name

    def read(self, caller: Caller) -> dict[str, Any]:
        """A file is for the input that it names, or else for the one at its number."""
        order, found = list(caller), {}
        for file in self.files:
            index = int(re.sub(r"\D", "", file.stem))
            container = caller[order[index]].container if index < len(order) else None
            name, value = load_tensor(file, "sample", container.kind if container else "tensor")
            if name not in caller and name not in caller.optional:
                if index >= len(order):
                    raise MoworkError(
                        f"{file} is for no input: the model has {len(order)}. Choose other data."
                    )
                name = order[index]
            if name in found:
                raise MoworkError(
                    f"{file} is the second file in its folder for the input {name!r}. Keep one."
                )
            found[name] = value
        return found


def is_numbered(source: Any) -> bool:
    return isinstance(source, Path) and bool(_NUMBERED.fullmatch(source.name))


def grouped(sources: Iterable[Any]) -> list[Any]:
    """`sources`, with each run of one folder's numbered files as one DataSet."""
    runs = groupby(sources, lambda source: source.parent if is_numbered(source) else None)
    return [each for folder, run in runs for each in ([DataSet(tuple(run))] if folder else run)]


def load_tensor(path: PathLike, what: str, kind: str = "tensor") -> tuple[str, Any]:
    """The name in the file, which may be empty, and its value."""
    message, convert = _READERS[kind]
    with reading(path, what) as file:
        data = file.read()
    try:
        proto = message.FromString(data)
        if any(map(onnx.external_data_helper.uses_external_data, _tensors(proto))):
            raise MoworkError(
                f"The {what} {path} keeps its values in another file. Save it with them inside."
            )
        return proto.name, convert(proto)
    except (DecodeError, ValueError, TypeError, KeyError, IndexError) as error:
        raise MoworkError(
            f"The {what} {path} is cut off, or is not an ONNX {message.__name__}. "
            "Write it with onnx.save_tensor(onnx.numpy_helper.from_array(array, name), path)."
        ) from error


def _tensors(proto: Any) -> list[onnx.TensorProto]:
    if isinstance(proto, onnx.TensorProto):
        return [proto]
    parts = [value for field, value in proto.ListFields() if field.message_type]
    each = [item for part in parts for item in ([part] if hasattr(part, "ListFields") else part)]
    return [tensor for item in each for tensor in _tensors(item)]
