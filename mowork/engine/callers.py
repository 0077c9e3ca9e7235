"""An opened model's Caller: from the graph and its metadata, with what the user declares in `preprocessing`."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from mowork.engine.caller_record import Record, read_record
from mowork.engine.image_metadata import denoted_layout, with_image_metadata
from mowork.engine.parameters import Parameter
from mowork.engine.recorded_callers import assume, recall
from mowork.errors import MoworkError, listed, unknown
from mowork.graph import Snapshot, name
from mowork.graph.inputs import Axes, categories, find_axes, valid_range
from mowork.graph.protos import declared_shape, input_proto
from mowork.samples import pixels, processor_configs, resize_settings, settings
from mowork.samples.caller import Caller
from mowork.samples.normalization import PRESETS, Normalization
from mowork.samples.preprocessing import Container, Preprocessing
from mowork.samples.resampling import Resample

_PARAMETERS = {
    key: Parameter(key, "text", None, parse=parse)
    for key, parse in (settings.PARSERS | resize_settings.PARSERS).items()
}
_PARAMETERS["reverse_channels"] = Parameter("reverse_channels", "flag", None)


def read_preprocessing(preprocessing: Any) -> dict[str, Any] | None:
    """A preset's name, a library's config or a mapping of parameters, as plain values that a recipe can hold."""
    if preprocessing is None or isinstance(preprocessing, str | os.PathLike):
        preprocessing = {"preset": preprocessing}
    elif processor_configs.is_config(preprocessing):
        preprocessing = {"config": preprocessing}
    if not isinstance(preprocessing, Mapping):
        raise MoworkError(
            f"`preprocessing` cannot be a {type(preprocessing).__name__}. Give a preset ({listed(PRESETS)}), "
            'the path of a preprocessor_config.json, or a dict such as {"divisor": 255, "mean": 0.5, "std": 0.5}.'
        )
    given = {str(key).strip().lower().replace("-", "_"): value for key, value in preprocessing.items()}
    if "config" not in given and processor_configs.is_path(given.get("preset")):
        given["config"] = given.pop("preset")
    if config := given.pop("config", None):
        stated = {key: value for key, value in given.items() if value is not None}
        if "preset" in stated:
            raise MoworkError("Give a preset or a config, not both.")
        read = processor_configs.read_config(config)
        if "multiplier" in stated:
            read.pop("std", None)
        given = resize_settings.overlaid(read, stated)
    values = {}
    for key, value in given.items():
        if (parameter := _PARAMETERS.get(key)) is None:
            raise unknown("preprocessing parameter", key, [*_PARAMETERS, "config"])
        if (value := parameter.read(value)) is not None:
            values[parameter.name] = value
    return values or None


def original_caller(model: Snapshot, preprocessing: Any = None, other: Snapshot | None = None) -> Caller:
    """Each outranks the one before: the graph, its `Image.*` metadata, a record, and `preprocessing`.

    The record is the model's own, or that of the `other` model, which may have been rewritten from this one.
    """
    own, others = read_record(model), read_record(other) if other else Record()
    preps = with_image_metadata(model, {name(value): _inferred(model, value) for value in model.inputs})
    recalled, notes = recall(model, preps, own, others)
    values = read_preprocessing(preprocessing)
    if values is None and not own.entries:
        recalled = assume(preps, others) | recalled
    if values is not None and not any(prep.is_picture for prep in (preps | recalled).values()):
        # The model was cut behind its preprocessing, which the user now declares.
        recalled = {key: prep for key, prep in recalled.items() if prep.layout or not preps[key].layout}
    preps |= recalled
    true_shapes = {prep.true_shape for prep in preps.values()}
    overridable = [value for value in model.graph.inputs if model.is_overridable(value)]
    caller = Caller(
        {key: prep for key, prep in preps.items() if key not in true_shapes},
        {name(value): Preprocessing(_dtype(model, value), model.shape(value)) for value in overridable},
        tuple(notes),
    )
    if values is None:
        return caller
    by_input = settings.settings_by_input(caller, **values)
    if not by_input:
        raise MoworkError(
            "No input of this model looks like a picture, so `preprocessing` must say which it is for. "
            f'Add "input", from: {listed(caller, 12)}.'
        )
    changes = {key: _declared_again(key, caller[key], own, given) for key, given in by_input.items()}
    return caller.updated(changes)


def second_caller(model: Snapshot, first: Snapshot, preprocessing: Any, stated: Any) -> Caller:
    """For a model to compare with `first`. Unless it is `stated`, it shares the first's `preprocessing`."""
    if stated is not None:
        return original_caller(model, stated, first)
    caller = original_caller(model, None, first)
    recorded = [caller[entry.input] for entry in read_record(model).inputs if entry.input in caller]
    is_known = bool(recorded) and all(
        not p.could_normalize or "normalization" in p.in_model for p in recorded
    )
    # One that takes whole pixels has the preprocessing inside.
    takes_pixels = any(prep.is_picture and prep.dtype == "uint8" for prep in caller.values())
    if not (is_known or takes_pixels or preprocessing is None):
        return original_caller(model, preprocessing, first)
    firsts = original_caller(first, preprocessing, model)
    pairs = zip(firsts.pictures, caller.pictures, strict=False)
    return caller.updated({key: _resized_like(caller[key], firsts[was]) for was, key in pairs})


