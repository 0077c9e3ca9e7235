"""Open a model, whatever form it comes in, as a Snapshot. The source is never changed."""

import mmap
import os
import re
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from mowork.errors import MoworkError
from mowork.files import PathLike, Stamp, reading, stamp
from mowork.graph import limits, stand_ins, tensor_notes, tensorflow, text_formats, topology, wire
from mowork.graph.names import defined, make_unique
from mowork.graph.protos import body_protos, declared_shape, quiet_serde
from mowork.graph.schemas import find_schema
from mowork.graph.snapshot import Snapshot, Source, all_graphs
from mowork.graph.weights import WeightReader, densify

Model = PathLike | onnx.ModelProto | ir.Model

_OTHER_FORMATS: dict[bytes | tuple[bytes, ...], str] = {
    b"version https://git-lfs": "a Git LFS pointer, not the model. Fetch the model with `git lfs pull`",
    b"pk\x03\x04": "a zip archive, perhaps a PyTorch or Keras checkpoint. Unpack it, or export the model to ONNX",
    (b"\x80\x02", b"\x80\x04"): "a pickle, which mowork never loads. Export the model to ONNX",
    b"\x89hdf": "a Keras HDF5 file. Export the model to ONNX or as a SavedModel",
    (b"\x89png", b"\xff\xd8\xff"): "a picture. Give it as the sample, and an .onnx file as the model",
    b"\x1f\x8b": "a gzip archive. Unpack it first",
    (b"<!doctype", b"<html"): "a web page, not the model. Download the raw file",
}


def load(model: Model, progress: Callable[[str], None] = lambda _: None) -> Snapshot:
    if isinstance(model, onnx.ModelProto):
        return _from_proto(model, _title(model.graph.name))
    if isinstance(model, ir.Model):
        tensors = [value.const_value for graph in all_graphs(model) for value in graph.initializers.values()]
        external = [tensor for tensor in tensors if isinstance(tensor, ir.ExternalTensor)]
        beside = Path(external[0].base_dir, "model.onnx") if external else None
        proto = stand_ins.restore(ir.to_proto(model), model)
        return _from_proto(proto, _title(model.graph.name), beside=beside)
    if not isinstance(model, str | os.PathLike):
        raise MoworkError(
            f"A model is a path, an onnx.ModelProto or an onnx_ir.Model, not {type(model).__name__}."
        )
    path = Path(model).expanduser().absolute()
    stamped = stamp(path)
    readable = tensorflow.convert(path, progress) if tensorflow.is_tensorflow(path) else path
    proto, weights = _parse(readable, model if readable is path else readable)
    return _from_proto(proto, path.name, path, readable, weights, stamped)


def _title(graph_name: str | bytes | None) -> str:
    """Some exporters name the graph after the path of a file."""
    text = str(graph_name or "")
    is_path = re.search(r"(^|\s)([A-Za-z]:|~|\.*)[/\\]|\.\w+$", text)
    return (PureWindowsPath(text).name if is_path else text) or "model"


def _parse(path: Path, shown: PathLike) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    with reading(shown, "model") as file:
        head = file.read(64)
        start, text_format = head.lstrip().lower(), text_formats.format_of(path)
        if head[4:8] == b"ORTM":
            raise MoworkError(
                f"{path.name} is in ONNX Runtime's own format (.ort), which cannot be turned back into ONNX. "
                "Open the .onnx file that it was made from."
            )
        if not (start or (head and text_format)):
            raise MoworkError(f"{path.name} is empty. Export or download the model again.")
        for signature, what in _OTHER_FORMATS.items():
            if start.startswith(signature):
                raise MoworkError(f"{path.name} is {what}.")
        if text_format and not head.startswith(b"\x08"):  # A binary model opens under any name.
            return text_formats.read(path, text_format), {}
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return wire.parse(path, data)
        except MemoryError as error:
            raise MoworkError(
                f"{path.name} does not fit in the free memory. Save it with external data, which is not read in."
            ) from error
        except DecodeError as error:
            raise MoworkError(
                f"{path.name} is not an ONNX model, or it is cut off or damaged. Export or download it again."
            ) from error


