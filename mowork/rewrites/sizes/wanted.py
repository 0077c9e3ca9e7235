"""The `shapes` parameter, and the shape that it gives each input."""

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from mowork.errors import MoworkError, listed, unknown
from mowork.graph import Snapshot, name
from mowork.samples.values import split_by_name
from mowork.shapes import Shape, show_shape

_FORMS = 'Give {"batch": 4} to fix a dimension, or {"x": ["N", 3, 224, 224]} for a whole input.'
_Size = int | str | None


def read_shapes(shapes: Any) -> Any:
    """{name: a size or a list of sizes}, or just a list for a model with one input."""
    if (by_name := split_by_name(shapes)) is None:
        return _sizes(shapes)
    read = {str(key): _sizes(given) for key, given in by_name.items()}
    return {key: sizes[0] if len(sizes) == 1 else sizes for key, sizes in read.items()} or None


def _sizes(given: Any) -> list[_Size]:
    if isinstance(given, str):
        words = re.sub(r"(?<=\d)[xX](?=\w)|(?<=\b[A-Z])x(?=\w)|[×,;]", " ", given.strip().strip("[]()"))
        given = [word.strip("\"'") for word in words.split()]
    return [_size(item) for item in (given if isinstance(given, list | tuple | np.ndarray) else [given])]


def _size(given: Any) -> _Size:
    text = str(given).strip()
    if text.lower() in ("none", "null", "?", "-1"):
        return None
    if text.isdecimal() and isinstance(given, str | Integral) and int(text) < 2**31:
        return int(text)
    if isinstance(given, str) and re.fullmatch(r"[^\W\d].*", text):
        return text
    raise MoworkError(f"{given!r} is no size. A size is a whole number, or a name to leave it free. {_FORMS}")


def wanted_shapes(model: Snapshot, shapes: Any) -> dict[str, Shape]:
    """For the inputs that change. A named dimension changes in every input that has it."""
    stated = {name(value): model.shape(value) for value in model.inputs if model.dtype(value)}
    if not isinstance(shapes, Mapping):
        if len(stated) != 1:
            raise MoworkError(
                f"Say which input {show_shape(shapes)} is for, of {listed(stated, 12)}. {_FORMS}"
            )
        shapes = dict.fromkeys(stated, shapes)
    dimensions = [size for shape in stated.values() for size in shape or () if isinstance(size, str)]
    named: dict[_Size, _Size] = {}
    whole: dict[str, Shape] = {}
    for key, given in shapes.items():
        if key in dimensions and not isinstance(given, list):
            _assign(named, key, given or (0 if given == 0 else key))
        elif key in stated:
            whole[key] = _whole_shape(key, stated[key], given if isinstance(given, list) else [given])
            for old, new in zip(stated[key] or (), whole[key], strict=False):
                if isinstance(old, str) and old != new:
                    _assign(named, old, new)
        elif key in dimensions:
            raise MoworkError(f"The dimension {key!r} takes one size, not {show_shape(given)}.")
        else:
            raise MoworkError(
                f"{unknown('input or dimension', key, dict.fromkeys([*dimensions, *stated]))} {_FORMS}"
            )
    wanted = {key: whole.get(key, shape) for key, shape in stated.items()}
    found = {
        key: tuple(named.get(n, n) if _kept(n, stated[key]) else n for n in shape)
        for key, shape in wanted.items()
        if shape
    }
    return {key: shape for key, shape in found.items() if shape != stated[key]}


def _kept(size: _Size, stated: Shape | None) -> bool:
    return isinstance(size, str) and size in (stated or ())


def _assign(named: dict[_Size, _Size], dimension: str, size: _Size) -> None:
    if named.setdefault(dimension, size) != size:
        raise MoworkError(f"`shapes` makes {dimension!r} both {named[dimension]} and {size}. Keep one.")


def _whole_shape(key: str, stated: Shape | None, given: list[_Size]) -> Shape:
    if stated is not None and len(stated) != len(given):
        raise MoworkError(
            f"{key!r} is {show_shape(stated)}, so it needs {len(stated)} sizes, not {show_shape(tuple(given))}."
        )

    def free(axis: int) -> _Size:
        old = stated[axis] if stated else None
        return (
            old if not isinstance(old, int) else "batch" if axis == 0 and len(given) > 1 else f"{key}_{axis}"
        )

    return tuple(free(axis) if size is None else size for axis, size in enumerate(given))
