"""What mowork assumes where it makes inputs up, and the alternatives for a model that will not run on them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import product
from math import prod

import numpy as np

from mowork.samples.preprocessing import Preprocessing
from mowork.shapes import Shape

FEW_VALUES = 8
"""A float input of up to this many values may be a setting, such as a scale, and not data."""
# A decoder's step; audio frames; lengths that survive many halvings; then one, and five, seconds of speech.
_LENGTHS = (1, 512, 256, 64, 128, 32, 576, 1024, 2, 3, 4, 8, 80, 100, 4096, 16000, 80000)
# Lines of text, a multiple of every usual stride, and the sizes that classifiers and detectors are trained at.
_SIDES = (
    *((48, 320), (256, 256), (32, 320), (224, 224)),
    *((side, side) for side in (32, 28, 64, 96, 112, 128, 227, 299, 320, 384, 416, 512, 640)),
)


class Values(Enum):
    """For integers and settings. Data keeps its usual values."""

    USUAL = auto()
    SMALL = auto()
    """0 or 1, where the graph shows no better range."""
    ONES = auto()
    ZEROS = auto()


@dataclass(frozen=True, eq=False)
class Guess:
    """None stands for the usual size."""

    batch: int | None = None
    length: int | None = None
    """Of each free axis that is neither the batch, a picture's side nor a cache's length."""
    past: int | None = None
    """Of a decoder's cache."""
    sides: tuple[int, int] | None = None
    rank: int = 1
    """Of an input that states none."""
    flags: bool = True
    """A single boolean, such as `use_cache_branch`."""
    values: Values = Values.USUAL
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    """The inputs' shapes, with the sizes that the graph requires."""
    operands: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Values for the inputs that are an operator's axes, shape and the like."""


USUAL = Guess()


def alternatives(
    inputs: list[Preprocessing], picture: np.ndarray | None, base: Guess = USUAL
) -> Iterator[Guess]:
    """The likeliest first, and `base` before all. There are none if the `inputs` leave nothing to choose."""
    sizes = [base, *_other_sizes(inputs, picture, base)]
    styles = list(Values)[1:] if any(map(_is_setting, inputs)) else []
    if len(sizes) == 1 and not styles:
        return
    yield from sizes[:3]
    yield from (replace(base, values=style) for style in styles)
    if any(prep.dtype == "bool" for prep in inputs):
        yield from (replace(base, flags=False, past=past) for past in (0, None))
    yield from sizes[3:]
    yield from (replace(guess, values=style) for guess, style in product(sizes[1:4], styles))


def _other_sizes(inputs: list[Preprocessing], picture: np.ndarray | None, base: Guess) -> Iterator[Guess]:
    if any(prep.is_picture and None in (prep.size("H"), prep.size("W")) for prep in inputs):
        for stride in (32, 128) if picture is not None else ():
            height, width = (max(round(side / stride), 1) * stride for side in np.shape(picture)[:2])  # type: ignore[arg-type]
            yield replace(base, sides=(height, width))
        yield from (replace(base, sides=sides) for sides in _SIDES)
    if any(prep.shape is None and prep.container is None for prep in inputs):
        ranks = product((None, 3), (2, 4, 3, 0))
        yield from (replace(base, rank=rank, length=length) for length, rank in ranks)
    free = [prep for prep in inputs if prep.shape and not all(isinstance(n, int) for n in prep.shape)]
    if others := [prep for prep in free if not prep.is_picture]:
        yield from (replace(base, length=_LENGTHS[0]), replace(base, past=0))
        # Attention over so many tokens would take all memory.
        longest = max(_LENGTHS) if all(map(_could_be_audio, others)) else 1024
        yield from (replace(base, length=length) for length in _LENGTHS[1:] if length <= longest)
    if free:
        yield from (replace(base, batch=batch, length=batch) for batch in (2, 16))


def _fixed_count(prep: Preprocessing) -> int:
    return prod(size for size in prep.shape or () if isinstance(size, int))


def _is_setting(prep: Preprocessing) -> bool:
    if prep.is_picture:  # Unless it only looks like one, and is a divisor or an index.
        return prep.is_integer and prep.valid_range is not None
    return np.dtype(prep.dtype).kind in "iub" or _fixed_count(prep) <= FEW_VALUES


def _could_be_audio(prep: Preprocessing) -> bool:
    return not (prep.is_integer and len(prep.shape or ()) > 1)
