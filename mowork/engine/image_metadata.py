"""ONNX's own description of picture inputs: the `Image.*` metadata, and type and dimension denotations."""

from collections.abc import Mapping, MutableMapping
from dataclasses import replace

import onnx_ir as ir

from mowork.graph import Snapshot, name
from mowork.samples.normalization import PRESETS, Normalization
from mowork.samples.preprocessing import Preprocessing

# ONNX compares these keys and their values without regard to letter case.
_FORMAT, _RANGE = "image.bitmappixelformat", "image.nominalpixelrange"
_RANGES = {
    "NominalRange_0_255": Normalization(),
    "Normalized_0_1": PRESETS["unit"],
    "Normalized_1_1": PRESETS["inception"],
    "NominalRange_16_235": Normalization(255 / 219, (-16,)),
}


def denoted_layout(value: ir.Value) -> str | None:
    """The layout, if every axis is denoted as the batch, the channels or a feature."""
    shape = value.shape
    denoted = [shape.get_denotation(axis) for axis in range(len(shape))] if shape is not None else []
    features = denoted.count("DATA_FEATURE")
    counts = denoted.count("DATA_BATCH"), denoted.count("DATA_CHANNEL")
    if counts not in ((0, 1), (1, 1)) or features > 3 or sum(counts) + features != len(denoted):
        return None
    letters = {
        "DATA_BATCH": iter("N"),
        "DATA_CHANNEL": iter("C"),
        "DATA_FEATURE": iter("DHW"[3 - features :]),
    }
    return "".join(next(letters[str(denotation)]) for denotation in denoted)


def copy_denotations(old: ir.Value, new: ir.Value, old_layout: str | None, new_layout: str | None) -> None:
    """To an input that takes another's place. Each axis keeps its denotation wherever it moves."""
    if new.type is not None and old.type is not None:
        new.type.denotation = old.type.denotation
    if old.shape is None or new.shape is None or len(old.shape) != len(new.shape):
        return
    if old_layout and new_layout and sorted(old_layout) == sorted(new_layout):
        axes = [old_layout.index(letter) for letter in new_layout]
    else:
        axes = list(range(len(old.shape))) if old.shape == new.shape else []
    for axis, old_axis in enumerate(axes):
        new.shape.set_denotation(axis, old.shape.get_denotation(old_axis))


def with_image_metadata(model: Snapshot, preps: Mapping[str, Preprocessing]) -> dict[str, Preprocessing]:
    """`preps`, with the channel order and the range that the model's metadata gives its pictures."""
    stated = {key.lower(): value.lower() for key, value in model.model.metadata_props.items()}
    normalization = next((n for text, n in _RANGES.items() if text.lower() == stated.get(_RANGE)), None)
    result = dict(preps)
    for key, prep in _images(model, preps).items():
        if stated.get(_FORMAT) == "bgr8" and prep.size("C") == 3:
            prep = replace(prep, reverse_channels=True)
        if normalization is not None and prep.could_normalize:
            prep = replace(prep, normalization=normalization, could_normalize=False)
        result[key] = prep
    return result


def restate_image_metadata(
    model: Snapshot, preps: Mapping[str, Preprocessing], metadata: MutableMapping[str, str]
) -> None:
    """Make the keys that `metadata` has true of `preps`. One that has no true value is removed."""
    images = _images(model, preps).values()
    has_image_output = any(map(_is_image, model.graph.outputs))
    for key, old in list(metadata.items()):
        if (restate := {_FORMAT: _pixel_format, _RANGE: _pixel_range}.get(key.lower())) is None:
            continue
        values = {restate(prep, old) for prep in images}
        if all(value.lower() == old.lower() for value in values):
            continue
        # One value describes all of a model's pictures, its outputs too.
        if len(values) == 1 and all(values) and not has_image_output:
            metadata[key] = values.pop()
        else:
            del metadata[key]


def _pixel_format(prep: Preprocessing, old: str) -> str:
    if prep.size("C") == 3 and old.lower() in ("rgb8", "bgr8"):
        return "Bgr8" if prep.reverse_channels else "Rgb8"
    return "" if "reverse_channels" in prep.in_model else old


def _pixel_range(prep: Preprocessing, old: str) -> str:
    if prep.could_normalize:
        return old
    return next((text for text, known in _RANGES.items() if known == prep.normalization), "")


def _images(model: Snapshot, preps: Mapping[str, Preprocessing]) -> dict[str, Preprocessing]:
    """The inputs denoted as images; or else, those with a picture's axes that are denoted as nothing else."""
    inputs = [value for value in model.inputs if name(value) in preps]
    plain = [value for value in inputs if not (value.type and value.type.denotation)]
    chosen = list(filter(_is_image, inputs))
    chosen = chosen or [v for v in plain if set("HW") <= set(preps[name(v)].layout or "")]
    return {name(value): preps[name(value)] for value in chosen}


def _is_image(value: ir.Value) -> bool:
    return value.type is not None and value.type.denotation == "IMAGE"
