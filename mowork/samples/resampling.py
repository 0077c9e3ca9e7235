"""A resize as the vision libraries do it: a stretch, a shortest edge or a letterbox, and then a centre crop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mowork.errors import MoworkError
from mowork.samples import pixels

STRETCH, SHORTEST_EDGE, LETTERBOX = MODES = ("stretch", "shortest-edge", "letterbox")
INTERPOLATIONS = ("bilinear", "bicubic")
CROP_OFFSETS = ("round", "floor")
Size = tuple[int, int]
"""Height and width."""


class Action(NamedTuple):
    description: str
    function: Callable[..., np.ndarray]
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Resample:
    mode: str
    size: Size
    """For a shortest edge, its length twice."""
    interpolation: str = "bilinear"
    antialias: bool = True
    longest: int | None = None
    crop: Size | None = None
    crop_offset: str = "round"
    pad: float = 114.0
    """The grey level of a letterbox's bars."""

    def __post_init__(self) -> None:
        names = (self.mode, MODES), (self.interpolation, INTERPOLATIONS), (self.crop_offset, CROP_OFFSETS)
        if any(name not in known for name, known in names):  # as in a newer release's record
            raise MoworkError(f"mowork does not know the resize {self}.")

    @property
    def result(self) -> Size | None:
        """The size that it gives, unless that depends on the picture."""
        return self.crop or (None if self.mode == SHORTEST_EDGE else self.size)

    def scaled(self, height: int, width: int) -> Size:
        """What becomes of a picture's size, before any crop or bars."""
        if self.mode == SHORTEST_EDGE:
            return pixels.shortest_edge_size(height, width, self.size[0], self.longest)
        return pixels.size_within(height, width, *self.size) if self.mode == LETTERBOX else self.size

    def window(self, height: int, width: int) -> tuple[float, float, float, float]:
        """The result's left, top, right and bottom, as shares of the picture. Bars lie outside 0 to 1."""
        scaled = np.array(self.scaled(height, width))
        result = np.array(self.result or scaled)
        start = -((result - scaled) // 2)
        if self.crop:
            start = np.array([pixels.crop_start(int(spare), self.crop_offset) for spare in scaled - result])
        (top, left), (bottom, right) = (start / scaled).tolist(), ((start + result) / scaled).tolist()
        return left, top, right, bottom

    def giving(self, height: int, width: int) -> "Resample":
        """The most alike resize whose result has this size. A crop keeps its share of the picture."""
        if self.result == (height, width):
            return self
        if not self.crop:
            mode = LETTERBOX if self.mode == LETTERBOX else STRETCH
            return replace(self, mode=mode, size=(height, width), longest=None)
        rows, columns = height * self.size[0] // self.crop[0], width * self.size[1] // self.crop[1]
        size = (max(rows, columns),) * 2 if self.mode == SHORTEST_EDGE else (rows, columns)
        return replace(self, size=size, crop=(height, width))

    def actions(self) -> Iterator[Action]:
        how = {"interpolation": self.interpolation, "antialias": self.antialias}
        method = f"({self.interpolation}, {'antialiased' if self.antialias else 'no antialiasing'})"
        sides, words = _sides(self.size)
        if self.mode == STRETCH:
            yield Action(f"Resize it to {words} {method}", pixels.resample, sides | how)
        elif self.mode == LETTERBOX:
            words = f"Letterbox it to {words}, centred between bars of grey {self.pad:g} {method}"
            yield Action(words, pixels.letterbox, sides | {"pad": self.pad} | how)
        else:
            limit = f", or less if its long side would pass {self.longest}" if self.longest else ""
            words = f"Resize it, keeping its aspect, so that its short side is {self.size[0]}{limit} {method}"
            limits = {"shortest": self.size[0], "longest": self.longest}
            yield Action(words, pixels.resize_shortest_edge, limits | how)
        if self.crop:
            sides, words = _sides(self.crop)
            yield Action(
                f"Crop its centre to {words}", pixels.centre_crop, sides | {"offset": self.crop_offset}
            )


def _sides(size: Size) -> tuple[dict[str, Any], str]:
    return {"height": size[0], "width": size[1]}, f"{size[0]} high and {size[1]} wide"
