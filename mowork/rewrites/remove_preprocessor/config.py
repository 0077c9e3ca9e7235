"""Sizes as users give them: typed, in a TensorFlow pipeline.config, or in Model Optimizer's JSON."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from mowork.errors import MoworkError, unknown
from mowork.files import read_text
from mowork.samples.values import read_numbers, separate_sizes

MAX_SIDE = 8192
MAX_BATCH = 256

FIXED = {"height": 300, "width": 300}
KEEP_ASPECT = {"min_dimension": 600, "max_dimension": 1024, "pad_to_max_dimension": False}
_DEFAULTS = {"fixed_shape_resizer": FIXED, "keep_aspect_ratio_resizer": KEEP_ASPECT}
# Fields that the caller's steps cannot follow, unless they hold their default.
_NEUTRAL = {
    "resize_method": r"bilinear|0",
    "convert_to_grayscale": r"false|f|0",
    "per_channel_pad_value": r"[][\s,0.f]*",
}
_TRUTH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}

_COMMENT_OR_STRING = re.compile(r"""#[^\r\n]*|"(?:\\.|[^"\\\r\n])*+"?|'(?:\\.|[^'\\\r\n])*+'?""")
_RESIZER = re.compile(r"\bimage_resizer[\s:]*+[{<]\s*+(\w++)[\s:]*+[{<]([^{}<>]*+)[}>][\s,;]*+[}>]")
_FIELD = re.compile(r"\b(\w++)\s*+:\s*+(\[[^][]*+\]|[^\s,;]++)[,;]?")


def read_size(value: Any) -> list[int]:
    """Height and width, from one number or two."""
    numbers = read_numbers(separate_sizes(value), "size")
    if len(numbers) > 2:
        raise MoworkError(
            f"The size {value} has {len(numbers)} numbers. Give one, or the height and the width."
        )
    return [_whole(number, "size", MAX_SIDE) for number in (numbers[0], numbers[-1])]


def read_batch(value: Any) -> int:
    return _whole(value, "batch", MAX_BATCH)


def read_config(value: Any) -> dict[str, int]:
    """The fields of `FIXED` or of `KEEP_ASPECT`, or none: from a path, a file's text, or such fields."""
    if isinstance(value, Mapping):
        return _checked(value, FIXED if FIXED.keys() & value else KEEP_ASPECT) if value else {}
    if not isinstance(value, str | os.PathLike):
        raise MoworkError(f"The config is a {type(value).__name__}. Give the path of a file, or its text.")
    is_text = isinstance(value, str) and (
        "\n" in value.strip() or re.search(r'[{<]\s*+"|resizer[\s:]*+[{<]', value)
    )
    text = str(value).removeprefix("\ufeff") if is_text else read_text(value, "config")
    is_json = text.lstrip().startswith(("[", "{")) or re.search(r'"id"\s*:', text)
    return _from_json(text) if is_json else _from_pipeline(text)


def _from_json(text: str) -> dict[str, int]:
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise MoworkError(f"The config is not valid JSON: {error}. Correct it, or give size.") from error
    if isinstance(entries, dict) and entries.keys() <= {*FIXED, *KEEP_ASPECT}:
        return read_config(entries)
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise MoworkError("A JSON config is a list of Model Optimizer's entries, and this is not. Give size.")
    found = []
    for entry in entries:
        attributes = entry.get("custom_attributes")
        if str(entry.get("id")).endswith("PreprocessorReplacement") and isinstance(attributes, dict):
            keys = {side: f"preprocessed_image_{side}" for side in FIXED}
            if attributes.keys() & keys.values():
                found.append({side: _whole(attributes.get(key), key, MAX_SIDE) for side, key in keys.items()})
    return _only(found) if found else {}


def _from_pipeline(text: str) -> dict[str, int]:
    found = []
    for kind, body in _RESIZER.findall(_COMMENT_OR_STRING.sub(" ", text).lower()):
        if kind not in _DEFAULTS:
            raise MoworkError(f"The config has a {kind}. mowork knows {' and '.join(_DEFAULTS)}; give size.")
        if stray := _FIELD.sub("", body).strip():
            raise MoworkError(
                f"Cannot read {stray[:40]!r} in the config's {kind}. Write fields as name: value."
            )
        fields: dict[str, str] = {}
        for key, given in _FIELD.findall(body):
            if key in _NEUTRAL:
                if not re.fullmatch(_NEUTRAL[key], given):
                    raise MoworkError(
                        f"The caller's steps cannot follow the config's {key}: {given}. Give size."
                    )
            elif fields.setdefault(key, given) != given:
                raise MoworkError(f"The config's {kind} gives {key} twice. Keep one.")
        found.append(_checked(fields, _DEFAULTS[kind]))
    if not found:
        raise MoworkError(
            "The config has no complete image_resizer { ... }. Give the model's pipeline.config, "
            "Model Optimizer's JSON, or size."
        )
    return _only(found)


def _only(found: list[dict[str, int]]) -> dict[str, int]:
    if any(other != found[0] for other in found):
        raise MoworkError("The config gives several different sizes. Keep one, or give size.")
    return found[0]


def _checked(fields: Mapping[str, Any], defaults: Mapping[str, int]) -> dict[str, int]:
    checked = dict(defaults)
    for key, value in fields.items():
        if key not in defaults:
            raise unknown("resizer field", key, defaults)
        if key != "pad_to_max_dimension":
            checked[key] = _whole(value, key, MAX_SIDE)
        elif str(value).lower() in _TRUTH:
            checked[key] = _TRUTH[str(value).lower()]
        else:
            raise MoworkError(f"The config's {key} is {value!r}. Write true or false.")
    if checked.get("min_dimension", 0) > checked.get("max_dimension", 0):
        raise MoworkError("The config's min_dimension is greater than its max_dimension. Swap them.")
    return checked


def _whole(value: Any, what: str, most: int) -> int:
    try:
        number = float(str(value))
    except ValueError:
        number = 0
    if not (1 <= number <= most and number.is_integer()):
        given = "missing" if value is None else str(value).removesuffix(".0")
        raise MoworkError(f"The {what} is {given}. Give a whole number from 1 to {most}.")
    return int(number)
