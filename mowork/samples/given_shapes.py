"""The `shapes` argument: whole shapes by input, or single sizes by dimension name."""

from collections.abc import Mapping
from typing import Any

from mowork.errors import MoworkError, listed, unknown
from mowork.samples.caller import Caller
from mowork.samples.random_inputs import check_size
from mowork.samples.values import read_numbers, separate_sizes, split_by_name
from mowork.shapes import Shape, fits, show_shape

Shapes = Mapping[str, Shape]


def read_shapes(shapes: Any, caller: Caller) -> Shapes:
    """For each input that `shapes` bears on, its shape. Sizes that are still free stay so."""
    if shapes is None:
        return {}
    if (by_name := split_by_name(shapes)) is None:
        if len(caller) != 1:
            raise MoworkError(
                "Give `shapes` as {input name: shape} or {dimension name: size}. "
                f"The inputs are: {listed((f'{key} {show_shape(p.shape)}' for key, p in caller.items()), 12)}."
            )
        by_name = dict.fromkeys(caller, shapes)
    dimensions = dict.fromkeys(n for prep in caller.values() for n in prep.shape or () if isinstance(n, str))
    read: dict[str, Shape] = {}
    sizes = {}
    for name, given in by_name.items():
        if name not in caller and name not in dimensions:
            raise unknown("input or dimension" if dimensions else "input", name, [*dimensions, *caller])
        numbers = _read_sizes(name, given)
        if name in dimensions and (len(numbers) == 1 or name not in caller):
            if len(numbers) != 1 or numbers[0] < 0 or not numbers[0].is_integer():
                raise MoworkError(f"The dimension {name!r} cannot be {given}. Give one whole number.")
            sizes[name] = int(numbers[0])
        else:
            read[name] = _whole_shape(name, given, numbers, caller)
    for name, prep in caller.items():
        if any(size in sizes for size in prep.shape or ()):
            shape = tuple(
                sizes.get(size, size) if isinstance(size, str) else size for size in prep.shape or ()
            )
            if not fits(read.setdefault(name, shape), shape):  # type: ignore[arg-type]
                raise MoworkError(
                    f"`shapes` makes {name!r} both {show_shape(read[name])} and {show_shape(shape)}. Keep one."
                )
            if prep.is_picture and 0 in shape:
                raise MoworkError(f"The picture {name!r} cannot have the shape {show_shape(shape)}.")
    for name, shape in read.items():
        check_size(name, [size if isinstance(size, int) else 1 for size in shape])
    return read


def show_shapes(shapes: Any) -> str:
    """What was given as `shapes`, as text that reads the same."""
    if (by_name := split_by_name(shapes)) is None or isinstance(shapes, str):
        return "" if shapes is None else str(shapes)
    return ", ".join(f"{name}{list(map(int, _read_sizes(name, given)))}" for name, given in by_name.items())


def _read_sizes(name: str, given: Any) -> tuple[float, ...]:
    try:
        return read_numbers(separate_sizes(given), f"shape of {name!r}")
    except MoworkError:
        raise MoworkError(
            f"In `shapes`, {name!r} is {given!r}. Give whole numbers, as in image[1, 3, 224, 224] or batch=4."
        ) from None


def _whole_shape(name: str, given: Any, numbers: tuple[float, ...], caller: Caller) -> Shape:
    shape, least = tuple(map(int, numbers)), 1 if caller[name].is_picture else 0
    if shape != numbers or min(shape) < least or not fits(shape, caller[name].shape):
        raise MoworkError(
            f"{name!r} cannot have the shape {given}: the model takes {show_shape(caller[name].shape)}. "
            "Keep its fixed dimensions, and give a positive whole number for each free one."
        )
    return shape
