"""The figures that people quote for a narrow model: SQNR, cosine, saturation, and top-1 and box agreement."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

from mowork.analysis.error import Output
from mowork.analysis.numeric.precision.encoding import Encoding
from mowork.analysis.outputs.classes import best_classes
from mowork.analysis.outputs.detections import boxes_of_sides, pair_boxes
from mowork.result import Result, finite
from mowork.runtime.effect import decibels, in_decibels, is_real, moments


@dataclass(frozen=True)
class Figures:
    """Of one tensor. They are kept as sums, which add up over samples."""

    signal: float = 0.0
    noise: float = 0.0
    product: float = 0.0
    """Of the tensor before and its error."""
    clipped: int = 0
    size: int = 0

    def __add__(self, other: Figures) -> Figures:
        return Figures(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def sqnr(self) -> float:
        """The signal-to-quantisation-noise ratio, in dB."""
        return decibels(self.signal, self.noise)

    @property
    def cosine(self) -> float:
        if not self.noise:
            return 1.0
        power = self.signal + 2 * self.product + self.noise
        if not (self.signal and self.signal * 1e-6 < power < math.inf):
            return 0.0
        return max(-1.0, min(1.0, (self.signal + self.product) / math.sqrt(self.signal) / math.sqrt(power)))

    @property
    def gain(self) -> float:
        """The factor that best turns the tensor before into the one after."""
        return 1 + self.product / (self.signal or 1)

    @property
    def saturated(self) -> float:
        """The share of the values before that lie beyond the narrow type's range."""
        return self.clipped / (self.size or 1)

    def data(self) -> dict[str, Any]:
        return {"sqnr": finite(self.sqnr), "cosine": self.cosine, "saturated": self.saturated}

    def __str__(self) -> str:
        saturated = f", {share(self.saturated)} saturated" if self.clipped else ""
        return f"SQNR {in_decibels(self.sqnr)}, cosine {self.cosine:.6g}{saturated}"


def figures_of(old: Any, new: Any, held: Encoding | None = None) -> Figures:
    """`held` is how the tensor after is stored."""
    if not (is_real(old) and is_real(new)):
        return Figures()
    is_held = held and old.shape == new.shape and old.dtype.kind == "f"
    return Figures(*moments(old, new), held.saturated(old) if held and is_held else 0, old.size)


def magnitude(size: float) -> str:
    return f"{size:,.0f}" if 100 < size < 1e12 else f"{size:.3g}"


def share(part: float) -> str:
    return f"{100 * part:.2g}%" if part < 0.1 else f"{part:.0%}"


@dataclass(frozen=True)
class Agreement:
    same: int = 0
    total: int = 0

    @property
    def share(self) -> float:
        return self.same / self.total

    def __add__(self, other: Agreement) -> Agreement:
        return Agreement(self.same + other.same, self.total + other.total)

    def __str__(self) -> str:
        return f"{self.same:,} of {self.total:,}"


@dataclass(frozen=True, repr=False)
class Quality(Result):
    """Of the outputs, over all the samples."""

    outputs: Mapping[str, Figures] = field(default_factory=dict)
    top1: Agreement | None = None
    """How often the best class is the same. None unless an output looks like one score per class."""
    boxes: Agreement | None = None
    """How many of either side's confident boxes the other has too. None unless the model is a detector."""

    def __add__(self, other: Quality) -> Quality:
        def both(a: Any, b: Any) -> Any:
            return a + b if a and b else a or b

        keys = {**self.outputs, **other.outputs}
        outputs = {key: both(self.outputs.get(key), other.outputs.get(key)) for key in keys}
        return Quality(outputs, both(self.top1, other.top1), both(self.boxes, other.boxes))

    @property
    def agreements(self) -> list[str]:
        named = {"The best class agrees": self.top1, "The confident boxes agree": self.boxes}
        return [f"{words} in {count}." for words, count in named.items() if count]

    def data(self) -> dict[str, Any]:
        return {
            "outputs": {key: figures.data() for key, figures in self.outputs.items()},
            "top1": self.top1 and vars(self.top1),
            "boxes": self.boxes and vars(self.boxes),
        }

    def __repr__(self) -> str:
        return "\n".join([*(f"{key}: {figures}" for key, figures in self.outputs.items()), *self.agreements])


def quality_of(outputs: Sequence[Output], held: Mapping[str, Encoding | None]) -> Quality:
    """On one sample."""
    figures = {
        o.name: figures_of(o.before, o.after, held.get(o.name))
        for o in outputs
        if is_real(o.before) and o.before.dtype.kind not in "iub" and not o.error.mismatch
    }
    olds, news = boxes_of_sides(outputs)
    if olds is not None and news is not None:
        pairs = pair_boxes(olds, news)
        return Quality(figures, boxes=Agreement(sum(map(all, pairs)), len(pairs)) if pairs else None)
    best = best_classes(outputs)
    return Quality(figures, best and Agreement(int((best[0] == best[1]).sum()), best[0].size))
