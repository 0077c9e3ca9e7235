"""One sample, and the feed that each model's preprocessing makes from it."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import prod

import numpy as np

from mowork.cache import Cache
from mowork.samples import pixels
from mowork.samples.caller import Caller
from mowork.samples.feeds import converted, feed_for, raw_values, resized_for, with_batch
from mowork.samples.free_sizes import Sizes, choose_sizes, fixed_size
from mowork.samples.given_shapes import Shapes
from mowork.samples.guesses import USUAL, Guess, Values, alternatives
from mowork.samples.preprocessing import Preprocessing
from mowork.samples.random_inputs import check_size, pixel_levels, random_input, random_pixels
from mowork.samples.ranges import Ranges
from mowork.samples.resampling import Resample

Feed = dict[str, np.ndarray]
Chain = list[Preprocessing]
"""One input's preprocessing for each model in turn, the original first."""
_CACHE_BYTES, _CACHE_ENTRIES = 256 * 2**20, 256


class Sample:
    """A picture, or arrays for the original model, or neither. Inputs that it does not give are made up."""

    def __init__(
        self,
        name: str,
        picture: np.ndarray | None = None,
        arrays: Feed | None = None,
        shapes: Shapes | None = None,
        ranges: Ranges | None = None,
        ignored: Sequence[str] = (),
    ) -> None:
        self.name = name
        self.picture = picture
        self.kind = "picture" if picture is not None else "random" if arrays is None else "arrays"
        self.arrays = arrays or {}
        self.ignored = ignored
        """The names of arrays that came with it, for inputs that the model does not have."""
        given = {key: array.shape for key, array in self.arrays.items() if isinstance(array, np.ndarray)}
        self._shapes = {**(shapes or {}), **given}
        self._guess = USUAL
        self._settled: dict[Hashable, Guess] = {}
        self.ranges = ranges or {}
        """The least and the greatest value that an input of the original model can hold, where the user has said."""
        self._cache: Cache[Hashable, Feed] = Cache(_CACHE_BYTES, _cache_cost)
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Sample({self.name!r}, {self.kind})"

    def made_up(self, caller: Caller) -> list[str]:
        pictured = caller.pictures if self.picture is not None else []
        return [name for name in caller if name not in self.arrays and name not in pictured]

    def alternatives(self, caller: Caller, base: Guess = USUAL) -> Iterator[Guess]:
        """Other ways to make up inputs, or to size the picture."""
        inputs = [
            replace(prep, shape=self._shapes.get(name, prep.shape))
            for name, prep in caller.items()
            if name not in self.arrays
        ]
        return alternatives(inputs, self.picture, base)

    def has_alternatives(self, caller: Caller) -> bool:
        return any(self.alternatives(caller))

    def guessing(self, guess: Guess) -> "Sample":
        """A copy to try `guess` with."""
        trial = copy(self)
        trial._guess, trial._settled, trial._cache = guess, {}, Cache(_CACHE_BYTES, _cache_cost)
        return trial

    def settle(self, callers: Sequence[Caller], guess: Guess) -> None:
        """From now on, feed these callers by `guess`. Others may fix other sizes, and need another."""
        self._settled[_constraints(callers)] = guess

    def is_settled(self, callers: Sequence[Caller]) -> bool:
        return _constraints(callers) in self._settled

    def guess(self, callers: Sequence[Caller]) -> Guess:
        return self._settled.get(_constraints(callers), self._guess) if self._settled else self._guess

    def size(self, caller: Caller) -> int:
        """How many values the inputs have in all, without making them."""
        sizes = choose_sizes({name: [prep] for name, prep in caller.items()}, self._shapes, self._guess)
        return sum(map(prod, sizes.shapes.values()))

    def feeds(self, callers: Sequence[Caller], unrelated: bool = False) -> list[Feed]:
        """A feed for each caller, the original's first. Equal preprocessing gives one read-only array.

        Between `unrelated` models no edit declares a rounding, so if one takes integer pixels, all get those.
        """
        names = dict.fromkeys(name for caller in callers for name in caller)
        chains = {name: [caller[name] for caller in callers if name in caller] for name in names}
        guess = self.guess(callers)
        sizes = choose_sizes(chains, self._shapes, guess)
        made = {}
        with self._lock:
            for name, chain in chains.items():
                distinct = list(dict.fromkeys(map(_essentials, chain)))
                feeds = self._make(name, distinct, chain[0], sizes, guess, unrelated)
                made[name] = dict(zip(distinct, feeds, strict=True))
        return [
            {name: array for name, array in self.arrays.items() if name in caller.optional}
            | {key: a for name, prep in caller.items() for key, a in made[name][_essentials(prep)].items()}
            for caller in callers
        ]

    def _make(
        self, name: str, chain: Chain, first: Preprocessing, sizes: Sizes, guess: Guess, unrelated: bool
    ) -> list[Feed]:
        chain = chain if unrelated else _at_last_size(chain)
        rounding = _rounding_resize(chain) if unrelated else None
        if name in self.arrays and moves_resize(chain):
            # Hardly any frame gives exactly this array once it is cropped, so the array serves as the frame.
            frame = raw_values(self.arrays[name], first)
            frame = pixels.cast(frame, "uint8") if any(prep.is_integer for prep in chain) else frame
            return self._from_pixels(name, chain, frame, (name, "frame", *chain), len(frame), False)
        if name in self.arrays:
            batch = fixed_size(chain, "N") if first.is_picture and first.size("N") is None else None
            given = self.arrays[name]
            if rounding and not first.resize:
                given = feed_for(name, _rounded(name, raw_values(given, first), rounding), first, None)[name]
            elif unrelated and _is_repeatable(first) and not (first.size("H") or chain[-1].resize):
                # The other model resizes for itself, so this one must get a size that its caller can give.
                given = feed_for(name, _rounded(name, raw_values(given, first), first), first, None)[name]
            key: tuple = (name, batch, rounding)
            return self._derive(name, key, lambda: {name: with_batch(name, given, first, batch)}, chain)
        shape, limits = sizes.shapes[name], self.ranges.get(name)
        levels = pixel_levels(first, limits)
        may_be_pixels = bool(levels) and (guess.values is Values.USUAL or not first.valid_range)
        wants_pixels = may_be_pixels and any(
            s.normalization
            or s.resize
            or s.model_resize
            or (s.is_integer and (s.is_picture or not first.is_integer))
            for s in chain
        )
        if all(prep.is_picture for prep in chain) and (wants_pixels or self.picture is not None):
            whole = unrelated and len({prep.is_integer for prep in chain}) > 1
            return self._from_picture(name, chain, shape, guess, levels, whole, rounding)
        if self.picture is not None and name == "pixel_mask":  # Zeros would hide a part of the picture.
            guess = replace(guess, values=Values.ONES)
        if not wants_pixels:
            key = (name, first.dtype, guess, *sizes.shapes.values())
            return self._derive(
                name, key, lambda: {name: random_input(name, first, sizes, guess, limits)}, chain
            )
        raw = Preprocessing("uint8", first.shape, first.layout)
        key = (name, shape, levels)
        return self._derive(name, key, lambda: {name: random_pixels(name, shape, levels)}, [raw, *chain])[1:]

    def _derive(self, name: str, key: tuple, make: Callable[[], Feed], chain: Chain) -> list[Feed]:
        """`make` gives the feed of the first in `chain`; each later feed is converted from the one before."""
        feeds = [self._cached(key, make)]
        for old, new in pairwise(chain):
            key = (*key, old, new)
            feeds.append(self._cached(key, partial(converted, name, feeds[-1], old, new)))
        return feeds

    def _from_picture(
        self,
        name: str,
        chain: Chain,
        shape: tuple[int, ...],
        guess: Guess,
        levels: range,
        whole: bool,
        rounding: Preprocessing | None,
    ) -> list[Feed]:
        sizes = {"N": 1, "C": 1} | dict(zip(chain[0].layout or "", shape, strict=True))
        if (picture := self.picture) is None:
            # At the model's own size a resize may be idle.
            if moves_resize(chain) and name not in self._shapes:
                sizes |= {a: fixed_size(chain, a) or sizes[a] * n // 4 + 1 for a, n in (("H", 5), ("W", 7))}
            origin: tuple = (name, levels, *(sizes[axis] for axis in "NHWC"))
            raw = self._cached(origin, lambda: {name: random_pixels(name, origin[2:], levels)})[name]
        else:
            stated = (shapes.get(name, ()) for shapes in (self._shapes, guess.shapes))
            pairs = (pair for each in stated for pair in zip(chain[0].layout or "", each, strict=False))
            chosen = {axis for axis, length in pairs if isinstance(length, int)}
            # A declared resize sets the size itself, and must start from the picture as it is.
            is_free = not (isinstance(chain[0].resize, Resample) or moves_resize(chain))
            size = [
                sizes[a] if is_free and (a in chosen or guess.sides) else fixed_size(chain, a) or 0
                for a in "HW"
            ]
            origin, raw = (name,), picture[None]
            if any(size) and any(whole or s.resize or [s.size(a) or 0 for a in "HW"] != size for s in chain):
                # The callers would resize differently, so all start from the size that one of them needs.
                check_size(name, [*size, 3])
                origin = (name, *size)
                resized = self._cached(
                    origin, lambda: {name: pixels.cast(pixels.resize(raw, *size), "uint8")}
                )
                raw = resized[name]
        if rounding:
            origin, full = (origin, rounding), raw
            raw = self._cached(origin, lambda: {name: _rounded(name, full, rounding)})[name]
        rounds = whole and all(isinstance(prep.resize, Resample) for prep in chain)
        return self._from_pixels(name, chain, raw, origin, sizes["N"], rounds)

    def _from_pixels(
        self, name: str, chain: Chain, raw: np.ndarray, origin: tuple, usual_batch: int, rounds: bool
    ) -> list[Feed]:
        """Each caller's feed from the same raw NHWC pixels, of which `origin` is the key in the cache."""

        def feed(prep: Preprocessing) -> Feed:
            geometry = (origin, prep.resize, *map(prep.size, "HWC"))
            x = self._cached(geometry, lambda: {name: resized_for(name, raw, prep)})[name]
            x = pixels.cast(x, "uint8") if rounds else x
            batch = prep.size("N") or usual_batch
            return self._cached((origin, prep, batch, rounds), lambda: feed_for(name, x, prep, batch))

        return [feed(prep) for prep in chain]

    def _cached(self, key: Hashable, make: Callable[[], Feed]) -> Feed:
        feed = self._cache.get(key, make)
        for array in feed.values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False
        return feed


def moves_resize(chain: Sequence[Preprocessing]) -> bool:
    """Whether one model has the resize inside that another's caller does."""
    return any(prep.model_resize for prep in chain) and any(prep.resize for prep in chain)


def _at_last_size(chain: Chain) -> Chain:
    """After an edit that fixes a picture's size, the models before it get that size too."""
    resizes = [prep.resize for prep in chain if isinstance(prep.resize, Resample)]
    return [replace(p, resize=resizes[-1]) if isinstance(p.resize, Resample) else p for p in chain]


def _is_repeatable(prep: Preprocessing) -> bool:
    """Whether it resizes, and leaves its own result as it is. A crop would zoom in again."""
    return prep.resize is not None and not isinstance(prep.resize, Resample)


def _rounding_resize(chain: Chain) -> Preprocessing | None:
    """A caller that rounds what it resizes, where the model of another takes any size and does not round."""
    takes_any_size = any(s.is_picture and not (s.resize or s.size("H") or s.size("W")) for s in chain)
    return next((s for s in chain if _is_repeatable(s) and s.is_integer), None) if takes_any_size else None


def _rounded(name: str, raw: np.ndarray, prep: Preprocessing) -> np.ndarray:
    return pixels.cast(resized_for(name, raw, prep), "uint8")


def _constraints(callers: Sequence[Caller]) -> Hashable:
    """Without the inputs' names, which a second model may change."""
    return frozenset(prep for caller in callers for prep in caller.values())


def _cache_cost(feed: Feed) -> int:
    """Its bytes, but never so few that the cache would hold more than `_CACHE_ENTRIES` feeds."""
    return max(sum(getattr(array, "nbytes", 0) for array in feed.values()), _CACHE_BYTES // _CACHE_ENTRIES)


def _essentials(prep: Preprocessing) -> Preprocessing:
    """`prep` without the fields that do not affect the array, so that equal feeds are made once."""
    return replace(prep, could_normalize=False, layout_is_guess=False)
