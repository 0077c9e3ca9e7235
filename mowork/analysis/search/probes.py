"""Values that tell two computations apart: both signs, extremes, zeros, ties, and each side's own constants."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mowork.analysis.error import is_float
from mowork.analysis.search.intervals import ANY, Interval, of_type

Arrays = dict[str, np.ndarray]
_Draw = Callable[[np.ndarray, float], np.ndarray | float]
"""From Gaussian noise of the tensor's shape, and the largest magnitude on the sample."""

WIDE_INTEGERS = (2**24 + 1, 2**31, -(2**31) - 1, 2**40 + 1)
_USUAL = (0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5)
_MOST_MIXES = 12


class Probe(NamedTuple):
    words: str
    values: Arrays


class Prober:
    """Makes probes with the shapes and types of `like`, within `bounds`."""

    def __init__(self, like: Mapping[str, np.ndarray], bounds: Mapping[str, Interval]) -> None:
        self._like, self._bounds = like, bounds
        self._generator = np.random.default_rng(0)
        self._scales = {key: _scale(array) for key, array in like.items()}

    def dense(self) -> Probe:
        return self._draw("random values", lambda noise, scale: noise * scale / 2, spread=True)

    def zeros(self) -> Probe:
        return self.filled(0)

    def filled(self, value: np.ndarray | float) -> Probe:
        words = "its own constant" if np.size(value) > 1 else f"{np.ravel(value)[0]:.6g} everywhere"

        def draw(noise: np.ndarray, _: float) -> np.ndarray | float:
            with suppress(ValueError):
                return np.broadcast_to(value, noise.shape)
            return np.ravel(value)[0]

        return self._draw(words, draw)

    def scaled(self, factor: float) -> Probe:
        return self._draw(
            f"values {factor:g} times the sample's", lambda noise, scale: noise * scale * factor
        )

    def extremes(self) -> Iterator[Probe]:
        yield self.scaled(100)
        yield self._draw("large positive values", lambda noise, scale: (1 + abs(noise)) * scale * 100)
        yield self._draw("large negative values", lambda noise, scale: (1 + abs(noise)) * scale * -100)
        for size in (1e-3, 1e-6):
            yield self._draw(f"values of about {size:g}", lambda noise, _, size=size: noise * size)  # type: ignore[misc]

    def mixes(self, values: Sequence[float], words: str) -> Iterator[Probe]:
        """As many as it takes for the largest input to hold each of `values` once."""
        room = max((array.size for array in self._like.values()), default=0) or 1
        for start in range(0, min(len(values), room * _MOST_MIXES), room):
            some = np.roll(np.asarray(values, np.float64), -start)
            yield self._draw(words, lambda noise, _, some=some: self._shuffled(some, noise.shape))  # type: ignore[misc]

    def _shuffled(self, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return self._generator.permutation(np.resize(values, shape).ravel()).reshape(shape)

    def _draw(self, words: str, draw: _Draw, spread: bool = False) -> Probe:
        """With `spread`, integers and truth values cover their whole range evenly."""
        values = {}
        for key, array in self._like.items():
            low, high = self._bounds.get(key, ANY).within(of_type(array.dtype))
            low, high = max(low, -1e30), min(high, 1e30)
            drawn = draw(self._generator.standard_normal(array.shape, np.float32), self._scales[key])
            if not is_float(array.dtype):
                low, high = np.ceil(max(low, -(2.0**62))), np.floor(min(high, 2.0**62))
                is_even = spread and high - low < 2**24
                drawn = self._generator.uniform(low - 0.49, high + 0.49, array.shape) if is_even else drawn
                drawn = np.round(drawn)
            with np.errstate(all="ignore"):
                values[key] = np.array(
                    np.broadcast_to(np.clip(drawn, low, high), array.shape), array.dtype, order="C"
                )
        return Probe(words, values)


def neighbours(constants: Sequence[float]) -> list[float]:
    """Each constant, values just either side of it and well past it, and halves."""
    near = [
        c * factor + step
        for c in constants
        for factor, step in ((1, 0), (1.001, 0), (0.999, 0), (1, 1), (1, -1))
    ]
    far = [c * factor for c in constants for factor in (-1, 2, 10, -2)]
    return list(dict.fromkeys([*constants, *_USUAL, *near, *far]))


def _scale(array: np.ndarray) -> float:
    """Masks and infinities aside."""
    sizes = np.abs(array.ravel()[:: array.size // 4093 + 1].astype(np.float64))
    return float(sizes[sizes < 1e4].max(initial=0)) or 1.0
