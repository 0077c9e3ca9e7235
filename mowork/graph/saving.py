"""Write a snapshot: whole or not at all, and never over the model that it came from."""

import copy
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from mowork.errors import MoworkError
from mowork.files import PathLike, atomic_write
from mowork.graph import wire
from mowork.graph.protos import SMALL_BYTES, quiet_serde
from mowork.graph.snapshot import Snapshot, all_graphs
from mowork.graph.weights import raw_bytes

_PROTOBUF_LIMIT = 2**31 - 2**26
_ALIGNMENT = 64


def save(snapshot: Snapshot, path: PathLike, external_data: bool | None = None) -> Path:
    """Weights go to a side file if the source's did or if they pass 2 GB, unless `external_data` says."""
    target = Path(path).expanduser()
    check_not_source(snapshot, target)
    if target.is_dir():
        raise MoworkError(f"{path} is a folder. Give a file name, such as {target / 'model.onnx'}.")
    if target.suffix.lower() == ".tflite":
        raise MoworkError(f"mowork writes ONNX, not TFLite. Save it as {target.stem}.onnx.")
    if external_data is None:
        external_data = bool(snapshot.source.side_files) or _weight_bytes(snapshot) > _PROTOBUF_LIMIT
    if external_data:
        _save_with_side_file(snapshot, target)
    else:
        with atomic_write(target) as file:
            write_as_one_file(snapshot, file.write)
    return target


def to_proto(snapshot: Snapshot) -> onnx.ModelProto:
    """The whole model, weights included."""
    _check_fits(snapshot)
    return _serialise(snapshot, snapshot.model)


def check_not_source(snapshot: Snapshot, target: Path) -> None:
    sources = [snapshot.source.path, *(side_file.path for side_file in snapshot.source.side_files)]
    if target.exists() and any(path and path.exists() and target.samefile(path) for path in sources):
        raise MoworkError(
            f"{target.name} belongs to the source model, which is never overwritten. Choose another name."
        )


def digest(snapshot: Snapshot) -> str:
    """SHA-256 of the graph and its weights, the same wherever the weights are stored."""
    total = hashlib.sha256()
    total.update(_detach_weights(snapshot, total.update, "").SerializeToString(deterministic=True))
    return total.hexdigest()


def _check_fits(snapshot: Snapshot) -> None:
    if _weight_bytes(snapshot) > _PROTOBUF_LIMIT:
        raise MoworkError(
            "The model is over 2 GB, more than one ModelProto holds. Save it with external data."
        )


def _weight_bytes(snapshot: Snapshot) -> int:
    tensors = map(snapshot.weight, snapshot.values.values())
    return sum(tensor.nbytes for tensor in tensors if tensor is not None)


@quiet_serde()
def _serialise(snapshot: Snapshot, model: ir.Model) -> onnx.ModelProto:
    snapshot.source.check_unchanged()
    for tensor in map(snapshot.weight, snapshot.values.values()):
        if isinstance(tensor, ir.LazyTensor):
            tensor.numpy()  # If it cannot be computed, onnx-ir would bury the reason.
    proto = ir.serde.serialize_model(model)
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
        if value.const_value and value.dtype != ir.DataType.STRING and not (value.meta or value.doc_string)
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
    proto = _serialise(snapshot, model)
    described = [value for value in map(graph.initializers.__getitem__, weights) if value.metadata_props]
    proto.graph.value_info.extend(
        ir.serde.serialize_value(value) for value in described if not value.is_graph_input()
    )
    wire.write(write, proto, weights)


def _save_with_side_file(snapshot: Snapshot, target: Path) -> None:
    side = target.with_name(target.name + ".data")
    check_not_source(snapshot, side)
    # Both files are complete before either takes its place.
    with atomic_write(target) as model_file, atomic_write(side) as side_file:
        model_file.write(_detach_weights(snapshot, side_file.write, side.name).SerializeToString())
        model_file.flush()


def _detach_weights(snapshot: Snapshot, write: Callable[[Any], object], location: str) -> onnx.ModelProto:
    """Write the large weights, and return the model that refers to them in the file `location`."""
    snapshot.source.check_unchanged()
    written = 0

    def detach(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        nonlocal written
        if tensor.dtype == ir.DataType.STRING or tensor.nbytes < SMALL_BYTES // 4:
            return tensor
        offset = written + -written % _ALIGNMENT
        write(bytes(offset - written))
        write(raw_bytes(tensor))
        written = offset + tensor.nbytes
        shape, name = ir.Shape(tensor.shape.numpy()), tensor.name or ""
        return ir.ExternalTensor(location, offset, tensor.nbytes, tensor.dtype, shape=shape, name=name)

    model = snapshot.model.clone()
    for graph in all_graphs(model):
        for value in graph.initializers.values():
            value.const_value = value.const_value and detach(value.const_value)
        for node in graph:
            for key, attribute in list(node.attributes.items()):
                if attribute.type is ir.AttributeType.TENSOR and not attribute.is_ref():
                    node.attributes[key] = ir.AttrTensor(key, detach(attribute.value))
    return _serialise(snapshot, model)
