"""What one side of a picture shows of a scene, with its marks and colours. Shapes and DOT are both made from it."""

from collections.abc import Mapping
from typing import NamedTuple

from mowork.analysis.numeric.comparison import NodeError
from mowork.analysis.numeric.sample_shapes import SampleShapes
from mowork.draw.cards import Card
from mowork.draw.legend import SIGNS
from mowork.draw.measure import Measure, Scale, Shade
from mowork.draw.pages import Page, PageTree
from mowork.draw.scene import Arrow, Scene, SceneBox, scene_of

Errors = Mapping[str, NodeError]
Colouring = Errors | Measure


class BoxError(NamedTuple):
    """The worst among a box's nodes, in multiples of the tolerance."""

    introduced: float = 0
    carried: float = 0

    @property
    def mark(self) -> str:
        return "faulty" if self.introduced > 1 else "tainted" if self.carried > 1 else ""

    @property
    def fill(self) -> str | None:
        return f"heat-{1 + (self.carried > 30) + (self.carried > 1000)}" if self.carried > 1 else None


class BoxLook(NamedTuple):
    box: SceneBox
    card: Card
    error: BoxError
    shade: Shade | None

    def change_badges(self) -> list[tuple[str, str]]:
        """The text and mark of the box's own sign, and of the counts of changes inside it."""
        inside = self.box.changes_inside
        own = [(SIGNS[self.box.mark], self.box.mark)] if self.box.mark else []
        if not inside:
            return own
        return own + [(f"{sign}{inside[mark]:,}", mark) for mark, sign in SIGNS.items() if inside[mark]]

    def error_badge(self) -> str:
        where = "inside" if len(self.box.members) > 1 else "here"
        return f"error starts {where}" if self.error.mark == "faulty" else ""


class ArrowLook(NamedTuple):
    arrow: Arrow
    mark: str
    label: str
    tooltip: str


class SideLook(NamedTuple):
    """Boxes and arrows go by their places in the scene."""

    boxes: dict[int, BoxLook]
    arrows: dict[int, ArrowLook]
    marks: set[str]
    """Those that the legend must explain."""


class ColouredPage:
    def __init__(
        self, tree: PageTree, page: Page, colouring: Colouring | None, sampled: SampleShapes | None
    ) -> None:
        self._tree, self._sampled = tree, sampled
        self.scene = coloured_scene(tree, page, colouring)
        self._errors = None if isinstance(colouring, Measure) else colouring
        self._scale = Scale(colouring, self.scene, tree.sides) if isinstance(colouring, Measure) else None
        self.scale_legend = self._scale.legend() if self._scale else ()

    def look(self, view: str) -> SideLook:
        """Any view but "before" and "after" shows both models at once, and prefers the one after."""
        tree, found = self._tree, SideLook({}, {}, set())
        sides = (view,) if view in tree.sides else tree.sides[::-1]
        for index, arrow in enumerate(self.scene.arrows):
            if side := next((side for side in sides if side in arrow.labels), None):
                is_in_all = len(arrow.labels) == len(tree.sides)
                mark = "" if is_in_all else "added" if "after" in arrow.labels else "removed"
                label, tooltip = arrow.texts(tree, side, self._sampled)
                found.arrows[index] = ArrowLook(arrow, mark, label, tooltip)
                found.marks.update([mark, "sampled" if label != arrow.labels[side] else ""])
        for index, box in enumerate(self.scene.boxes):
            if side := next((side for side in sides if side in box.cards), None):
                error = _worst_error(box, None if view == "before" else self._errors)
                shade = self._scale.shade(box, side) if self._scale else None
                found.boxes[index] = BoxLook(box, box.cards[side], error, shade)
                found.marks.update([box.mark, error.mark, *box.changes_inside])
        return found


def coloured_scene(tree: PageTree, page: Page, colouring: Colouring | None) -> Scene:
    """A copy of a block stands apart if an error starts in it, or if its colour or number is not its neighbour's."""
    if isinstance(colouring, Measure):
        scale = Scale(colouring, None, tree.sides)
        return scene_of(tree, page, lambda box: [scale.shade(box, side) for side in tree.sides])

    def look(box: SceneBox) -> object:
        error = _worst_error(box, colouring)
        return box if error.mark == "faulty" else error.fill

    return scene_of(tree, page, look)


def _worst_error(box: SceneBox, errors: Errors | None) -> BoxError:
    if not errors:
        return BoxError()
    found = [errors[item.name] for item in box.members if item.id.startswith("node:") and item.name in errors]
    return BoxError(max((e.introduced for e in found), default=0), max((e.carried for e in found), default=0))