def _from_proto(
    proto: onnx.ModelProto,
    title: str,
    path: Path | None = None,
    beside: Path | None = None,
    weights: dict[str, np.ndarray] | None = None,
    stamped: Stamp | None = None,
) -> Snapshot:
    _check_whole(proto, title)
    limits.check_size(proto, title)
    reader = WeightReader(beside, weights or {})
    try:
        with quiet_serde():
            model = _deserialize(proto, reader)
    except (ir.serde.SerdeError, ValueError, TypeError, IndexError, NotImplementedError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise MoworkError(f"{title} is not a valid ONNX model: {cause} Export it again.") from error
    if "ai.onnx" in model.opset_imports:
        model.opset_imports.setdefault("", model.opset_imports.pop("ai.onnx"))
    graphs = all_graphs(model)
    _check_text(model, graphs, title)
    reader.adopt(model, graphs)
    annotated = tensor_notes.resolve_parameters(graphs)
    make_unique(graphs)
    for value, parameters in annotated.items():
        tensor_notes.point_at(value, parameters)
    try:
        for graph in graphs[: 1 + len(model.functions)]:
            topology.sort(graph)
    except MoworkError as error:
        raise MoworkError(f"{title} is broken: {error} Export it again.") from error
    training_info = tuple(map(deepcopy, proto.training_info))
    for info in training_info:
        for tensor in stand_ins.messages(info, onnx.TensorProto):
            reader.inline(tensor)
    find_schema("Identity")  # ONNX builds its table on first use, which would delay the first toggle.
    parts = tuple(tensorflow.saved_model_files(path)) if path and path != beside else ()
    return Snapshot(
        model, Source(title, path, tuple(reader.side_files.values()), training_info, parts, stamped)
    )


def _deserialize(proto: onnx.ModelProto, reader: WeightReader) -> ir.Model:
    """Few models hold what onnx-ir does not, so only those are copied and searched for it."""
    tops = [proto.graph.node, *(function.node for function in proto.functions)]
    graphs = [proto.graph, *(body for nodes in tops for body in body_protos(nodes))]
    model = None
    if not any(graph.sparse_initializer for graph in graphs):
        with suppress(ir.serde.SerdeError):  # Any other cause comes up again below.
            model = ir.serde.deserialize_model(proto)
    if model is None:
        model = stand_ins.deserialize(_without_sparse_weights(proto, reader))
    for stored in proto.functions:  # onnx-ir skips what is said of a function's inputs.
        inputs = {v.name: v for v in model.functions[stored.domain, stored.name, stored.overload].inputs}
        for info in stored.value_info:
            if info.name in inputs:
                stand_ins.describe_value(inputs[info.name], info, model)
    return model


def _check_whole(proto: onnx.ModelProto, title: str) -> None:
    if not proto.graph.output:
        raise MoworkError(
            f"{title} holds no graph with outputs: it is not an ONNX model, or it is cut off. "
            "Export or download it again."
        )
    if not proto.opset_import:
        raise MoworkError(
            f"{title} names no opset: it is cut off, or was built without one. Export it again."
        )


def _check_text(model: ir.Model, graphs: list[ir.Graph], title: str) -> None:
    """Protobuf hands over a string that is not UTF-8 as bytes, and will not take it back."""
    nodes = [node for graph in graphs for node in graph]
    values = [value for graph in graphs for value in defined(graph)]
    texts: list[object] = [model.producer_name, model.doc_string, *model.opset_imports]
    texts += [text for item in (*graphs, *values) for text in (item.name, item.doc_string)]  # type: ignore[attr-defined]
    texts += [text for n in nodes for text in (n.name, n.op_type, n.domain, n.doc_string, *n.attributes)]
    texts += [size for v in (*model.graph.inputs, *model.graph.outputs) for size in declared_shape(v) or ()]
    if damaged := next((text for text in texts if isinstance(text, bytes)), None):
        raise MoworkError(f"{title} holds damaged text, {damaged[:40]!r}. Export or download it again.")


def _without_sparse_weights(proto: onnx.ModelProto, reader: WeightReader) -> onnx.ModelProto:
    """A copy in which sparse initializers and Constants are dense."""
    dense = deepcopy(proto)
    for sparse in stand_ins.messages(dense, onnx.SparseTensorProto):
        reader.inline(sparse.values)
        reader.inline(sparse.indices)
    for graph in stand_ins.messages(dense, onnx.GraphProto):
        graph.initializer.extend(map(densify, graph.sparse_initializer))
        del graph.sparse_initializer[:]
    for node in stand_ins.messages(dense, onnx.NodeProto):
        for value in node.attribute if node.op_type == "Constant" and node.domain in ("", "ai.onnx") else ():
            if value.HasField("sparse_tensor"):
                tensor = densify(value.sparse_tensor)
                value.CopyFrom(onnx.helper.make_attribute("value", tensor, value.doc_string))
    return dense
