"""From a user's preset, mean, std, multiplier, divisor, input and layout to each input's normalisation."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mowork.errors import MoworkError, unknown
from mowork.samples import arrays, pictures
from mowork.samples.caller import Caller
from mowork.samples.normalization import BGR_PRESETS, PRESETS, MeanImage, Normalization
from mowork.samples.preprocessing import Preprocessing
from mowork.samples.values import PER_CHANNEL, read_choice, read_numbers, split_by_input
from mowork.shapes import show_shape
from mowork.units import counted


def read_normalization(
    preset: Any = None, mean: Any = None, std: Any = None, multiplier: Any = None, divisor: Any = None
) -> Normalization:
    """Values given with a preset replace the preset's own."""
    if std is not None and multiplier is not None:
        raise MoworkError("Give std (which divides) or multiplier, not both.")
    terms: dict[str, Any] = {}
    if mean is not None:
        terms["mean"] = mean if isinstance(mean := read_mean(mean), tuple) else _mean_image(mean)
    if std is not None:
        terms["std"] = read_factors(std, "std")
    if multiplier is not None:
        terms |= {"std": (1,), "multiplier": read_factors(multiplier, "multiplier")}
    if divisor is not None:
        terms["divisor"] = read_divisor(divisor)
    return replace(Normalization() if preset is None else PRESETS[read_preset(preset)], **terms)


def read_preset(preset: Any) -> str:
    return read_choice("preset", PRESETS, preset)


def is_bgr(preset: Any) -> bool:
    return preset is not None and read_preset(preset) in BGR_PRESETS


def read_factors(value: Any, what: str) -> tuple[float, ...]:
    numbers = read_numbers(value, what, PER_CHANNEL)
    if not np.array(numbers, np.float32).all():
        raise MoworkError(f"The {what} holds a zero, which would wipe out the input. Use 1 for no scaling.")
    return numbers


def read_divisor(value: Any) -> float:
    divisor, *others = read_factors(value, "divisor")
    if others:
        raise MoworkError("The divisor is one number, such as 255 or 127.5. For one per channel, use std.")
    return divisor


def read_mean(mean: Any) -> tuple[float, ...] | np.ndarray:
    """Mean values, or a mean image: float32 [C, H, W] (an array or .npy), or a picture's uint8 [H, W, 3]."""
    if isinstance(mean, os.PathLike) or (isinstance(mean, str) and re.search(r"\.[a-zA-Z]{2,}$", mean)):
        if Path(mean).suffix.lower() not in arrays.SUFFIXES:
            return pictures.read_picture(mean)
        mean = arrays.load_arrays(mean, "mean image")
        if isinstance(mean, dict) and len(mean) == 1:
            (mean,) = mean.values()
    if pictures.is_picture(mean) and not (isinstance(mean, np.ndarray) and len(mean) in (1, 3)):
        return pictures.read_picture(mean)
    try:
        image = np.array(mean, np.float32)
    except (ValueError, TypeError):
        return read_numbers(mean, "mean", PER_CHANNEL)
    if image.squeeze().ndim < 2:
        return read_numbers(mean, "mean", PER_CHANNEL)
    if image.size != np.prod(image.shape[-3:]):
        raise MoworkError(f"The mean image has the shape {list(image.shape)}. Give one image, as [C, H, W].")
    if not np.isfinite(image).all():
        raise MoworkError("The mean image holds NaN or infinity. Give finite values.")
    return image.reshape((1, *image.shape)[-3:])


def _mean_image(mean: np.ndarray) -> MeanImage:
    if mean.dtype != np.uint8:
        return MeanImage.of(mean)
    planes = mean.transpose(2, 0, 1)
    return replace(MeanImage.of(planes[:1] if (planes == planes[0]).all() else planes), is_rgb=True)


