"""Choose the free dimensions of made-up inputs, so that they fit each other and the inputs that were given."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from mowork.samples.guesses import USUAL, Guess
from mowork.samples.preprocessing import Preprocessing
from mowork.shapes import Shape, drop_placeholders

LENGTH = 16
_PICTURE_SIDE, _OTHER_SIDE, _AUDIO_SAMPLES = 224, 64, 16000

# Where the graph does not show what an input holds, its name often does.
IS_LENGTH = re.compile(r"(^|[^a-z])(seq)?len(s|gths?)?($|[^a-z])", re.IGNORECASE)
IS_MASK = re.compile(r"mask", re.IGNORECASE)
IS_POSITION = re.compile(r"position|pos_?ids", re.IGNORECASE)
_IS_CACHE = re.compile(r"past|cache", re.IGNORECASE)
_IS_ENCODERS = re.compile(r"encoder|cross", re.IGNORECASE)
_IS_STATE = re.compile(r"(^|[^a-z])(state|hidden|cell|[hc][nx]?)[^a-z]*$", re.IGNORECASE)
_FORMULA = re.compile(r"\w+(\s*[-+*]\s*\w+)+")


class Sizes(NamedTuple):
    shapes: Mapping[str, tuple[int, ...]]
    past: int
    """How many positions a decoder's cache holds already."""


def choose_sizes(
    inputs: Mapping[str, Sequence[Preprocessing]], given: Mapping[str, Shape], guess: Guess = USUAL
) -> Sizes:
    """A shape for each input, in the layout of its first Preprocessing, that the later ones accept too."""
    return _Chooser(inputs, given, guess).choose()


def fixed_size(chain: Sequence[Preprocessing], axis: str) -> int | None:
    """The length that the first of these Preprocessing to fix `axis` needs the raw sample to have."""
    sizes = (prep.size(axis) for prep in chain if axis == "N" or prep.resize is None)
    return next((size for size in sizes if size is not None), None)


