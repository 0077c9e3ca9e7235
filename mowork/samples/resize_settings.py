"""From a user's preset, resize, size, crop and the like to one input's Resample."""

from collections.abc import Callable, Mapping, Sequence
from configparser import ConfigParser
from functools import partial
from typing import Any

from mowork.errors import MoworkError
from mowork.samples.preprocessing import Preprocessing
from mowork.samples.resampling import (
    CROP_OFFSETS,
    INTERPOLATIONS,
    LETTERBOX,
    MODES,
    SHORTEST_EDGE,
    STRETCH,
    Resample,
    Size,
)
from mowork.samples.settings import for_each_input
from mowork.samples.values import read_choice, read_numbers, separate_sizes
from mowork.shapes import show_shape

PRESETS = {
    "torchvision": Resample(SHORTEST_EDGE, (256, 256), crop=(224, 224)),
    "clip": Resample(SHORTEST_EDGE, (224, 224), "bicubic", crop=(224, 224), crop_offset="floor"),
    "yolo": Resample(LETTERBOX, (640, 640), antialias=False),
}
"""At their usual sizes. A model that fixes another gets the same in proportion."""
_LONGEST_SIDE = 16384
_GEOMETRY = ("size", "longest", "crop", "crop_offset", "pad")


def read_resize(
    name: str, prep: Preprocessing, preset: str | None, given: Mapping[str, Any]
) -> Resample | None:
    """`given` holds what PARSERS return, and replaces the preset's own. None if neither speaks of a resize."""
    usual = PRESETS.get(preset or "")
    if not (usual or given):
        return None
    if not prep.is_picture:
        raise MoworkError(
            f"{name!r}, of the shape {show_shape(prep.shape)}, is not known to be a picture, so it cannot be "
            'resized. If it is one, give its `layout`, such as "NCHW".'
        )
    height, width = prep.size("H"), prep.size("W")
    fixed = (height, width) if height and width else None
    if usual:
        wanted = given.get("crop") or fixed
        given = overlaid(as_settings(usual.giving(*_pair(wanted)) if wanted else usual), given)
    resize = _from_settings(name, given, fixed)
    if any(need and need != got for need, got in zip((height, width), resize.result or (0, 0), strict=True)):
        gives = "{} high and {} wide".format(*resize.result) if resize.result else "of a size that varies"
        raise MoworkError(
            f"The resize gives a picture {gives}, but {name!r} has the shape {show_shape(prep.shape)}. Beside "
            'it, give that height and width as `crop`, or as `size` with resize="stretch" or "letterbox".'
        )
    return resize


def as_settings(resize: Resample) -> dict[str, Any]:
    values: dict[str, Any] = {"resize": resize.mode, "size": resize.size, "longest": resize.longest}
    values |= {"interpolation": resize.interpolation, "antialias": resize.antialias}
    values |= {"crop": resize.crop, "crop_offset": resize.crop_offset} if resize.crop else {}
    values |= {"pad": resize.pad} if resize.mode == LETTERBOX else {}
    return {key: value for key, value in values.items() if value is not None}


def overlaid(base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Another kind of resize does not take over the sizes of `base`."""
    is_other = "resize" in given and PARSERS["resize"](given["resize"]) != base.get("resize")
    return {key: value for key, value in base.items() if not (is_other and key in _GEOMETRY)} | dict(given)


def _from_settings(name: str, given: Mapping[str, Any], fixed: Size | None) -> Resample:
    values = dict(given)
    mode = values.pop("resize", SHORTEST_EDGE if values.keys() & {"crop", "longest"} else STRETCH)
    crop = _pair(values.pop("crop")) if "crop" in values else None
    if mode == SHORTEST_EDGE and not (crop or "longest" in values):
        crop = fixed
    if not (size := values.pop("size", None)) and (size := crop or fixed) and mode == SHORTEST_EDGE:
        size = (max(size),)
    if not size:
        raise MoworkError(f"{name!r} takes pictures of any size, so the resize needs a `size`.")
    size = _pair(size)
    for key, is_wrong, purpose in (
        ("longest", mode != SHORTEST_EDGE or crop, "a shortest-edge resize with no crop"),
        ("pad", mode != LETTERBOX, "a letterbox"),
        ("crop_offset", not crop, "a crop"),
    ):
        if is_wrong and key in values:
            raise MoworkError(f"`{key}` is only for {purpose}. Leave it out, or change `resize` or `crop`.")
    if mode == SHORTEST_EDGE and not size[0] == size[1] <= values.get("longest", size[0]):
        raise MoworkError("For a shortest edge, `size` is one number, and no more than `longest`.")
    if crop and mode == LETTERBOX:
        raise MoworkError("A letterbox keeps the whole picture. Leave `crop` out.")
    if crop and (crop[0] > size[0] or crop[1] > size[1]):
        raise MoworkError(
            f"The crop, {list(crop)}, is larger than the resized picture's `size`, {list(size)}."
        )
    return Resample(mode, size, crop=crop, **{"antialias": mode != LETTERBOX, **values})


def _pair(sides: Sequence[int]) -> Size:
    return sides[0], sides[-1]


def read_sides(value: Any, what: str, most: int = 2) -> tuple[int, ...]:
    hint = (
        "Write one number of pixels"
        + (", or the height and the width, as in 480, 640" if most > 1 else "")
        + "."
    )
    numbers = read_numbers(separate_sizes(value), what, hint)
    if len(numbers) > most or not all(n.is_integer() and 1 <= n <= _LONGEST_SIDE for n in numbers):
        raise MoworkError(f"The {what} cannot be {value!r}. {hint} A side is from 1 to {_LONGEST_SIDE}.")
    return tuple(map(int, numbers))


def read_preset(value: Any) -> str:
    return read_choice("preset", PRESETS, value)


def _read_antialias(value: Any) -> bool:
    if (flag := ConfigParser.BOOLEAN_STATES.get(str(value).strip().lower())) is None:
        raise MoworkError(f"antialias is true or false, not {value!r}.")
    return flag


def _read_pad(value: Any) -> float:
    hint = "Write one grey level from 0 to 255, such as 114."
    level, *others = set(read_numbers(value, "pad", hint))
    if others or not 0 <= level <= 255:
        raise MoworkError(f"The pad cannot be {value!r}. {hint}")
    return level


_READERS: dict[str, Callable[[Any], Any]] = {
    "resize": partial(read_choice, "resize", MODES),
    "size": lambda value: read_sides(value, "size"),
    "longest": lambda value: read_sides(value, "longest", 1)[0],
    "crop": lambda value: read_sides(value, "crop"),
    "crop_offset": partial(read_choice, "crop_offset", CROP_OFFSETS),
    "interpolation": partial(read_choice, "interpolation", INTERPOLATIONS),
    "antialias": _read_antialias,
    "pad": _read_pad,
}
PARSERS: dict[str, Callable[[Any], Any]] = {
    key: partial(for_each_input, read) for key, read in _READERS.items()
}
"""For each parameter, from what was typed or passed to plain values."""
