"""The record of a model's callers, kept in its metadata. A stored format: see docs/preprocessing.md."""

import hashlib
import json
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine.recipe import decode_array, encode_value
from mowork.errors import MoworkError
from mowork.graph import Snapshot, is_op, reachable, reads
from mowork.graph.weights import raw_bytes
from mowork.samples.normalization import MeanImage, Normalization
from mowork.samples.preprocessing import RESIZE_KINDS, Preprocessing
from mowork.samples.settings import declare_layout, fit_to_input

KEY, VERSION = "mowork.caller", 1

# The fingerprint is part of the format, so these three change only with VERSION.
_LAYERS = ("Conv", "ConvInteger", "ConvTranspose", "QLinearConv", "Gemm", "MatMul", "MatMulInteger")
_DEPTH = 32
_PLAIN = ("INT", "FLOAT", "STRING")
_RESIZE_NAMES = {kind: name for name, kind in RESIZE_KINDS.items()}


@dataclass(frozen=True)
class Recorded:
    """How one input of one model is fed."""

    input: str
    fingerprint: str
    preprocessing: Preprocessing
    is_inner: bool = False
    """Whether it is a tensor from inside a model that was cut. It then has no layout, whatever its use suggests."""


@dataclass(frozen=True)
class Record:
    inputs: tuple[Recorded, ...] = ()
    sources: tuple[Recorded, ...] = ()
    """The same for the models that this one was rewritten from, the latest first."""
    problem: str = ""
    """Why the model's record could not be read."""

    @property
    def entries(self) -> tuple[Recorded, ...]:
        return self.inputs + self.sources

    def text(self) -> str:
        content = {"inputs": list(map(_data, self.inputs)), "sources": list(map(_data, self.sources))}
        content = json.loads(json.dumps(content, default=encode_value))
        return json.dumps({"version": VERSION, **content, "checksum": _checksum(content)})


def read_record(model: Snapshot) -> Record:
    if (text := model.model.metadata_props.get(KEY)) is None:
        return Record()
    try:
        data = json.loads(text)
        if data["version"] != VERSION:
            return Record(problem=f"is of version {data['version']!r:.20}, and this mowork reads {VERSION}")
        content = {key: data[key] for key in ("inputs", "sources")}
        if data["checksum"] != _checksum(content):
            return Record(problem="is damaged")
        content = json.loads(json.dumps(content), object_hook=decode_array)
        return Record(tuple(map(_recorded, content["inputs"])), tuple(map(_recorded, content["sources"])))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, zlib.error, MoworkError):
        return Record(problem="is damaged, or comes from a newer mowork")


def fingerprint(model: Snapshot, value: ir.Value) -> str:
    """A hash of an input and of what the graph does to it, up to and including the first layers.

    Names, the batch size, the order of the nodes and the way in which weights are stored do not count.
    """
    sizes = [size if isinstance(size, int) else None for size in model.shape(value) or ()]
    parts = [json.dumps([int(model.dtype(value) or 0), sizes[1:]])]
    level, seen = model.readers(value), set()
    for _ in range(_DEPTH):
        seen.update(level)
        parts += sorted(_describe(model, node) for node in level)
        passed = [v for node in level if not is_op(node, *_LAYERS, "Shape") for v in node.outputs]
        level = [node for node in model.readers(*passed) if node not in seen]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _describe(model: Snapshot, node: ir.Node) -> str:
    described = []
    for member in model.nested(node):
        if not is_op(member, "Constant"):
            plain = {k: _stored(a) for k, a in member.attributes.items() if a.type.name.startswith(_PLAIN)}
            constants = [_constant_hashes(model, value) for value in member.inputs if value is not None]
            described.append(json.dumps([member.op_type, plain, constants], sort_keys=True, default=repr))
    return "".join(sorted(described))


def _stored(attribute: ir.Attr) -> Any:
    """A file keeps 32 bits of a float attribute."""
    is_float = attribute.type.name.startswith("FLOAT") and not attribute.is_ref()
    return np.array(attribute.value, np.float32).tolist() if is_float else attribute.value


def _constant_hashes(model: Snapshot, value: ir.Value) -> list[int]:
    """Of the stored tensor that `value` is, or of those from which it is dequantised or cast."""

    def sources(value: ir.Value) -> Iterable[ir.Value]:
        node = value.producer()
        return reads(node) if node and is_op(node, "DequantizeLinear", "Cast", "Identity") else ()

    tensors = [model.weight(source) for source in reachable([value], sources)]
    return sorted(
        zlib.crc32(raw_bytes(t)) for t in tensors if t is not None and t.dtype != ir.DataType.STRING
    )


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _data(entry: Recorded) -> dict[str, Any]:
    prep = entry.preprocessing
    terms = prep.normalization.terms()
    if isinstance(prep.normalization.mean, MeanImage) and "mean" in terms:
        terms["mean"] = terms["mean"].transpose(2, 0, 1)
    optional = {"model_resize": _resize_data(prep.model_resize), "inner": entry.is_inner}
    return {
        "name": entry.input,
        "fingerprint": entry.fingerprint,
        "dtype": prep.dtype,
        "shape": prep.shape,
        "layout": None if prep.layout_is_guess else prep.layout,
        "resize": _resize_data(prep.resize),
        "reverse_channels": prep.reverse_channels,
        "normalization": None if prep.could_normalize else terms,
        "in_model": sorted(prep.in_model),
    } | {key: value for key, value in optional.items() if value}


def _resize_data(resize: Any) -> dict[str, Any] | None:
    return resize and {"kind": _RESIZE_NAMES[type(resize)], **asdict(resize)}


def _read_resize(data: dict[str, Any] | None) -> Any:
    if not data:
        return None
    kind = RESIZE_KINDS[data.pop("kind")]
    return kind(**{key: tuple(v) if isinstance(v, list) else v for key, v in data.items()})


def _recorded(data: dict[str, Any]) -> Recorded:
    terms = dict(data["normalization"] or {})
    if isinstance(terms.get("mean"), np.ndarray):
        terms["mean"] = MeanImage.of(terms["mean"])
    prep = Preprocessing(
        data["dtype"],
        None if data["shape"] is None else tuple(data["shape"]),
        resize=_read_resize(data["resize"]),
        model_resize=_read_resize(data.get("model_resize")),
        reverse_channels=bool(data["reverse_channels"]),
        could_normalize=data["normalization"] is None,
        in_model=frozenset(data["in_model"]),
    )
    prep = declare_layout(data["name"], prep, data["layout"])
    prep = replace(prep, normalization=fit_to_input(Normalization(**terms), data["name"], prep))
    return Recorded(data["name"], data["fingerprint"], prep, bool(data.get("inner")))