class _Chooser:
    def __init__(
        self, inputs: Mapping[str, Sequence[Preprocessing]], given: Mapping[str, Shape], guess: Guess
    ) -> None:
        self._preps, self._guess = {name: chain[0] for name, chain in inputs.items()}, guess
        self._stated: dict[str, Shape] = {}
        self._shapes: dict[str, list[int | None]] = {}
        for name, chain in inputs.items():
            fixed = _fixed_by_any(chain) or (None,) * (guess.rank if chain[0].shape is None else 0)
            shape = given.get(name, fixed)
            own, solved, fixed = (
                each if each is not None and len(each) == len(shape) else (None,) * len(shape)
                for each in (chain[0].shape, guess.shapes.get(name), fixed)
            )
            self._stated[name] = tuple(new or old for old, new in zip(own, solved, strict=True))
            self._shapes[name] = [_first_number(axis) for axis in zip(shape, fixed, solved, strict=True)]
        self._named: dict[str, int] = {}
        batches = []
        for name, shape in zip(self._shapes, map(tuple, self._shapes.values()), strict=True):
            for axis, (stated, length) in enumerate(zip(self._stated[name], shape, strict=True)):
                if isinstance(length, int) and not isinstance(stated, int):
                    self._named.setdefault(stated or "", length)
                    batches += [length] * self._is_batch(name, axis)
        self._named.pop("", None)
        self._batch = batches[0] if batches else guess.batch or 1

    def choose(self) -> Sizes:
        # Higher ranks first: they show that a name which a vector shares is the batch.
        names = sorted(self._shapes, key=lambda name: -len(self._shapes[name]))
        caches = {name: axis for name in names if (axis := self._cache_axis(name)) is not None}
        masks = [name for name in names if caches and self._spans_cache(name)]
        tokens = next(
            (name for name in self._shapes if self._holds_tokens(name) and name not in caches), None
        )
        step = self._fill(tokens, 1, self._guess.length or LENGTH) if tokens and caches else None
        past = 0
        if caches:
            totals = [total for name in masks if (total := self._shapes[name][-1])]
            usual = LENGTH if self._guess.past is None else self._guess.past
            usual = max(totals[0] - step, 0) if totals and step else usual
            past = _first_number([self._shapes[name][axis] for name, axis in caches.items()], usual) or 0
            past, *_ = [self._fill(name, axis, past) for name, axis in caches.items()]
        # Exporters name a mask's length "past + 1", or not at all, though it covers all the new tokens.
        for name in masks if step else ():
            self._fill(name, -1, past + (step or 0))
        for is_formula in (False, True):
            for name in names:
                for axis, stated in enumerate(self._stated[name]):
                    if (
                        bool(_FORMULA.fullmatch(str(stated))) == is_formula
                        and self._shapes[name][axis] is None
                    ):
                        usual = self._usual_length(name, axis, tokens)
                        self._fill(name, axis, self._evaluate(str(stated), usual) if is_formula else usual)
        shapes = {name: tuple(length or 0 for length in shape) for name, shape in self._shapes.items()}
        return Sizes(shapes, past)

    def _fill(self, name: str, axis: int, length: int) -> int:
        """Give the axis this length, unless it or its name has one. Returns the one that it has."""
        stated, known = self._stated[name][axis], self._shapes[name][axis]
        if known is None:
            known = self._named.setdefault(stated, length) if isinstance(stated, str) else length
            self._shapes[name][axis] = known
        return known

    def _evaluate(self, formula: str, usual: int) -> int:
        """Of sums and products, such as "2*frames + 1"."""

        def number(word: str) -> int:
            return int(word) if word.isdecimal() else self._named.setdefault(word, usual)

        terms = re.findall(r"([-+]?)([\w*]+)", re.sub(r"\s", "", formula))
        total = sum(prod(map(number, term.split("*"))) * (-1 if sign == "-" else 1) for sign, term in terms)
        return total if total > 0 else usual

    def _is_batch(self, name: str, axis: int) -> bool:
        stated, layout = self._stated[name], self._preps[name].layout
        if "batch" in str(stated[axis]).lower():
            return True
        if layout and len(layout) == len(stated):
            return layout[axis] == "N"
        if axis == 1 and len(stated) >= 3 and isinstance(stated[0], int):
            # A recurrent state is [layers, batch, width], and some caches [2, batch, heads, past, width].
            return bool(_IS_STATE.search(name) or (len(stated) == 5 and _IS_CACHE.search(name)))
        return axis == 0 and (len(stated) > 1 or bool(IS_LENGTH.search(name)))

    def _cache_axis(self, name: str) -> int | None:
        stated = self._stated[name]
        if len(stated) < 3 or _IS_ENCODERS.search(name) or IS_MASK.search(name):
            return None
        free = [i for i, size in enumerate(stated) if not (isinstance(size, int) or self._is_batch(name, i))]
        named = [axis for axis in free if _IS_CACHE.search(str(stated[axis]))]
        return named[0] if named else free[-1] if free and _IS_CACHE.search(name) else None

    def _spans_cache(self, name: str) -> bool:
        """A mask that shares its length's name with another input is for that input."""
        stated = self._stated[name]
        if len(stated) < 2 or not IS_MASK.search(name) or _IS_ENCODERS.search(name):
            return False
        others = (shape for key, shape in self._stated.items() if not IS_MASK.search(key))
        return not (isinstance(stated[-1], str) and any(stated[-1] in shape for shape in others))

    def _holds_tokens(self, name: str) -> bool:
        rank = len(self._shapes[name])
        is_other = IS_MASK.search(name) or _IS_ENCODERS.search(name)
        return not is_other and (rank == 2 if self._preps[name].is_integer else rank == 3 and "embed" in name)

    def _usual_length(self, name: str, axis: int, tokens: str | None) -> int:
        prep, stated, guess = self._preps[name], self._stated[name], self._guess
        letter = prep.layout[axis] if prep.layout and len(prep.layout) == len(stated) else None
        if self._is_batch(name, axis):
            return self._batch
        if letter == "C":
            counts = [np.shape(term)[-1] for term in prep.normalization.terms().values() if np.ndim(term)]
            return max(counts, default=3)
        if prep.is_picture:
            return guess.sides[letter == "W"] if guess.sides else _PICTURE_SIDE
        # Optimum gives the encoder's length a second name in the cache.
        if length := self._named.get(str(stated[axis]).removesuffix("_out")):
            return length
        # With no name to tie them, a mask or positions still go with the tokens that were given.
        goes_with_tokens = IS_POSITION.search(name) or (
            prep.is_integer and not drop_placeholders(stated)[axis]
        )
        if tokens and goes_with_tokens and axis == len(stated) - 1 and (length := self._shapes[tokens][1]):
            return length
        usual = (
            _AUDIO_SAMPLES if "samples" in str(stated[axis]).lower() else _OTHER_SIDE if letter else LENGTH
        )
        return guess.length or usual


def _first_number(sizes: Sequence[int | str | None], default: int | None = None) -> int | None:
    return next((size for size in sizes if isinstance(size, int)), default)


def _fixed_by_any(chain: Sequence[Preprocessing]) -> Shape | None:
    """The first one's shape, with each size that a later one fixes."""
    first = chain[0]
    if first.shape is None:
        return None
    if first.layout and first.is_picture:
        return tuple(fixed_size(chain, a) for a in first.layout)
    shapes = [prep.shape for prep in chain if prep.layout == first.layout]
    alike = [shape for shape in shapes if shape and len(shape) == len(first.shape)]
    return tuple(map(_first_number, zip(*alike, strict=True)))