def settings_by_input(caller: Caller, input: Any = None, **given: Any) -> dict[str, dict[str, Any]]:
    """{chosen input: its settings}. A setting is for all the chosen inputs, or is {input: value}.

    Without `input`, they are the inputs that the settings name, or else the picture inputs.
    """
    given = {key: value for key, value in given.items() if value is not None}
    named = {key: split for key, value in given.items() if (split := split_by_input(value)) is not None}
    mentioned = [name for split in named.values() for name in split]
    chosen = read_names(input) if input is not None else list(dict.fromkeys(mentioned)) or caller.pictures
    if ",".join(chosen) in caller:  # one name that holds a comma
        chosen = [",".join(chosen)]
    for name in (*chosen, *mentioned):
        if name not in caller:
            raise unknown("input", name, caller)
        if name not in chosen:
            raise MoworkError(f"There are values for {name!r}, but `input` leaves it out. Add it there.")
    shared = {key: value for key, value in given.items() if key not in named}
    return {
        name: shared | {key: split[name] for key, split in named.items() if name in split} for name in chosen
    }


def read_names(names: Any) -> list[str]:
    if isinstance(names, list | tuple):
        return [str(name) for name in names]
    return [name.strip() for name in str(names).split(",")]


def read_layout(layout: Any) -> str:
    letters = str(layout).strip().upper()
    if not letters or not set(letters) <= set("NCDHW") or len(set(letters)) != len(letters):
        raise MoworkError(f"{layout!r} is not a layout. Give a letter for each axis, such as NCHW or NHWC.")
    return letters


def declare_layout(name: str, prep: Preprocessing, layout: Any) -> Preprocessing:
    """`prep`, with the layout that the user gave."""
    if layout is None:
        return prep
    letters = read_layout(layout)
    shape = (None,) * len(letters) if prep.shape is None else prep.shape
    if len(letters) != len(shape):
        raise MoworkError(
            f"The layout {letters} has {len(letters)} axes, but {name!r} has the shape {show_shape(shape)}. "
            "Give a letter for each axis."
        )
    return replace(prep, shape=shape, layout=letters, layout_is_guess=False)


def fit_to_input(normalization: Normalization, name: str, prep: Preprocessing) -> Normalization:
    """`normalization`, ready for the input `name`. Raises if it has another number of channels or size."""
    if not normalization.per_channel:
        return normalization
    described = f"{name!r}, of the shape {show_shape(prep.shape)},"
    if prep.layout is None or prep.layout_is_guess:
        raise MoworkError(
            f"Neither the graph nor the shape shows which axis of {described} holds the channels. "
            'Give `layout`, such as "NCHW" or "NHWC".'
        )
    channels = prep.size("C")
    for term, numbers in normalization.terms().items():
        if isinstance(numbers, tuple):
            channels = channels or len(numbers)
            if len(numbers) != channels:
                raise MoworkError(
                    f"The {term} has {len(numbers)} values, but {described} has {counted(channels, 'channel')}. "
                    "Give one value, or one for each channel."
                )
    if not isinstance(image := normalization.mean, MeanImage):
        return normalization
    wanted = (channels, prep.size("H"), prep.size("W"))
    if image.shape[1:] != wanted[1:] or image.shape[0] not in (1, channels or image.shape[0]):
        advice = "Give one of that size" if all(wanted[1:]) else "A free size can only take mean values"
        raise MoworkError(
            f"The mean image is {list(image.shape)}, but {described} needs "
            f"[C, H, W] = {show_shape(wanted)}. {advice}."
        )
    return replace(normalization, mean=image.reversed() if image.is_rgb and prep.reverse_channels else image)


def for_each_input(read: Callable[[Any], Any], value: Any) -> Any:
    if (split := split_by_input(value)) is None:
        return read(value)
    return {str(name): read(own) for name, own in split.items()}


PARSERS: dict[str, Callable[[Any], Any]] = {
    "preset": partial(for_each_input, read_preset),
    "mean": partial(for_each_input, read_mean),
    "std": partial(for_each_input, lambda value: read_factors(value, "std")),
    "multiplier": partial(for_each_input, lambda value: read_factors(value, "multiplier")),
    "divisor": partial(for_each_input, read_divisor),
    "layout": partial(for_each_input, read_layout),
    "input": read_names,
}
"""For each parameter, from what was typed or passed to plain values."""
