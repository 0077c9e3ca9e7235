"""A number for each node, and the scale of colours that shows it."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from mowork.draw.palette import SCALE_STEPS
from mowork.draw.scene import Scene, SceneBox
from mowork.draw.shapes import LegendEntry


@dataclass(frozen=True, eq=False)
class Measure:
    title: str
    values: Mapping[str, Mapping[str, float | None]]
    """For "before" and "after", by node name. None is a number that is not known; a node left out has none."""
    text: Callable[[float], str] = "{:.4g}".format
    combine: Literal["sum", "max", "min"] = "max"
    """What a group shows. With "sum", a node's number includes its bodies'. With "min", low numbers stand out."""

    @cached_property
    def ends(self) -> dict[str, list[float]]:
        """Each side's least and greatest, which every page needs."""
        return {side: _finite_ends(numbers.values()) for side, numbers in self.values.items()}


class Shade(NamedTuple):
    fill: str | None = None
    label: str = ""


class Scale:
    """Equal steps. Sums run up to the page's largest box, since a group dwarfs any node; others span the model."""

    def __init__(self, measure: Measure, scene: Scene | None, sides: tuple[str, ...]) -> None:
        self.measure = measure
        if measure.combine == "sum" and scene:
            ends = _finite_ends([0, *(self._combined(box, side)[0] for box in scene.boxes for side in sides)])
        else:
            ends = [end for side in sides for end in measure.ends[side]] or [0]
        self._sign = -1 if measure.combine == "min" else 1
        self._palest, strongest = (min(ends), max(ends))[:: self._sign]
        step = strongest / SCALE_STEPS - self._palest / SCALE_STEPS
        inner = range(1, SCALE_STEPS) if step else ()
        self._bounds = [*(self._palest + step * index for index in inner), strongest]

    def shade(self, box: SceneBox, side: str) -> Shade:
        number, has_unknown = self._combined(box, side)
        if has_unknown and not number:
            return Shade(None, "uncounted")
        if number is None or (number == 0 and self.measure.combine == "sum"):
            return Shade()
        return Shade(self.fill(number), ("≥ " if has_unknown else "") + self.measure.text(number))

    def fill(self, number: float) -> str:
        if self._sign * number == math.inf:
            return f"scale-{SCALE_STEPS}"
        return f"scale-{1 + sum(self._sign * number > self._sign * bound for bound in self._bounds[:-1])}"

    def legend(self) -> tuple[LegendEntry, ...]:
        sign, text = "≤" if self._sign > 0 else "≥", self.measure.text
        steps = [(f"{sign} {text(bound)}", "text", f"scale-{n}") for n, bound in enumerate(self._bounds, 1)]
        return ((self.measure.title, "text", None), *steps)

    def _combined(self, box: SceneBox, side: str) -> tuple[float | None, bool]:
        """The box's number, and whether one of its nodes has none that is known."""
        values, combine = self.measure.values[side], self.measure.combine
        nodes = [item for item in box.members if item.kind == "node" and side in item.sides]
        found = {item: values[key] for item in nodes if (key := item.sides[side].name) in values}
        has_unknown = None in found.values()
        if combine == "sum":
            outermost = [item for group in box.groups for item in group.items] or box.members[:1]
            return sum(found.get(item) or 0 for item in outermost), has_unknown
        known = [number for number in found.values() if number is not None]
        return (min if combine == "min" else max)(known, default=None), has_unknown


def _finite_ends(numbers: Iterable[float | None]) -> list[float]:
    finite = [number for number in numbers if number is not None and math.isfinite(number)]
    return [min(finite), max(finite)] if finite else []
