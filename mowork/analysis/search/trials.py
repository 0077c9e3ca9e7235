"""Further inputs for the whole model, like the sample but of other sizes or with other values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, zip_longest
from math import prod
from typing import Any

import numpy as np

from mowork.analysis.search.intervals import ANY, UNIT, Interval, hull, of_array, of_type
from mowork.analysis.search.probes import Probe, Prober
from mowork.runtime.effect import is_real
from mowork.samples.caller import Caller
from mowork.samples.feeds import feed_for
from mowork.samples.preprocessing import Preprocessing
from mowork.samples.resampling import Resample
from mowork.samples.sample import Sample, moves_resize

_LONGEST, _MOST_VALUES = 4097, 2**22
_BATCH = "batch"
_FRAMES = (641, 363), (480, 854), (5, 7)
Sizes = dict[object, int]


class Trials:
    def __init__(self, callers: Sequence[Caller], sample: Sample, feeds: Mapping[str, Any]) -> None:
        """`feeds` is the sample as the original model takes it."""
        self._callers, self._caller, self._ranges, self._feeds = callers, callers[0], sample.ranges, feeds
        self._generator = np.random.default_rng(0)
        self._arrays = {key: feeds[key] for key in self._caller if is_real(feeds.get(key))}
        self.pictures = [
            key
            for key in self._caller.pictures
            if key in self._arrays
            and key not in self._ranges
            and (sample.picture is not None or self._takes_pixels(key))
        ]
        """The inputs that are known to hold pixels from 0 to 255."""

    def _takes_pixels(self, key: str) -> bool:
        return any(prep.normalization or prep.resize or prep.is_integer for prep in self._preprocessings(key))

    def _preprocessings(self, key: str) -> list[Preprocessing]:
        """What each caller does for this input."""
        return [caller[key] for caller in self._callers if key in caller]

    def sample(self, words: str, values: Mapping[str, Any]) -> Sample:
        return Sample(words, arrays={**self._feeds, **values}, ranges=self._ranges)

    def bounds(self, key: str) -> Interval:
        """What the input can hold."""
        array, prep = self._arrays[key], self._caller[key]
        if key in self._ranges:
            return Interval(*self._ranges[key])
        if key in self.pictures:
            ends = [
                end for level in (0, 255) for end in of_array(self._picture(key, self._plain(key, level)))
            ]
            return hull(*ends, *of_array(array))
        if "mask" in key.lower() and np.isin(array, (0, 1)).all():
            return UNIT
        is_index = prep.is_integer and prep.valid_range and prep.valid_range[0] == 0 < prep.valid_range[1]
        return (
            hull(*prep.valid_range, *of_array(array))
            if is_index and prep.valid_range
            else of_type(array.dtype)
        )

    def corners(self) -> list[Sample]:
        """The two inputs that hold each input's least and greatest values, for those that have such."""
        ends = {key: bounds for key in self._arrays if np.isfinite(bounds := self.bounds(key)).all()}
        plain = [
            Prober({key: self._arrays[key] for key in ends}, ends).filled(end).values for end in (-1e30, 1e30)
        ]
        pictures = [{k: self._picture(k, self._plain(k, level)) for k in self.pictures} for level in (0, 255)]
        return [self.sample("", values) for values in (*plain, *pictures)]

    @property
    def unbounded(self) -> set[str]:
        return {
            key for key in self._caller if key not in self._arrays or not np.isfinite(self.bounds(key)).all()
        }

    # Other values

    def values(self, inputs: Collection[str], hints: Sequence[float], mild: bool = False) -> Iterator[Sample]:
        """For these inputs together and then for each alone. `hints` are the values that are looked for."""
        chosen = [key for key in self._arrays if key in inputs]
        streams = [
            self._values(some, hints, mild) for some in [chosen, *([key] for key in chosen[:4] if chosen[1:])]
        ]
        in_turn = chain.from_iterable(zip_longest(*streams))
        return (self.sample(*probe) for probe in in_turn if probe is not None)

    def shuffled(self) -> Iterator[Sample]:
        """A few that are drawn from the sample's own values. Floats shrink towards their least, for another range."""
        for share in (0.7, 0.4, 1):
            drawn = {
                key: self._like(key, list(a.shape)) for key, a in self._arrays.items() if a.ndim and a.size
            }
            floats = {key: a for key, a in drawn.items() if a.dtype.kind == "f" and np.isfinite(a).all()}
            shrunk = {
                k: a * share + a.min() * (1 - share) for k, a in floats.items() if k not in self.pictures
            }
            yield self.sample("", drawn | shrunk)

    def switched(self, hints: Sequence[float]) -> Iterator[Sample]:
        """Single numbers such as a sample rate may choose a branch, which then takes inputs of another size."""
        switches = {k: a for k, a in self._arrays.items() if a.size == 1 and a.dtype.kind in "iub"}
        prober = Prober(switches, {key: self.bounds(key) for key in switches})
        for half in self.halved() if switches else ():
            for probe in map(prober.filled, [*hints[:2], *(hint / 2 for hint in hints[:2]), 0]):
                yield self.sample(f"{half.name} and {probe.words}", {**half.arrays, **probe.values})

    def _values(self, keys: Sequence[str], hints: Sequence[float], mild: bool) -> Iterator[Probe]:
        plain = {key: self._arrays[key] for key in keys if key not in self.pictures}
        bounds = {key: self.bounds(key).within(of_array(a) if mild else ANY) for key, a in plain.items()}
        # An integer may be a count, so it goes no further than the sample and the hints do.
        bounds |= {
            k: bounds[k].within(hull(0, 3, *of_array(a), *hints))
            for k, a in plain.items()
            if a.dtype.kind in "iu"
        }
        prober, pictures = Prober(plain, bounds), [key for key in keys if key in self.pictures]
        if pictures:
            for words, paint in self._paintings():
                yield Probe(words, {k: self._picture(k, paint(self._plain(k, 0).shape)) for k in pictures})
        if plain:
            yield from map(prober.filled, hints[:2])
            yield from (
                prober.dense(),
                prober.zeros(),
                *prober.extremes(),
                prober.scaled(3),
                prober.scaled(10),
            )
            yield from prober.mixes(hints, "the constants near the change")
            yield from (prober.filled(hint * factor) for hint in hints[:8] for factor in (2, 1, -2))
            yield from (prober.filled(1), prober.scaled(1e4), prober.scaled(0.03))

    def _paintings(self) -> Iterator[tuple[str, Any]]:
        def blocks(side: int, colours: int) -> Any:
            def paint(shape: tuple[int, ...]) -> np.ndarray:
                batch, height, width, channels = shape
                tiles = self._generator.integers(
                    0, 2, (batch, -(-height // side), -(-width // side), min(colours, channels))
                )
                return np.broadcast_to(
                    (tiles * 255).repeat(side, 1).repeat(side, 2)[:, :height, :width], shape
                )

            return paint

        yield "a picture of coloured blocks", blocks(4, 3)
        for side in (8, 2, 32, 1, 16):
            yield "a picture of black and white blocks", blocks(side, 1)
        yield "a black picture", np.zeros
        yield "a white picture", lambda shape: np.full(shape, 255)
        for side in (2, 8, 1, 16, 32, 3, 64):
            yield "a picture of coloured blocks", blocks(side, 3)

    def _plain(self, key: str, level: int) -> np.ndarray:
        return np.full(self._caller[key].to_raw_layout(self._arrays[key]).shape, level, np.uint8)

    def _picture(self, key: str, pixels: np.ndarray) -> np.ndarray:
        return feed_for(key, pixels.astype(np.uint8), self._caller[key], None)[key]

    # Other sizes

    def sizes(self, limits: Iterable[int] = (), batch: bool = True) -> Iterator[Iterator[Sample]]:
        """Kinds of other sizes, each as a few alternatives for a model that does not take the first."""
        now = self._free_sizes()
        rest = {key: length for key, length in now.items() if key != _BATCH}
        more: Sizes = {_BATCH: 3 if now[_BATCH] != 3 else 2} if batch and _BATCH in now else {}
        odd = {key: (67 if length > 100 else 5) + 6 * i for i, (key, length) in enumerate(rest.items())}
        whole = {
            key: length + (32 if length >= 32 else length) * (-1) ** (length > 128) * (i + 1)
            for i, (key, length) in enumerate(rest.items())
        }
        halved = {key: length // 2 for key, length in rest.items()}
        kinds: list[list[Sizes]] = [
            [more | odd, more | whole, more | halved, more, dict.fromkeys(more, 2), odd, whole]
        ]
        kinds.append([{key: 1 for key in now if key == _BATCH or not self.pictures}, dict.fromkeys(more, 1)])
        beyond = sorted(n for n in set(limits) if min(rest.values(), default=_LONGEST) < n <= _LONGEST)
        for length in beyond[::-1][:3]:
            kinds.append([{key: max(n, old) for key, old in rest.items()} for n in (length, length - 1)])
        for kind in kinds:
            options = [
                dict(o)
                for o in dict.fromkeys(tuple((now | sizes).items()) for sizes in kind)
                if dict(o) != now
            ]
            yield (sample for sizes in options for sample in self._resized(now, sizes))

    def frames(self) -> Iterator[Sample]:
        """For the inputs whose resize has moved into the model: upright, lying, and smaller than it takes."""
        keys = [key for key in self._arrays if moves_resize(self._preprocessings(key))]
        for height, width in _FRAMES if keys else ():
            lengths = {"H": height, "W": width}
            axes = {k: zip(self._caller[k].layout or "", self._arrays[k].shape, strict=True) for k in keys}
            values = {k: self._like(k, [lengths.get(axis, n) for axis, n in axes[k]]) for k in keys}
            yield self.sample(f"a frame {height} high and {width} wide", values)

    def halved(self) -> Iterator[Sample]:
        now = self._free_sizes()
        return self._resized(
            now, {key: length if key == _BATCH else length // 2 for key, length in now.items()}
        )

    def _dimensions(self, key: str) -> Iterator[tuple[int, object]]:
        """The input's free axes, each with a name that it shares with those that must be as long."""
        prep = self._caller[key]
        for axis, stated in enumerate(prep.shape or ()):
            if not isinstance(stated, int):
                is_batch = (
                    prep.layout[axis] == "N" if prep.layout else axis == 0 and len(prep.shape or ()) > 1
                )
                is_batch = is_batch or "batch" in str(stated).lower()
                yield (
                    axis,
                    _BATCH
                    if is_batch
                    else stated or (prep.layout or "")[axis : axis + 1] or self._arrays[key].shape[axis],
                )

    def _free_sizes(self) -> Sizes:
        """The lengths on the sample of the dimensions that every caller leaves free."""
        found, fixed = {}, set()
        for key, array in self._arrays.items():
            first = self._caller[key]
            for axis, dimension in self._dimensions(key):
                found[dimension] = array.shape[axis]
                if any(_is_fixed(prep, first, axis) for prep in self._preprocessings(key)):
                    fixed.add(dimension)
        return {dimension: length for dimension, length in found.items() if dimension not in fixed}

    def _resized(self, now: Sizes, sizes: Sizes) -> Iterator[Sample]:
        """A mask is as long as the cache and the new tokens together, so such a sum is kept first."""
        others = [key for key in now if key != _BATCH]
        sums = {
            t: sizes[a] + sizes[b]
            for a, b in combinations(others, 2)
            for t in others
            if now[t] == now[a] + now[b] and t not in (a, b)
        }
        for chosen in [sizes | sums, sizes] if sums else [sizes]:
            shapes = {key: list(array.shape) for key, array in self._arrays.items()}
            for key, shape in shapes.items():
                for axis, dimension in self._dimensions(key):
                    shape[axis] = chosen.get(dimension, shape[axis])
            changed = {key: shape for key, shape in shapes.items() if tuple(shape) != self._arrays[key].shape}
            room = max(_MOST_VALUES, 4 * sum(array.size for array in self._arrays.values()))
            if changed and min(chosen.values()) > 0 and sum(map(prod, shapes.values())) <= room:
                words = ", ".join(f"{key} of shape {shape}" for key, shape in list(changed.items())[:2])
                yield self.sample(words, {key: self._like(key, shape) for key, shape in changed.items()})

    def _like(self, key: str, shape: list[int]) -> np.ndarray:
        array, prep = self._arrays[key], self._caller[key]
        if key in self.pictures:
            return self._picture(
                key, self._generator.integers(0, 256, prep.to_raw_layout(np.empty(shape, bool)).shape)
            )
        if not array.size:
            return np.zeros(shape, array.dtype)
        values = self._generator.choice(array.ravel(), shape)
        return np.sort(values)[..., ::-1].copy() if "mask" in key.lower() else values  # Padding comes last.


def _is_fixed(prep: Preprocessing, first: Preprocessing, axis: int) -> bool:
    if first.layout and prep.layout and (letter := first.layout[axis]) in prep.layout:
        return prep.size(letter) is not None and (letter == "N" or isinstance(prep.resize, Resample | None))
    return prep.shape is not None and axis < len(prep.shape) and isinstance(prep.shape[axis], int)