def _resized_like(prep: Preprocessing, first: Preprocessing) -> Preprocessing:
    """A declared resize is a better guess than a stretch, for a model that takes the same size."""
    is_alike = isinstance(first.resize, Resample) and first.resize.result == (prep.size("H"), prep.size("W"))
    return replace(prep, resize=first.resize) if is_alike and prep.resize_is_assumed else prep


def with_stated_sizes(caller: Caller, model: Snapshot) -> Caller:
    """After a step that fixes a free size, the caller feeds what the model now states."""
    changed = {}
    for value in model.inputs:
        prep, stated = caller.get(name(value)), model.shape(value)
        if prep and prep.shape and stated and len(stated) == len(prep.shape):
            pairs = list(zip(prep.shape, stated, strict=True))
            if any(isinstance(new, int) and not isinstance(old, int) for old, new in pairs):
                prep = replace(prep, shape=tuple(o if isinstance(o, int) else n for o, n in pairs))
            height, width = prep.size("H"), prep.size("W")
            if isinstance(prep.resize, Resample) and height and width:
                prep = replace(prep, resize=prep.resize.giving(height, width))
            if prep != caller[name(value)]:
                changed[name(value)] = prep
    return caller.updated(changed) if changed else caller


def _inferred(model: Snapshot, value: ir.Value) -> Preprocessing:
    dtype = model.dtype(value)
    shape, axes = (None, Axes()) if dtype is None else (model.shape(value), find_axes(model, value))
    if (axes.is_guess or not axes.layout) and dtype is not None and (denoted := denoted_layout(value)):
        axes = Axes(denoted)
    if axes.layout:
        lengths = zip(axes.layout, shape or (None,) * len(axes.layout), strict=True)
        shape = tuple(n if axis != "C" or isinstance(n, int) else axes.channels or n for axis, n in lengths)
    prep = Preprocessing(
        _dtype(model, value),
        shape,
        axes.layout,
        could_normalize=dtype is not None and dtype.is_floating_point(),
        layout_is_guess=axes.is_guess,
        valid_range=valid_range(model, value),
        choices=() if dtype is None else categories(model, value),
        container=_container(input_proto(value).type, categories(model, value)) if dtype is None else None,
    )
    if prep.is_picture and prep.dtype == "int8":  # the only way that 0..255 fits
        return replace(prep, normalization=Normalization(mean=(128,)))
    return prep


