"""Seeded random inputs that are valid for a model, and wide enough to pass its clamps' bounds."""

import math
import re
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from mowork.errors import MoworkError
from mowork.samples.preprocessing import Preprocessing
from mowork.shapes import Shape

MAX_VALUES = 250_000_000
_PICTURE_SIDE, _OTHER_SIDE, _AUDIO_SAMPLES, _LENGTH = 224, 64, 16000, 16
_WIDEST = 8  # past Relu6's bound

# Where the graph does not show what an input holds, its name often does.
_IS_LENGTH = re.compile(r"(^|[^a-z])(seq)?len(s|gths?)?($|[^a-z])", re.IGNORECASE)
_IS_INDEX = re.compile(r"(^|[^a-z])(s?ids?|tokens?|index|indices|labels?)($|[^a-z])", re.IGNORECASE)
_IS_MASK = re.compile(r"mask", re.IGNORECASE)
_IS_PICTURE_SIZE = re.compile(r"(true|im|img|image|orig|target)_?(shape|size|info)", re.IGNORECASE)
_IS_RATE = re.compile(r"(^|[^a-z])(speed|scales|scale_factor|temperature)($|[^a-z])", re.IGNORECASE)


def choose_shapes(
    inputs: Mapping[str, Sequence[Preprocessing]], given: Mapping[str, tuple[int, ...]]
) -> dict[str, tuple[int, ...]]:
    """A shape for each input, in the layout of its first Preprocessing, that the later ones accept too."""
    shapes = {name: given[name] if name in given else _fixed_by_any(chain) for name, chain in inputs.items()}
    named: dict[str, int] = {}
    batch = 1
    for name, shape in shapes.items():
        for declared, length in zip(inputs[name][0].shape or (), shape, strict=False):
            if isinstance(declared, str) and isinstance(length, int):
                named.setdefault(declared, length)
        if inputs[name][0].is_picture and inputs[name][0].size("N") is None:
            batch = next((n for n in shape[:1] if isinstance(n, int)), batch)
    chosen = {}
    # Higher ranks first: they show that a name which a vector shares is the batch.
    for name in sorted(shapes, key=lambda name: -len(shapes[name])):
        lengths = []
        for axis, length in enumerate(shapes[name]):
            if not isinstance(length, int):
                usual = _usual_length(name, inputs[name][0], axis, len(shapes[name]), batch)
                length = named.setdefault(length, usual) if length else usual
            lengths.append(length)
        chosen[name] = tuple(lengths)
    return chosen


def fixed_size(chain: Sequence[Preprocessing], axis: str) -> int | None:
    """The length that the first of these Preprocessing to fix `axis` needs the raw sample to have."""
    sizes = (prep.size(axis) for prep in chain if axis == "N" or prep.resize is None)
    return next((size for size in sizes if size is not None), None)


def _fixed_by_any(chain: Sequence[Preprocessing]) -> Shape:
    """The first one's shape, with each size that a later one fixes."""
    first = chain[0]
    if first.shape is None:
        return (None,)
    if first.layout and first.is_picture:
        return tuple(fixed_size(chain, a) or n for a, n in zip(first.layout, first.shape, strict=True))
    shapes = [prep.shape for prep in chain if prep.layout == first.layout]
    alike = [shape for shape in shapes if shape and len(shape) == len(first.shape)]
    return tuple(next((n for n in axis if isinstance(n, int)), axis[0]) for axis in zip(*alike, strict=True))


def _usual_length(name: str, prep: Preprocessing, axis: int, rank: int, batch: int) -> int:
    letter = prep.layout[axis] if prep.layout else None
    declared = str(prep.shape[axis]).lower() if prep.shape else ""
    likely_batch = not letter and axis == 0 and (rank > 1 or _IS_LENGTH.search(name))
    if letter == "N" or "batch" in declared or likely_batch:
        return batch
    if letter == "C":
        counts = [np.shape(term)[-1] for term in prep.normalization.terms().values() if np.ndim(term)]
        return max(counts, default=3)
    if "samples" in declared:
        return _AUDIO_SAMPLES
    return _PICTURE_SIDE if prep.is_picture else _OTHER_SIDE if letter else _LENGTH


def check_size(name: str, shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_VALUES:
        raise MoworkError(
            f"{name!r} would have the shape {list(shape)}, which is past the limit of "
            f"{MAX_VALUES // 10**6} million values for an input that mowork makes. Choose a smaller size."
        )


def random_pixels(name: str, shape: tuple[int, ...]) -> np.ndarray:
    check_size(name, shape)
    return _generator(name).integers(0, 256, shape, np.uint8)


def random_values(name: str, prep: Preprocessing, shapes: Mapping[str, tuple[int, ...]]) -> np.ndarray:
    """An array for the input `name`, given the shapes of all the inputs."""
    shape, kind, generator = shapes[name], np.dtype(prep.dtype).kind, _generator(name)
    check_size(name, shape)
    largest = max(shapes.values(), key=lambda other: (len(other), math.prod(other)))
    values: np.ndarray
    if kind == "O":
        if prep.shape is None:
            raise MoworkError(f"{name!r} is not a tensor, so it cannot be made up. Give it in `sample`.")
        values = generator.integers(0, 10, shape).astype(str)
    elif _IS_MASK.search(name) and kind != "f":
        values = np.ones(shape, np.uint8)
        if len(shape) > 1:  # Some padding, or a model that ignores its mask would pass.
            values[..., shape[-1] - shape[-1] // 4 :] = 0
    elif kind == "b":
        values = generator.integers(0, 2, shape, np.uint8) if math.prod(shape) > 1 else np.ones(shape)
    elif _IS_LENGTH.search(name) and len(shape) < len(largest) and prep.is_integer:
        values = np.full(shape, min(largest[1:]) if len(largest) == 2 else _LENGTH)
    elif _IS_PICTURE_SIZE.search(name) and len(largest) == 4 and shape[-1:] in ((2,), (3,)):
        sides = largest[1:] if largest[3] <= 4 else (*largest[2:], 1)
        values = np.broadcast_to(sides[: shape[-1]], shape)
    elif prep.is_integer:
        low, high = prep.valid_range or _integer_range(name, prep.dtype)
        low, high = max(int(low), np.iinfo(prep.dtype).min), min(int(high), np.iinfo(prep.dtype).max)
        values = generator.integers(low, high, shape, endpoint=True)
    elif prep.valid_range or _IS_RATE.search(name):
        values = generator.uniform(*(prep.valid_range or (0.5, 1.5)), shape)
    elif _IS_MASK.search(name):
        values = generator.integers(0, 2, shape, np.uint8)
    else:
        values = _signed(generator, math.prod(shape)).reshape(shape)
    return np.array(values, prep.dtype, order="C")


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
