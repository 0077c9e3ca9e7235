"""The original model's Caller: inferred from the graph, with what the user declares in `preprocessing`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine.parameters import Parameter
from mowork.errors import MoworkError, listed, unknown
from mowork.graph import Snapshot, name
from mowork.graph.inputs import Axes, find_axes, valid_range
from mowork.samples import pixels, settings
from mowork.samples.caller import Caller
from mowork.samples.normalization import PRESETS, Normalization
from mowork.samples.preprocessing import Preprocessing

_PARAMETERS = {key: Parameter(key, "text", None, parse=parse) for key, parse in settings.PARSERS.items()}
_PARAMETERS["reverse_channels"] = Parameter("reverse_channels", "flag", None)


def read_preprocessing(preprocessing: Any) -> dict[str, Any] | None:
    """A preset's name or a mapping of parameters, as plain values that a recipe can hold."""
    if preprocessing is None or isinstance(preprocessing, str):
        preprocessing = {"preset": preprocessing}
    if not isinstance(preprocessing, Mapping):
        raise MoworkError(
            f"`preprocessing` cannot be a {type(preprocessing).__name__}. Give a preset ({listed(PRESETS)}), "
            'or a dict such as {"divisor": 255, "mean": 0.5, "std": 0.5, "reverse_channels": True}.'
        )
    values = {}
    for key, given in preprocessing.items():
        if (parameter := _PARAMETERS.get(str(key).strip().lower().replace("-", "_"))) is None:
            raise unknown("preprocessing parameter", key, _PARAMETERS)
        if (value := parameter.read(given)) is not None:
            values[parameter.name] = value
    return values or None


def original_caller(model: Snapshot, preprocessing: Any = None) -> Caller:
    overridable = [value for value in model.graph.inputs if model.is_overridable(value)]
    caller = Caller(
        {name(value): _inferred(model, value) for value in model.inputs},
        {name(value): Preprocessing(_dtype(model, value), model.shape(value)) for value in overridable},
    )
    if (values := read_preprocessing(preprocessing)) is None:
        return caller
    by_input = settings.settings_by_input(caller, **values)
    if not by_input:
        raise MoworkError(
            "No input of this model looks like a picture, so `preprocessing` must say which it is for. "
            f'Add "input", from: {listed(caller, 12)}.'
        )
    return caller.updated({key: _declared(key, caller[key], **given) for key, given in by_input.items()})


def with_stated_sizes(caller: Caller, model: Snapshot) -> Caller:
    """After a step that fixes a free size, the caller feeds what the model now states."""
    changed = {}
    for value in model.inputs:
        prep, stated = caller.get(name(value)), model.shape(value)
        if prep and prep.shape and stated and len(stated) == len(prep.shape):
            pairs = list(zip(prep.shape, stated, strict=True))
            if any(isinstance(new, int) and not isinstance(old, int) for old, new in pairs):
                changed[name(value)] = replace(
                    prep, shape=tuple(o if isinstance(o, int) else n for o, n in pairs)
                )
    return caller.updated(changed) if changed else caller


def _inferred(model: Snapshot, value: ir.Value) -> Preprocessing:
    dtype = model.dtype(value)
    shape, axes = (None, Axes()) if dtype is None else (model.shape(value), find_axes(model, value))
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
    )
    if prep.is_picture and prep.dtype == "int8":  # the only way that 0..255 fits
        return replace(prep, normalization=Normalization(mean=(128,)))
    return prep


def _dtype(model: Snapshot, value: ir.Value) -> str:
    dtype = model.dtype(value)
    return "object" if dtype is None or dtype == ir.DataType.UNDEFINED else dtype.numpy().name


def _declared(
    key: str, prep: Preprocessing, layout: Any = None, reverse_channels: bool | None = None, **terms: Any
) -> Preprocessing:
    prep = settings.declare_layout(key, prep, layout)
    if reverse_channels and "C" not in (prep.layout or ""):
        raise MoworkError(f'{key!r} has no known channel axis to reverse. Add "layout" to `preprocessing`.')
    reverse = settings.is_bgr(terms.get("preset")) if reverse_channels is None else reverse_channels
    prep = replace(prep, reverse_channels=reverse)
    if not terms:
        return prep
    normalization = settings.fit_to_input(settings.read_normalization(**terms), key, prep)
    if prep.is_picture and prep.is_integer and not _holds_pixels(prep.dtype, normalization):
        raise MoworkError(
            f"{key!r} is {prep.dtype}, which cannot hold {normalization.formula()}, so its caller cannot be doing "
            "that. Leave `preprocessing` out; to add this to the model, give the values to mean-std."
        )
    return replace(prep, normalization=normalization, could_normalize=False)


def _holds_pixels(dtype: str, normalization: Normalization) -> bool:
    """Whether black and white stay apart, and about within the range of an integer type."""
    black, white = (normalization.apply(np.array([pixel])) for pixel in (0, 255))
    span = np.abs(white - black)
    lost = sum(np.abs(pixels.cast(end, dtype) - end) for end in (black, white))
    return bool(np.all((span >= 16) & (lost < span / 4)))
