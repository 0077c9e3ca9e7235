"""One tensor, before and after: figures, a histogram, feature maps, and a map of the difference."""

from collections.abc import Collection
from typing import Any

import numpy as np
from markupsafe import Markup

from mowork.analysis.numeric.tensors import TensorPair
from mowork.analysis.outputs import statistics as stats
from mowork.samples.pictures import data_uri
from mowork.ui.markup import render
from mowork.ui.outputs import values

CHANNELS_A_PAGE = 8
_LEVELS, _NOT_FINITE = 64, (60, 255, 60)


def _palette(*ramp: tuple[int, int, int]) -> np.ndarray:
    """The levels from the ramp's first colour to its last, and then the colour of NaN and infinity."""
    levels, stops = np.arange(_LEVELS) / (_LEVELS - 1), np.linspace(0, 1, len(ramp))
    colours = np.stack([np.interp(levels, stops, channel) for channel in zip(*ramp, strict=True)], axis=-1)
    return np.vstack([colours, _NOT_FINITE]).astype(np.uint8)


# Both get steadily lighter, so they read without colour too.
_VALUES = _palette((16, 24, 52), (38, 92, 150), (84, 176, 176), (250, 246, 214))
_DIFFERENCES = _palette((20, 16, 28), (140, 28, 140), (240, 110, 130), (255, 240, 200))


def tensor(
    pair: TensorPair,
    actions: Collection[str] = (),
    picture: bool = True,
    first: int | None = None,
    channels_last: bool | None = None,
) -> Markup:
    """The maps start at the channel `first`; by default, on the page that has the largest difference."""
    error = pair.error
    where = error.where if error else None
    sides = {"before": pair.before} if pair.name_before else {}
    sides |= {"after": pair.after} if pair.name_after else {}
    sides = {"both": pair.after} if error and error.identical else sides
    numbers = {name: found for name, side in sides.items() if (found := stats.as_numbers(side)) is not None}
    return render(
        "tensor",
        actions,
        pair=pair,
        error=error,
        sides=sides,
        statistics=stats.statistics(sides),
        values=values(pair.before, pair.after, error, 6),
        maps=_maps(numbers, where, first, channels_last) if picture and numbers else None,
    )


def _maps(
    sides: dict[str, np.ndarray], where: tuple[int, ...] | None, first: int | None, channels_last: bool | None
) -> dict[str, Any] | None:
    shape = list(sides.values())[-1].shape
    last = stats.looks_channels_last(shape) if channels_last is None else channels_last
    stacks = {}
    for name, side in sides.items():
        own = last if side.shape == shape else stats.looks_channels_last(side.shape)
        if (stack := stats.planes(side, own, where)) is not None:
            stacks[name] = stack
    if not stacks:
        return None
    count = max(map(len, stacks.values()))
    if first is None:
        worst = where[-1 if last else -3] if where and len(where) > 2 else 0
        first = worst - worst % CHANNELS_A_PAGE
    channels = range(count)[first : first + CHANNELS_A_PAGE]
    rows: dict[str, list[str]] = {name: [] for name in stacks}
    for channel in channels:
        planes = {
            name: _thinned(stack[channel], 96) for name, stack in stacks.items() if channel < len(stack)
        }
        finite = np.concatenate([plane[np.isfinite(plane)].astype(float) for plane in planes.values()])
        low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
        for name, plane in planes.items():
            rows[name].append(_image(plane, low, high, _VALUES))
    maps: dict[str, Any] = {"rows": rows, "channels": channels, "count": count, "overall": None}
    if len(stacks) == 2 and sides["before"].shape == shape:
        before, after = stacks.values()
        overall = stats.largest_difference(before, after)
        largest = float(np.nan_to_num(overall).max())
        gaps = [_pooled(stats.difference(before[c], after[c]), 96) for c in channels] if count > 1 else []
        rows |= {"difference": [_image(gap, 0, largest, _DIFFERENCES) for gap in gaps]} if gaps else {}
        maps |= {"overall": _image(_pooled(overall, 192), 0, largest, _DIFFERENCES), "largest": largest}
    height, width = list(stacks.values())[-1].shape[1:]
    aspect = min(max(width / height, 0.5), 4)
    return maps | {"last": last, "rank": len(shape), "aspect": aspect, "size": CHANNELS_A_PAGE}


def _thinned(plane: np.ndarray, most: int) -> np.ndarray:
    return plane[:: -(-plane.shape[0] // most), :: -(-plane.shape[1] // most)]


def _pooled(plane: np.ndarray, most: int) -> np.ndarray:
    """Shrunk by taking each block's largest, so that a thin ring or a single wrong value still shows."""
    for axis, length in enumerate(plane.shape):
        plane = np.maximum.reduceat(plane, np.arange(0, length, -(-length // most)), axis)
    return plane


def _image(plane: np.ndarray, low: float, high: float, palette: np.ndarray) -> str:
    levels = np.round(np.nan_to_num(stats.shares(plane, low, high)).clip(0, 1) * (_LEVELS - 1))
    return data_uri(np.where(np.isfinite(plane), levels, _LEVELS).astype(np.uint8), palette=palette)
