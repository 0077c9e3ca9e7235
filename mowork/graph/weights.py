"""Weights as read-only arrays: copied out of protos, or mapped from the model's side files."""

import mmap
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
import onnx_ir as ir

from mowork.errors import MoworkError
from mowork.files import reading
from mowork.graph import shared
from mowork.graph.protos import SMALL_BYTES

_T = ir.DataType
PLAIN_TYPES = frozenset(
    {_T.FLOAT, _T.DOUBLE, _T.FLOAT16, _T.BOOL, _T.INT8, _T.INT16, _T.INT32, _T.INT64}
    | {_T.UINT8, _T.UINT16, _T.UINT32, _T.UINT64}
)
"""The types that NumPy has itself, and that ONNX Runtime therefore takes and gives as arrays."""

_WORTH_POPULATING = 2**17
_TENSOR_ATTRIBUTES = (ir.AttributeType.TENSOR, ir.AttributeType.TENSORS)
DATA_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")


def frozen(array: np.ndarray, tensor_name: str | None = None) -> ir.Tensor:
    view = array.view()
    view.flags.writeable = False
    return ir.Tensor(view, name=tensor_name)


def empty_weight(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Like `np.empty`. On Linux its pages are fetched in one call, where a fault for each takes twice as long."""
    size = prod(shape) * dtype.itemsize
    if sys.platform == "linux" and size >= _WORTH_POPULATING:
        with suppress(OSError):  # NumPy then says that memory has run out.
            pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
            return np.frombuffer(pages, dtype).reshape(shape)
    return np.empty(shape, dtype)


def raw_bytes(tensor: ir.TensorProtocol) -> bytes | memoryview:
    """As a file holds them, without a copy where the array is laid out that way already."""
    if isinstance(tensor, ir.PackedTensor):
        return tensor.numpy_packed().data
    return tensor.tobytes() if tensor.dtype.bitwidth < 8 else np.ravel(tensor.numpy()).view(np.uint8).data


def replace_attribute_tensors(
    model: ir.Model, graphs: list[ir.Graph], change: Callable[[ir.TensorProtocol], ir.TensorProtocol]
) -> None:
    """In the attributes of the graphs' nodes, and in the defaults of the model's functions."""
    holders: list[ir.Node | ir.Function] = [node for graph in graphs for node in graph]
    for holder in [*holders, *model.functions.values()]:
        for key, old in holder.attributes.data.items():
            if old.type in _TENSOR_ATTRIBUTES and not old.is_ref():
                is_one = old.type is ir.AttributeType.TENSOR
                value = change(old.value) if is_one else [change(tensor) for tensor in old.value]
                holder.attributes[key] = ir.Attr(key, old.type, value, doc_string=old.doc_string)


@dataclass(frozen=True, eq=False)
class SideFile:
    path: Path
    data: mmap.mmap | bytes
    stamp: tuple[int, int, int]

    def check_unchanged(self) -> None:
        """Mapped weights follow their file. One that was replaced or deleted is still the one mapped."""
        if self.path.exists() and (now := _stamp(self.path))[0] == self.stamp[0] and now != self.stamp:
            raise MoworkError(f"The weights file {self.path.name} changed on disk. Open the model again.")


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


class WeightReader:
    """Replaces each tensor of a freshly parsed model with one that nothing else can change."""

    def __init__(self, model_path: Path | None, already_read: dict[str, np.ndarray]) -> None:
        self._model_path = model_path
        self._already_read = already_read
        self.side_files: dict[str, SideFile] = {}

    def adopt(self, model: ir.Model, graphs: list[ir.Graph]) -> None:
        private: list[tuple[ir.Value, ir.TensorProtocol]] = []
        for graph in graphs:
            for key, value in graph.initializers.items():
                assert value.const_value is not None
                array = self._already_read.pop(key, None)
                is_copied = array is None and not isinstance(value.const_value, ir.ExternalTensor)
                value.const_value = tensor = self._own(value.const_value, array)
                if is_copied and tensor.dtype in PLAIN_TYPES and tensor.nbytes > SMALL_BYTES:
                    private.append((value, tensor))
        replace_attribute_tensors(model, graphs, lambda tensor: self._own(tensor, None))
        blocks = shared.pack(
            [tensor.nbytes for _, tensor in private], lambda i, file: file.write(raw_bytes(private[i][1]))
        )
        for (value, tensor), block in zip(private, blocks, strict=True):
            value.const_value = self._own(
                tensor, block.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy())
            )

    def inline(self, tensor: onnx.TensorProto) -> None:
        """Move external values into a proto that is kept as a proto."""
        if tensor.data_location == tensor.EXTERNAL:
            tensor.raw_data = bytes(raw_bytes(self._own(ir.serde.deserialize_tensor(tensor), None)))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")

    def _own(self, tensor: ir.TensorProtocol, array: np.ndarray | None) -> ir.TensorProtocol:
        if tensor.dtype == _T.STRING:
            return tensor
        try:
            if array is not None:
                owned: ir.TensorProtocol = frozen(array, tensor.name)
            elif isinstance(tensor, ir.ExternalTensor):
                owned = self._mapped(tensor)
            else:
                proto = tensor.raw
                if (
                    not (proto.HasField("raw_data") or any(getattr(proto, f) for f in DATA_FIELDS))
                    and tensor.size
                ):
                    raise ValueError("it holds no values")  # onnx-ir would make up zeros.
                owned = frozen(tensor.numpy(), tensor.name)
        except (ValueError, TypeError, AssertionError) as error:
            raise MoworkError(
                f"The weight {tensor.name!r} is damaged: {error}. Export or download the model again."
            ) from error
        owned.doc_string = tensor.doc_string
        owned.metadata_props.update(tensor.metadata_props)
        return owned

    def _mapped(self, tensor: ir.ExternalTensor) -> ir.TensorProtocol:
        location = str(tensor.location)
        if location not in self.side_files:
            self.side_files[location] = self._open(location)
        data, offset = self.side_files[location].data, tensor.offset or 0
        if offset + tensor.nbytes > len(data):
            raise MoworkError(
                f"The weights file {location} is cut off: it ends before {tensor.name!r} does. "
                "Download it again (with `git lfs pull`, if it comes from Git)."
            )
        raw = np.frombuffer(data, np.uint8, tensor.nbytes, offset)
        raw = raw.copy() if raw.size <= SMALL_BYTES else raw
        if tensor.dtype.bitwidth < 8:
            return ir.PackedTensor(raw, tensor.dtype, shape=tensor.shape.numpy(), name=tensor.name)
        return frozen(raw.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy()), tensor.name)

    def _open(self, location: str) -> SideFile:
        path = self._locate(location)
        with reading(path, "weights file") as file:
            stamp = _stamp(path)
            return SideFile(path, shared.mapped(file, stamp[1]) if stamp[1] else b"", stamp)

    def _locate(self, location: str) -> Path:
        if self._model_path is None:
            raise MoworkError(
                f"The model keeps its weights in the side file {location!r}, and came without a folder to "
                "look in. Open it by its path, with that file beside it."
            )
        relative = PureWindowsPath(location)  # Reads both kinds of slash.
        if relative.anchor or ".." in relative.parts:
            raise MoworkError(
                f"The model asks for weights from {location!r}, outside its own folder, which is refused. "
                "Save it again with its weights file beside it."
            )
        folders = [self._model_path.parent.resolve(), self._model_path.resolve().parent]
        for path in self._candidates(folders, relative):
            if not any(path.is_relative_to(folder) for folder in folders):
                raise MoworkError(
                    f"The weights file {location!r} is a link that leads out of the model's folder, "
                    "which is refused. Copy the file itself next to the model."
                )
            return path
        raise MoworkError(f"The model's weights file {location!r} is missing. Put it next to the model.")

    @staticmethod
    def _candidates(folders: list[Path], relative: PureWindowsPath) -> Iterator[Path]:
        paths = (folder.joinpath(*relative.parts) for folder in folders)
        return (path.resolve() for path in paths if path.is_file())


def densify(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    """The same initializer in the dense form, the only one that onnx-ir keeps."""
    values, indices = onnx.numpy_helper.to_array(sparse.values), onnx.numpy_helper.to_array(sparse.indices)
    if np.prod(sparse.dims, dtype=float) * values.itemsize >= 2**31:
        raise MoworkError(
            f"The sparse weight {sparse.values.name!r} would pass the limit of 2 GB when dense."
        )
    dense = np.full(sparse.dims, "" if values.dtype == object else 0, values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    tensor = onnx.numpy_helper.from_array(dense, sparse.values.name)
    tensor.doc_string = sparse.values.doc_string
    tensor.metadata_props.extend(sparse.values.metadata_props)
    return tensor
