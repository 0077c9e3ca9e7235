"""How one model input is made from a picture. The same Actions give the array, its description and its code."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mowork.samples import pixels
from mowork.samples.normalization import Normalization
from mowork.samples.resampling import Action, Resample
from mowork.samples.values import show_numbers
from mowork.shapes import Shape, show_shape


@dataclass(frozen=True)
class Resize:
    height: int
    width: int


@dataclass(frozen=True)
class KeepAspect:
    shortest: int
    longest: int
    pad: tuple[float, ...] | None = None
    """The pixel, before the caller normalises, that fills the bottom and the right up to `longest`."""
    true_shape: str | None = None
    """The name of the input that takes each picture's size before padding, as int32 [N, 3]."""


RESIZE_KINDS: dict[str, type] = {"fixed": Resize, "keep-aspect": KeepAspect, "resample": Resample}
"""By the name under which a saved model records it. Each is a dataclass of numbers, text and tuples."""


class Container(NamedTuple):
    kind: str
    """ONNX's word for it: sequence, map or optional."""
    item: "Preprocessing"
    keys: tuple[Any, ...] = ()
    """For a made-up map."""


@dataclass(frozen=True)
class Preprocessing:
    """In order: grey, resize, channel reversal, padding, normalisation, type, layout, batch.

    Channel values are in the order in which the channels are fed.
    """

    dtype: str
    """NumPy's name for the input's type."""
    shape: Shape | None
    """The input's shape. A free dimension is None, or a name that it shares with others."""
    layout: str | None = None
    """A letter for each axis, such as "NCHW" or "NC"."""
    resize: Resize | KeepAspect | Resample | None = None
    """As declared, or taken over from the model. Without one, a picture is stretched to fit `shape`."""
    reverse_channels: bool = False
    normalization: Normalization = field(default_factory=Normalization)
    could_normalize: bool = False
    """Whether the input may have a normalisation that the user has not declared."""
    layout_is_guess: bool = False
    valid_range: tuple[float, float] | None = None
    """The least and the greatest value that a random input should hold."""
    choices: tuple[Any, ...] = ()
    """The categories that the graph looks the input up in."""
    container: Container | None = None
    """For an input that is not a tensor."""
    in_model: frozenset[str] = field(default=frozenset(), compare=False)
    """The steps that a rewrite has put into the model: "normalization", "reverse_channels", "resize"."""
    model_resize: Resize | KeepAspect | Resample | None = None
    """The resize that a rewrite has put into the model."""

    def size(self, axis: str) -> int | None:
        """The length of the axis with this letter: None if it is free, and 1 if there is no such axis."""
        if not self.layout or axis not in self.layout:
            return 1
        length = self.shape[self.layout.index(axis)] if self.shape else None
        return length if isinstance(length, int) else None

    @property
    def is_picture(self) -> bool:
        axes = set(self.layout or "")
        return set("HW") <= axes <= set("NHWC") and self.size("C") in (1, 3)

    @property
    def is_integer(self) -> bool:
        return np.dtype(self.dtype).kind in "iu"

    @property
    def true_shape(self) -> str | None:
        return self.resize.true_shape if isinstance(self.resize, KeepAspect) else None

    @property
    def resize_is_assumed(self) -> bool:
        """Whether a picture is stretched to fit only because nobody has said what the caller does."""
        return (
            self.is_picture
            and not (self.resize or self.model_resize)
            and bool(self.size("H") or self.size("W"))
        )

    @property
    def raw_layout(self) -> str | None:
        """The layout in which the actions work: channels last."""
        return "NHWC" if self.is_picture else self.layout and self.layout.replace("C", "") + "C"

    @property
    def working_dtype(self) -> str:
        return "float64" if self.dtype == "float64" else "float32"

    def with_layout(self, layout: str) -> "Preprocessing":
        """The same input with its axes in another order."""
        assert self.layout and self.shape
        return replace(self, layout=layout, shape=tuple(self.shape[self.layout.index(a)] for a in layout))

    def with_channels_reversed(self) -> "Preprocessing":
        resize = self.resize
        if isinstance(resize, KeepAspect) and resize.pad:
            resize = replace(resize, pad=resize.pad[::-1])
        flipped = self.normalization.reversed()
        return replace(self, reverse_channels=not self.reverse_channels, normalization=flipped, resize=resize)

    def resizing(self) -> Iterator[Action]:
        """From an RGB picture to the right size."""
        if self.size("C") == 1:
            yield Action("Turn it grey", pixels.to_grey, {})
        if isinstance(self.resize, Resample):
            yield from self.resize.actions()
            return
        how = "bilinear, no half-pixel offset, no antialiasing"
        if isinstance(keep := self.resize, KeepAspect):
            words = (
                f"Resize it, keeping its aspect, so that its short side is {keep.shortest}, or less "
                f"if its long side would pass {keep.longest} ({how})"
            )
            limits = {"shortest": keep.shortest, "longest": keep.longest}
            yield Action(words, pixels.resize_keeping_aspect, limits)
            return
        height, width = (
            (self.resize.height, self.resize.width)
            if isinstance(self.resize, Resize)
            else (self.size("H") or 0, self.size("W") or 0)
        )
        if height or width:
            sides = " and ".join(f"{n} {side}" for n, side in ((height, "high"), (width, "wide")) if n)
            yield Action(f"Resize it to {sides} ({how})", pixels.resize, {"height": height, "width": width})

    def converting(self) -> Iterator[Action]:
        """From raw values of the right size, in `raw_layout`, to the input."""
        if self.reverse_channels:
            yield Action("Reverse the channels, from RGB to BGR", pixels.reverse_channels, {})
        if isinstance(self.resize, KeepAspect) and (pixel := self.resize.pad):
            size = self.resize.longest
            words = f"Pad the bottom and the right to {size} × {size} with the pixel {show_numbers(pixel)}"
            yield Action(words, pixels.pad, {"size": size, "pixel": pixel})
        if self.normalization:
            terms = self.normalization.terms() | ({"dtype": "float64"} if self.dtype == "float64" else {})
            yield Action(f"Normalise: {self.normalization.formula()}", pixels.normalize, terms)
        rounds = self.is_integer and (self.normalization or (self.is_picture and any(self.resizing())))
        words = f"Round to the nearest {self.dtype}" if rounds else f"Give it the type {self.dtype}"
        yield Action(words, pixels.cast, {"dtype": self.dtype})
        if self.layout and (self.is_picture or self.layout != self.raw_layout):
            words = f"Lay it out as {self.layout}: {show_shape(self.shape)}"
            yield Action(words, pixels.arrange, {"source": self.raw_layout, "target": self.layout})

    def to_raw_layout(self, fed: np.ndarray) -> np.ndarray:
        return pixels.arrange(fed, self.layout, self.raw_layout) if self.layout and self.raw_layout else fed


def perform(actions: Iterator[Action], x: np.ndarray) -> np.ndarray:
    for action in actions:
        x = action.function(x, **action.arguments)
    return x
