"""Write a snapshot: whole or not at all, and never over the model that it came from."""

import copy
import hashlib
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from mowork.errors import MoworkError
from mowork.files import PathLike, atomic_write, check_target, same_file
from mowork.graph import side_files, stand_ins, text_formats, wire
from mowork.graph.cloning import clone, stored_meta
from mowork.graph.protos import SMALL_BYTES, quiet_serde
from mowork.graph.snapshot import Snapshot, all_graphs
from mowork.graph.weights import raw_bytes, replace_attribute_tensors

_PROTOBUF_LIMIT = 2**31 - 2**26
_ALIGNMENT = 64
_NOT_WRITTEN = {".tflite": "TFLite", ".ort": "ONNX Runtime's own format"}


def save(snapshot: Snapshot, path: PathLike, external_data: bool | None = None) -> Path:
    """Weights go to a side file if the source's did or if they pass 2 GB, unless `external_data` says."""
    target = Path(path).expanduser()
    check_not_source(snapshot, target)
    check_name(path)
    size = snapshot.weight_bytes
    is_text = text_formats.format_of(target) is not None
    if external_data is None:
        limit = text_formats.MAX_WEIGHT_BYTES if is_text else _PROTOBUF_LIMIT
        external_data = bool(snapshot.source.side_files) or size > limit
    if is_text and not external_data and size > text_formats.MAX_WEIGHT_BYTES:
        raise MoworkError("The weights pass 32 MB, the limit for text. Save them as external data.")
    with side_files.replacing(target):
        if external_data:
            side_files.write_pair(
                target,
                lambda write, name: text_formats.encode(_detach_weights(snapshot, write, name), target),
            )
        else:
            with atomic_write(target) as file:
                if is_text:
                    file.write(text_formats.encode(to_proto(snapshot), target))
                else:
                    write_as_one_file(snapshot, file.write)
    return target


def check_name(path: PathLike) -> None:
    """Whether a model can be saved there at all."""
    target = check_target(path)
    if other := _NOT_WRITTEN.get(target.suffix.lower()):
        raise MoworkError(f"mowork writes ONNX, not {other}. Save it as {target.stem}.onnx.")


def to_proto(snapshot: Snapshot) -> onnx.ModelProto:
    """The whole model, weights included."""
    _check_fits(snapshot)
    return _serialise(snapshot, snapshot.model)


def check_not_source(snapshot: Snapshot, target: Path) -> None:
    if any(same_file(target, path) for path in snapshot.source.files if path.exists()):
        raise MoworkError(
            f"{target.name} belongs to the source model, which is never overwritten. Choose another name."
        )


def digest(snapshot: Snapshot) -> str:
    """SHA-256 of the graph and its weights, the same wherever the weights are stored."""
    total = hashlib.sha256()
    total.update(_detach_weights(snapshot, total.update, lambda: "").SerializeToString(deterministic=True))
    return total.hexdigest()


def fits_in_proto(snapshot: Snapshot) -> bool:
    return snapshot.weight_bytes <= _PROTOBUF_LIMIT


def _check_fits(snapshot: Snapshot) -> None:
    if not fits_in_proto(snapshot):
        raise MoworkError(
            "The model is over 2 GB, more than one ModelProto holds. Save it with external data."
        )


@quiet_serde()
def _serialise(snapshot: Snapshot, model: ir.Model) -> onnx.ModelProto:
    snapshot.source.check_unchanged()
    for tensor in map(snapshot.weight, snapshot.values.values()):
        if isinstance(tensor, ir.LazyTensor):
            tensor.numpy()  # If it cannot be computed, onnx-ir would bury the reason.
    proto = stand_ins.restore(ir.serde.serialize_model(model), snapshot.model)
    annotations = proto.graph.quantization_annotation  # onnx-ir repeats that of a weight that is an output.
    distinct = [copy.deepcopy(each) for each in {a.tensor_name: a for a in annotations}.values()]
    del annotations[:]
    annotations.extend(distinct)
    proto.training_info.extend(snapshot.source.training_info)
    for info in proto.training_info:
        trained = {binding.key for binding in (*info.initialization_binding, *info.update_binding)}
        if lost := trained - {*snapshot.graph.initializers, *(t.name for t in info.algorithm.initializer)}:
            raise MoworkError(
                f"The model's training_info updates {min(lost)!r}, which a rewrite removed. "
                "Clear training_info, or switch that rewrite off."
            )
    return proto


def write_as_one_file(snapshot: Snapshot, write: Callable[[Any], object]) -> None:
    _check_fits(snapshot)
    graph, model = snapshot.graph, copy.copy(snapshot.model)
    # An initializer that carries annotations stays with onnx-ir, which knows where they go.
    weights = {
        key: value.const_value
        for key, value in graph.initializers.items()
        if value.const_value and value.dtype != ir.DataType.STRING and not _is_annotated(value)
    }
    model.graph = ir.GraphView(  # type: ignore[assignment]
        graph.inputs,
        graph.outputs,
        nodes=graph,
        initializers=[value for key, value in graph.initializers.items() if key not in weights],
        doc_string=graph.doc_string,
        opset_imports=graph.opset_imports,
        name=graph.name,
        metadata_props=graph.metadata_props,
    )
    wire.write(write, _serialise(snapshot, model), weights)


def _is_annotated(value: ir.Value) -> bool:
    denotations = (
        [value.shape.get_denotation(axis) for axis in range(len(value.shape))] if value.shape else []
    )
    denotations.append(value.type.denotation if value.type else None)
    return bool(stored_meta(value) or value.doc_string or value.metadata_props or any(denotations))


def _is_large(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype != ir.DataType.STRING and tensor.nbytes >= SMALL_BYTES // 4


def _detach_weights(
    snapshot: Snapshot, write: Callable[[Any], object], location: Callable[[], str]
) -> onnx.ModelProto:
    """Write the large weights, and return the model that refers to them in the file `location()`."""
    snapshot.source.check_unchanged()
    written = 0
    offsets: deque[int] = deque()

    def store(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        nonlocal written
        if _is_large(tensor):
            offsets.append(offset := written + -written % _ALIGNMENT)
            write(bytes(offset - written))
            write(raw_bytes(tensor))
            written = offset + tensor.nbytes
        return tensor

    def refer(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not _is_large(tensor):
            return tensor
        return ir.ExternalTensor(
            location(),
            offsets.popleft(),
            tensor.nbytes,
            tensor.dtype,
            shape=ir.Shape(tensor.shape.numpy()),
            name=tensor.name or "",
            doc_string=tensor.doc_string,
            metadata_props=dict(tensor.metadata_props),
        )

    model = clone(snapshot.model)
    graphs = all_graphs(model)
    for change in (store, refer):  # The file's name is known only once all is written.
        for graph in graphs:
            for value in graph.initializers.values():
                value.const_value = value.const_value and change(value.const_value)
        replace_attribute_tensors(model, graphs, change)
    return _serialise(snapshot, model)