def _container(stated: onnx.TypeProto, keys: tuple[Any, ...]) -> Container | None:
    kind = (stated.WhichOneof("value") or "").removesuffix("_type")
    if kind == "map":
        inner = stated.map_type.value_type
        keys = keys or (("a", "b", "c") if stated.map_type.key_type == ir.DataType.STRING else (0, 1, 2))
    elif kind in ("sequence", "optional"):
        inner = getattr(stated, f"{kind}_type").elem_type
    else:
        return None
    if not inner.tensor_type.elem_type:
        return Container(kind, Preprocessing("object", None, container=_container(inner, keys)), keys)
    shape = declared_shape(ir.Value(shape=ir.serde.deserialize_type_proto_for_shape(inner)))
    return Container(kind, Preprocessing(ir.DataType(inner.tensor_type.elem_type).numpy().name, shape), keys)


def _dtype(model: Snapshot, value: ir.Value) -> str:
    dtype = model.dtype(value)
    return "object" if dtype is None or dtype == ir.DataType.UNDEFINED else dtype.numpy().name


def _declared_again(key: str, prep: Preprocessing, record: Record, given: dict[str, Any]) -> Preprocessing:
    """Like `_declared`, but a recipe's preprocessing describes its source, also when run on its own result."""
    for source in (entry.preprocessing for entry in record.sources if entry.input == key):
        with suppress(MoworkError):
            declared = _declared(key, source, **given)
            if declared == source:
                return prep
            if replace(declared, resize=source.resize) == source:
                return _with_resize(key, prep, given.get("preset"), given)
            if source.could_normalize and prep.could_normalize and "reverse_channels" not in given:
                if prep.reverse_channels != source.reverse_channels:
                    declared = declared.with_channels_reversed()
                steps = ("reverse_channels", "normalization", "could_normalize")
                return replace(prep, **{step: getattr(declared, step) for step in steps})
    return _declared(key, prep, **given)


def _declared(
    key: str, prep: Preprocessing, layout: Any = None, reverse_channels: bool | None = None, **terms: Any
) -> Preprocessing:
    prep = settings.declare_layout(key, prep, layout)
    if reverse_channels and "C" not in (prep.layout or ""):
        raise MoworkError(f'{key!r} has no known channel axis to reverse. Add "layout" to `preprocessing`.')
    if reverse_channels is None:
        reverse_channels = prep.reverse_channels or settings.is_bgr(terms.get("preset"))
    prep = _with_resize(key, replace(prep, reverse_channels=reverse_channels), terms.get("preset"), terms)
    if not (terms := {term: value for term, value in terms.items() if term not in resize_settings.PARSERS}):
        return prep
    normalization = settings.fit_to_input(settings.read_normalization(**terms), key, prep)
    if prep.is_picture and prep.is_integer and not _holds_pixels(prep.dtype, normalization):
        raise MoworkError(
            f"{key!r} is {prep.dtype}, which cannot hold {normalization.formula()}, so its caller cannot be doing "
            "that. Leave `preprocessing` out; to add this to the model, give the values to mean-std."
        )
    return replace(prep, normalization=normalization, could_normalize=False)


def _with_resize(key: str, prep: Preprocessing, preset: Any, given: Mapping[str, Any]) -> Preprocessing:
    values = {setting: value for setting, value in given.items() if setting in resize_settings.PARSERS}
    if (resize := resize_settings.read_resize(key, prep, preset, values)) is None:
        return prep
    if prep.model_resize or prep.true_shape:
        raise MoworkError(
            f"The model's record says how {key!r} is resized, and `preprocessing` gives another resize. Leave it "
            "out, or start from the model that this one was made from."
        )
    return replace(prep, resize=resize)


def _holds_pixels(dtype: str, normalization: Normalization) -> bool:
    """Whether black and white stay apart, and about within the range of an integer type."""
    black, white = (normalization.apply(np.array([pixel])) for pixel in (0, 255))
    span = np.abs(white - black)
    lost = sum(np.abs(pixels.cast(end, dtype) - end) for end in (black, white))
    return bool(np.all((span >= 16) & (lost < span / 4)))
