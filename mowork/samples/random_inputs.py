"""Seeded random inputs that are valid for a model, and wide enough to pass its clamps' bounds."""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mowork.errors import MoworkError
from mowork.samples.free_sizes import IS_LENGTH, IS_MASK, IS_POSITION, LENGTH, Sizes, choose_sizes
from mowork.samples.guesses import FEW_VALUES, USUAL, Guess, Values
from mowork.samples.preprocessing import Preprocessing
from mowork.samples.ranges import Range

MAX_VALUES = 250_000_000
_WIDEST = 8  # past Relu6's bound
_FAR = 1e6  # An end of a range beyond this says "no limit", and values near it would overflow.
_ITEMS = 3

_IS_INDEX = re.compile(r"(^|[^a-z])(s?ids?|tokens?|index|indices|labels?)($|[^a-z])", re.IGNORECASE)
_IS_PICTURE_SIZE = re.compile(r"(true|im|img|image|orig|target)_?(shape|size|info)", re.IGNORECASE)
_IS_RATE = re.compile(r"(^|[^a-z])(speed|scales|scale_factor|temperature)($|[^a-z])", re.IGNORECASE)
_IS_SAMPLE_RATE = re.compile(r"sr|sampl(e|ing)_?rate", re.IGNORECASE)


def check_size(name: str, shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_VALUES:
        raise MoworkError(
            f"{name!r} would have the shape {list(shape)}, which is past the limit of "
            f"{MAX_VALUES // 10**6} million values for an input that mowork makes. Choose a smaller size."
        )


def random_pixels(name: str, shape: tuple[int, ...], levels: range = range(256)) -> np.ndarray:
    check_size(name, shape)
    return _generator(name).integers(levels.start, levels.stop, shape, np.uint8)


def pixel_levels(prep: Preprocessing, limits: Range | None) -> range:
    """The pixel values that `prep` turns into values within `limits`, in every channel."""
    if limits is None:
        return range(256)
    black, white = (prep.normalization.apply(np.array([level])).astype(float) for level in (0, 255))
    first, second = ((end - black) / (white - black) * 255 for end in limits)
    low, high = np.clip([np.minimum(first, second).max(), np.maximum(first, second).min()], -1, 256)
    return range(max(math.ceil(low - 1e-4), 0), min(math.floor(high + 1e-4), 255) + 1)


def random_input(
    name: str, prep: Preprocessing, sizes: Sizes, guess: Guess = USUAL, limits: Range | None = None
) -> Any:
    """An array, a list of them or a dict for the input `name`, within `limits`."""
    if prep.dtype == "object" and (prep.container or prep.shape is None):
        return _container(name, prep, guess)
    shape = sizes.shapes[name]
    check_size(name, shape)
    low, high = limits or (-math.inf, math.inf)
    if choices := [choice for choice in prep.choices if not limits or low <= choice <= high]:
        values = _generator(name).permutation(np.resize(choices, max(len(choices), math.prod(shape))))
        values = values[: math.prod(shape)].reshape(shape)
    elif prep.dtype == "object":
        values = _generator(name).integers(0, 10, shape).astype(str)
    else:
        values = _numbers(name, prep, sizes, guess, limits)
    array = np.array(values, prep.dtype, order="C")
    return _inside(array, limits) if limits else array


def _container(name: str, prep: Preprocessing, guess: Guess) -> Any:
    if prep.container is None:
        raise MoworkError(f"{name!r} is of a type that cannot be made up. Give it in `sample`.")
    kind, item, keys = prep.container
    if kind == "map":
        item = replace(item, shape=(len(keys),))
    sizes = choose_sizes({name: [item]}, {}, replace(guess, shapes={}))
    if kind == "sequence":
        labels = [f"{name} {index}" for index in range(_ITEMS)]
        sizes = sizes._replace(shapes=dict.fromkeys(labels, sizes.shapes[name]))
        return [random_input(label, item, sizes, guess) for label in labels]
    made = random_input(name, item, sizes, guess)
    return dict(zip(keys, made.tolist(), strict=True)) if kind == "map" else made


def _numbers(name: str, prep: Preprocessing, sizes: Sizes, guess: Guess, limits: Range | None) -> np.ndarray:
    shape, kind, generator = sizes.shapes[name], np.dtype(prep.dtype).kind, _generator(name)
    count, is_mask = math.prod(shape), IS_MASK.search(name)
    style = guess.values if kind in "iu" or count <= FEW_VALUES else Values.USUAL
    if name in guess.operands and style is Values.USUAL:
        return np.resize(guess.operands[name], shape)
    if is_mask and kind != "f":
        values = np.ones(shape, np.uint8)
        if len(shape) > 1 and guess.values is not Values.ONES:
            # Padding, or a model that ignores its mask would pass.
            values[..., shape[-1] - shape[-1] // 4 :] = 0
        return values
    if kind == "b":
        return generator.integers(0, 2, shape, np.uint8) if count > 1 else np.full(shape, guess.flags)
    if style in (Values.ONES, Values.ZEROS):
        return np.full(shape, int(style is Values.ONES))
    if style is Values.USUAL and (named := _by_name(name, prep, sizes)) is not None:
        return named
    valid = prep.valid_range or ((0, 1) if style is Values.SMALL else None)
    if prep.is_integer:
        low, high = _overlap(valid, limits) or _integer_range(name, prep.dtype)
        low, high = max(int(low), np.iinfo(prep.dtype).min), min(int(high), np.iinfo(prep.dtype).max)
        return generator.integers(low, high, shape, prep.dtype if high >= 2**63 else np.int64, endpoint=True)
    if is_mask and not valid:
        return generator.integers(0, 2, shape, np.uint8)
    if span := _overlap(valid or ((0.5, 1.5) if _IS_RATE.search(name) else None), limits):
        return generator.uniform(*span, shape)
    return _signed(generator, count).reshape(shape)


def _by_name(name: str, prep: Preprocessing, sizes: Sizes) -> np.ndarray | None:
    """Values that must agree with the other inputs' sizes, or with a convention."""
    shape = sizes.shapes[name]
    tells_size = IS_LENGTH.search(name) or _IS_PICTURE_SIZE.search(name)
    largest = max(sizes.shapes.values() if tells_size else [shape], key=lambda s: (len(s), math.prod(s)))
    if IS_LENGTH.search(name) and len(shape) < len(largest) and prep.is_integer:
        return np.full(shape, min(largest[1:]) if len(largest) == 2 else LENGTH)
    if _IS_PICTURE_SIZE.search(name) and len(largest) == 4 and shape[-1:] in ((2,), (3,)):
        sides = largest[1:] if largest[3] <= 4 else (*largest[2:], 1)
        return np.broadcast_to(sides[: shape[-1]], shape)
    if IS_POSITION.search(name) and prep.is_integer and shape:
        positions = np.arange(sizes.past, sizes.past + shape[-1])
        return np.broadcast_to(positions.clip(*prep.valid_range or (0, None)), shape).astype(np.int64)
    if _IS_SAMPLE_RATE.fullmatch(name) and math.prod(shape) == 1 and np.dtype(prep.dtype).itemsize > 1:
        return np.full(shape, 16000)
    return None


def _overlap(valid: Range | None, limits: Range | None) -> Range | None:
    """Where to draw from. The user's `limits` outrank what the graph suggests."""
    if limits is None:
        return valid
    low, high = limits
    if valid and max(low, valid[0]) <= min(high, valid[1]):
        return max(low, valid[0]), min(high, valid[1])
    if low < -_FAR:
        low = max(low, min(0, high) - _WIDEST)
    return low, min(high, max(0, low) + _WIDEST) if high > _FAR else high


def _inside(array: np.ndarray, limits: Range) -> np.ndarray:
    ends = np.array(limits if array.dtype.kind != "V" else np.float32(limits), array.dtype)  # type: ignore[arg-type]
    if array.dtype.kind == "f":  # The nearest float may lie just outside.
        rounded_out = [float(ends[0]) < limits[0], float(ends[1]) > limits[1]]
        ends = np.where(rounded_out, np.nextafter(ends, ends[::-1]), ends)
    return np.array(np.clip(array, *ends), array.dtype)


def _integer_range(name: str, dtype: str) -> tuple[int, int]:
    if _IS_INDEX.search(name):
        return 0, 1
    return (-128, 255) if np.dtype(dtype).itemsize == 1 else (-_WIDEST, _WIDEST)


def _signed(generator: np.random.Generator, count: int) -> np.ndarray:
    """Spread evenly rather than drawn, so that a tiny tensor too is below -1, within 1 and above 6."""
    spread = np.linspace(1, -1, count, dtype=np.float32)
    generator.shuffle(spread)
    return spread * np.abs(spread) * (_WIDEST - generator.random(count, np.float32))


def _generator(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))
